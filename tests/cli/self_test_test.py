"""`tessera info --self-test` without a GPU. tests/gpu/self_test plants faults in a stand-in."""

import json
import os
import subprocess
import unittest
from pathlib import Path


def info(*flags, ranks=1, **variables):
    tessera = Path(os.environ["TESSERA_BIN"]) / "tessera"
    command = [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks), tessera, "info", *flags]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )


class SelfTest(unittest.TestCase):
    def test_it_adds_one_key_to_the_report(self):
        done = info("--json", "--self-test", ranks=2)
        self.assertEqual(done.returncode, 0, done.stderr)
        report = json.loads(done.stdout)
        results = report.pop("self_test")
        self.assertEqual(report, json.loads(info("--json", ranks=2).stdout))
        self.assertIn({"family": "attention", "passed": True}, results)
        self.assertTrue(all(each["passed"] for each in results))

    def test_it_says_what_it_tested_under_any_settings(self):
        done = info(
            "--self-test", TESSERA_REPRODUCIBLE="1", TESSERA_CHECK="1", TESSERA_CPU="baseline"
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stdout, r"\nself-test +baseline, in f32, bf16.*\n +copy +ok\n")


if __name__ == "__main__":
    unittest.main()
