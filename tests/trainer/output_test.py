"""What the job prints, in a pipe and on a terminal."""

import contextlib
import os
import pty
import subprocess
import unittest

from job import HYDRA, JobTest


class Output(JobTest):
    def test_a_pipe_gets_plain_lines_once_and_no_control_byte(self):
        # An untrained model draws bytes of every kind.
        output = self.train(2, steps=2, sample=100, metrics="log").stdout
        self.assertRegex(output, r"^\d+ parameters.*\nstep 1/2  loss 5.*\nstep 2/2 .*\na sample:\n")
        self.assertRegex(output, r"\\x[01][0-9a-f]")
        self.assertNotRegex(output, "[\x00-\x08\x0b-\x1f\x7f-\x9f]")

    def test_the_metrics_have_a_line_a_step_and_mark_a_resume(self):
        flags = {"checkpoint_dir": "steps", "metrics": "log", "learning_rate": 0.01}
        self.train(steps=2, **flags)
        self.train(2, steps=4, **flags)
        rows = self.metrics("log")
        keys = [
            "step",
            "loss",
            "tokens_per_s",
            "grad_norm",
            "learning_rate",
            "peak_bytes",
            "model_flops_per_s",
        ]
        self.assertEqual([list(row) for row in rows], [keys, keys, [*keys, "resumed_from"], keys])
        self.assertEqual(rows[2]["resumed_from"], 2)
        # 2 blocks of width 16, a head of 256 tokens, and 6.5 keys on average for 12 queries.
        weights = 2 * 12 * 16 * 16 + 256 * 16
        for row in rows:
            self.assertAlmostEqual(row["learning_rate"], 0.002 * row["step"])
            self.assertGreater(row["peak_bytes"], 4 * 4 * weights)
            speed = row["model_flops_per_s"] / (6 * weights + 12 * 2 * 16 * 6.5)
            self.assertAlmostEqual(speed, row["tokens_per_s"], delta=0.06 + 1e-5 * speed)

    def test_a_terminal_gets_a_line_that_is_redrawn(self):
        for ranks in None, 2:
            reader, terminal = pty.openpty()
            job = subprocess.Popen(
                self.command(ranks, steps=2), stdin=subprocess.DEVNULL, stdout=terminal
            )
            os.close(terminal)
            output = b""
            with contextlib.suppress(OSError):  # how a terminal says that it has ended
                while chunk := os.read(reader, 4096):
                    output += chunk
            os.close(reader)
            self.assertEqual(job.wait(), 0)
            start = b"\n" if ranks and HYDRA else b"\r\x1b[K"
            self.assertEqual(output.count(start + b"step 2/2"), 1, output)

    def test_the_sample_is_of_the_text_that_was_learnt(self):
        self.data.write_text("é→z\n" * 100, encoding="utf-8")
        flags = {"steps": 150, "learning_rate": 0.01, "sample": 21}
        result = self.train(environment={"LC_ALL": "C.UTF-8"}, **flags)
        self.assertTrue(result.stdout.endswith("a sample:\n" + "é→z\n" * 3 + "\n"), result.stdout)

    def test_a_prompt_is_carried_on_past_the_positions_and_up_to_the_end_token(self):
        self.data.write_text("abcdefg." * 100)
        flags = {"family": "llama", "checkpoint_dir": "steps", "temperature": 0, "sample": 30}
        result = self.train(steps=60, learning_rate=0.01, prompt="cd", **flags)
        self.assertTrue(result.stdout.endswith("a sample:\nefg." + "abcdefg." * 3 + "ab\n"))
        result = self.train(3, steps=0, data=None, prompt_tokens="100,101", end_token=46, **flags)
        self.assertRegex(result.stdout, r"drew 3 tokens at .*\na sample:\n102 103 46\n$")

    def test_help_and_version_are_printed_once(self):
        self.assertEqual(self.train(3, help=True).stdout.count("Usage:"), 1)
        self.assertRegex(self.train(2, version=True).stdout, r"^tessera-gpt [\d.]+\n$")

    def test_a_profile_names_each_move_in_full(self):
        table = self.train(2, steps=1, environment={"TESSERA_PROFILE": "1"}).stderr
        moves = [line for line in table.splitlines() if " from named(replica=" in line]
        self.assertTrue(moves, table)
        for line in moves:
            self.assertRegex(line, r" to \w+\(.*\)$")


if __name__ == "__main__":
    unittest.main()
