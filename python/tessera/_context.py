"""The context: the ranks and their device, and the ways to make shardings and arrays on them."""

import contextlib
import json
import operator
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy
from numpy.typing import ArrayLike

from . import _core, _dlpack, _dtypes
from ._array import Array
from ._dlpack import Memory, Tensor
from ._dtypes import DTypeLike
from ._errors import ArgumentError, Error, to_status
from ._indexing import normal_axis
from ._links import Link, Links
from ._session import Session
from ._sharding import Mesh, Sharding

ShapeLike: TypeAlias = int | Sequence[int]


def _shape(given: ShapeLike) -> tuple[int, ...]:
    return tuple(given) if isinstance(given, Sequence) else (operator.index(given),)


class Context:
    """Some ranks, with their device and transports. Get one from `tessera.init`.

    A collective call is made by every rank, in the same order and with the same global arguments.
    Any thread may make a call, and calls take turns.
    """

    def __init__(self, links: Links, options: tuple[object, ...]) -> None:
        self._session = session = Session()
        self._links = session.links = links
        self._loans: weakref.WeakSet[object] = weakref.WeakSet()
        self.rank: int = links.main.rank if links.main else 0
        self.rank_count: int = links.main.rank_count if links.main else 1
        session.waits_in_worker = self.rank_count > 1 and links.any_thread
        session.context = session.collective(
            _core.init, self.rank, self.rank_count, links.main, links.background, options
        )
        self._pointer = session.context
        #: What was chosen: "device", "transport", "node_count" and the rest of tess_setup.
        self.setup: dict[str, Any] = session.local(_core.read_setup, self._pointer)
        on_gpu = self.setup["device"] == "cuda"
        #: The rank's CUDA device, and the stream that Tessera computes on. None on the CPU.
        self.gpu: int | None = session.local(_core.cuda_device, self._pointer) if on_gpu else None
        self.stream: int | None = (
            session.local(_core.cuda_stream, self._pointer) if on_gpu else None
        )

    def close(self) -> None:
        """Collective. Frees the context and all that was made on it.

        After a fault, such as a lost rank, it is local. It is refused while another library's array
        lies in a tile. A context of several ranks that is not closed lasts until the process ends,
        since collection is not collective.
        """
        if self._session.refusal:
            return
        with contextlib.nullcontext() if self._session.has_faulted else self.together():
            if self._loans:
                raise BufferError("an array from from_dlpack still uses the context's memory")
        self._session.collective(self._session.finalize)

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:  # After an exception, the other ranks may never come.
            self.close()

    def __del__(self) -> None:
        session = self._session
        if session.context and self.rank_count == 1 and not session.refusal:
            session.finalize_if_idle()

    def __repr__(self) -> str:
        return f"Context(rank={self.rank}, rank_count={self.rank_count}, {self.setup['device']})"

    def counters(self) -> dict[str, int]:
        """Local. This rank's running totals: "sent_bytes", "live_bytes" and so on."""
        return self._session.local(_core.read_counters, self._pointer)

    def barrier(self) -> None:
        """Collective. Waits until every rank has arrived, and its device has finished its work."""
        self._session.collective(_core.barrier, self._pointer)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Collective. If a block of local code raises on one rank, it raises on all.

        A rank that failed gets its own exception, and the others an Error with its message.
        """
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Error):
                self._session.collective(_core.agree, self._pointer, to_status(error))
            raise
        self._session.collective(_core.agree, self._pointer, None)

    def all_gather(self, data: bytes) -> list[bytes]:
        """Collective. Every rank's bytes, of any lengths, in rank order."""
        return self._session.collective(self._links.all_gather, data)

    def follow(self, stream: int) -> None:
        """Local. Tessera's later work waits for what a CUDA stream has been given so far."""
        self._session.local(_core.cuda_follow, self._pointer, stream)

    def precede(self, stream: int) -> None:
        """Local. A CUDA stream's later work waits for what Tessera has begun so far."""
        self._session.local(_core.cuda_precede, self._pointer, stream)

    def mesh(self, axes: str | Mapping[str, int], ranks: Sequence[int] | None = None) -> Mesh:
        """Local. A grid such as "data=-1,model=2", which the ranks fill in row-major order."""
        if not isinstance(axes, str):
            axes = ",".join(f"{name}={size}" for name, size in axes.items())
        return Mesh(self, self._session.make(_core.mesh_create, self._pointer, axes, ranks))

    def _sharding(self, function: Any, *arguments: object) -> Sharding:
        return Sharding(self, self._session.make(function, self._pointer, *arguments))

    def split(self, axis: int = 0, sizes: Sequence[int] | None = None) -> Sharding:
        """Local. One axis split over all ranks: into those sizes, or as evenly as possible."""
        if sizes is None:
            return self._sharding(_core.sharding_split, axis)
        if axis < 0:
            raise ArgumentError("with sizes, the axis must count from the start")
        return self.mesh("ranks=-1").sharding(f"{'_,' * axis}ranks[{','.join(map(str, sizes))}]")

    def replicated(self) -> Sharding:
        """Local. A copy on each rank."""
        return self._sharding(_core.sharding_replicated)

    def single(self, rank: int = 0) -> Sharding:
        """Local. The whole array on one rank."""
        return self._sharding(_core.sharding_single, rank)

    def opaque(self, ranks: Sequence[int] | None = None) -> Sharding:
        """Local. Each rank holds a value of its own, with no global index."""
        return self._sharding(_core.sharding_opaque, ranks)

    def concrete(
        self,
        shape: Sequence[int],
        shards: Sequence[tuple[Sequence[int], Sequence[int]]],
        ranks: Sequence[int] | None = None,
    ) -> Sharding:
        """Local. Any tiles that cover the shape: an origin and a shape for each of the ranks."""
        if any(len(origin) != len(shape) for origin, _ in shards):
            raise ArgumentError(f"each origin needs {len(shape)} numbers")
        origins = [index for origin, _ in shards for index in origin]
        extents = [extent for _, extent in shards]
        return self._sharding(_core.sharding_concrete, shape, extents, origins, ranks)

    def sharding(self, text: str) -> Sharding:
        """Local. The sharding whose `str` that is."""
        return self._sharding(_core.sharding_parse, text)

    def from_tile(
        self,
        tile: Tensor | None,
        shape: Sequence[int],
        sharding: Sharding,
        *,
        dtype: DTypeLike | None = None,
        copy: bool = False,
    ) -> Array:
        """Collective. An array of that global shape, from the tile that the sharding gives each.

        Unless it is copied, the array lies in the tiles' own memory: it sees later writes to them,
        and a restore fills them. Replicas must be equal. A rank that the sharding leaves out may
        pass None and the `dtype`, which counts as a tile on the context's device.
        """
        with self.together():
            if tile is not None:
                memory = _dlpack.borrow(tile, self)
            elif dtype is not None:
                memory = Memory(None, 0, _dtypes.dtype(dtype), (0,), (1,), self.gpu)
            else:
                raise ArgumentError("a rank without a tile must give the dtype")
            if dtype is not None and memory.dtype != dtype:
                raise ArgumentError(f"the tile is of {memory.dtype}, and not of {dtype}")
        return self._wrap(memory, shape, sharding, copy=copy)

    def _wrap(
        self, memory: Memory, shape: Sequence[int], sharding: Sharding, *, copy: bool = False
    ) -> Array:
        """Collective. A rank that holds nothing gives memory of any empty shape."""
        handle = self._session.make(
            _core.from_tile,
            self._pointer,
            memory.dtype._number,
            shape,
            sharding._handle,
            memory.address,
            memory.shape,
            memory.strides,
            memory.gpu is not None,
            not copy,
            collective=True,
        )
        if not copy or memory.gpu is not None:  # A GPU's copy has only been queued.
            handle.kept.append(memory.owner)
            handle.uses_gpu_memory = memory.gpu is not None
        return Array(self, handle, read_only=memory.read_only and not copy)

    def from_local(self, local: Tensor, axis: int = 0, *, copy: bool = False) -> Array:
        """Collective. The ranks' arrays joined along an axis, where they may differ in length.

        As in `from_tile`, they are used in place unless `copy` is set.
        """
        with self.together():
            memory = _dlpack.borrow(local, self)
            axis = normal_axis(axis, len(memory.shape))
        mine = json.dumps([memory.dtype, axis, memory.shape]).encode()
        parts = [json.loads(text) for text in self.all_gather(mine)]
        kinds = [(dtype, at, shape[:at], shape[at + 1 :]) for dtype, at, shape in parts]
        for rank, kind in enumerate(kinds):
            if kind != kinds[0]:
                raise ArgumentError(
                    "rank {} gives {} along axis {} of {}, which does not join rank 0's "
                    "{} along axis {} of {}".format(rank, *parts[rank], *parts[0])
                )
        sizes = [shape[axis] for _, _, shape in parts]
        shape = (*memory.shape[:axis], sum(sizes), *memory.shape[axis + 1 :])
        return self._wrap(memory, shape, self.split(axis, sizes), copy=copy)

    def _create(
        self,
        function: Any,
        dtype: DTypeLike,
        shape: ShapeLike,
        sharding: Sharding | None,
        *arguments: object,
    ) -> Array:
        where = (sharding or self.replicated())._handle
        number = _dtypes.dtype(dtype)._number
        make = self._session.make
        return Array(
            self,
            make(
                function, self._pointer, number, _shape(shape), where, *arguments, collective=True
            ),
        )

    def array(
        self, values: ArrayLike, sharding: Sharding | None = None, dtype: DTypeLike | None = None
    ) -> Array:
        """Collective. A copy of values that every rank has whole. Replicated by default."""
        wanted = None if dtype is None else _dtypes.dtype(dtype)
        host = numpy.asarray(values, None if wanted is None else wanted._in_numpy)
        host = numpy.require(host, host.dtype.newbyteorder("="), ["C", "A"])

        def copy_in(context: int, number: int, shape: Sequence[int], where: int) -> int:
            return _core.from_host(context, number, shape, where, host.ctypes.data)

        array = self._create(copy_in, host.dtype, host.shape, sharding)
        return array if wanted is None else array.astype(wanted)

    def zeros(
        self, shape: ShapeLike, sharding: Sharding | None = None, dtype: DTypeLike = "float32"
    ) -> Array:
        """Collective."""
        return self._create(_core.zeros, dtype, shape, sharding)

    def ones(
        self, shape: ShapeLike, sharding: Sharding | None = None, dtype: DTypeLike = "float32"
    ) -> Array:
        """Collective."""
        return self.full(shape, 1, sharding, dtype)

    def full(
        self,
        shape: ShapeLike,
        value: float,
        sharding: Sharding | None = None,
        dtype: DTypeLike = "float32",
    ) -> Array:
        """Collective. The value travels as a float64, so a larger integer is refused."""
        if isinstance(value, int | numpy.integer) and float(value) != int(value):
            raise ArgumentError(f"{value} is not exact as a float64: use Context.array")
        return self._create(_core.full, dtype, shape, sharding, value)

    def arange(
        self, shape: ShapeLike, sharding: Sharding | None = None, dtype: DTypeLike = "int64"
    ) -> Array:
        """Collective. 0, 1, 2, ... in row-major order."""
        return self._create(_core.iota, dtype, shape, sharding)

    def uniform(
        self,
        shape: ShapeLike,
        sharding: Sharding | None = None,
        dtype: DTypeLike = "float32",
        *,
        seed: int,
    ) -> Array:
        """Collective. Random values in [0, 1), which depend on the seed and the index alone."""
        return self._create(_core.random_uniform, dtype, shape, sharding, seed)

    def normal(
        self,
        shape: ShapeLike,
        sharding: Sharding | None = None,
        dtype: DTypeLike = "float32",
        *,
        seed: int,
    ) -> Array:
        """Collective. The same, with mean 0 and deviation 1."""
        return self._create(_core.random_normal, dtype, shape, sharding, seed)


