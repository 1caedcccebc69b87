"""The rules for calling the C library from Python.

A context and its handles serve one thread at a time, and the module releases the GIL, so each call
takes its session's lock. Python collects objects in any order and thread, even in the middle of a
call, so a handle that cannot be released at once waits in a queue for the next call.
"""

import atexit
import collections
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from . import _core
from ._errors import ArgumentError, Error, to_status
from ._links import Links

Result = TypeVar("Result")
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
# These stay until they are closed, since a background thread may be using their handles' memory.
_savers: "set[Session]" = set()


class Session:
    """The lock and the handles of one context, or of one file that was opened without a context."""

    def __init__(self) -> None:
        self.context = 0  # the C pointer
        self.links: Links | None = None  # which the context calls
        self.has_faulted = False
        self.refusal = ""  # why no more calls can be made
        self.waits_in_worker = False  # see `collective`
        self.saving: weakref.WeakSet[Handle] = weakref.WeakSet()  # may have a background thread
        self._lock = threading.RLock()
        self._depth = 0  # of calls: a hook may make one inside another
        self._garbage: collections.deque[tuple[int, bool, list[object]]] = collections.deque()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] | None = None
        _sessions.add(self)

    def local(self, function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
        """Calls `function` under the lock, with each Handle argument replaced by its pointer."""
        with self._lock:
            if self.refusal:
                raise ArgumentError(self.refusal)
            self._depth += 1
            try:
                while self._depth == 1 and self._garbage:
                    self._release(*self._garbage.popleft())
                return function(
                    *[self._pointer(a) if type(a) is Handle else a for a in arguments], **options
                )
            except Error:
                self._hang_up_after_fault()
                raise
            finally:
                self._depth -= 1

    def _hang_up_after_fault(self) -> None:
        """Ranks that are waiting for this one then fail too, instead of waiting for ever."""
        if self.context and self.links and not self.refusal and _core.has_faulted(self.context):
            self.has_faulted = True
            self.links.hang_up()

    def collective(
        self, function: Callable[..., Result], /, *arguments: Any, **options: Any
    ) -> Result:
        """The same for a call that may wait for other ranks.

        Python handles signals in the main thread, which could not do so from inside Gloo, MPI or
        CUDA. So that thread only waits, for a worker. After Ctrl-C the worker goes on with the
        call, and keeps its arguments alive, so the context stays sound.
        """
        if not self.waits_in_worker or threading.current_thread() is not threading.main_thread():
            return self.local(function, *arguments, **options)
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=_work, args=(self._jobs,), name="tessera", daemon=True).start()
            weakref.finalize(self, self._jobs.put, None).atexit = False
        outcome: Future[Result] = Future()
        call = functools.partial(self.local, function, *arguments, **options)
        self._jobs.put(functools.partial(_fulfil, outcome, call))
        try:
            return outcome.result()
        finally:
            del outcome  # or an exception, its traceback and this frame would form a cycle

    def make(
        self,
        function: Callable[..., int],
        /,
        *arguments: Any,
        collective: bool = False,
        **options: Any,
    ) -> "Handle":
        """Makes a call that returns a new handle."""

        def adopt(*pointers: Any) -> Handle:
            return Handle(self, function(*pointers, **options))

        return (self.collective if collective else self.local)(adopt, *arguments)

    def _pointer(self, handle: "Handle") -> int:
        if handle.session is not self:
            raise ArgumentError("an argument belongs to another context")
        if not handle.pointer:
            raise ArgumentError("an argument has been closed")
        return handle.pointer

    def _release(self, pointer: int, uses_gpu_memory: bool, kept: list[object]) -> None:
        """`kept` is an argument so that it lasts until the handle has gone."""
        if uses_gpu_memory:  # Its owner may reuse it at once, on another stream.
            _core.cuda_finish(self.context)
        _core.release(pointer)

    def discard(self, handle: "Handle", at_once: bool) -> None:
        """Never waits for the lock, which this very thread may have been holding."""
        if not handle.pointer or self.refusal:
            return
        garbage = handle.take()
        if at_once and self._lock.acquire(blocking=False):
            try:
                if self._depth == 0 and not self.refusal:
                    self.local(self._release, *garbage)
                    return
            finally:
                self._lock.release()
        self._garbage.append(garbage)

    def close(self, handle: "Handle") -> None:
        if handle.pointer and not self.refusal:
            self.collective(lambda: self._release(*handle.take()))

    def finalize(self) -> None:
        """Frees the context, and with it every handle. The caller holds the lock."""
        self.refusal = "the context has been closed"
        _savers.discard(self)
        _core.finalize(self.context)

    def finalize_if_idle(self) -> None:
        if self not in _savers and self._lock.acquire(blocking=False):
            try:
                if self._depth == 0:
                    self.local(self.finalize)
            finally:
                self._lock.release()

    def _end_saves(self) -> None:
        if not self.refusal and self._lock.acquire(blocking=False):
            try:
                for handle in list(self.saving):
                    self.local(self._release, *handle.take())
                self.local(lambda: None)  # for those that were collected, and wait in the queue
            finally:
                self._lock.release()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self.waits_in_worker = False
        if self.context:
            self.refusal = "a context cannot be used in a forked process; tessera.open can"
        elif self._depth:
            self.refusal = "another thread was reading this file at the fork: open it again"


