"""examples/torch/fine_tune.py under srun in a real local SLURM: warned, requeued and finished."""

import os
import re
import socket
import sys
import unittest

from example_test import SCRIPT, make_tiny_model
from jobs_test import Jobs, run

# A first run never ends by itself, and the requeued one ends a step later.
TRAIN = """
step=$(ls run 2>/dev/null | sed -n 's/^step-0*\\([0-9]*\\)\\.h5$/\\1/p' | tail -n 1)
[ "${SLURM_RESTART_COUNT:-0}" -gt 0 ] && steps=$((step + 1)) || steps=1000000000
exec "$@" tiny text run --length=8 --steps="$steps"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Example(Jobs):
    def test_a_warned_job_saves_is_requeued_and_exports(self):
        make_tiny_model(self.folder / "tiny")
        (self.folder / "text").write_text("1 2 3 4 5 6 7 8 9 10 " * 10)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
        os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
        self.submit("srun.sh", ["--ntasks=2"], "sh", "-c", TRAIN, "train", sys.executable, SCRIPT)
        self.wait_for(lambda: "step 2:" in self.log() or self.has_ended())
        self.assertIn("step 2:", self.log())
        run("scancel", "--signal=USR1", self.job)
        self.assert_ends("COMPLETED", restarts=1)

        log = self.log()
        (stop,) = map(int, re.findall(r"saved step (\d+) and stopped: SIGUSR1", log))
        self.assertEqual(re.findall(r"after step (\d+), on 2 ranks", log), ["0", str(stop)])
        trained = [int(step) for step in re.findall(r"step (\d+): loss", log)]
        self.assertEqual(trained, list(range(1, stop + 2)))
        self.assertTrue((self.folder / "run/export/model.safetensors").is_file())


if __name__ == "__main__":
    if "tessera-slurm." not in os.environ.get("SLURM_CONF", ""):
        sys.exit("this cancels jobs: run it under scripts/slurm/local.sh")
    unittest.main(verbosity=2)