def init(
    group: Any = None,
    *,
    background_link: bool | Link = True,
    device: str | None = None,
    gpu: int | None = None,
    transport: str | None = None,
    threads: int = 0,
    timeout: float | None = None,
    scratch_bytes: int = 0,
    reproducible: bool = False,
    check: bool = False,
) -> Context:
    """Collective over the group's ranks. Makes a new context.

    `group` is a group of torch.distributed, a communicator of mpi4py, a `Link`, or "self" for this
    process alone. By default it is torch.distributed's world if that has been initialised, else
    mpi4py's if mpi4py.MPI has been imported, else this process. Tessera's messages never mix with
    the group's own. `background_link` opens a second connection, for saves that commit themselves.
    With a `Link`, pass a second one.

    `gpu` is by default PyTorch's current one if PyTorch has started CUDA, else the one numbered by
    the rank's place on its node. It counts modulo the visible GPUs, and a process keeps the GPU of
    its open contexts. The other options are those of tess_init_options, and each defaults to its
    TESSERA_ variable.
    """
    if gpu is None:
        cuda = sys.modules.get("torch.cuda")
        gpu = cuda.current_device() if cuda and cuda.is_initialized() else -1
    timeout = timeout or float(os.environ.get("TESSERA_TIMEOUT") or 0)
    options = gpu, device, transport, threads, timeout, scratch_bytes, reproducible, check
    return Context(Links(group, background_link, timeout), options)
