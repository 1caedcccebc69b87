"""The small examples, run as a user runs them."""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import h5py
import numpy as np


def command(ranks, name, *arguments):
    program = Path(os.environ["TESSERA_BIN"]).parent / "examples" / name
    return [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks), program, *arguments]


def run(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=200)


def heat_output():
    i, j = np.indices((96, 192))
    u = 1.0 * ((np.hypot(i - 40, j - 70) < 24.5) | (np.hypot(i - 64, j - 130) < 14.5))
    lines = []
    for step in range(1, 601):
        p = np.pad(u, 1)
        u = u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)
        if step % 200 == 0:
            blocks = u.reshape(12, 8, 48, 4).mean((1, 3))
            lines += ["".join(" .:-=+*#%@"[round(9 * x)] for x in row) for row in blocks]
            lines.append(f"step {step}: heat {u.sum():.6f}")
    return lines


def life(generations):
    cells = np.zeros((50, 64), np.uint8)
    cells[[24, 24, 25, 25, 26], [32, 33, 31, 32, 32]] = 1
    for _ in range(generations):
        p = np.pad(np.pad(cells, ((1, 1), (0, 0)), "wrap"), ((0, 0), (1, 1)))
        around = sum(p[i : i + 50, j : j + 64] for i in range(3) for j in range(3)) - cells
        cells = ((around == 3) | (around == 2) & (cells == 1)).astype(np.uint8)
    return cells


class Examples(unittest.TestCase):
    def test_heat_spreads_alike_on_any_number_of_ranks(self):
        expected = heat_output()
        for ranks in (1, 4, 5):
            done = run(ranks, "heat")
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertEqual(done.stdout.splitlines(), expected)

    def test_the_guest_resumes_on_another_number_of_ranks(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "life.h5"
            for ranks, generation in ((2, 50), (3, 100), (1, 150)):
                done = run(ranks, "guest", path)
                self.assertEqual(done.stdout, f"saved generation {generation}\n", done.stderr)
                self.assertEqual(done.returncode, 0, done.stderr)
                with h5py.File(path) as file:
                    np.testing.assert_array_equal(file["cells"], life(generation))

    def test_the_guest_leaves_a_file_that_is_not_its_own(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "notes.h5"
            path.write_text("not a checkpoint")
            done = run(2, "guest", path)
            self.assertEqual(done.returncode, 1)
            self.assertEqual(done.stderr.count("guest: "), 1, done.stderr)
            self.assertEqual(path.read_text(), "not a checkpoint")

    @mock.patch.dict(os.environ, TESSERA_REPRODUCIBLE="1")
    def test_the_classifier_learns_and_a_preemption_changes_no_bit(self):
        with tempfile.TemporaryDirectory() as folder:
            stopped, undisturbed = Path(folder, "stopped"), Path(folder, "undisturbed")
            endless = command(3, "classifier", stopped, str(10**9))
            with subprocess.Popen(endless, stdout=subprocess.PIPE, text=True) as job:
                self.assertRegex(job.stdout.readline(), "^step 50: ")
                job.send_signal(signal.SIGUSR1)
                job.communicate(timeout=200)
            self.assertEqual(job.returncode, 75)
            reached = max(int(path.stem[5:]) for path in stopped.glob("step-*.h5"))
            self.assertGreaterEqual(reached, 50)
            steps = max(reached + 10, 100)
            for ranks, path in ((2, stopped), (1, undisturbed)):
                done = run(ranks, "classifier", path, str(steps))
                self.assertEqual(done.returncode, 0, done.stderr)
            self.assertLess(float(done.stdout.splitlines()[1].split()[-1]), 0.5)  # chance is 1.6
            owner = (stopped / ".owner").read_text()
            self.assertEqual(run(1, "classifier", stopped, "1").returncode, 0)
            self.assertEqual((stopped / ".owner").read_text(), owner)
            last = f"step-{steps:08}.h5"
            with h5py.File(stopped / last) as file, h5py.File(undisturbed / last) as expected:
                for name in ("up", "bias", "slope", "down"):
                    np.testing.assert_array_equal(file[name], expected[name])
                self.assertTrue(np.all(file["slope"][:] != 0.25))


if __name__ == "__main__":
    unittest.main()