def _work(jobs: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while job := jobs.get():
        job()
        del job


def _fulfil(outcome: Future[Result], call: Callable[[], Result]) -> None:
    try:
        outcome.set_result(call())
    except BaseException as error:
        outcome.set_exception(error)
    del outcome


class Handle:
    """A C handle, and the Python objects whose memory or code it uses."""

    __slots__ = ("__weakref__", "has_thread", "kept", "pointer", "session", "uses_gpu_memory")

    def __init__(self, session: Session, pointer: int) -> None:
        self.session = session
        self.pointer = pointer
        self.kept: list[object] = []
        self.uses_gpu_memory = False  # of the caller's
        self.has_thread = False

    def expect_thread(self) -> None:
        """Says that the handle may begin a background save."""
        self.has_thread = True
        self.session.saving.add(self)
        _savers.add(self.session)

    def keep_memory_of(self, other: "Handle") -> None:
        self.kept += other.kept
        self.uses_gpu_memory |= other.uses_gpu_memory

    def take(self) -> tuple[int, bool, list[object]]:
        taken = self.pointer, self.uses_gpu_memory and self.pointer != 0, self.kept
        self.pointer, self.kept = 0, []
        return taken

    def __reduce__(self) -> Any:
        raise TypeError("Tessera's objects cannot be copied or pickled")

    def __del__(self) -> None:
        # Releasing a background save waits for its thread, which may be the one that collects.
        self.session.discard(self, at_once=not self.has_thread)


class Resource:
    """An object with a handle, which `close` or a `with` block releases early."""

    _handle: Handle

    def close(self) -> None:
        """Local. Closing again does nothing."""
        self._handle.session.close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Hooks:
    """Python functions for the C library to call, and the last exception that one raises.

    The library is given the exception as a status, which it shares with the other ranks. On this
    rank, leaving the `with` block by the library's error raises the original in its place.
    """

    def __init__(self) -> None:
        self._raised: BaseException | None = None

    def wrap(self, function: Callable[..., object] | None) -> "_core.Hook | None":
        if function is None:
            return None

        def hook(*arguments: object) -> tuple[int, str] | None:
            try:
                function(*arguments)
            except BaseException as error:
                self._raised = error
                return to_status(error)
            return None

        return hook

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        raised, self._raised = self._raised, None
        if raised and isinstance(error, Exception) and to_status(raised)[0] == to_status(error)[0]:
            raise raised from None


@atexit.register
def _end_saves() -> None:
    """A save's thread calls back into Python, so it must end while the interpreter is whole."""
    for session in list(_savers):
        session._end_saves()


def _after_fork() -> None:
    for session in _sessions:
        session._after_fork()


os.register_at_fork(after_in_child=_after_fork)
