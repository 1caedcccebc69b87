"""The two batch scripts differ only in how they start the program.

Each has to be whole: users copy one, and sbatch runs a copy under another name in another folder.
The line that says whom SLURM warns differs too, and sbatch reads it before any shell could choose.
"""

import os
import re
import unittest
from pathlib import Path

SCRIPTS = Path(os.environ["TESSERA_SOURCE"], "scripts/slurm")
OWN_PART = r"(?ms)^# From here to the end of run_program\b.*?^run_program\(\) \{$.*?^\}$"


def shared_lines(name):
    header, body = (SCRIPTS / name).read_text().split("\nset -u\n")
    before, after = re.split(OWN_PART, body)
    options = re.findall(r"(?m)^#+SBATCH (?!--signal|--gpu-bind).*", header)
    return options + (before + after).splitlines()


class SharedLines(unittest.TestCase):
    maxDiff = None

    def test_are_the_same(self):
        self.assertEqual(shared_lines("srun.sh"), shared_lines("mpirun.sh"))


if __name__ == "__main__":
    unittest.main()
