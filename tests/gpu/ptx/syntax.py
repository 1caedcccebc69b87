"""Reads PTX into variables, functions and statements. Whatever it does not know is an error."""

from __future__ import annotations

import re
from dataclasses import dataclass, field


class PtxError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"{line}: {message}")


@dataclass
class Statement:
    line: int


@dataclass
class Brace(Statement):
    opens: bool


@dataclass
class Label(Statement):
    name: str


@dataclass
class Registers(Statement):
    type: str
    names: list[str]


@dataclass
class Variable(Statement):
    space: str
    name: str
    alignment: int
    size: int  # in bytes; 0 for dynamic shared memory, which each launch sizes
    initial: str | None  # a list of bytes


@dataclass
class Instruction(Statement):
    guard: str | None  # "%p1" or "!%p1"
    opcode: str  # with its modifiers, as in "cvt.rn.bf16.f32"
    operands: list[list[str]]  # a vector has several elements, and `d|p` is two operands


@dataclass
class Call(Statement):
    function: str
    arguments: list[str]  # the result comes first


@dataclass
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]  # the result comes first
    most_threads: int | None = None
    body: list[Statement] = field(default_factory=list)  # empty in a prototype


@dataclass
class Module:
    variables: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


NAME = r"[%$\w]+"
# Comments, and the source lines that -lineinfo adds.
REMARKS = re.compile(r"//.*|^[ \t]*\.(?:loc|file)\s.*|\.section\s+\.debug_str\s*\{[^}]*\}", re.M)
SPACE = re.compile(r"\s*")
HEADER = re.compile(r"\.version \d+\.\d+\s+\.target sm_\w+\s+\.address_size 64")
FUNCTION = re.compile(
    rf"(?:\.visible |\.weak )?\.(entry|func)\s+(?:\(([^)]*)\)\s*)?({NAME})\s*\(([^)]*)\)"
)
MOST_THREADS = re.compile(r"\.maxntid (\d+)(?:, (\d+), (\d+))?")
# These guide ptxas, and change no result.
HINT = re.compile(r'\.minnctapersm \d+|\.maxnreg \d+|\.pragma "(?:nounroll|used_bytes_mask \w+)";')
SEMICOLON = re.compile(";")
BRACE = re.compile(r"[{}]")
LABEL = re.compile(rf"({NAME}):(?!:)")
REGISTERS = re.compile(r"\.reg\s+\.(\w+)\s+([^;.]+);")
DECLARATION = re.compile(r"(\.[^;]+);")
VARIABLE = re.compile(
    rf"(?P<extern>\.extern )?\.(?P<space>global|shared|local|param) (?:\.align (?P<align>\d+) )?"
    rf"\.[bsuf](?P<bits>8|16|32|64) (?P<name>{NAME})(?:\[(?P<count>\d*)\])?"
    r"(?: = \{(?P<initial>[\d, ]+)\})?"
)
CALL = re.compile(rf"call(?:\.uni)?\s+(?:\(({NAME})\),\s*)?({NAME}),\s*\(([^)]*)\);")
INSTRUCTION = re.compile(rf"(?:@(!?{NAME})\s+)?([a-z][\w.:]*)([^;]*);")


class Scanner:
    def __init__(self, text: str) -> None:
        self.text = REMARKS.sub("", text)
        self.position = 0
        self.line = 1
        self.take(SPACE)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the pattern and the space after it, if it comes next."""
        match = pattern.match(self.text, self.position)
        if match and (space := SPACE.match(self.text, match.end())):
            self.line += self.text.count("\n", self.position, space.end())
            self.position = space.end()
        return match

    def is_done(self) -> bool:
        return self.position == len(self.text)

    def unknown(self) -> PtxError:
        if self.is_done():
            return PtxError(self.line, "the PTX ends early")
        rest = self.text[self.position :].partition("\n")[0]
        return PtxError(self.line, f"unknown directive: {rest}")


def read_variable(text: str, line: int) -> Variable:
    match = VARIABLE.fullmatch(" ".join(text.split()))
    if (
        not match
        or bool(match["extern"]) != (match["space"] == "shared")
        or (match["initial"] and (match["space"], match["bits"]) != ("global", "8"))
    ):
        raise PtxError(line, f"unknown directive: {text.strip()}")
    width = int(match["bits"]) // 8
    count = 1 if match["count"] is None else int(match["count"] or 0)
    alignment = int(match["align"] or width)
    return Variable(line, match["space"], match["name"], alignment, width * count, match["initial"])


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def register_names(text: str) -> list[str]:
    """`%r<3>` declares %r0, %r1 and %r2."""
    names = []
    for item in split_list(text):
        stem, _, count = item.rstrip(">").partition("<")
        names += [f"{stem}{number}" for number in range(int(count))] if count else [stem]
    return names


def read_statement(scanner: Scanner) -> Statement:
    while scanner.take(HINT):
        pass
    line = scanner.line
    if match := scanner.take(BRACE):
        return Brace(line, match[0] == "{")
    if match := scanner.take(LABEL):
        return Label(line, match[1])
    if match := scanner.take(CALL):
        return Call(line, match[2], split_list(match[1] or "") + split_list(match[3]))
    if match := scanner.take(INSTRUCTION):
        operands = re.findall(r"\{[^}]*\}|\[[^]]*\]|[^\s,|]+", match[3])
        return Instruction(line, match[1], match[2], [split_list(x.strip("{}")) for x in operands])
    if match := scanner.take(REGISTERS):
        return Registers(line, match[1], register_names(match[2]))
    if match := scanner.take(DECLARATION):
        return read_variable(match[1], line)
    raise scanner.unknown()


def read_function(scanner: Scanner, head: re.Match[str], line: int) -> Function:
    kind, result, name, parameters = head.groups("")
    declared = [read_variable(text, line) for text in split_list(f"{result},{parameters}")]
    function = Function(name, kind == "entry", declared)
    if scanner.take(SEMICOLON):
        return function
    while not scanner.text.startswith("{", scanner.position):
        if match := scanner.take(MOST_THREADS):
            x, y, z = map(int, match.groups("1"))
            function.most_threads = x * y * z
        elif not scanner.take(HINT):
            raise scanner.unknown()
    depth = 0
    while depth > 0 or not function.body:
        statement = read_statement(scanner)
        function.body.append(statement)
        if isinstance(statement, Brace):
            depth += 1 if statement.opens else -1
    return function


def read_module(text: str) -> Module:
    scanner = Scanner(text)
    if not scanner.take(HEADER):
        raise PtxError(scanner.line, "expected .version, .target and .address_size 64")
    module = Module()
    while not scanner.is_done():
        line = scanner.line
        if match := scanner.take(FUNCTION):
            module.functions.append(read_function(scanner, match, line))
        elif match := scanner.take(DECLARATION):
            module.variables.append(read_variable(match[1], line))
        else:
            raise scanner.unknown()
    return module
