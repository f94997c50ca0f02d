"""An argument parser whose complaints are bad input like any other."""

import argparse
from typing import NoReturn

from gpujobs.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(
            prog,
            description=description,
            add_help=add_help,
            allow_abbrev=False,  # an abbreviation would stop working when an option is added
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")
