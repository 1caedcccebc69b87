"""A killed job leaves no process and no shared memory behind."""

import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

RANKS = 2


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def shared_mappings(pid):
    fields = (line.split(maxsplit=5) for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {row[5] for row in fields if len(row) == 6 and row[1] == "rw-s"}


class KilledTest(unittest.TestCase):
    def kill_job(self, kill):
        """Gives the files that the ranks shared, and that outlive them."""
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        program = Path(os.environ["TESSERA_TEST_BIN"], "test_fault")
        command = [os.environ["TESSERA_MPIEXEC"], "-n", str(RANKS), program, "none"]
        environment = os.environ | {
            "TMPDIR": scratch.name,
            "OMPI_MCA_btl_vader_backing_directory": scratch.name,
            "OMPI_MCA_btl_sm_backing_directory": scratch.name,
        }
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as launcher:
            pids = [int(launcher.stdout.readline()) for _ in range(RANKS)]
            shared = set().union(*map(shared_mappings, pids))
            kill(launcher.pid, pids)
        self.assertNotEqual(launcher.returncode, 0)
        deadline = time.monotonic() + 60
        while any(map(is_running, pids)) and time.monotonic() < deadline:
            time.sleep(0.05)
        survivors = list(filter(is_running, pids))
        for pid in survivors:
            os.kill(pid, signal.SIGKILL)
        self.assertEqual(survivors, [])
        self.assertIn("/memfd:tessera (deleted)", shared)
        # MPICH's own segment cannot be moved, and its launcher never removes it.
        for name in shared:
            if name.startswith("/dev/shm/mpich_shm_"):
                Path(name).unlink(missing_ok=True)
        return [Path(name) for name in shared if os.path.exists(name)], Path(scratch.name)

    def test_a_killed_rank_leaves_nothing(self):
        left, _ = self.kill_job(lambda _, pids: os.kill(pids[0], signal.SIGKILL))
        self.assertEqual(left, [])

    def test_a_terminated_launcher_leaves_nothing(self):
        left, _ = self.kill_job(lambda launcher, _: os.kill(launcher, signal.SIGTERM))
        self.assertEqual(left, [])

    def test_a_killed_launcher_leaves_only_files_of_its_own(self):
        left, launchers = self.kill_job(lambda launcher, _: os.kill(launcher, signal.SIGKILL))
        self.assertEqual([path for path in left if not path.is_relative_to(launchers)], [])


if __name__ == "__main__":
    unittest.main()
