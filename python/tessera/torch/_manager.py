"""A folder of checkpoints, and a watch for preemption, for a PyTorch training loop."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from .. import _manager
from .._state import State
from ._checkpoint import PathLike, entries_to_save
from ._job import Group, job_of
from ._loading import Loading


class Manager:
    """Resumes a state from a folder, saves it when that is due, and says when to stop.

        with Manager(state, "checkpoints", every_steps=100, keep_last=2) as manager:
            for step in range(manager.step + 1, steps + 1):
                ...  # train
                if manager.end_step(step):
                    sys.exit(tessera.EXIT_PREEMPTED)
            manager.save(steps)

    Making it loads the newest step that verifies, whose number is `step`, or 0 for a new folder.
    That file and the state must have the same keys. The state is walked again for each save, so put
    modules and other stateful objects in it, and not their dicts. Every call is collective.

    A save is due at each multiple of `every_steps` or `keep_every`, and after `every_seconds` of
    work. Given the mean `seconds_between_failures`, one is also due as often as loses the least
    time, by how long the last save took.

    The last `keep_last` steps stay, or all if that is 0. So do the multiples of `keep_every`,
    and the `keep_best` with the least metrics. With `catch_signals`, SIGUSR1, SIGTERM, SIGHUP and
    the first SIGINT ask for a stop, and do not end the process. So does the approach of
    `time_limit` seconds, or by default of the end of the SLURM job.

    With `local_folder` or TESSERA_LOCAL_DIR, each multiple of `local_every` is saved in the nodes'
    own folders, and `local_copies` other nodes keep a copy of each part. A job that has lost a node
    resumes from there on the rest. Closing empties them, if the shared folder is as far on.
    """

    def __init__(
        self,
        state: Any,
        folder: PathLike,
        *,
        every_steps: int = 0,
        every_seconds: float = 0,
        seconds_between_failures: float = 0,
        keep_last: int = 0,
        keep_every: int = 0,
        keep_best: int = 0,
        local_folder: PathLike | None = None,
        local_every: int = 0,
        local_copies: int = 1,
        background: bool = True,
        catch_signals: bool = True,
        time_limit: float = 0,
        allow_pickle: bool = False,
        group: Group = None,
    ) -> None:
        if catch_signals:
            _manager.catch_stop_signals()
        self._state, self._allow_pickle = state, allow_pickle
        self._job = job_of(group, "manager")
        with self._job.turn() as job:
            loading = Loading(job, state, "all", False, allow_pickle)
            self._context = loading.context
            self._preemption = _manager.Preemption(self._context, time_limit=time_limit)
            pending = [loading]  # The hook outlives this call, and must not keep the tensors.
            self._folder = _manager.Manager(
                State(self._context),
                folder,
                every_steps=every_steps,
                every_seconds=every_seconds,
                seconds_between_failures=seconds_between_failures,
                keep_last=keep_last,
                keep_every=keep_every,
                keep_best=keep_best,
                local_folder=local_folder,
                local_every=local_every,
                local_copies=local_copies,
                background=background,
                self_commit=background,
                restore=lambda file: pending[0].read(file, f"step {file.step} in {folder}"),
            )
            pending.clear()
            #: The step that was resumed.
            self.step: int = self._folder.step
            if self.step:
                loading.finish()

    def end_step(self, step: int, metric: float | None = None) -> str | None:
        """Saves if that is due. If the job should stop, saves durably and gives the reason."""
        is_due = self._folder.poll(step)
        reason = self._preemption.poll()
        if self._folder.local_is_due(step) and not reason:
            with self._blocks() as blocks:
                self._folder.save_local(blocks, step)
        if is_due or reason:
            self.save(step, metric)
        if reason:
            self.wait()
        return reason

    def save(self, step: int, metric: float | None = None) -> None:
        """Saves the state as that step, unless it is the step last saved or resumed."""
        with self._blocks() as blocks:
            self._folder.save(step, metric, state=blocks)

    @contextlib.contextmanager
    def _blocks(self) -> Iterator[State]:
        """The state as it is now, for one save."""
        with self._job.turn() as job:
            entries, _ = entries_to_save(job, self._state, allow_pickle=self._allow_pickle)
            with job.state_to_save(entries, self._context) as blocks:
                yield blocks

    def wait(self) -> None:
        """Finishes a background save, and raises its failure."""
        self._folder.wait()

    @property
    def durable_step(self) -> int:
        """Local. The newest step that is known to be durable, or 0."""
        return self._folder.durable_step

    @property
    def local_step(self) -> int:
        """Local. The local step last saved with all its copies, or resumed; or 0."""
        return self._folder.local_step

    def close(self) -> None:
        """Waits, and lets go of the folder. Local steps stay only if they are the newest."""
        with self._folder, self._preemption:
            self.wait()
            if self.local_step <= self.durable_step:
                self._folder.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is None:
            self.close()
        else:  # The other ranks may never come. A save under way still commits itself.
            self._preemption.close()
            self._folder.close()
