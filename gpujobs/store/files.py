"""Writing a small file so that a reader sees all of it or none."""

import json
import os
from pathlib import Path
from typing import Any


def write_json(path: Path, content: Any, mode: int = 0o666) -> None:
    """Replace `path` durably. Dataclasses in `content` become objects."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    with os.fdopen(descriptor, "w", encoding="ascii") as file:
        file.write(json.dumps(content, default=vars) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
