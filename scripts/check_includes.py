#!/usr/bin/env python3
"""Checks from the #include lines that Tessera's folders depend one way."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/tessera"
# Each uses only those before it.
LAYERS = [
    PUBLIC,
    "src/core",
    "src/shard",
    "kernels",
    "src/device",
    "src/comm",
    "src/array",
    "src/autograd",
    "src/ops",
    "src/io",
    "src/manager",
    "src/train",
]
# Each uses the public headers and its own.
PROGRAMS = ["src/cli", "examples", "bench"]
MAY_NAME_CUDA = ["kernels", "src/device", "src/comm", "src/cli/bench/nccl", f"{PUBLIC}/cuda.h"]

SEARCH_PATH = ["include", "src", ".", "src/cli", "tests"]
SOURCE_ENDINGS = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
CUDA_HEADER = re.compile(
    r"cuda|cublas|curand|cub/|thrust/|cooperative_groups|nccl|nvml|nvtx|driver_types"
)


def within(path: Path, folders: list[str]) -> str | None:
    return next((folder for folder in folders if path.is_relative_to(folder)), None)


def resolve(root: Path, source: Path, name: str, quoted: bool) -> Path | None:
    """The project's own file that an include names, relative to the root."""
    folders = [source.parent] * quoted + [Path(folder) for folder in SEARCH_PATH]
    candidates = (Path(os.path.normpath(folder / name)) for folder in folders)
    return next((path for path in candidates if (root / path).is_file()), None)


def objection(source: Path, name: str, header: Path | None) -> str | None:
    if header is None:
        if CUDA_HEADER.match(name) and not within(source, MAY_NAME_CUDA):
            return f"only {', '.join(MAY_NAME_CUDA)} may include CUDA's headers"
        return None
    if program := within(source, PROGRAMS):
        return None if within(header, [PUBLIC, program]) else "programs use public headers only"
    layer = within(source, LAYERS)
    if layer and not within(header, LAYERS[: LAYERS.index(layer) + 1]):
        return f"{layer} may not use {header.parent}"
    return None


def check(root: Path) -> Iterator[str]:
    tops = sorted({Path(folder).parts[0] for folder in LAYERS + PROGRAMS})
    for path in sorted(path for top in tops for path in (root / top).rglob("*")):
        source = path.relative_to(root)
        if source.suffix not in SOURCE_ENDINGS:
            continue
        if not within(source, LAYERS + PROGRAMS):
            yield f"{source}: its folder has no place in the order"
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if match := INCLUDE.match(line):
                header = resolve(root, source, match[2], match[1] == '"')
                if reason := objection(source, match[2], header):
                    yield f"{source}:{number}: includes {match[2]}, but {reason}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    root = parser.parse_args().root
    if not (root / PUBLIC).is_dir():
        parser.error(f"{root} has no {PUBLIC}")
    problems = list(check(root))
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
