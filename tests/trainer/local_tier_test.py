"""Node-local steps, on the three nodes that tests/harness/nodes.sh makes."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
import unittest
from importlib.util import find_spec

from job import PROGRAM, JobTest, process_of_rank


class LocalTier(JobTest):
    def on_nodes(self, nodes, **flags):
        """The command for a rank on each of those nodes, which have folders of their names."""
        hosts = ",".join(f"10.0.0.{node}" for node in nodes)
        launch = [os.environ["TESSERA_MPIEXEC"], "-n", str(len(nodes)), "--host", hosts]
        own_folder = ["sh", "-c", 'exec "$@" --local-dir "$(hostname)"', "rank"]
        return [*launch, "--map-by", "node", *own_folder, *self.command(**flags)]

    def digest(self, folder, step):
        path = self.folder / folder / f"step-{step:08}.h5"
        command = [PROGRAM.with_name("tessera"), "inspect", "--json", path]
        return json.loads(subprocess.check_output(command, timeout=120))["digest"]

    def kill_after(self, step, command, rank=None):
        """Gives the last step that the job did."""
        log = self.folder / "log"
        log.touch()
        with subprocess.Popen([*command, f"--metrics={log}"], cwd=self.folder) as job:
            try:
                while log.read_text().count("\n") < step:
                    self.assertIsNone(job.poll())
                    time.sleep(0.01)
                os.kill(job.pid if rank is None else process_of_rank(job.pid, rank), signal.SIGKILL)
                job.wait(timeout=120)
            finally:
                job.terminate()
        return self.metrics("log")[-1]["step"]

    def test_two_nodes_of_three_carry_on_to_the_digest_of_an_undisturbed_run(self):
        flags = {"reproducible": True, "parallel": "fsdp", "checkpoint_dir": "run"}
        flags["local_every"] = 5
        reached = self.kill_after(23, self.on_nodes([1, 2, 3], steps=10**9, **flags), rank=0)
        self.assertEqual(self.steps_in("run"), [])
        shutil.rmtree(self.folder / "node1")

        steps = reached + 7
        command = self.on_nodes([3, 2], steps=steps, **flags)
        output = subprocess.check_output(command, cwd=self.folder, text=True, timeout=120)
        resumed = int(re.search(r"resumed from step (\d+) in the local folders", output)[1])
        self.assertIn(reached - resumed, range(11))
        self.train(steps=steps, reproducible=True, checkpoint_dir="alone")
        self.assertEqual(self.digest("run", steps), self.digest("alone", steps))
        self.assertEqual(list(self.folder.glob("node?/*")), [])

    def test_a_large_tokeniser_reaches_the_export_through_a_local_step(self):
        self.train(steps=0, export="model")
        tokeniser = json.dumps(list(range(50000)))
        (self.folder / "model/tokenizer.json").write_text(tokeniser)
        flags = {"checkpoint_dir": "run", "local_every": 2}
        reached = self.kill_after(
            3, self.command(init="model", steps=10**9, local_dir="ram", **flags)
        )
        shutil.rmtree(self.folder / "model")
        variable = {"TESSERA_LOCAL_DIR": "ram"}
        result = self.train(environment=variable, steps=reached + 1, export="out", **flags)
        self.assertIn("in the local folders", result.stdout)
        self.assertEqual((self.folder / "out/tokenizer.json").read_text(), tokeniser)

    def test_a_stopped_job_has_its_last_step_in_the_shared_folder(self):
        command = self.command(steps=10**9, checkpoint_dir="run", local_dir="ram", local_every=1)
        status, output = self.interrupt(command, signal.SIGUSR1)
        self.assertEqual(status, 75, output)
        self.assertEqual(self.steps_in("run"), [int(re.search(r"after step (\d+)", output)[1])])

    def test_a_run_that_ends_at_the_local_step_that_it_resumes_says_so(self):
        flags = {"checkpoint_dir": "run", "local_dir": "ram", "local_every": 2}
        self.kill_after(3, self.command(steps=10**9, **flags))
        step = int(re.search(r"resumed from step (\d+) in", self.train(steps=0, **flags).stdout)[1])
        result = self.train(steps=step, **flags)
        self.assertIn(f"step {step} is only in the local folders", result.stderr)
        self.assertEqual(self.steps_in("run"), [])

    @unittest.skipUnless(find_spec("safetensors"), "it needs safetensors")
    def test_weights_that_are_not_finite_do_not_become_a_local_step(self):
        from safetensors.numpy import load_file, save_file

        self.train(steps=0, positions=13, export="model")
        path = self.folder / "model/model.safetensors"
        weights = load_file(path)
        [name] = (name for name in weights if name.endswith("wpe.weight"))
        # No sample reaches this position, so the loss stays finite. Each step multiplies it by -3.
        weights[name][12] = 1e38
        save_file(weights, path)
        flags = {"checkpoint_dir": "run", "local_dir": "ram"}
        recipe = {"learning_rate": 0.01, "weight_decay": 400, "warmup_steps": 0}
        result = self.run_job(init="model", steps=9, local_every=1, **flags, **recipe)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot save step 2", result.stderr)
        self.assertIn("A resume takes local step 1,", result.stderr)
        self.assertIn("resumed from step 1 in", self.train(steps=0, **flags).stdout)
        (self.folder / "run/local-steps.json").unlink()
        self.assertIn("has no checkpoint", self.train(steps=0, **flags).stderr)

    def test_flags_that_save_no_local_step_are_warned_of_or_refused(self):
        for name, flags, words in [
            ("a", {"local_every": 1}, "there is no --local-dir"),
            ("b", {"local_dir": "ram"}, "there is no --local-every"),
            ("c", {"local_dir": "ram", "local_every": 1}, "no partner"),
            ("d", {"local_dir": "text", "local_every": 1}, "carries on without it"),
        ]:
            self.assertIn(words, self.train(steps=2, checkpoint_dir=name, **flags).stderr)
        flags = {"local_dir": "ram", "local_every": 1, "local_copies": 0}
        self.assertEqual(self.train(steps=2, checkpoint_dir="e", **flags).stderr, "")
        self.assert_refused(64, "--local-dir needs --checkpoint-dir", None, local_dir="ram")


if __name__ == "__main__":
    unittest.main()
