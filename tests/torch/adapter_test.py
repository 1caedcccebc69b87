"""The adapters under Lightning and accelerate themselves: a resumed run ends as an unbroken one."""

import functools
import os
import sys

import ranks

ranks.require("accelerate", "pytorch_lightning")

import accelerate
import h5py
import pytorch_lightning
import tessera.torch as tt
import torch
from ranks import Case, numbers
from snippet import run_snippet
from tessera.torch.accelerate import Prepared
from tessera.torch.lightning import CheckpointIO
from torch import nn


class Regression(pytorch_lightning.LightningModule):
    def __init__(self, seed):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(seed)
        self.network = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))

    def training_step(self, batch):
        return (self.network(batch) - batch[:, :2]).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])]


class Adapters(Case):
    def test_accelerate(self):
        os.environ.update(RANK=str(self.rank), LOCAL_RANK=str(self.rank), MASTER_ADDR="127.0.0.1")
        os.environ.update(WORLD_SIZE=str(ranks.COUNT), LOCAL_WORLD_SIZE=str(ranks.COUNT))
        self.addCleanup(lambda: [os.environ.pop(name) for name in ("RANK", "LOCAL_RANK")])

        def start(seed):
            accelerator = accelerate.Accelerator(cpu=True)
            self.assertEqual(accelerator.num_processes, ranks.COUNT)
            torch.manual_seed(seed + self.rank)
            model = nn.Linear(3, 2)
            optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
            return accelerator, *accelerator.prepare(model, optimizer, scheduler)

        def train(accelerator, model, optimizer, scheduler):
            for _ in range(2):
                accelerator.backward(model(torch.rand(4, 3)).square().sum())
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            return model.module.weight.detach().clone()

        train(*(first := start(0)))
        tt.save(Prepared(first[0]), self.path())
        unbroken = train(*first)
        tt.load(Prepared((second := start(10))[0]), self.path())
        self.assert_same(train(*second), unbroken)
        run_snippet("pytorch.md", "accelerate", self.path(""), tt=tt, accelerator=second[0])
        self.assertTrue(self.path("step-100.h5").exists())

    def test_lightning(self):
        def fit(seed, epochs, **options):
            trainer = pytorch_lightning.Trainer(
                accelerator="cpu",
                max_epochs=epochs,
                plugins=[CheckpointIO()],
                default_root_dir=self.path(f"{seed}-{epochs}"),
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            trainer.fit(
                model := Regression(seed),
                torch.utils.data.DataLoader(numbers(4, 3).sin(), 4),
                **options,
            )
            return model.state_dict(), trainer.checkpoint_callback.best_model_path

        if self.rank == 0:
            weights, path = fit(0, 2)
            with h5py.File(path) as file:
                found = torch.from_numpy(file["state_dict/network.0.weight"][()])
            self.assert_same(found, weights["network.0.weight"])
            self.assertEqual(len(os.listdir(os.path.dirname(path))), 1)
            resumed = fit(1, 4, ckpt_path=path)[0]
            for name, tensor in fit(0, 4)[0].items():
                self.assert_same(resumed[name], tensor)
            os.rename(path, self.path("last.ckpt"))
            given = {
                "model": Regression(1),
                "loader": torch.utils.data.DataLoader(numbers(4, 3).sin(), 4),
            }
            given["Trainer"] = functools.partial(
                pytorch_lightning.Trainer,
                accelerator="cpu",
                logger=False,
                enable_progress_bar=False,
            )
            run_snippet("pytorch.md", "lightning", self.path(""), **given)
            for name, tensor in resumed.items():
                self.assert_same(given["model"].state_dict()[name], tensor)


if __name__ == "__main__":
    ranks.main(sys.modules[__name__])
