"""A job that is told to stop saves the step that it has reached, and exits with 75."""

import os
import re
import signal
import subprocess
import time
import unittest
from pathlib import Path

from job import JobTest

ENDLESS = {"steps": 10**9, "checkpoint_dir": "steps", "metrics": "log"}


def descendants(process):
    for path in Path(f"/proc/{process}/task").glob("*/children"):
        for child in map(int, path.read_text().split()):
            yield child
            yield from descendants(child)


def process_of_rank(launcher, rank):
    wanted = f"OMPI_COMM_WORLD_RANK={rank}".encode()
    [found] = (
        process
        for process in descendants(launcher)
        if wanted in Path(f"/proc/{process}/environ").read_bytes().split(b"\0")
    )
    return found


class Preemption(JobTest):
    def interrupt(self, command, number, rank=None):
        """Signals that rank, or else the command itself, once it has taken a step."""
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as job:
            try:
                self.assertTrue(any(line.startswith("step ") for line in job.stdout))
                os.kill(job.pid if rank is None else process_of_rank(job.pid, rank), number)
                job.wait(timeout=120)
                return job.returncode, job.stdout.read()
            finally:
                job.terminate()

    def assert_stopped(self, status, output, reason):
        self.assertEqual(status, 75, output)
        [step] = map(int, re.findall(rf"^stopped after step (\d+): {reason}$", output, re.M))
        self.assertEqual(self.steps_in("steps")[-1], step)
        self.assertEqual([row["step"] for row in self.metrics("log")], list(range(1, step + 1)))
        return step

    def test_a_signal_to_the_launcher_or_to_one_rank_stops_all_at_one_step(self):
        for ranks, rank, number, flags in [
            (2, None, signal.SIGUSR1, {}),
            (3, 1, signal.SIGUSR1, {"parallel": "fsdp"}),
            (2, 1, signal.SIGTERM, {"background": True, "checkpoint_every": 1, "keep": 1}),
            (None, None, signal.SIGINT, {}),
        ]:
            outcome = self.interrupt(self.command(ranks, **ENDLESS, **flags), number, rank)
            step = self.assert_stopped(*outcome, rf"{number.name} reached rank {rank or '.'}")
        self.train(**{**ENDLESS, "steps": step + 1})
        self.train(steps=min(step + 1, 50), metrics="undisturbed")
        for loss, expected in zip(self.losses("log"), self.losses("undisturbed"), strict=False):
            self.assertAlmostEqual(loss, expected, delta=1e-3)

    def test_a_deadline_stops_it_but_the_last_step_is_a_success(self):
        result = self.run_job(2, time_limit=1, export="model", **ENDLESS)
        self.assertEqual(self.assert_stopped(result.returncode, result.stdout, "time is.*"), 1)
        self.assertEqual(os.listdir(self.folder / "model"), [])
        ending = {"SLURM_JOB_END_TIME": str(int(time.time()) + 5)}
        result = self.run_job(environment=ending, **ENDLESS)
        self.assertEqual(self.assert_stopped(result.returncode, result.stdout, "time is.*"), 2)
        self.train(environment=ending, **{**ENDLESS, "steps": 3})

    def test_with_nowhere_to_save_a_signal_ends_it(self):
        status, _ = self.interrupt(self.command(steps=10**9), signal.SIGTERM)
        self.assertEqual(status, -signal.SIGTERM)


if __name__ == "__main__":
    unittest.main()
