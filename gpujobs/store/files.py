"""Writing a small file so that a reader sees all of it or none."""

import json
import os
from pathlib import Path
from typing import Any


def write_json(path: Path, content: Any) -> None:
    """Replace `path` durably. Dataclasses in `content` become objects."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("w", encoding="ascii") as file:
        file.write(json.dumps(content, default=vars) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
