"""Where the config files are. Hydra could list them, but takes ten times as long to load."""

from pathlib import Path

import gpujobs
from gpujobs.errors import InputError

BUILT_IN = Path(gpujobs.__file__).parent / "conf"
GROUPS = ("benchmark", "profiler", "launcher", "limits", "site", "sweep")


def choices(group: str, config_dir: Path | None) -> dict[str, Path]:
    """By name, in order. A user's file replaces ours."""
    found = {
        str(path.relative_to(folder / group).with_suffix("")): path
        for folder in filter(None, (BUILT_IN, config_dir))
        for path in folder.glob(f"{group}/**/*.yaml")
        if path.is_file() and not path.name.startswith(".")
    }
    return dict(sorted(found.items()))


def require_folder(config_dir: Path) -> None:
    if not config_dir.is_dir():
        raise InputError(
            f"--config-dir {config_dir} is not a folder. Give the one that holds benchmark/ or "
            "sweep/."
        )
