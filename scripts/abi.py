#!/usr/bin/env python3
"""Holds the public headers to the list of what programs built against them rely on.

The list has each function's and callback's declaration, each struct's size, each field's offset and
type, and each constant's value, on a 64-bit system. Nothing on it may go or change, except that a
struct which begins with its size may grow at the end. --update adds what is new, and nothing else.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADING = "# What built programs rely on. scripts/abi.py checks it, and adds to it with --update.\n"

Facts = dict[str, str]


def declarations(include: Path) -> str:
    """The headers on one line, without comments, and with only the macros that are numbers."""
    text = "".join(header.read_text() for header in sorted(include.glob("tessera/*.h")))
    text = re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", " ", text, flags=re.S)
    text = re.sub(r"^#(?!define TESS_\w+ +\(?-?\d).*", "", text, flags=re.M)
    return " ".join(text.split()).replace("( ", "(")


def measure(include: Path, expressions: list[str]) -> list[str]:
    lines = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
    source = f"#include <stdio.h>\n#include <tessera/tessera.h>\nint main(void) {{\n{lines}}}\n"
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "measure")
        compile_it = [os.environ.get("CC", "cc"), f"-I{include}", "-xc", "-", "-o", str(program)]
        subprocess.run(compile_it, input=source, text=True, check=True)
        return subprocess.check_output([program], text=True).split()


def fields(body: str) -> list[tuple[str, str]]:
    """The name and type of each, as in `const char *a, b[2]; int (*c)(void);`."""
    found = []
    for declaration in body.split(";")[:-1]:
        if callback := re.fullmatch(r" *([^(]*\(\*)(\w+)(\)\(.*\))", declaration):
            found.append((callback[2], callback[1] + callback[3]))
            continue
        first, *others = declaration.strip().split(", ")
        base, first = first.rsplit(" ", 1)
        for declarator in first, *others:
            parts = re.fullmatch(r"(\**)(\w+)((?:\[\w+\])*)", declarator)
            if not parts or re.search(r"[(){:]", declaration):
                sys.exit(f"cannot read the field `{declaration.strip()}`; give its type a name")
            found.append((parts[2], f"{base} {parts[1]}{parts[3]}".strip()))
    return found


def describe(include: Path) -> Facts:
    text = declarations(include)
    facts = {}
    for result, name, rest in re.findall(r"\bTESS_API ([^(]*?)(\w+)(\([^()]*\))", text):
        facts[f"function {name}"] = result + rest
    for result, name, rest in re.findall(r"\btypedef ([^;(]*)\(\*(\w+)\)(\([^()]*\))", text):
        facts[f"callback {name}"] = result + rest

    numbers = []  # what it is, the expression for it, and words to follow the number
    for name, body in re.findall(r"\btypedef struct (\w+) \{(.*?)\}", text):
        numbers.append((f"struct {name}", f"sizeof({name})", ""))
        for field, kind in fields(body):
            numbers.append((f"field {name}.{field}", f"offsetof({name}, {field})", f" {kind}"))
    constants = re.findall(r"#define (TESS_\w+)", text)
    for body in re.findall(r"\benum (?:\w+ )?\{(.*?)\}", text):
        constants += re.findall(r"(?:^|,) *(\w+)", body)
    numbers += [(f"constant {name}", name, "") for name in constants]

    values = measure(include, [expression for _, expression, _ in numbers])
    for (key, _, words), value in zip(numbers, values, strict=True):
        facts[key] = value + words
    return facts


def breaks(listed: Facts, now: Facts) -> list[str]:
    found = []
    for key, was in listed.items():
        kind, name = key.split()
        may_grow = kind == "struct" and listed.get(f"field {name}.size") == "0 size_t"
        if key not in now:
            found.append(f"{key} is gone")
        elif now[key] != was and not (may_grow and int(now[key]) > int(was)):
            found.append(f"{key} was `{was}`, and is `{now[key]}`")
    # What older programs leave in a struct's padding is not a value.
    for key in now.keys() - listed.keys():
        kind, name = key.split()
        size = listed.get(f"struct {name.split('.')[0]}")
        if kind == "field" and size and int(now[key].split()[0]) < int(size):
            found.append(f"{key} is new, but within the {size} bytes that the struct had")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--update", action="store_true", help="add what is new to the list")
    parser.add_argument("--complete", action="store_true", help="fail if anything is not listed")
    parser.add_argument("--include", type=Path, default=ROOT / "include", metavar="FOLDER")
    parser.add_argument("--list", type=Path, default=ROOT / "tests/install/abi.txt", metavar="FILE")
    options = parser.parse_args()

    lines = options.list.read_text().splitlines()
    listed = dict(line.split(": ", 1) for line in lines if not line.startswith("#"))
    now = describe(options.include)
    if problems := breaks(listed, now):
        print("This would break programs that are built:", *problems, sep="\n  ", file=sys.stderr)
        return 1
    if options.update:
        options.list.write_text(HEADING + "".join(f"{key}: {now[key]}\n" for key in now))
    elif new := [key for key in now if key not in listed]:
        print("Not listed yet; run scripts/abi.py --update:", *new, sep="\n  ", file=sys.stderr)
        return 1 if options.complete else 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
