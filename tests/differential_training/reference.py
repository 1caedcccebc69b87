"""A run in PyTorch: in one process, in f64, and on whole batches."""

import math

import numpy as np
import torch
import torch.nn.functional as F


def uniform(seed, shape):
    """24 bits of Philox4x32-10's first word, with the row-major index for its counter."""
    low_bits, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    index = np.arange(math.prod(shape), dtype=np.uint64)
    words = [index, *[np.zeros_like(index)] * 3]
    for number in range(10):
        key = [
            np.uint64((part + number * increment) % 2**32)
            for part, increment in [(seed, 0x9E3779B9), (seed >> 32, 0xBB67AE85)]
        ]
        a, b = np.uint64(0xD2511F53) * words[0], np.uint64(0xCD9E8D57) * words[2]
        words = [
            b >> half ^ words[1] ^ key[0],
            b & low_bits,
            a >> half ^ words[3] ^ key[1],
            a & low_bits,
        ]
    return torch.tensor((words[0] >> np.uint64(8)) / 2**24).reshape(shape)


def linear(x, weight, bias):
    return torch.tensordot(x, weight, weight.dim() - bias.dim()) + bias


def attention(qkv):
    q, k, v = qkv.unbind(2)
    scores = torch.einsum("bthd,bshd->bhts", q, k) / math.sqrt(q.shape[-1])
    later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.einsum("bhts,bshd->bthd", scores.masked_fill(later, -math.inf).softmax(-1), v)


def apply_layer(layer, x, weights, step):
    def drop(values):
        kept = uniform(layer["seed"] + step, values.shape) >= layer["probability"]
        return values * kept / (1 - layer["probability"])

    own = weights[layer["first_parameter"] :]
    match layer["kind"]:
        case "dropout" | "flat_dropout":
            return drop(x)
        case "sequence_first_dropout":
            return drop(x.transpose(0, 1)).transpose(0, 1)
        case "norm":
            return F.layer_norm(x, x.shape[-1:], own[0], own[1], 1e-2)
        case "dense":
            return torch.tanh(linear(x, drop(own[0]), own[1]))
        case "attention":
            hidden = attention(linear(x, *own[:2]))
        case "feed_forward":
            hidden = F.gelu(linear(x, *own[:2]), approximate="tanh")
    return x + linear(drop(hidden), *own[2:4])


class Reference:
    def __init__(self, run):
        self.run = run
        self.parameters = [
            torch.tensor(each["values"], dtype=torch.float64).reshape(each["shape"])
            for each in run["parameters"]
        ]
        self.optimizer = None

    def begin_job(self, job):
        """A parameter keeps its moments only while it stays in the optimiser."""
        groups = []
        for i, parameter in enumerate(self.parameters):
            parameter.requires_grad_(job["trained"][i])
            if job["trained"][i]:
                groups.append(
                    {"params": [parameter], "weight_decay": self.run["parameters"][i]["decay"]}
                )
        earlier = self.optimizer.state if self.optimizer else {}
        if self.run["adamw"]:
            betas = (float(self.run["momentum"]), self.run["beta2"])
            self.optimizer = torch.optim.AdamW(groups, betas=betas, eps=self.run["epsilon"])
        else:
            self.optimizer = torch.optim.SGD(groups, lr=0, momentum=self.run["momentum"])
        self.optimizer.state.update({p: state for p, state in earlier.items() if p.requires_grad})

    def learn(self, step, inputs, targets, least_token):
        weights = [p.detach() if step["idle"][i] else p for i, p in enumerate(self.parameters)]
        x = weights[0][inputs]
        for layer in self.run["layers"]:
            x = apply_layer(layer, x, weights, step["number"])
        logits = x @ weights[0].T + weights[1]
        losses = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
        counts = targets >= (least_token if self.run["masked"] else 0)
        loss = (losses * counts).sum() / counts.sum().clamp(min=1)
        loss.backward()
        return loss.item()

    def step(self, rate):
        """Returns the gradients' norm."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.run["clip_norm"] or math.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return norm.item()
