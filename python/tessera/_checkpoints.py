"""Saving a dictionary and loading one, in a call each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy

from ._array import Array
from ._context import Context
from ._errors import ArgumentError, UnsupportedError
from ._file import Entry, Path, open
from ._sharding import Sharding
from ._state import SaveOptions, State


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def _add(state: State, name: str, value: object) -> None:
    if isinstance(value, Array):
        state.add(name, value)
    elif isinstance(value, int | numpy.integer):
        state.add_integer(name, int(value))
    elif isinstance(value, float | numpy.floating):
        state.add_real(name, float(value))
    elif isinstance(value, str):
        state.add_string(name, value, len(value.encode()) + 1)
    elif isinstance(value, bytes):
        state.add_bytes(name, value)
    else:
        raise ArgumentError(
            f"{name!r} is a {type(value).__name__}, and not an Array, a number, a str or bytes: "
            "make it an Array with Context.array or Context.from_local"
        )


def save(
    values: Mapping[str, Any],
    path: Path,
    *,
    context: Context | None = None,
    step: int = 0,
    note: str | None = None,
    attributes: Mapping[str, Mapping[str, object]] | None = None,
    axes: Mapping[str, str | Sequence[str]] | None = None,
    **options: Unpack[SaveOptions],
) -> None:
    """Collective. Saves arrays, numbers, strings and bytes in one durable file.

    Nested dictionaries become names with "/". The path's ending chooses the format. The context is
    by default that of the arrays. `attributes` has a dictionary for each owner, with "" for the
    file: {"": {"time": 0.5}, "u": {"units": "K"}}. `axes` names arrays' axes: {"u": "y,x"}.
    """
    leaves = list(_leaves(values))
    context = context or next((v.context for _, v in leaves if isinstance(v, Array)), None)
    if context is None:
        raise ArgumentError(
            "there is no Array to take a context from: pass `context`, or make Arrays with "
            "Context.array. For PyTorch's state dicts, call tessera.torch.save."
        )
    with State(context) as state:
        with context.together():
            for name, value in leaves:
                _add(state, name, value)
            for owner, own in (attributes or {}).items():
                if not isinstance(own, Mapping):
                    raise ArgumentError(
                        f"`attributes` has a dictionary for each owner, and none for {owner!r}: "
                        'the file\'s own are {"": {name: value}}'
                    )
                for name, value in own.items():
                    state.set_attribute(owner, name, value)
            for name, names in (axes or {}).items():
                state.set_axes(name, names)
        state.save(path, step=step, note=note, **options)


def load(
    context: Context,
    path: Path,
    sharding: Sharding | Callable[[Entry], Sharding] | None = None,
    *,
    names: Iterable[str] | None = None,
    format: str | None = None,
) -> dict[str, Any]:
    """Collective. A file's entries, or those in `names`, by their whole names.

    Arrays get `sharding`, which may be a function of the entry, and are replicated by default. One
    sharding for all leaves 0-d arrays replicated. Strings come as str, and bytes as bytes.
    """
    with open(path, context, format=format) as file, State(context) as state:
        with context.together():
            entries = list(file.values()) if names is None else [file[name] for name in names]
            for entry in entries:
                if entry.obstacle:
                    raise UnsupportedError(
                        f"{entry.name!r} {entry.obstacle}: give `names` to load the other entries"
                    )
            arrays = [entry for entry in entries if entry.kind == "array"]
            loaded = {entry.name: entry.read() for entry in entries if entry.kind != "array"}
            places = [
                sharding(entry) if callable(sharding) else sharding if entry.shape else None
                for entry in arrays
            ]
        for entry, place in zip(arrays, places, strict=True):
            loaded[entry.name] = context.zeros(entry.shape, place, entry.dtype)
            state.add(entry.name, loaded[entry.name])
        state.restore(file)
    return {entry.name: loaded[entry.name] for entry in entries}
