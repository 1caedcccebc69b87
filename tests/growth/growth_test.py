"""Work on many items costs in proportion to their number, in instructions that Callgrind counts."""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv[1]


def instructions(kind, count):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        options = [f"--callgrind-out-file={report}", "--toggle-collect=counted_work*"]
        command = ["valgrind", "--quiet", "--tool=callgrind", *options, PROGRAM, kind, str(count)]
        subprocess.run(command, check=True, timeout=120)
        return int(re.search(r"(?m)^totals: (\d+)", report.read_text())[1])


class Growth(unittest.TestCase):
    def assert_linear(self, kind):
        """Four times the items would take 16 times the instructions if the cost were quadratic."""
        ratio = instructions(kind, 4000) / instructions(kind, 1000)
        self.assertTrue(3 < ratio < 5, ratio)

    def test_adding_and_registering_parameters(self):
        self.assert_linear("parameters")

    def test_a_backward_pass_through_row_slices(self):
        self.assert_linear("slices")

    def test_making_smaller_arrays_after_freeing_every_other_one(self):
        self.assert_linear("gaps")


if __name__ == "__main__":
    if not shutil.which("valgrind"):
        print("skipped: valgrind is not installed")
        sys.exit(77)
    unittest.main(argv=sys.argv[:1], verbosity=2)
