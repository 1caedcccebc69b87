"""Plain Python values as JSON, so that reading one runs no code.

None, booleans, integers, finite floats, strings and lists are themselves. Any other value is an
object with one key, which names its type: (1, 2) is {"tuple": [1, 2]}.
"""

import base64
import collections
import io
import json
import math
import pathlib
import pickle
from collections.abc import Callable
from typing import Any

import numpy
import torch

from .._errors import ArgumentError, DamagedError, UnsupportedError

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "size": torch.Size}
_SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "ordered_dict": collections.OrderedDict,
    "counter": collections.Counter,
}
_BUFFERS: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
_TEXTS: dict[str, Any] = {
    "float": float,
    "complex": complex,
    "device": torch.device,
    "path": pathlib.PosixPath,
}
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _SETS | _MAPPINGS | _BUFFERS | _TEXTS).items()}
_DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _to_json(value: Any, other: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [_to_json(item, other) for item in value]
    tag = _TAGS.get(kind, "")
    if tag in _SEQUENCES:
        return {tag: _to_json(list(value), other)}
    if tag in _SETS:  # Sorted, since the order of a set differs between processes.
        return {tag: sorted(_to_json(list(value), other), key=json.dumps)}
    if tag in _MAPPINGS:
        return {tag: _to_json([list(pair) for pair in value.items()], other)}
    if tag in _BUFFERS:
        return {tag: _text(value)}
    if tag in _TEXTS:
        return {tag: str(value)}
    if kind is io.BytesIO:
        return {"bytes_io": _text(value.getvalue())}
    if kind is torch.dtype:
        return {"dtype": str(value)}
    if (kind is numpy.ndarray or isinstance(value, numpy.generic)) and not value.dtype.hasobject:
        npy = io.BytesIO()
        numpy.save(npy, value, allow_pickle=False)
        return {"ndarray" if kind is numpy.ndarray else "numpy_scalar": _text(npy.getvalue())}
    if kind is torch.Tensor and value.layout == torch.strided:
        dense = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value.detach())
        data = dense.view(-1).view(torch.uint8).numpy().tobytes()
        return {"tensor": [str(value.dtype), list(value.shape), _text(data)]}
    return other(value)


def _from_json(tree: Any, unpickle: Callable[[bytes], Any]) -> Any:
    if isinstance(tree, list):
        return [_from_json(item, unpickle) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, body),) = tree.items()
    # An array of empty elements could otherwise pose as a list of any length.
    if (tag in _SEQUENCES or tag in _SETS or tag in _MAPPINGS) and not isinstance(body, list):
        raise TypeError(f"a {tag} needs a list")
    if collection := _SEQUENCES.get(tag) or _SETS.get(tag):
        return collection(_from_json(body, unpickle))
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(_from_json(body, unpickle)))
    if tag in _TEXTS:
        return _TEXTS[tag](body)
    if tag == "dtype":
        return _DTYPES[body]
    if tag == "tensor":
        dtype, shape, text = body
        data = numpy.frombuffer(base64.b64decode(text, validate=True), numpy.uint8)
        flat = torch.empty(len(data), dtype=torch.uint8, device="cpu")
        flat.numpy()[:] = data
        return flat.view(_DTYPES[dtype]).view(shape)
    raw = base64.b64decode(body, validate=True)
    if tag == "pickle":
        return unpickle(raw)
    if tag in ("ndarray", "numpy_scalar"):
        array = numpy.lib.format.read_array(io.BytesIO(raw), allow_pickle=False)
        return array if tag == "ndarray" else array[()]
    return io.BytesIO(raw) if tag == "bytes_io" else _BUFFERS[tag](raw)


def encode(name: str, value: Any, allow_pickle: bool) -> bytes:
    def pickled(part: Any) -> Any:
        if not allow_pickle:
            raise ArgumentError(
                f"{name!r} holds a {type(part).__qualname__}, which is no plain value. Give it "
                "state_dict and load_state_dict, or pass allow_pickle=True to save and load."
            )
        return {"pickle": _text(pickle.dumps(part))}

    return json.dumps(_to_json(value, pickled)).encode()


def decode(name: str, text: bytes, allow_pickle: bool) -> Any:
    def unpickle(data: bytes) -> Any:
        if not allow_pickle:
            raise UnsupportedError(
                f"{name!r} holds a pickle, and reading one can run any code. "
                "Pass allow_pickle=True if you trust the file."
            )
        try:
            return pickle.loads(data)
        except Exception as error:  # A class that has moved is no damage to the file.
            raise UnsupportedError(f"cannot unpickle {name!r}: {error!r}") from error

    try:
        return _from_json(json.loads(text), unpickle)
    except UnsupportedError:
        raise
    except Exception as error:  # NumPy's reader alone has many, such as MemoryError for a shape.
        raise DamagedError(f"{name!r} is not a value that Tessera wrote: {error!r}") from error
