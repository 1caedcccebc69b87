"""Random training runs give PyTorch's losses and weights, and replicas with the same bits.

TESSERA_TRAINING_SEEDS=FIRST:STOP chooses other runs than those of the default seeds.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

try:
    import numpy as np
    import torch
except ImportError as error:
    print(error)
    sys.exit(77)

from drawing import MOST_RANKS, draw_run
from reference import Reference

SEEDS = range(*map(int, os.environ.get("TESSERA_TRAINING_SEEDS", "0:40").split(":")))


def run_in_tessera(runs, token_lists):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for seed, run, tokens in zip(SEEDS, runs, token_lists, strict=True):
            run.update(tokens=str(folder / f"{seed}.npy"), folder=str(folder / f"seed-{seed}"))
            np.save(run["tokens"], np.array(tokens, np.int32))
        files = [folder / "runs.json", folder / "results.json"]
        files[0].write_text(json.dumps(runs))
        program = Path(os.environ["TESSERA_TEST_BIN"], "test_training_runs")
        launch = subprocess.run(
            [os.environ["TESSERA_MPIEXEC"], "-n", str(MOST_RANKS), program, *files],
            capture_output=True,
            text=True,
        )
        if launch.returncode != 0:
            begun = [seed for seed in SEEDS if (folder / f"seed-{seed}").exists()]
            raise AssertionError(f"after beginning seed {begun[-1:]}:\n{launch.stderr[-4000:]}")
        return json.loads(files[1].read_text())


class TrainingTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        torch.set_num_threads(1)
        runs, token_lists = zip(*map(draw_run, SEEDS), strict=True)
        results = run_in_tessera(runs, token_lists)
        cls.cases = list(zip(SEEDS, runs, token_lists, results, strict=True))

    def compare_with_pytorch(self, run, results):
        def compare(actual, expected, what):
            tolerance = 2e-4 if run["single"] else 1e-9
            actual = np.array(actual, float)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, False, what)

        reference = Reference(run)
        for job, result in zip(run["jobs"], results, strict=True):
            reference.begin_job(job)
            for step, taken in zip(job["steps"], result["steps"], strict=True):
                when = f"in step {step['number']}"
                for least, batch in zip(step["least_tokens"], taken["batches"], strict=True):
                    inputs, targets = (
                        torch.tensor(batch[name]).long().reshape(job["batch"], run["sequence"])
                        for name in ("inputs", "targets")
                    )
                    compare(
                        batch["loss"],
                        reference.learn(step, inputs, targets, least),
                        f"the loss {when}",
                    )
                compare(taken["norm"], reference.step(step["rate"]), f"the norm {when}")
            for i, weights in enumerate(result["weights"]):
                compare(weights, reference.parameters[i].detach().flatten(), f"p{i} {when}")

    def test_losses_norms_and_weights_are_pytorchs(self):
        for seed, run, _, results in self.cases:
            with self.subTest(seed=seed):
                self.compare_with_pytorch(run, results)

    def test_replicas_have_the_same_bits(self):
        for seed, run, _, results in self.cases:
            for job, result in zip(run["jobs"], results, strict=True):
                with self.subTest(seed=seed):
                    self.assertEqual(result["replicas"] > 0, job["ranks"] > 1)
                    self.assertEqual(result["drifted_replicas"], 0)

    def test_each_epoch_takes_each_sample_once_as_the_batch_changes(self):
        for seed, run, tokens, results in self.cases:
            length = run["sequence"]
            samples = [tuple(tokens[i : i + length + 1]) for i in range(0, len(tokens) - 1, length)]
            drawn = [
                (*batch["inputs"][i : i + length], batch["targets"][i + length - 1])
                for result in results
                for step in result["steps"]
                for batch in step["batches"]
                for i in range(0, len(batch["inputs"]), length)
            ]
            for start in range(0, len(drawn), len(samples)):
                with self.subTest(seed=seed):
                    self.assertFalse(
                        Counter(drawn[start : start + len(samples)]) - Counter(samples)
                    )


if __name__ == "__main__":
    unittest.main()
