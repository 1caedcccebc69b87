"""The `tessera` program: `info`, and what all its commands share."""

import json
import os
import subprocess
import unittest
from pathlib import Path


def tessera(*arguments, ranks=None, stdout=subprocess.PIPE, **environment):
    launcher = [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks)] if ranks else []
    return subprocess.run(
        [*launcher, Path(os.environ["TESSERA_BIN"], "tessera"), *arguments],
        env={**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": "0", **environment},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=120,
    )


class Program(unittest.TestCase):
    def test_info_reports_the_job_once(self):
        report = json.loads(tessera("info", "--json", ranks=3, TESSERA_TRANSPORT="mpi").stdout)
        self.assertEqual((report["ranks"], report["nodes"], report["transport"]), (3, 1, "mpi"))
        crowded = any("take turns" in warning for warning in report["warnings"])
        self.assertEqual(crowded, os.cpu_count() < 3)

    def test_info_warns_of_a_launcher_that_left_each_process_alone(self):
        result = tessera("info", SLURM_STEP_NUM_TASKS="4")
        self.assertEqual(result.returncode, 0)
        self.assertRegex(result.stdout, "(?s)ranks +1 on 1 node\n.*warning .*each is alone")

    def test_a_bad_setting_fails_once(self):
        result = tessera("info", ranks=2, TESSERA_TRANSPORT="pigeon")
        self.assertEqual((result.returncode, result.stderr.count("pigeon")), (1, 1), result.stderr)

    def test_bad_usage_is_printed_once_with_status_64(self):
        for arguments, words in [
            ([], "Commands:"),
            (["in\x1bfo"], 'no command "in\\x1bfo"'),
            (["info", "--jsno"], "tessera info: unrecognized option"),
        ]:
            result = tessera(*arguments, ranks=3)
            self.assertEqual(
                (result.returncode, result.stderr.count(words)), (64, 1), result.stderr
            )

    def test_help_lists_the_commands_once(self):
        result = tessera("--help", ranks=2)
        self.assertEqual((result.returncode, result.stdout.count("\n  info ")), (0, 1))

    def test_output_that_is_lost_is_a_failure(self):
        with open("/dev/full", "w") as full:
            result = tessera("info", stdout=full)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write the output", result.stderr)


if __name__ == "__main__":
    unittest.main()
