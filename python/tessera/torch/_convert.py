"""`tessera convert` for a DCP folder, which only PyTorch can read."""

import argparse
import os
import sys
from typing import NoReturn

from .._errors import Error
from ._dcp_folder import import_dcp


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(os.EX_USAGE, f"tessera: {message}\n{self.format_usage()}")


def main(words: list[str]) -> int:
    parser = _Parser("tessera convert", description="Converts a DCP folder.")
    parser.add_argument("folder", metavar="IN")
    parser.add_argument("path", metavar="OUT")
    parser.add_argument("--step", type=int, default=0, help="the step to record")
    parser.add_argument(
        "--allow-pickle", action="store_true", help="lets the folder's values run any code"
    )
    given = parser.parse_args(words)
    try:
        import_dcp(given.folder, given.path, step=given.step, allow_pickle=given.allow_pickle)
    except (Error, OSError) as error:
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(error))
        print(f"tessera: {shown}", file=sys.stderr)
        return 1
    return 0
