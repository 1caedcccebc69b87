"""`tessera bench` runs each case, whose contenders check their own results. No time is judged."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

MOVES = ["rows-to-columns", "uneven", "all-gather", "reduce-scatter", "all-reduce", "transpose"]
CHECKPOINTS = ["save-rows", "save-columns", "restore-rows", "restore-columns", "background-save"]


def bench(*arguments, ranks=None):
    launcher = [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks)] if ranks else []
    command = [*launcher, Path(os.environ["TESSERA_BIN"], "tessera"), "bench", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


class BenchTest(unittest.TestCase):
    def test_every_case_runs_on_uneven_tiles_and_leaves_no_file(self):
        with tempfile.TemporaryDirectory() as folder:
            sizes = ("--least=4194304", "--most=4194304")
            done = bench(*sizes, "--repeats=1", "--json", "--dir", folder, ranks=3)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertEqual(os.listdir(folder), [])
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual([row["case"] for row in rows], MOVES + CHECKPOINTS)
        self.assertEqual(rows[0]["bytes"], 4194304)
        self.assertEqual(
            list(rows[0]["median_seconds"]),
            ["Tessera", "memcpy", "MPI_Alltoallw", "packed Alltoallv"],
        )

    def test_a_sweep_is_one_table(self):
        done = bench("all-reduce", "--most=65536", "--repeats=1")
        cells = [line.split("|")[1].strip() for line in done.stdout.splitlines() if "| " in line]
        self.assertEqual(cells, ["all-reduce", "4 KiB", "16 KiB", "64 KiB"])

    def test_bad_usage_is_refused(self):
        for arguments, words in (
            (["all-reduc"], "there is no case all-reduc"),
            (["--least=8192", "--most=4096"], "--least is more than --most"),
            (["moves", "--most=2147483648"], "up to 1 GiB"),
        ):
            done = bench(*arguments)
            self.assertEqual(done.returncode, 64)
            self.assertIn(words, done.stderr)

    def test_a_missing_folder_is_named_once(self):
        done = bench("save-rows", "--dir=/nowhere", ranks=2)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(done.stderr.count("cannot use /nowhere: No such file"), 1)


if __name__ == "__main__":
    unittest.main()
