"""The exit status of a job that ends on a fault."""

import os
import subprocess
import unittest

FAULT = os.path.join(os.environ["TESSERA_TEST_BIN"], "test_fault")


def status_of(fault, ranks=2, **variables):
    launcher = [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks)] if ranks > 1 else []
    job = subprocess.run(
        [*launcher, FAULT, fault], env=os.environ | variables, timeout=120, check=False
    )
    return job.returncode


class ExitStatus(unittest.TestCase):
    def test_a_timeout_gives_one_by_default(self):
        self.assertEqual(status_of("deadlock"), 1)

    def test_a_timeout_gives_the_chosen_status(self):
        self.assertEqual(status_of("frozen", TESSERA_LOST_PEER_STATUS="76"), 76)

    def test_other_faults_still_give_one(self):
        self.assertEqual(status_of("memory", TESSERA_LOST_PEER_STATUS="76"), 1)

    def test_a_slow_launcher_gives_the_status_of_a_killed_rank(self):
        version = subprocess.check_output([os.environ["TESSERA_MPIEXEC"], "--version"], text=True)
        if "HYDRA" in version:
            self.skipTest("MPICH's launcher gives 1, 9 or 137, by the order in which ranks end")
        late = '"$0" death || { status=$?; sleep 1; exit $status; }'
        command = [os.environ["TESSERA_MPIEXEC"], "-n", "2", "sh", "-c", late, FAULT]
        self.assertEqual(subprocess.run(command, timeout=120, check=False).returncode, 137)

    def test_a_lost_peer_gives_it_even_if_the_abort_hangs(self):
        self.assertEqual(status_of("stuck-abort", ranks=1, TESSERA_LOST_PEER_STATUS="255"), 255)


if __name__ == "__main__":
    unittest.main()
