"""Meshes and shardings: which rank holds which tile. Every call here is local."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _core
from ._errors import ArgumentError
from ._session import Handle

if TYPE_CHECKING:
    from ._context import Context

_MEMORY_KINDS = {"device": 1, "pinned_host": 2, "unpinned_host": 3}


class Shard(NamedTuple):
    """The indices from `origin` up to `origin + shape`."""

    origin: tuple[int, ...]
    shape: tuple[int, ...]


class Sharding:
    """How an array is cut, and which ranks hold the tiles. Get one from a Context or a Mesh."""

    def __init__(self, context: "Context", handle: Handle) -> None:
        self.context = context
        self._handle = handle

    def shard(self, shape: Sequence[int], rank: int | None = None) -> Shard | None:
        """A rank's part of an array of that shape, by default this rank's. None if it has none."""
        rank = self.context.rank if rank is None else rank
        found = self.context._session.local(_core.sharding_shard, self._handle, shape, rank)
        return Shard(*found) if found else None

    def in_memory(self, kind: Literal["device", "pinned_host", "unpinned_host"]) -> "Sharding":
        """The same tiles in another kind of memory. A reshard to it offloads."""
        if kind not in _MEMORY_KINDS:
            raise ArgumentError(f"{kind!r} is not one of {', '.join(_MEMORY_KINDS)}")
        make = self.context._session.make
        return Sharding(
            self.context, make(_core.sharding_in_memory, self._handle, _MEMORY_KINDS[kind])
        )

    def __str__(self) -> str:
        """The text form, which `Context.sharding` parses."""
        return self.context._session.local(_core.sharding_text, self._handle)

    def __repr__(self) -> str:
        return f"Sharding({self})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sharding) or other.context is not self.context:
            return False
        return self.context._session.local(_core.sharding_equal, self._handle, other._handle)

    def __hash__(self) -> int:
        return self.context._session.local(_core.sharding_hash, self._handle)


class Mesh:
    """Ranks as a grid with named axes. Get one from `Context.mesh`."""

    def __init__(self, context: "Context", handle: Handle) -> None:
        self.context = context
        self._handle = handle
        self.shape: dict[str, int] = dict(context._session.local(_core.mesh_axes, handle))

    def sharding(self, spec: str) -> Sharding:
        """A sharding with one entry for each array axis.

        An entry is "_", a mesh axis, or several joined by "*", with or without the tiles' sizes,
        as in "data[768,640,640],_". Trailing entries may be left out, and unused mesh axes
        replicate. "data,_ partial(model)" marks a pending sum.
        """
        make = self.context._session.make
        return Sharding(self.context, make(_core.sharding_named, self._handle, spec))

    def __repr__(self) -> str:
        return f"Mesh({self.shape})"
