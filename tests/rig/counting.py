"""Count work, where timing it would depend on the machine."""

import gc
import os
import sys
from pathlib import Path

import gpujobs


def lines_run(function, *arguments):
    """How many lines of gpujobs the call executes."""
    lines, ours = 0, os.fspath(Path(gpujobs.__file__).parent)

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename.startswith(ours) else None

    gc.collect()  # or generators that earlier tests left behind would be counted as they close
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return lines
