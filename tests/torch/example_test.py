"""examples/torch/fine_tune.py under torchrun: signalled on 2 ranks, and resumed on 3.

The model is a tiny Llama, or else the one that the first argument names.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import ranks

ranks.require("transformers")

import h5py
import tokenizers
import torch
import transformers
from snippet import run_snippet

SCRIPT = Path(__file__).parents[2] / "examples/torch/fine_tune.py"
RECORDER = Path(__file__).with_name("record_example.py")


def make_tiny_model(folder):
    config = transformers.LlamaConfig(
        vocab_size=11,
        hidden_size=8,
        intermediate_size=10,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(11)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template="{{ messages[0].content }}"
    ).save_pretrained(folder)
    return folder


class Example(unittest.TestCase):
    def launch(self, count, steps):
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        command += ["--standalone", "--local-addr=127.0.0.1", RECORDER, self.root / f"{count}.pt"]
        command += [SCRIPT, self.model, self.root / "text", self.root / "run"]
        command += [f"--steps={steps}", "--length=8"]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        job = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        self.enterContext(job)
        self.addCleanup(job.terminate)
        return job

    def test_it_stops_resumes_on_other_ranks_and_exports(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = sys.argv[1] if sys.argv[1:] else make_tiny_model(self.root / "tiny")
        (self.root / "text").write_text("1 2 3 4 5 6 7 8 9 10 " * 10)

        first = self.launch(2, 10**6)
        self.assertTrue(any(line.startswith("step 2:") for line in first.stdout))
        first.send_signal(signal.SIGTERM)
        stopped = re.search(r"saved step (\d+) and stopped: SIGTERM", first.communicate()[0])
        step = int(stopped[1])

        # With no step left to train, what is exported is what was resumed.
        second = self.launch(3, step)
        self.assertIn(f"starting after step {step}, on 3 ranks", second.communicate()[0])
        self.assertEqual(second.returncode, 0)
        held, resumed = (torch.load(self.root / f"{count}.pt") for count in (2, 3))
        self.assertEqual(resumed.keys(), held.keys())
        for name, tensor in held.items():
            self.assertTrue(torch.equal(resumed[name], tensor), name)
        for key in ("step", "exp_avg", "exp_avg_sq"):
            self.assertTrue(held[f"optimizer/model.norm.weight/{key}"].all(), key)

        load = transformers.AutoModelForCausalLM.from_pretrained
        exported, report = load(self.root / "run/export", output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        with h5py.File(self.root / f"run/step-{step:08}.h5") as file:
            for name, tensor in exported.state_dict().items():
                saved = torch.from_numpy(file["model"][name][()])
                self.assertTrue(torch.equal(held[f"model/{name}"], saved), name)
                self.assertTrue(torch.equal(tensor, saved.bfloat16()), name)
            before = load(self.model).lm_head.weight.float()
            self.assertFalse(
                torch.equal(torch.from_numpy(file["model/lm_head.weight"][()]), before)
            )
        (self.root / "run/model").symlink_to("export")
        run_snippet("fine-tuning.md", "pipeline", self.root)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
