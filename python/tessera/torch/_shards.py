"""Which boxes of a global tensor lie in this rank's memory."""

import functools
import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.distributed._shard.sharded_tensor.api import ShardedTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from .._errors import ArgumentError, UnsupportedError

Index: TypeAlias = tuple[int, ...]
Ranges: TypeAlias = list[tuple[int, int]]  # a start and a length each
# For each axis of a mesh that splits a tensor: the tensor's axis, the split factor (1 for a Shard),
# the number of parts, and this rank's part.
Cuts: TypeAlias = tuple[tuple[int, int, int, int], ...]

_SPLITS = Shard, _StridedShard
_NEUTRAL = {"sum": 0.0, "product": 1.0, "avg": None, "max": None, "min": None}


class Block(NamedTuple):
    origin: Index  # the global index of the first element
    tensor: torch.Tensor  # a view of the caller's memory


class Shards(NamedTuple):
    """A global tensor, as far as this rank holds it."""

    dtype: torch.dtype
    shape: Index
    blocks: list[Block]
    cuts: Cuts | None = None  # for a DTensor


def whole(tensor: torch.Tensor) -> Shards:
    return Shards(tensor.dtype, tuple(tensor.shape), [Block((0,) * tensor.ndim, tensor)])


def _chunk(start: int, length: int, count: int, index: int) -> tuple[int, int]:
    """One of the parts that torch.chunk makes. The last may be short, or empty."""
    full = -(-length // count)
    first = min(full * index, length)
    return start + first, min(full, length - first)


def _select(held: Ranges, wanted: Ranges) -> Ranges:
    """The global ranges at the positions `wanted` of a tensor that is `held` laid end to end."""
    selected: Ranges = []
    for first, count in wanted:
        position = 0
        for start, length in held:
            low, high = max(first, position), min(first + count, position + length)
            if low < high:
                origin = start + low - position
                if selected and sum(selected[-1]) == origin:
                    selected[-1] = selected[-1][0], selected[-1][1] + high - low
                else:
                    selected.append((origin, high - low))
            position += length
    return selected


@functools.lru_cache(maxsize=4096)
def _boxes(shape: Index, cuts: Cuts) -> tuple[Index, list[tuple[Index, tuple[slice, ...]]]]:
    """The local tensor's shape, and each box's global origin and place in the local tensor.

    The axes of the mesh cut in turn. A _StridedShard first chunks by its split factor, and takes
    this rank's part of each chunk, so a rank may hold several ranges of one axis.
    """
    held: list[Ranges] = [[(0, length)] if length else [] for length in shape]
    for axis, factor, count, index in cuts:
        length = sum(each for _, each in held[axis])
        wanted = [_chunk(*_chunk(0, length, factor, i), count, index) for i in range(factor)]
        held[axis] = _select(held[axis], wanted)
    places = []
    for ranges in held:
        stops = itertools.accumulate(length for _, length in ranges)
        places.append(
            [(at, slice(end - n, end)) for (at, n), end in zip(ranges, stops, strict=True)]
        )
    boxes = [
        (tuple(start for start, _ in box), tuple(place for _, place in box))
        for box in itertools.product(*places)
    ]
    return tuple(sum(length for _, length in ranges) for ranges in held), boxes


@functools.cache
def _in_fsdp_order(cuts: Cuts) -> Cuts:
    """The cuts as FSDP2 makes them: it chunks what tensor parallelism has left on the rank.

    It calls that a _StridedShard and then a Shard, which for some uneven lengths DTensor itself
    cuts at other places.
    """
    ordered: list[tuple[int, int, int, int]] = []
    for axis, factor, count, index in reversed(cuts):
        if factor > 1 and factor == math.prod(cut[2] for cut in ordered if cut[0] == axis):
            ordered.append((axis, 1, count, index))
        else:
            ordered.insert(0, (axis, factor, count, index))
    return tuple(ordered)


def _cuts_of(name: str, tensor: DTensor) -> Cuts:
    cuts = []
    mesh, ndim = tensor.device_mesh, tensor._local_tensor.ndim
    coordinate = mesh.get_coordinate() or ()
    for axis, (placement, index) in enumerate(zip(tensor.placements, coordinate, strict=True)):
        if isinstance(placement, _SPLITS):
            factor = int(placement.split_factor) if isinstance(placement, _StridedShard) else 1
            cuts.append((placement.dim % ndim, factor, mesh.size(axis), index))
        elif not isinstance(placement, Replicate | Partial):
            raise UnsupportedError(f"{name!r} has the unknown placement {placement}")
    return tuple(cuts)


def _of_dtensor(name: str, tensor: DTensor) -> Shards:
    shape, local = tuple(tensor.shape), tensor._local_tensor
    cuts = _cuts_of(name, tensor)
    local_shape, boxes = _boxes(shape, cuts)
    fsdp_shape, fsdp_boxes = _boxes(shape, _in_fsdp_order(cuts))
    if local.shape == fsdp_shape and fsdp_boxes != boxes:
        if local_shape == fsdp_shape:
            raise UnsupportedError(
                f"{name!r} could have been cut in two ways, since FSDP2 and DTensor disagree on "
                f"{tensor.placements} of {shape}. Pad it to a multiple of the ranks."
            )
        local_shape, boxes = fsdp_shape, fsdp_boxes
    if local.shape != local_shape and (boxes or local.numel()):
        raise ArgumentError(
            f"{name!r} has a local shape of {tuple(local.shape)}, but {tensor.placements} gives "
            f"this rank {local_shape} of {shape}. For uneven shards, DTensor.from_local needs "
            "`shape` and `stride`."
        )
    if len(boxes) == 1:
        return Shards(local.dtype, shape, [Block(boxes[0][0], local)], cuts)
    return Shards(
        local.dtype, shape, [Block(at, local.detach()[place]) for at, place in boxes], cuts
    )


def lists_its_shards(tensor: object) -> bool:
    """FSDP1's ShardedTensor, or a tensor with the fields of DCP's CheckpointableTensor."""
    return isinstance(tensor, ShardedTensor) or (
        isinstance(tensor, torch.Tensor) and hasattr(tensor, "global_offsets")
    )


def _of_listed(tensor: Any) -> Shards:
    if isinstance(tensor, ShardedTensor):
        local = tensor.local_shards()
        blocks = [Block(tuple(each.metadata.shard_offsets), each.tensor) for each in local]
        return Shards(tensor.dtype, tuple(tensor.size()), blocks)
    listed = zip(tensor.global_offsets, tensor.local_offsets, tensor.local_sizes, strict=True)
    blocks = []
    for origin, starts, sizes in listed:
        place = tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))
        blocks.append(Block(tuple(origin), tensor.detach()[place]))
    return Shards(tensor.dtype, tuple(tensor.global_shape), blocks)


