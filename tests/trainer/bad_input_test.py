"""Bad input gets one clear message and a status that is not 0, and harms no checkpoint."""

import os
import unittest

from job import TINY, JobTest


class BadInput(JobTest):
    def contents(self):
        return {path: path.read_bytes() for path in (self.folder / "steps").iterdir()}

    def test_data_files(self):
        (self.folder / "empty").touch()
        (self.folder / "short").write_text("twelve bytes")
        self.assert_refused(1, '"no\\x1b[2Jfile": No such file', data="no\x1b[2Jfile")
        self.assert_refused(1, '"empty" is empty', data="empty")
        self.assert_refused(1, "has 12 tokens, and a sequence of 12 needs 13", data="short")

    def test_places_that_cannot_be_written(self):
        self.assert_refused(1, 'folder "text/steps": Not a directory', checkpoint_dir="text/steps")
        self.assert_refused(1, 'metrics file "absent/log"', metrics="absent/log")
        # Permissions do not bind root, but no one can make a file in /proc.
        (self.folder / "locked").mkdir(0o555)
        locked = "/proc" if os.geteuid() == 0 else "locked"
        self.assert_refused(1, f'write to the checkpoint folder "{locked}"', checkpoint_dir=locked)

    def test_meshes(self):
        self.assert_refused(1, "does not fit 3 ranks", ranks=3, mesh="data=2")
        self.assert_refused(1, 'the axis "dtaa"', mesh="dtaa=-1")
        self.assert_refused(1, "no multiple of the mesh's 2", mesh="stage=2", stage_layers="1,1,0")
        self.assert_refused(1, "adds up to 3, and the model has 2", None, stage_layers="1,2")
        self.assert_refused(1, '"1,,1", not numbers', None, stage_layers="1,,1")

    def test_settings(self):
        self.assert_refused(1, "TESSERA_DEVICE", environment={"TESSERA_DEVICE": "abacus"})

    def test_usage(self):
        self.assert_refused(64, '--parallel is "fdsp"', ranks=3, parallel="fdsp")
        self.assert_refused(64, "unrecognized option", ranks=3, bacth=4)
        self.assert_refused(64, "--data FILE is missing", ranks=None, data=None)
        self.assert_refused(64, "give --steps 0", ranks=None, data=None, export="model")
        self.assert_refused(64, "--heads 3 does not divide --width 16", ranks=None, heads=3)
        self.assert_refused(64, "--keep needs --checkpoint-dir", ranks=None, keep=1)
        self.assert_refused(64, "is past --decay-steps 2", ranks=None, decay_steps=2)
        for text in "0", "-1", "1.5", "4x", "", "nan", "1e99":
            self.assert_refused(64, f'--batch is "{text}", not a whole', ranks=None, batch=text)

    def test_flags_that_make_no_model_or_no_prompt(self):
        for status, words, flags in [
            (1, "--kv-heads is not a setting of GPT-2", {"kv_heads": 1}),
            (1, "--window is not a setting of Llama", {"family": "llama", "window": 4}),
            (1, "2 heads cannot share 3 key-value", {"family": "qwen2", "kv_heads": 3}),
            (1, "a head has 5 features", {"family": "qwen3", "head_width": 5}),
            (1, "loads no Llama whose", {"family": "llama", "heads": 3, "head_width": 4}),
            (1, "--end-token 256 is outside the vocabulary", {"end_token": 256}),
            (1, "the token 256 is outside", {"prompt_tokens": "1,256", "sample": 1}),
            (1, '"-2" is not a token', {"prompt_tokens": "1 -2", "sample": 1}),
            (1, "it has 0 tokens", {"prompt": "", "sample": 1}),
            (1, "13 tokens, and the model takes from 1 to 12", {"prompt": "x" * 13, "sample": 1}),
            (1, "came with no tokeniser", {"prompt": "x", "vocabulary": 300, "sample": 1}),
            (64, "--chat needs --prompt", {"chat": True}),
            (64, "--export-dtype needs --export", {"export_dtype": "bf16"}),
        ]:
            self.assert_refused(status, words, ranks=None, **flags)

    def test_a_checkpoint_of_another_job(self):
        flags = {"checkpoint_dir": "steps", "keep": 1}
        self.train(steps=2, **flags)
        before = self.contents()
        self.assert_refused(1, "another model, with --width 16 (not 32)", width=32, **flags)
        self.assert_refused(1, "--layers 2 (not 1)", layers=1, override=True, **flags)
        self.assert_refused(1, "--batch 5 (not 6), --seed 0 (not 1)", batch=6, seed=1, **flags)
        # The default, which the user never typed, is too long for the model as well.
        self.assert_refused(1, "trained with --seq 12 (not 128)", None, seq=None, **flags)
        self.assertEqual(self.contents(), before)
        os.truncate(self.folder / "steps/step-00000002.h5", 1000)
        before = self.contents()
        self.assert_refused(1, 'none of the checkpoints in "steps" loads', **flags)
        self.assertEqual(self.contents(), before)

    def test_a_checkpoint_is_exported_without_data_and_a_mistyped_folder_spoils_no_export(self):
        self.train(steps=2, checkpoint_dir="steps", export="first")
        weights = (self.folder / "first/model.safetensors").read_bytes()
        flags = {**dict.fromkeys(TINY), "data": None, "steps": 0, "export": "second"}
        loss = self.evaluate(checkpoint_dir="steps", **flags)
        self.assertEqual(loss, self.evaluate(init="first"))
        self.assert_refused(1, '"stpes" has no checkpoint', None, checkpoint_dir="stpes", **flags)
        self.assertEqual((self.folder / "second/model.safetensors").read_bytes(), weights)
        self.assert_refused(1, "is given with --checkpoint-dir", None, init="steps")

    def test_a_run_that_blows_up_saves_nothing_more(self):
        result = self.run_job(
            2, learning_rate=1e30, checkpoint_dir="steps", checkpoint_every=1, metrics="log"
        )
        self.assertEqual(result.returncode, 1)
        self.assertEqual(result.stderr.count("of step 2 is"), 1, result.stderr)
        self.assertIn('"steps" is left with step 1.', result.stderr)
        self.assertEqual(self.steps_in("steps"), [1])


if __name__ == "__main__":
    unittest.main()
