"""Divergence, readers, full disks and failures on the side cost a run nothing that it had."""

import os
import re
import resource
import shlex
import signal
import subprocess
import unittest

from job import TINY, JobTest

NO_FLAGS = dict.fromkeys(TINY) | {"sample": 0}


class LostWork(JobTest):
    def snapshot(self):
        folder = self.folder / "steps"
        return {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}

    def run_over_mount(self, setup, command):
        """Runs a shell command, and then the job, among mounts that no one else sees."""
        isolate = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c"]
        if subprocess.run([*isolate, "mount -t tmpfs tmpfs ."], cwd=self.folder).returncode:
            self.skipTest("this user cannot mount a file system in a namespace")
        script = f"set -e; {setup}; {shlex.join(command)}"
        result = subprocess.run(
            [*isolate, script], cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def test_the_step_of_least_loss_outlasts_a_divergence_and_resumes(self):
        flags = {"optimizer": "sgd", "clip": 0, "learning_rate": 30, "warmup_steps": 100}
        self.train(steps=8, eval_data=self.data, eval_every=1, metrics="log", **flags)
        best = min(self.metrics("log"), key=lambda row: row["eval_loss"])
        self.assertLess(best["step"], 8)
        flags |= {"checkpoint_dir": "steps", "checkpoint_every": 1, "keep": 1}
        self.train(steps=8, keep_best=1, background=True, **flags)
        self.train(2, steps=9, **flags)
        result = self.run_job(steps=300, keep_best=1, **flags)
        self.assertEqual(result.returncode, 1)
        first, last = self.steps_in("steps")
        self.assertEqual(first, best["step"])
        [loss] = re.findall(rf"left with steps {last}, {first} \(.*loss (.*)\)", result.stderr)
        self.assertAlmostEqual(float(loss), best["eval_loss"], delta=1e-4)

    def test_a_run_that_saves_only_when_stopped_still_has_a_best_step(self):
        flags = {"checkpoint_dir": "steps", "keep_best": 1}
        self.assertEqual(self.run_job(time_limit=1e-3, **flags).returncode, 75)
        self.assertEqual(self.steps_in("steps"), [1])
        # The rate rises until the loss is not finite, and no save is asked for on the way.
        flags |= {"optimizer": "sgd", "clip": 0, "learning_rate": 30, "warmup_steps": 100}
        result = self.run_job(2, override=True, **flags)
        self.assertIn("is left with step 2 (kept as best", result.stderr)

    def test_steps_kept_for_good_outlast_a_resume_without_the_flag(self):
        self.train(steps=30, keep_every=10, keep=1, checkpoint_dir="steps")
        self.train(steps=31, keep=1, checkpoint_dir="steps")
        self.train(steps=32, keep=1, checkpoint_dir="steps")
        self.assertEqual(self.steps_in("steps"), [10, 20, 30, 32])

    def test_a_run_with_no_step_to_take_changes_nothing_and_needs_no_flags(self):
        expected = self.evaluate(steps=2, checkpoint_dir="steps")
        (self.folder / "steps/step-00000003.h5").write_text("damaged")
        (self.folder / "steps/step-00000004.h5.0123abcd.partial").write_text("a live job's")
        before = self.snapshot()
        for steps in 0, 2:
            loss = self.evaluate(steps=steps, checkpoint_dir="steps", export="model", **NO_FLAGS)
            self.assertEqual(loss, expected)
        self.assertEqual(self.evaluate(checkpoint_dir="steps", optimizer="sgd"), expected)
        self.assertEqual(self.snapshot(), before)
        self.assertIn("has no checkpoint", self.train(steps=0, checkpoint_dir="typo").stderr)
        self.assertFalse((self.folder / "typo").exists())

    def test_a_read_only_folder_is_evaluated_and_exported(self):
        expected = self.evaluate(steps=2, checkpoint_dir="steps")
        command = self.command(steps=0, checkpoint_dir="steps", eval_data=self.data, export="model")
        result = self.run_over_mount("mount --bind -o ro steps steps", command)
        self.assertIn(f"loss {expected:.6f} after step 2\nexported step 2", result.stdout)

    def test_a_disk_that_an_unfinished_save_has_filled_resumes(self):
        self.train(steps=2, checkpoint_dir="steps")
        (self.folder / "disk").mkdir()
        fill = (
            "mount -t tmpfs -o size=2m tmpfs disk; cp steps/step-* disk;"
            "cat /dev/zero >disk/step-00000003.h5.0123abcd.partial || true"
        )
        command = self.command(
            steps=3, checkpoint_dir="disk", metrics="disk/log", export="disk/out"
        )
        self.assertIn("saved step 3\nexported step 3", self.run_over_mount(fill, command).stdout)

    def test_another_optimiser_starts_afresh_under_override(self):
        self.train(steps=2, checkpoint_dir="steps")
        result = self.train(steps=3, checkpoint_dir="steps", optimizer="sgd", override=True)
        self.assertIn("its state starts afresh", result.stderr)
        self.assertEqual(self.train(steps=4, checkpoint_dir="steps", optimizer="sgd").stderr, "")

    def test_metrics_that_cannot_be_written_stop_nothing_and_leave_whole_lines(self):
        result = self.run_job(2, steps=3, checkpoint_dir="steps", metrics="/dev/full")
        self.assertEqual((result.returncode, result.stderr.count("No space left")), (1, 1))
        self.assertIn("lacks 3 of this run's steps", result.stderr)
        self.assertEqual(self.steps_in("steps"), [3])

        limit = 1 << 30
        with (self.folder / "log").open("w") as log:
            log.truncate(limit - 10)
        result = subprocess.run(
            self.command(steps=5, checkpoint_dir="steps", metrics="log"),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            cwd=self.folder,
            capture_output=True,
        )
        self.assertEqual((result.returncode, self.steps_in("steps")), (1, [3, 5]), result.stderr)
        self.assertEqual((self.folder / "log").stat().st_size, limit - 10)

    def test_output_that_no_one_reads_stops_nothing(self):
        flags = {"checkpoint_dir": "steps", "metrics": "log", "sample": 5}
        reader, writer = os.pipe()
        os.close(reader)
        subprocess.run(self.command(steps=2, **flags), cwd=self.folder, stdout=writer, check=True)
        os.close(writer)
        closed = shlex.join(self.command(steps=4, **flags)) + " <&- >&- 2>&-"
        subprocess.run(closed, shell=True, cwd=self.folder, check=True)
        self.assertEqual((self.steps_in("steps"), len(self.metrics("log"))), ([2, 4], 4))

    def test_a_terminal_that_closes_saves_the_run(self):
        self.addCleanup(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))
        # An MPI that loads UCX would otherwise take SIGHUP for itself.
        command = ["env", "UCX_DEBUG_SIGNO=0", *self.command(steps=10**9, checkpoint_dir="steps")]
        status, output = self.interrupt(command, signal.SIGHUP)
        self.assertEqual(status, 75, output)
        self.assertIn(f"stopped after step {self.steps_in('steps')[0]}: SIGHUP", output)

    def test_a_data_file_that_is_cut_short_loses_no_step(self):
        with subprocess.Popen(
            self.command(steps=10**9, export="model", metrics="log"),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job:
            self.assertTrue(any(line.startswith("step ") for line in job.stdout))
            os.truncate(self.data, self.data.stat().st_size - 1)
            output = job.stdout.read()
        self.assertEqual((job.returncode, output.count("has been cut from")), (1, 1), output)
        self.assertIn(f"exported step {len(self.metrics('log'))}\n", output)

    def test_a_bad_token_late_in_the_evaluation_data_stops_nothing(self):
        # Opening checks 2^24 tokens, and a third of the samples lie past those.
        (self.folder / "held out").write_bytes(b"a" * (1 << 24) + b"\xff" * (1 << 23))
        flags = {"vocabulary": 128, "eval_data": "held out", "eval_every": 1}
        result = self.run_job(steps=3, checkpoint_dir="steps", export="model", **flags)
        self.assertEqual((result.returncode, result.stderr.count("the token 255")), (1, 1))
        self.assertIn("saved step 3\nexported step 3", result.stdout)

    def test_a_bad_token_in_a_later_batch_saves_the_step_before(self):
        self.data.write_bytes(b"a" * (1 << 24) + b"\xff" * (1 << 18))
        result = self.run_job(vocabulary=128, checkpoint_dir="steps", metrics="log")
        self.assertEqual((result.returncode, result.stderr.count("the token 255")), (1, 1))
        self.assertEqual(self.steps_in("steps"), [len(self.metrics("log"))])

    def test_an_export_that_fails_comes_after_the_save(self):
        (self.folder / "model/model.safetensors").mkdir(parents=True)
        result = self.run_job(2, steps=2, checkpoint_dir="steps", export="model")
        self.assertEqual((result.returncode, self.steps_in("steps")), (1, [2]), result.stderr)


if __name__ == "__main__":
    unittest.main()
