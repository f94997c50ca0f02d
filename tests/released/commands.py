"""Give a command in this process, which saves the second that it takes to start one."""

import io
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from gpujobs.cli.main import main
from tests.rig.user import Finished


def typed(*arguments):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2)]
    with (
        patch.object(sys, "argv", ["gpujobs", *map(str, arguments)]),
        patch.object(warnings, "formatwarning"),  # which the command replaces
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
    ):
        status = main()
    return Finished(status, *(stream.detach().getvalue().decode() for stream in streams), None)
