"""The `tessera` command, which is a program that lies inside the package."""

import importlib
import os
import signal
import sys
from pathlib import Path


def _convert_dcp_folder(words: list[str]) -> int:
    try:
        command = importlib.import_module("tessera.torch._convert")
    except ImportError as error:
        print(f"tessera: converting a DCP folder needs a current PyTorch: {error}", file=sys.stderr)
        return 1
    return int(command.main(words))


def main() -> None:
    words = sys.argv[2:]
    if sys.argv[1:2] == ["convert"] and any(os.path.isfile(f"{w}/.metadata") for w in words):
        sys.exit(_convert_dcp_folder(words))
    program = Path(__file__).with_name("bin") / "tessera"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, ["tessera", *sys.argv[1:]])


if __name__ == "__main__":
    main()