def check_memory(name: str, tensor: torch.Tensor) -> None:
    """Refuses a tensor whose values are not what its pointer and strides lead to."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        obstacle = "is sparse, nested or quantized"
    elif tensor.is_meta:
        obstacle = "is on the meta device: call the module's to_empty first"
    elif not (tensor.is_cpu or tensor.is_cuda):
        obstacle = f"is on {tensor.device}, which is neither the CPU nor a CUDA device"
    elif tensor.is_conj() or tensor.is_neg():
        obstacle = "is a lazy view: call resolve_conj or resolve_neg"
    elif tensor.numel() and not tensor.data_ptr():
        obstacle = f"is a {type(tensor).__name__} with no memory of its own"
    else:
        return
    raise UnsupportedError(f"{name!r} {obstacle}")


def is_held(tensor: torch.Tensor) -> bool:
    """False for a DTensor whose mesh leaves this rank out."""
    return not isinstance(tensor, DTensor) or tensor.device_mesh.get_coordinate() is not None


def shards_of(name: str, tensor: torch.Tensor) -> Shards:
    if isinstance(tensor, DTensor):
        if hasattr(tensor._local_tensor, "wait"):  # the result of a collective under way
            tensor._local_tensor = tensor._local_tensor.wait()
        shards = _of_dtensor(name, tensor)
    else:
        shards = _of_listed(tensor) if lists_its_shards(tensor) else whole(tensor)
    for block in shards.blocks:
        check_memory(name, block.tensor)
    return shards


def is_partial(tensor: object) -> bool:
    return isinstance(tensor, DTensor) and any(each.is_partial() for each in tensor.placements)


def reduced(tensor: DTensor) -> DTensor:
    """Collective over the mesh. A copy with no reduction pending."""
    placements = [Replicate() if each.is_partial() else each for each in tensor.placements]
    with torch.no_grad():
        return tensor.redistribute(placements=placements)


def _neutral_term(name: str, tensor: DTensor) -> float | None:
    """What this rank's term must be for a Partial to equal a value that every rank has loaded.

    None means the value itself.
    """
    if not is_partial(tensor):
        return None
    terms = set()
    coordinate = tensor.device_mesh.get_coordinate() or ()
    for placement, index in zip(tensor.placements, coordinate, strict=True):
        if isinstance(placement, Partial):
            if type(placement) is not Partial or placement.reduce_op not in _NEUTRAL:
                raise UnsupportedError(f"{name!r} cannot be filled, since it is {placement}")
            if index > 0 and _NEUTRAL[placement.reduce_op] is not None:
                terms.add(_NEUTRAL[placement.reduce_op])
    if len(terms) > 1:
        raise UnsupportedError(f"{name!r} cannot be filled, since it is {tensor.placements}")
    return terms.pop() if terms else None


def check_writable(name: str, shards: Shards) -> None:
    for _, tensor in shards.blocks:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        if 0 in tensor.stride() and tensor.numel() and any(n > 1 and not s for n, s in steps):
            raise ArgumentError(f"{name!r} cannot be filled, since it is an expanded view")


class Target:
    """A tensor that is about to be filled from outside PyTorch."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.shards = shards_of(name, tensor)
        check_writable(name, self.shards)
        self._tensor = tensor
        self._term = _neutral_term(name, tensor) if isinstance(tensor, DTensor) else None

    def finish(self) -> None:
        """Makes a Partial's terms add up to the value, and tells autograd of the write."""
        if self._term is not None:
            for block in self.shards.blocks:
                block.tensor.detach().fill_(self._term)
        if not isinstance(self._tensor, ShardedTensor) and not self._tensor.is_inference():
            torch.autograd.graph.increment_version(self._tensor)
