"""Fuzzes the readers that are written in Python, with Atheris. It takes libFuzzer's arguments.

An input's first byte chooses the reader. Each may refuse only with its documented errors, and
libFuzzer stops at a hang or at too much memory.
"""

import collections
import io
import json
import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import atheris
import numpy
import tokenizers
import torch
import torch.distributed.checkpoint as dcp

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "scripts")]
sys.modules["tessera._core"] = mock.MagicMock()  # No reader calls C, so none need be built.
with atheris.instrument_imports(include=["tessera", "tessera_tokens"]):
    import tessera
    import tessera_tokens
    from tessera.torch import _dcp_folder, _names, _values

warnings.simplefilter("ignore")
scratch = tempfile.TemporaryDirectory()
FOLDER = Path(scratch.name)
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
CODE_RAN = "TESSERA_FUZZ_CODE_RAN"


class RunsCode:
    def __reduce__(self):
        return exec, (f"import os; os.environ['{CODE_RAN}'] = '1'",)


def tagged_value(data):
    try:
        value = _values.decode("v", data, allow_pickle=False)
    except (tessera.DamagedError, tessera.UnsupportedError):
        return
    text = _values.encode("v", value, allow_pickle=False)
    again = _values.decode("v", text, allow_pickle=False)
    assert type(again) is type(value)
    assert _values.encode("v", again, allow_pickle=False) == text


def entry_name(data):
    text = data.decode(errors="surrogateescape")
    _names.path_of(text)  # Another program may have written any name.
    path = tuple(len(key) if key.startswith("#") else key for key in text.split(","))
    name = _names.name_of(path)
    assert _names.path_of(name) == _names.path_of(name + _names.VALUE_ENDING) == path
    assert b"\0" not in name.encode()
    assert not {"", ".", "..", "_tessera"} & set(name.split("/"))


def dcp_metadata(data):
    (FOLDER / "dcp/.metadata").write_bytes(data)
    try:
        entries = _dcp_folder._entries(FOLDER / "dcp", FOLDER / "out.h5", slice(None), False)
    except (tessera.DamagedError, tessera.UnsupportedError, tessera.NotFoundError):
        return
    for shards in entries.values():
        assert all(block.tensor.dtype == shards.dtype for block in shards.blocks)


def documents(data, name):
    """Gives the ids, or None if the file is refused."""
    (path := FOLDER / name).write_bytes(data)
    ids, mask = [], []
    packer = tessera_tokens.Packer(MODEL, END, ids.extend, mask.extend)
    try:
        packer.add_file(path)
    except ValueError as error:
        assert name in str(error)
        return None
    assert len(ids) == len(mask) and ids.count(END) == packer.documents
    return ids


def chats(data):
    documents(data, "input.jsonl")


def plain_text(data):
    if b"<|" not in data and (ids := documents(data, "input.txt")) is not None:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
        assert MODEL.tokenizer.decode(ids) == text


def byte_model():
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: id_ for id_, letter in enumerate(letters)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(FOLDER / "tokenizer.json"))
    (FOLDER / "chat_template.jinja").write_text(TEMPLATE)
    return tessera_tokens.Model(FOLDER)


def first_inputs():
    values = [[None, 1, 0.5, "é"], (1j, float("inf")), {1}, b"a", io.BytesIO(b"a"), Path("a")]
    values += [{"a": collections.Counter([1])}, torch.Size([2]), torch.device("cpu"), torch.int8]
    values += [torch.ones(2, 1), numpy.eye(2, dtype="int8"), numpy.float32(1), RunsCode()]
    dcp.save({"a": {"w": torch.ones(2, 3), "n": [1]}}, checkpoint_id=FOLDER / "dcp", no_dist=True)
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 1}]
    turns += [{"role": "assistant", "tool_calls": [1]}]
    return {
        tagged_value: [_values.encode("v", value, allow_pickle=True) for value in values],
        entry_name: [b"a/[0]/%2F/%C3%A9.json", b"a,#,..,_tessera,v.json"],
        dcp_metadata: [(FOLDER / "dcp/.metadata").read_bytes(), pickle.dumps(RunsCode())],
        chats: [json.dumps({"messages": turns, "tools": []}).encode(), b'{"text": "\\u00e9"}\r\n'],
        plain_text: ["é a\r\n".encode(encoding) for encoding in ("utf-8-sig", "utf-16")],
    }


MODEL = byte_model()
END = MODEL.tokenizer.get_vocab_size()  # which no text gives
INPUTS = first_inputs()
READERS = list(INPUTS)


def read(data):
    if data:
        READERS[data[0] % len(READERS)](data[1:])
    assert CODE_RAN not in os.environ


if __name__ == "__main__":
    (seeds := FOLDER / "seeds").mkdir()
    for choice, inputs in enumerate(INPUTS.values()):
        for number, data in enumerate(inputs):
            (seeds / f"{choice}-{number}").write_bytes(bytes([choice]) + data)
    repeats = any(map(os.path.isfile, sys.argv[1:]))
    atheris.Setup(sys.argv if repeats else [*sys.argv, str(seeds)], read)
    atheris.Fuzz()
