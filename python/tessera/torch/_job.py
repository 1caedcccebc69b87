"""The contexts that serve one process group, and handing them PyTorch's memory."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

import numpy
import torch
import torch.distributed as distributed
from torch.distributed import ProcessGroup

from .. import _dtypes
from .._context import Context, init
from .._dlpack import Memory
from .._errors import ArgumentError
from .._state import State
from ._shards import Shards

Group: TypeAlias = ProcessGroup | Literal["self"] | None

_dtype_of = functools.cache(_dtypes.dtype)


class Job:
    """Tessera's own connections between the ranks of a group. They last until the process ends."""

    def __init__(self, group: Group) -> None:
        """Collective."""
        self._group = group
        self._lock = threading.RLock()
        self._on_gpu: Context | None = None
        self.host = init(group, device="cpu")
        self.rank, self.rank_count = self.host.rank, self.host.rank_count
        self.global_ranks = (
            distributed.get_process_group_ranks(group) if isinstance(group, ProcessGroup) else [0]
        )
        self.saving: State | None = None  # in the background
        self._terms = self.host.mesh("ranks=-1").sharding("_ partial(ranks)")

    @contextlib.contextmanager
    def turn(self) -> Iterator["Job"]:
        """Keeps other threads out of a call of several steps, and ends the last background save."""
        with self._lock:
            saving, self.saving = self.saving, None
            if saving is not None:
                saving.close()
            yield self

    def sum(self, terms: list[int]) -> list[int]:
        """Collective. Each place's sum over the ranks."""
        if self.rank_count == 1 or not terms:
            return terms
        mine = numpy.array(terms, numpy.int64)
        totals: list[int] = self.host.from_tile(mine, mine.shape, self._terms).numpy().tolist()
        return totals

    def broadcast(self, data: bytes, source: int) -> bytes:
        """Collective. The bytes of one rank."""
        length = self.sum([len(data) if self.rank == source else 0])[0]
        mine = numpy.frombuffer(bytearray(data), numpy.uint8) if self.rank == source else None
        array = self.host.from_tile(mine, (length,), self.host.single(source), dtype="uint8")
        return array.numpy().tobytes()

    def context_for(self, entries: Iterable[Shards]) -> Context:
        """Collective. The context on the GPUs if any rank has a tensor on one."""
        on_gpu = any(block.tensor.is_cuda for shards in entries for block in shards.blocks)
        if not any(self.host.all_gather(b"gpu" if on_gpu else b"")):
            return self.host
        if self._on_gpu is None:
            self._on_gpu = init(self._group, device="cuda")
        return self._on_gpu

    def state_of(self, entries: Mapping[str, Shards], context: Context | None = None) -> State:
        """Collective. A state of blocks that lie in the tensors' own memory."""
        context = context or self.context_for(entries.values())
        with self.host.together():
            state = State(context)
            for name, shards in entries.items():
                _add(state, name, shards, context.gpu)
            self.follow_torch(context)
        return state

    @staticmethod
    def follow_torch(context: Context) -> None:
        if context.gpu is not None:
            context.follow(torch.cuda.current_stream(context.gpu).cuda_stream)

    @staticmethod
    def precede_torch(context: Context) -> None:
        if context.gpu is not None:
            context.precede(torch.cuda.current_stream(context.gpu).cuda_stream)


def memory_of(tensor: torch.Tensor) -> Memory:
    gpu = tensor.get_device() if tensor.is_cuda else None
    dtype = _dtype_of(tensor.dtype)
    return Memory(tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride(), gpu)


def _add(state: State, name: str, shards: Shards, own_gpu: int | None) -> None:
    if not shards.blocks and shards.shape:  # An empty block still declares the entry.
        nothing = (0,) * len(shards.shape)
        state.add_block(
            name,
            Memory(None, 0, _dtype_of(shards.dtype), nothing, nothing, None),
            shards.shape,
            nothing,
        )
    for origin, tensor in shards.blocks:
        memory = memory_of(tensor)
        if memory.gpu not in (None, own_gpu):
            place = "the CPU" if own_gpu is None else f"cuda:{own_gpu}"
            raise ArgumentError(f"{name!r} is on {tensor.device}, but this rank uses {place}")
        state.add_block(name, memory, shards.shape, origin)


_jobs: dict[tuple[Group, str], Job] = {}


def job_of(group: Group, purpose: str = "") -> Job:
    """Collective the first time. Calls that may run at the same time have different purposes."""
    if group is None and distributed.is_initialized():
        group = distributed.group.WORLD
    if (group, purpose) not in _jobs:
        _jobs[group, purpose] = Job(group)
    return _jobs[group, purpose]
