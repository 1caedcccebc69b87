"""Turns CTest's list of tests (JSON, on standard input) into scripts that run within a bundle."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path


def relocated(word: str, places: dict[str, str]) -> str:
    """One shell word, with the build's own paths moved under $TESSERA_BUNDLE."""
    longest_first = sorted(places, key=len, reverse=True)
    parts = re.split("(" + "|".join(map(re.escape, longest_first)) + ")", word)
    moved = [
        f'"$TESSERA_BUNDLE"{places[part]}' if part in places else shlex.quote(part)
        for part in parts
        if part
    ]
    return "".join(moved) or "''"


def script(command: list[str], environment: list[str], places: dict[str, str]) -> str:
    lines = ["#!/usr/bin/env bash"]
    lines += [f"export {relocated(setting, places)}" for setting in environment]
    lines.append('export TESSERA_DEVICE="${TESSERA_BUNDLE_DEVICE:-$TESSERA_DEVICE}"')
    lines.append("exec " + " ".join(relocated(word, places) for word in command) + ' "$@"')
    return "\n".join(lines) + "\n"


def copy_programs(command: list[str], build: Path, root: Path) -> None:
    for path in map(Path, command):
        if not path.is_relative_to(build):
            continue
        if not path.is_file():
            sys.exit(f"bundle.sh: {path} is not built")
        target = root / path.relative_to(build)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)


def main(root: str, build: str, source: str, mpiexec: str) -> None:
    places = {build: "", source: "/source", mpiexec: "/mpi/bin/mpiexec"}
    cases = Path(root, "cases")
    cases.mkdir()
    for test in json.load(sys.stdin)["tests"]:
        if "command" not in test:
            sys.exit(f"bundle.sh: the program of {test['name']} is not built")
        properties = {each["name"]: each["value"] for each in test["properties"]}
        copy_programs(test["command"], Path(build), Path(root))
        case = cases / test["name"]
        case.write_text(script(test["command"], properties["ENVIRONMENT"], places))
        case.chmod(0o755)


if __name__ == "__main__":
    main(*sys.argv[1:])
