"""Hugging Face folders as they are really saved, and those that must be refused by name."""

import json
import shutil
import sys
import unittest

from job import JobTest

try:
    import numpy as np
    from safetensors.numpy import load_file, save_file
except ImportError as error:
    print(error)
    sys.exit(77)

FROM_CONFIG = {"init": "model", "layers": None, "width": None, "heads": None}


class Pretrained(JobTest):
    def setUp(self):
        super().setUp()
        self.model = self.folder / "model"
        self.original = self.evaluate(steps=5, learning_rate=0.05, positions=20, export="model")
        self.config = json.loads((self.model / "config.json").read_text())
        self.tensors = load_file(self.model / "model.safetensors")

    def evaluate(self, ranks=None, **flags):
        output = self.train(ranks, **{"steps": 0, "eval_data": self.data, **flags}).stdout
        return float(output.split("evaluation loss ")[1].split()[0])

    def assert_same_model(self, ranks=None, delta=2e-6, **flags):
        loss = self.evaluate(ranks, **FROM_CONFIG, **flags)
        self.assertAlmostEqual(loss, self.original, delta=delta)

    def write(self, tensors=None, **changes):
        save_file(tensors or self.tensors, self.model / "model.safetensors")
        (self.model / "config.json").write_text(json.dumps({**self.config, **changes}))

    def refused(self, words, ranks=None, **flags):
        self.assert_refused(1, words, ranks, **{**FROM_CONFIG, **flags})

    def test_the_forms_that_folders_come_in(self):
        self.write(my_note="kept", n_inner=64, activation_function="gelu_pytorch_tanh")
        self.assert_same_model(3, parallel="tp", export="again")
        self.assertEqual(
            json.loads((self.folder / "again/config.json").read_text())["my_note"], "kept"
        )
        again = self.folder / "again/model.safetensors"
        self.assertEqual(
            {n: t.tobytes() for n, t in load_file(again).items()},
            {n: t.tobytes() for n, t in self.tensors.items()},
        )

        bare = {name.removeprefix("transformer."): t for name, t in self.tensors.items()}
        extras = {"h.0.attn.bias": np.ones((1, 1, 20, 20)), "lm_head.weight": bare["wte.weight"]}
        self.write({name: t.astype(np.float16) for name, t in {**bare, **extras}.items()})
        self.assert_same_model(delta=1e-3)

        (self.model / "model.safetensors").unlink()
        places = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(self.tensors)}
        for file in set(places.values()):
            save_file(
                {n: t for n, t in self.tensors.items() if places[n] == file}, self.model / file
            )
        (self.model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        self.assert_same_model(2, parallel="fsdp")

    def test_a_resume_takes_the_checkpoints_weights(self):
        flags = {**FROM_CONFIG, "checkpoint_dir": "steps", "steps": 3, "learning_rate": 0.05}
        tuned = self.evaluate(**flags)
        self.assertLess(tuned, self.original - 0.05)
        self.assertEqual(self.evaluate(**flags), tuned)

    def test_configs_of_other_architectures(self):
        for words, changes in {
            'model_type is "llama"': {"model_type": "llama"},
            'activation_function is "relu"': {"activation_function": "relu"},
            "tie_word_embeddings is false": {"tie_word_embeddings": False},
            "n_layer is 1000000000, not a whole": {"n_layer": 10**9},
            "n_head 3 does not divide n_embd 16": {"n_head": 3},
            '"transformer.h.1.ln_1.weight" is past the layers': {"n_layer": 1},
        }.items():
            self.write(**changes)
            self.refused(words)
        (self.model / "config.json").write_text(json.dumps(self.config), encoding="utf-16")
        self.refused("is not JSON in UTF-8")

    def test_flags_and_data_that_do_not_fit(self):
        self.refused("--seq 21 is longer than the model's 20 positions", 2, seq=21)
        self.refused("n_head is 2, which contradicts --heads 4", heads=4)
        np.save(self.folder / "tokens.npy", np.arange(300))
        self.refused("token 256 at index 256, which is outside", 2, data="tokens.npy")
        self.refused('export folder "text": Not a directory', export="text")

    def test_missing_and_misshapen_tensors(self):
        name = "transformer.h.1.mlp.c_fc.weight"
        self.write({n: t for n, t in self.tensors.items() if n != name})
        self.refused(f'"{name}" is missing', 2)
        self.write({**self.tensors, name: self.tensors[name].T.copy()})
        self.refused(f'"{name}" is [64, 16], and config.json makes it [16, 64]')
        (self.model / "model.safetensors").rename(self.model / "pytorch_model.bin")
        self.refused("has no model.safetensors")
        shutil.rmtree(self.model)
        self.refused('"model/config.json": No such file')


if __name__ == "__main__":
    unittest.main()
