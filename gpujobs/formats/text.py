"""Text files as people save them: any usual encoding, and any line ends."""

import codecs
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from gpujobs.errors import InputError

MAX_LINE_CHARS = 4_000_000
MAX_WHOLE_FILE_CHARS = 64_000_000
TOO_LONG = f"it has over {MAX_LINE_CHARS:,} characters, the limit."

_DECODE_ERRORS = "gpujobs-windows-1252"
_SNIFFED_BYTES = 256
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_COLOUR_OR_NUL = re.compile(r"\x1b\[[0-9;]{0,40}[mK]|\x00")
_HARD_SPACE = re.compile(r"(?<!\d)\u00a0|\u00a0(?!\d)")  # between digits it marks thousands
_BLOCK_CHARS = 1 << 16  # splitting blocks is three times as fast as asking for each line
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}

AnyPath = str | os.PathLike[str]


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Deciding byte by byte needs no pass over the file, and serves logs that mix the two."""
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding != "utf-8":
        return "\ufffd", error.end
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_DECODE_ERRORS, _as_windows_1252)


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if 0 not in start or len(_CONTROL_BYTE.findall(start)) <= len(start) / 50:
        return "utf-8"
    # Without a mark, UTF-16 shows by the zero that goes with each ASCII character.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) >= len(start) / 3 and min(even, odd) <= len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    raise InputError("it is not a text file. If it is compressed or a report, unpack or export it.")


@contextmanager
def open_text(path: AnyPath) -> Iterator[TextIO]:
    """The file decoded, with every line end as \\n. Messages leave naming it to the caller."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much as reading a short log)
            encoding = _encoding(file.peek(_SNIFFED_BYTES)[:_SNIFFED_BYTES])
            with io.TextIOWrapper(file, encoding, _DECODE_ERRORS) as text:
                yield text
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror or error}.") from None


def lines(path: AnyPath) -> Iterator[str]:
    """Each line without its end. One past the limit is refused."""
    with open_text(path) as file:
        count, unfinished = 0, ""
        while block := file.read(max(_BLOCK_CHARS, len(unfinished))):
            found = (unfinished + block).split("\n")
            if len(found[0]) > MAX_LINE_CHARS:
                raise InputError(f"line {count + 1}: {TOO_LONG}")
            unfinished = found.pop()
            count += len(found)
            yield from found
        if unfinished:
            yield unfinished


def read_text(path: AnyPath) -> str:
    """The whole of a small file, with every line end as \\n."""
    blocks, size = [], 0
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARS):
            blocks.append(block)
            size += len(block)
            if size > MAX_WHOLE_FILE_CHARS:
                raise InputError(f"it has over {MAX_WHOLE_FILE_CHARS:,} characters, the limit.")
    return "".join(blocks)


@contextmanager
def located(text: Iterable[str]) -> Iterator[Iterator[str]]:
    """The lines without ends or colours. An InputError raised over one is made to name it."""
    current = 0

    def counted() -> Iterator[str]:
        nonlocal current
        for number, line in enumerate(text, 1):
            current = number
            if len(line) > MAX_LINE_CHARS:
                raise InputError(TOO_LONG)
            if "\x1b" in line or "\0" in line:
                line = _COLOUR_OR_NUL.sub("", line)
            if "\u00a0" in line:
                line = _HARD_SPACE.sub(" ", line)
            yield line.rstrip("\r\n")
            current = 0  # what the source raises is about no line of ours

    try:
        yield counted()
    except InputError as error:
        raise InputError(f"line {current}: {error}") if current else error from None


def quoted(text: str) -> str:
    """For a message, which a line of any length must not swamp."""
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
