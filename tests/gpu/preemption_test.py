"""A bf16 job on the GPU is preempted, resumes on another number of ranks, and exports."""

import json
import re
import signal
import unittest

import numpy as np
from job import JobTest

RECIPE = {"precision": "bf16", "learning_rate": 0.01, "seed": 3}
JOB = {**RECIPE, "checkpoint_dir": "steps", "metrics": "log", "export": "got"}
ON_CPU = {"TESSERA_DEVICE": "cpu", "TESSERA_TRANSPORT": "auto"}
STEPS_AFTER = 6


def read_weights(folder):
    """The f32 tensors of a safetensors file, by its specification."""
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    assert {entry["dtype"] for entry in entries.values()} == {"F32"}
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], "<f4")
        for name, entry in entries.items()
    }


class Preemption(JobTest):
    def resume(self, status, output, **flags):
        """Takes the job that has stopped on to its export, and returns its last step."""
        self.assertEqual(status, 75, output)
        [stop] = map(int, re.findall(r"^stopped after step (\d+)", output, re.M))
        self.assertEqual(self.steps_in("steps"), [stop])
        steps = stop + STEPS_AFTER
        printed = self.train(3, steps=steps, **JOB, **flags).stdout
        self.assertIn("cuda", printed)
        self.assertIn(f"resumed from step {stop}\n", printed)
        self.assertEqual([row["step"] for row in self.metrics("log")], [*range(1, steps + 1)])
        self.assertLess(self.losses("log")[-1], 0.95 * self.losses("log")[0])
        return steps

    def test_after_a_deadline_it_ends_near_an_undisturbed_run_on_the_cpu(self):
        stopped = self.run_job(2, steps=10**9, parallel="fsdp", time_limit=1, **JOB)
        steps = self.resume(stopped.returncode, stopped.stdout + stopped.stderr)
        self.train(environment=ON_CPU, steps=steps, metrics="plain", export="expected", **RECIPE)
        self.train(environment=ON_CPU, steps=1, export="first", **RECIPE)
        np.testing.assert_allclose(self.losses("log"), self.losses("plain"), rtol=2**-8)

        # Rounding to bf16 makes the runs differ, but by far less than training moves a tensor.
        got, expected, first = (read_weights(self.folder / x) for x in ("got", "expected", "first"))
        self.assertEqual(got.keys(), expected.keys())
        for name in (name for name in got if name.endswith("weight")):
            moved = np.linalg.norm(expected[name] - first[name])
            self.assertLess(np.linalg.norm(got[name] - expected[name]), 0.1 * moved, name)

    def test_after_a_signal_a_reproducible_job_exports_the_bits_of_an_undisturbed_one(self):
        command = self.command(2, steps=10**9, parallel="fsdp", reproducible=True, **JOB)
        steps = self.resume(*self.interrupt(command, signal.SIGUSR1, rank=1), reproducible=True)
        self.train(steps=steps, metrics="plain", export="expected", reproducible=True, **RECIPE)
        self.assertEqual(self.losses("log"), self.losses("plain"))
        got, expected = (self.folder / name / "model.safetensors" for name in ("got", "expected"))
        self.assertEqual(got.read_bytes(), expected.read_bytes())


if __name__ == "__main__":
    unittest.main()
