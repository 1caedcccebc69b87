"""The library through ctypes, for tests that run as mpiexec -n RANKS test.py LIBTESSERA.

Importing it starts the context.
"""

import ctypes as c
import math
import os
import sys
import traceback

import numpy as np

DTYPES = {"bool": 1, "int32": 6, "int64": 8, "float16": 10, "bfloat16": 11}
DTYPES |= {"float32": 12, "float64": 13}


class Shape(c.Structure):
    _fields_ = [("count", c.c_int), ("items", c.c_int64 * 8)]


class Axes(c.Structure):
    _fields_ = [("count", c.c_int), ("items", c.c_int * 8)]


class Scope(c.Structure):
    _fields_ = [("context", c.c_void_p), ("id", c.c_uint64)]


class Handle(c.c_void_p):
    pass


def listed(kind, items):
    return kind(len(items), tuple(items))


def call(name, *arguments, gives=Handle):
    function = getattr(library, f"tess_{name}")
    function.restype = gives
    result = function(*arguments)
    if gives is Handle and not result:
        raise AssertionError(call("last_error", gives=c.c_char_p).decode())
    return result


def succeed(name, *arguments):
    assert call(name, *arguments, gives=c.c_int) == 0, call("last_error", gives=c.c_char_p).decode()


def from_host(values, sharding):
    values = np.array(values, order="C")
    shape, data = listed(Shape, values.shape), c.c_void_p(values.ctypes.data)
    return call("from_host", context, DTYPES[values.dtype.name], shape, data, sharding)


def shape_of(handle):
    shape = call("array_shape", handle, gives=Shape)
    return tuple(shape.items[: shape.count])


def to_host(handle, dtype):
    values = np.empty(shape_of(handle), dtype)
    succeed("to_host", handle, c.c_void_p(values.ctypes.data), c.c_size_t(values.nbytes))
    return values


def sharding_text(handle):
    return call("sharding_text", call("array_sharding", handle), gives=c.c_char_p).decode()


def slice_arguments(axis, start, stop, stride):
    """Those of tess_slice, from Python's, whose ends may be None."""
    open_ends = [-(2**63), 2**63 - 1][:: 1 if stride > 0 else -1]
    ends = [far if end is None else end for end, far in zip([start, stop], open_ends, strict=True)]
    return axis, *map(c.c_int64, [*ends, stride])


def draw_sharding(draw, shape):
    """On one of several meshes, with tiles that may be uneven or empty."""
    if draw.random() < 0.1:
        return call("sharding_single", context, draw.randrange(ranks))
    mesh, sizes = draw.choice(meshes[:1] * 3 + meshes)
    entries = [[] for _ in shape]
    for name in draw.sample("xy", 2):
        if shape and draw.random() < 0.8:
            draw.choice(entries).append(name)
    spec = []
    for names, extent in zip(entries, shape, strict=True):
        spec.append("*".join(names) or "_")
        if names and draw.random() < 0.25:
            parts = math.prod(sizes[name] for name in names)
            cuts = sorted([0, extent] + [draw.randint(0, extent) for _ in range(parts - 1)])
            spec[-1] += str(np.diff(cuts).tolist())
    return call("sharding_named", mesh, ",".join(spec).encode())


def run_chains(count, run):
    """Calls run(number) for so many chains, times TESSERA_TRIALS. Returns how many that makes."""
    count = math.ceil(count * float(os.environ.get("TESSERA_TRIALS", 1)))
    for number in range(count):
        scope = call("scope_open", context, gives=Scope)
        try:
            run(number)
        except Exception:
            print(f"chain {number}: {traceback.format_exc()}", file=sys.stderr, flush=True)
            os._exit(1)  # the other ranks may be waiting
        call("scope_close", scope, gives=None)
    return count


library = c.CDLL(sys.argv[1], c.RTLD_GLOBAL)
context = call("init", None, None, None)
rank = call("rank", context, gives=c.c_int)
ranks = call("rank_count", context, gives=c.c_int)
meshes = [
    (
        call("mesh_create_on", context, f"x={x},y={y}".encode(), (c.c_int * ranks)(*order), x * y),
        {"x": x, "y": y},
    )
    for x, y, order in [
        (ranks // 2, 2, range(ranks)) if ranks in (4, 6) else (ranks, 1, range(ranks)),
        (1, ranks, range(ranks)),
        (max(1, ranks - 1), 1, reversed(range(ranks))),
    ]
]
