"""List the benchmarks, profilers and sweeps to choose from, with a line on each."""

from collections.abc import Iterator
from pathlib import Path

import gpujobs
from gpujobs.cli.layout import aligned, print_rows
from gpujobs.cli.parser import Parser
from gpujobs.errors import InputError

_GROUPS = ("benchmark", "profiler", "sweep")
_HEAD_BYTES = 4096


def run(arguments: list[str]) -> int:
    parser = Parser("gpujobs list", __doc__)
    parser.add_config_dir()
    parser.add_format()
    options = parser.parse_args(arguments)
    if options.config_dir and not options.config_dir.is_dir():
        raise InputError(
            f"--config-dir {options.config_dir} is not a folder. Give the one that holds "
            "benchmark/ or sweep/."
        )
    rows = [row for group in _GROUPS for row in _choices(group, options.config_dir)]
    if options.format != "table":
        print_rows(("group", "name", "description", "built_in"), rows, options.format)
        return 0
    for group in _GROUPS:
        lines = [
            (name if is_ours else f"{name} (yours)", description)
            for of_group, name, description, is_ours in rows
            if of_group == group
        ]
        print(f"{group}=", *(f"  {line}" for line in aligned(lines, (False, False))), sep="\n")
    return 0


def _choices(group: str, config_dir: Path | None) -> Iterator[tuple[str, str, str, bool]]:
    """Read from the files themselves, since loading Hydra takes ten times as long."""
    built_in = Path(gpujobs.__file__).parent / "conf"
    files = {
        str(path.relative_to(folder / group).with_suffix("")): (path, folder == built_in)
        for folder in filter(None, (built_in, config_dir))  # a user's file replaces ours
        for path in folder.glob(f"{group}/**/*.yaml")
        if path.is_file() and not path.name.startswith(".")
    }
    for name, (path, is_ours) in sorted(files.items()):
        yield group, name, _first_comment(path), is_ours


def _first_comment(path: Path) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        return f"Cannot be read: {error.strerror}."
    encoding = "utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    for line in map(str.strip, head.decode(encoding, "replace").splitlines()):
        if not line.startswith("#") and line not in ("", "---"):
            break
        if (text := line.strip("#-= \t")) and not text.startswith("@package"):
            return "".join(letter if letter.isprintable() else " " for letter in text)
    return ""
