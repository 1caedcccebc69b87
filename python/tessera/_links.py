"""How the ranks' hosts reach each other: over torch.distributed, mpi4py, or the caller's own."""

import os
import struct
import sys
import threading
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._errors import ArgumentError, CommunicationError

Messages: TypeAlias = Sequence[tuple[int, memoryview]]  # each has a peer, and is never empty

# A length and the first bytes, so that gathering as little as a digest takes one round.
_HEAD_BYTES = 32
_HEAD = struct.Struct(f"q{_HEAD_BYTES}s")


@runtime_checkable
class Link(Protocol):
    """A connection between ranks that nothing else uses.

    Both calls block, may come from any thread, and raise if a peer is lost. They must not keep the
    memory that they are given. If the link also has a method `hang_up`, that is called after a
    fault, to close the connection so that the other ranks fail too.
    """

    rank: int
    rank_count: int

    def all_gather(self, mine: memoryview, everyone: memoryview) -> None:
        """Fills `everyone` with each rank's bytes, in rank order. All give as many."""

    def exchange(self, sends: Messages, receives: Messages) -> None:
        """Starts all the messages, and then waits. Those between two ranks match in order."""


class TorchLink:
    """A Gloo group of Tessera's own, between the ranks of a group of any back end.

    Only that group's ranks make it, so it does not disturb the numbering of the job's groups.
    """

    # Gloo hands a collective to a thread of its own, which takes longer than a few messages do.
    _MOST_DIRECT_RANKS = 3
    _PATIENCE_SECONDS = 60.0  # before a rank says that it is waiting for the others to connect

    def __init__(self, group: Any, timeout: float | None) -> None:
        self._torch, distributed = sys.modules["torch"], sys.modules["torch.distributed"]
        self.rank: int = group.rank()
        self.rank_count: int = group.size()
        # Each rank counts its links between these ranks, so that all find the same new prefix.
        ranks = ",".join(str(distributed.get_global_rank(group, r)) for r in range(self.rank_count))
        store = distributed.distributed_c10d._get_default_store()
        serial = store.add(f"tessera/{ranks}/count/{self.rank}", 1)
        reminder = threading.Timer(self._PATIENCE_SECONDS, self._warn_of_absent_ranks)
        reminder.start()
        try:
            self._gloo: Any = distributed.ProcessGroupGloo(
                distributed.PrefixStore(f"tessera/{ranks}/{serial}", store),
                self.rank,
                self.rank_count,
                timedelta(seconds=timeout) if timeout else timedelta(days=7),
            )
        finally:
            reminder.cancel()
            reminder.join()

    def _warn_of_absent_ranks(self) -> None:
        warnings.warn(
            f"rank {self.rank} is still waiting for all {self.rank_count} ranks of its group to "
            'call Tessera. For a call that one rank makes alone, pass the group "self".',
            RuntimeWarning,
            stacklevel=1,
        )

    def hang_up(self) -> None:
        self._gloo = None  # Its sockets close with it.

    def _tensor(self, memory: memoryview) -> Any:
        return self._torch.frombuffer(memory, dtype=self._torch.uint8)

    def all_gather(self, mine: memoryview, everyone: memoryview) -> None:
        own, parts = self._tensor(mine), list(self._tensor(everyone).split(len(mine)))
        if self.rank_count > self._MOST_DIRECT_RANKS:
            self._gloo.allgather([parts], [own]).wait()
            return
        peers = [rank for rank in range(self.rank_count) if rank != self.rank]
        works = [self._gloo.recv([parts[peer]], peer, 1) for peer in peers]
        works += [self._gloo.send([own], peer, 1) for peer in peers]
        parts[self.rank].copy_(own)
        for work in works:
            work.wait()

    def exchange(self, sends: Messages, receives: Messages) -> None:
        works = [self._gloo.recv([self._tensor(data)], peer, 0) for peer, data in receives]
        works += [self._gloo.send([self._tensor(data)], peer, 0) for peer, data in sends]
        for work in works:
            work.wait()


class MpiLink:
    """A duplicate of an mpi4py communicator."""

    _MOST_BYTES = 1 << 30  # in a message, since MPI counts in an int

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator.Dup()
        self.rank: int = communicator.Get_rank()
        self.rank_count: int = communicator.Get_size()

    def all_gather(self, mine: memoryview, everyone: memoryview) -> None:
        self._communicator.Allgather(mine, everyone)

    def exchange(self, sends: Messages, receives: Messages) -> None:
        starts = (self._communicator.Irecv, receives), (self._communicator.Isend, sends)
        requests = [
            start(data[first : first + self._MOST_BYTES], peer, 0)
            for start, messages in starts
            for peer, data in messages
            for first in range(0, len(data), self._MOST_BYTES)
        ]
        sys.modules["mpi4py.MPI"].Request.Waitall(requests)


class Links:
    """A context's links. With one rank there are none."""

    def __init__(self, group: Any, background: bool | Link, timeout: float | None) -> None:
        self.main: Link | None = None
        self.background: Link | None = None
        self.any_thread = True  # may use the main link
        # Tessera imports neither library itself: importing mpi4py.MPI would start MPI.
        distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
        if distributed and not distributed.is_available():
            distributed = None
        if group is None and distributed and distributed.is_initialized():
            group = distributed.group.WORLD
        elif group is None and mpi and mpi.Is_initialized():
            group = mpi.COMM_WORLD

        if group is None:
            _warn_if_launched()
        elif distributed and isinstance(group, distributed.ProcessGroup):
            if group.size() > 1:
                self.main = TorchLink(group, timeout)
                self.background = TorchLink(group, timeout) if background is True else None
        elif mpi and isinstance(group, mpi.Comm):
            self.main = MpiLink(group)
            self.any_thread = mpi.Query_thread() == mpi.THREAD_MULTIPLE
            self.background = MpiLink(group) if background is True and self.any_thread else None
        elif isinstance(group, Link):
            self.main = group
        elif group != "self":
            raise ArgumentError(
                "the group must be one of torch.distributed that this rank is in, a communicator "
                f'of mpi4py, a tessera.Link or "self", and not {group!r}'
            )
        if not isinstance(background, bool):
            self.background = background

    def hang_up(self) -> None:
        for link in (self.main, self.background):
            if hasattr(link, "hang_up"):
                link.hang_up()  # type: ignore[union-attr]

    def all_gather(self, mine: bytes) -> list[bytes]:
        if self.main is None:
            return [mine]
        heads = list(_HEAD.iter_unpack(_gather(self.main, _HEAD.pack(len(mine), mine))))
        width = max(size for size, _ in heads)
        if width <= _HEAD_BYTES:
            return [head[:size] for size, head in heads]
        parts = _gather(self.main, mine.ljust(width))
        return [bytes(parts[rank * width :][:size]) for rank, (size, _) in enumerate(heads)]


def _gather(link: Link, mine: bytes) -> memoryview:
    everyone = memoryview(bytearray(len(mine) * link.rank_count))
    try:
        link.all_gather(memoryview(bytearray(mine)), everyone)
    except Exception as error:
        raise CommunicationError(f"the link's all_gather failed: {error}") from error
    return everyone


def _warn_if_launched() -> None:
    for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
        if os.environ.get(name, "1") != "1":
            warnings.warn(
                f"{name} is {os.environ[name]}, but each process is a context of one rank. Call "
                "torch.distributed.init_process_group or import mpi4py.MPI before tessera.init, "
                'or pass the group "self".',
                RuntimeWarning,
                stacklevel=4,
            )
            return
