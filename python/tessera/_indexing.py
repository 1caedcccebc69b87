"""NumPy's basic indexing, reduced to one range of indices for each axis."""

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import SupportsIndex, TypeAlias

import numpy

from ._errors import ArgumentError, UnsupportedError

_Item: TypeAlias = SupportsIndex | slice | EllipsisType | None
Key: TypeAlias = _Item | tuple[_Item, ...]


def normal_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ArgumentError(f"axis {axis} is out of range for an array of {ndim} axes")
    return axis % ndim


def select(key: Key, shape: Sequence[int]) -> tuple[list[range], tuple[int, ...]]:
    """The indices that `key` takes along each axis, and the shape that NumPy gives the result."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    indexed = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if indexed > len(shape):
        raise IndexError(f"{indexed} indices are too many for an array of {len(shape)} axes")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (len(shape) - indexed)

    ranges: list[range] = []
    result: list[int] = []
    for item in items:
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            ranges.append(_plain(range(shape[len(ranges)])[item]))
            result.append(len(ranges[-1]))
        else:
            index = _index(item, len(ranges), shape[len(ranges)])
            ranges.append(range(index, index + 1))
    return ranges, tuple(result)


def _plain(indices: range) -> range:
    """A step that is never taken may be of any size, and an empty range may start anywhere."""
    if len(indices) > 1:
        return indices
    return range(indices[0], indices[0] + 1) if indices else range(0)


def _index(item: object, axis: int, extent: int) -> int:
    is_mask_or_list = isinstance(item, bool | numpy.bool_) or getattr(item, "ndim", 0) > 0
    if is_mask_or_list or not isinstance(item, SupportsIndex):
        raise UnsupportedError(
            f"an index is made of integers, slices, ... and None, and not a {type(item).__name__}: "
            "for a list of indices, use tessera.take on an Array, or numpy.take on a file's entry"
        )
    index = operator.index(item)
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of range for axis {axis}, of length {extent}")
    return index % extent
