"""A reader of checkpoints that follows docs/checkpoint-format.md, and uses no HDF5."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest as checksum

HEADER, LINE, CHUNK = 4096, 4096, 1 << 20


@dataclass
class Entry:
    kind: str
    dtype: str
    shape: list[int]
    offset: int
    data: bytes


@dataclass
class Checkpoint:
    step: int
    digest: int
    index: dict[str, Any]
    entries: dict[str, Entry]


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def record(file: bytes, offset: int, length: int, check: int) -> bytes:
    data = file[offset : offset + length]
    require(checksum(data) == check, "a record is damaged")
    return data


def read(path: Path) -> Checkpoint:
    file = path.read_bytes()
    header = file[HEADER : HEADER + 128]
    require(file[:8] == b"\x89HDF\r\n\x1a\n" and header[:8] == b"\x89TESSERA", "no checkpoint")
    words = struct.unpack("<2Qq13Q", header)
    require(checksum(header[:120]) == words[15], "the header is damaged")
    version, step, digest, file_bytes, head_bytes, head_check = words[1:7]
    require(version == 1, "a newer format")
    require(len(file) == file_bytes, "the wrong length")
    head = file[:HEADER] + bytes(128) + file[HEADER + 128 : head_bytes]
    require(checksum(head) == head_check, "the head is damaged")
    index = json.loads(record(file, *words[7:10]))
    checks = record(file, *words[10:13])

    entries = {}
    digested = b""
    end = head_bytes
    for listed in index["entries"]:
        name, dtype, shape = listed["name"], listed["dtype"], listed["shape"]
        length = math.prod(shape) * (1 if dtype == "bool" else int(dtype.lstrip("iubf")) // 8)
        offset = -(-end // LINE) * LINE if length else end
        require(not any(file[end:offset]), f"the padding before {name} is damaged")
        end = offset + length
        data = file[offset:end]
        chunks = [data[at : at + CHUNK] for at in range(0, length, CHUNK)]
        own = b"".join(struct.pack("<Q", checksum(chunk)) for chunk in chunks)
        require(checks.startswith(own), f"{name} is damaged")
        checks = checks[len(own) :]
        digested += f"{name}\0{dtype}\0".encode()
        digested += struct.pack(f"<{len(shape) + 1}Q", len(shape), *shape) + own
        kind = "bytes" if listed.get("bytes") is True else listed["kind"]
        entries[name] = Entry(kind, dtype, shape, offset, data)
    require(end == file_bytes and not checks, "the index and the header disagree")
    require(checksum(digested) == digest, "the digest is wrong")
    return Checkpoint(step, digest, index, entries)
