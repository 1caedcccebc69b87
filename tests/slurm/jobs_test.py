"""The shipped batch scripts, under the real SLURM that scripts/slurm/local.sh starts."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SCRIPTS = Path(os.environ["TESSERA_SOURCE"]) / "scripts" / "slurm"
BIN = Path(os.environ["TESSERA_BIN"])
MODEL = ["--layers=1", "--width=16", "--batch=3", "--seq=8", "--sample=0", "--parallel=fsdp"]

# A first run never ends by itself, and a requeued one ends three steps later. So no test
# races with the training.
TRAIN = """
step=$(ls "$1" 2>/dev/null | sed -n 's/^step-0*\\([0-9]*\\)\\.h5$/\\1/p' | tail -n 1)
[ "${SLURM_RESTART_COUNT:-0}" -gt 0 ] && steps=$((step + 3)) || steps=1000000000
folder=$1
shift
exec "$@" --checkpoint-dir "$folder" --steps "$steps"
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout.strip()


class Jobs(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tessera job é "))
        self.addCleanup(shutil.rmtree, self.folder)
        self.checkpoints = self.folder / "check points"
        self.metrics = self.folder / "metrics"
        self.trainer = [BIN / "tessera-gpt", *MODEL, "--data", __file__, "--metrics", self.metrics]

    def submit(self, script, options, *command):
        where = f"--chdir={self.folder}"
        self.job = run("sbatch", "--parsable", where, *options, SCRIPTS / script, *command)
        self.addCleanup(self.cancel)

    def cancel(self):
        run("scancel", f"--user={os.getuid()}")
        self.wait_for(lambda: not run("squeue", "--noheader"))

    def start_endless(self, script, *options):
        self.submit(script, options, "sh", "-c", TRAIN, "train", self.checkpoints, *self.trainer)
        self.wait_for(lambda: self.steps() or self.has_ended())

    def log(self):
        path = self.folder / f"tessera-{self.job}.log"
        return path.read_text() if path.exists() else ""

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", run("scontrol", "show", "job", self.job))[1]

    def has_ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def steps(self):
        text = self.metrics.read_text() if self.metrics.exists() else ""
        return [json.loads(line)["step"] for line in text.split("\n")[:-1]]

    def wait_for(self, condition):
        end = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), end, self.log())
            time.sleep(0.2)

    def assert_ends(self, state, restarts):
        self.wait_for(self.has_ended)
        outcome = (self.field("JobState"), int(self.field("Restarts")))
        self.assertEqual(outcome, (state, restarts), self.log())

    def assert_stopped_once(self):
        stops = re.findall(r"stopped after step (\d+)", self.log())
        self.assertEqual(len(stops), 1, self.log())
        run(BIN / "tessera", "verify", self.checkpoints / f"step-{int(stops[0]):08}.h5")
        return int(stops[0])

    def assert_trained_to(self, step, ranks):
        self.assertEqual(self.steps(), list(range(1, step + 1)))
        newest = self.checkpoints / f"step-{step:08}.h5"
        report = json.loads(run(BIN / "tessera", "inspect", "--json", newest))
        self.assertEqual((report["beat"], len(report["channel_lines"])), (step, ranks))

    def assert_requeued(self):
        self.wait_for(lambda: self.field("Restarts") == "1" or self.has_ended())
        self.assertEqual(self.field("Restarts"), "1", self.log())
        self.assert_stopped_once()

    def assert_requeued_and_finished(self):
        self.assert_ends("COMPLETED", restarts=1)
        self.assertEqual(re.findall(r", run (\d+),", self.log()), ["1", "2"])
        step = self.assert_stopped_once() + 3
        self.assert_trained_to(step, ranks=2)
        return step

    def preempt(self, script, grace):
        run("scontrol", "update", "PartitionName=main", f"GraceTime={grace}")
        self.start_endless(script, "--ntasks=2")
        urgent = ["--partition=urgent", "--ntasks=4", "--output=/dev/null", "--wrap=sleep 1000"]
        other = run("sbatch", "--parsable", *urgent)
        self.wait_for(lambda: run("squeue", "-h", "-j", other, "-o", "%T") == "RUNNING")
        self.assert_requeued()

    def resubmit(self, script, tasks, step):
        flags = ["--checkpoint-dir", self.checkpoints, "--steps", str(step)]
        self.submit(script, [f"--ntasks={tasks}"], *self.trainer, *flags)
        self.assert_ends("COMPLETED", restarts=0)
        self.assert_trained_to(step, ranks=tasks)


class EitherScript:
    def test_a_warned_job_is_requeued_and_another_size_carries_on(self):
        self.start_endless(self.script, "--ntasks=2", "--cpus-per-task=2")
        run("scancel", "--signal=USR1", *self.warned, self.job)
        self.resubmit(self.script, 3, self.assert_requeued_and_finished() + 2)

    def test_a_cancelled_job_saves_and_stays_away(self):
        self.start_endless(self.script, "--ntasks=2")
        run("scancel", self.job)
        self.assert_ends("CANCELLED", restarts=0)
        self.assert_trained_to(self.assert_stopped_once(), ranks=2)

    def test_a_preempted_job_saves_and_is_requeued(self):
        self.preempt(self.script, grace=0)

    def test_a_failure_is_not_requeued(self):
        self.submit(self.script, ["--ntasks=2"], BIN / "tessera-gpt", "--data", "absent.txt")
        self.assert_ends("FAILED", restarts=0)
        self.assertEqual(self.field("ExitCode"), "1:0")
        self.assertEqual(self.log().count("absent.txt"), 1, self.log())

    def test_a_rank_that_dies_ends_the_job(self):
        dies = '[ "$PMIX_RANK" = 1 ] && exit 3; exec sleep 1000'
        self.submit(self.script, ["--ntasks=2", "--export=ALL,SLURM_WAIT=1"], "sh", "-c", dies)
        self.assert_ends("FAILED", restarts=0)


class Srun(EitherScript, Jobs):
    script = "srun.sh"
    warned = ()

    def test_a_job_that_is_given_grace_makes_way_by_itself(self):
        self.preempt(self.script, grace=1000)
        self.assertIn("requeueing", self.log())

    def test_a_warning_to_the_batch_shell_alone_reaches_the_ranks(self):
        self.start_endless(self.script, "--ntasks=2")
        run("scancel", "--signal=USR1", "--batch", self.job)
        self.assert_requeued()


class Mpirun(EitherScript, Jobs):
    script = "mpirun.sh"
    warned = ("--batch",)


class TimeLimit(Jobs):
    """SLURM sends the warning itself. It is due 300 seconds before the end, or up to 60 sooner."""

    def check(self, script):
        self.start_endless(script, "--ntasks=1")
        run("scontrol", "update", f"JobId={self.job}", "TimeLimit=5")
        self.assert_requeued()

    def test_srun(self):
        self.check("srun.sh")

    def test_mpirun(self):
        self.check("mpirun.sh")


if __name__ == "__main__":
    if "tessera-slurm." not in os.environ.get("SLURM_CONF", ""):
        sys.exit("this cancels jobs: run it under scripts/slurm/local.sh")
    unittest.main()
