"""Draws the description of a training run from a seed."""

import math
import random

MOST_RANKS = 6
DROPOUTS = ["dropout", "flat_dropout", "sequence_first_dropout"]
OUTPUT_BIAS = 1  # always trained, so that every loss has a gradient


def layer_shapes(rng, kind, width):
    heads, head, hidden = rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 7)
    return {
        "norm": [[width], [width]],
        "dense": [[width, width], [width]],
        "feed_forward": [[width, hidden], [hidden], [hidden, width], [width]],
        "attention": [[width, 3, heads, head], [3, heads, head], [heads, head, width], [width]],
    }.get(kind, [])


def draw_model(rng, vocabulary):
    width = rng.randint(2, 6)
    shapes, layers = [[vocabulary, width], [vocabulary]], []
    for _ in range(rng.randint(1, 4)):
        kind = rng.choice(["norm", "dense", "feed_forward", "attention", rng.choice(DROPOUTS)])
        layers.append(
            {
                "kind": kind,
                "first_parameter": len(shapes),
                "probability": rng.choice([0.25, 0.5] if kind in DROPOUTS else [0, 0.25]),
                "seed": rng.getrandbits(40),
                "recomputes": rng.random() < 0.3,
            }
        )
        shapes += layer_shapes(rng, kind, width)
    parameters = [
        {
            "name": f"p{index}",
            "shape": shape,
            "values": [rng.gauss(0, 0.5) for _ in range(math.prod(shape))],
            "decay": rng.choice([0, 0.1]),
        }
        for index, shape in enumerate(shapes)
    ]
    return layers, parameters


def draw_spec(rng, ndim):
    """Each mesh axis splits some array axis, or replicates."""
    axes = [[] for _ in range(ndim)]
    for name in rng.sample(["data", "model"], 2):
        if rng.random() < 0.4:
            rng.choice(axes).append(name)
    return ",".join("*".join(names) or "_" for names in axes)


def draw_batch_spec(rng, batch, data):
    cuts = [0, *sorted(rng.randint(0, batch) for _ in range(data - 1)), batch]
    sizes = ",".join(str(stop - start) for start, stop in zip(cuts, cuts[1:], strict=False))
    return rng.choice(["data", "data", f"data[{sizes}]", "data*model", "data,model", "_"])


def draw_step(rng, number, vocabulary, first_steps):
    return {
        "number": number,
        "rate": rng.uniform(0.01, 0.1),
        # One for each batch of the step. The highest ones mask most passes, or the whole batch.
        "least_tokens": [rng.randint(0, vocabulary) for _ in range(rng.choice([1, 1, 2]))],
        "idle": [
            index != OUTPUT_BIAS and (number < first or rng.random() < 0.1)
            for index, first in enumerate(first_steps)
        ],
    }


def draw_job(rng, parameters, steps):
    ranks = rng.randint(1, MOST_RANKS)
    data = rng.choice([size for size in range(1, ranks + 1) if ranks % size == 0])
    batch = rng.randint(1, 9)
    return {
        "ranks": ranks,
        "mesh": f"data={data},model={ranks // data}",
        "reproducible": rng.random() < 0.25,
        "batch": batch,
        "batch_spec": draw_batch_spec(rng, batch, data),
        "micro_batch": rng.choice([0, 1, 1, 2, 3]),
        "specs": [draw_spec(rng, len(each["shape"])) for each in parameters],
        "trained": [i == OUTPUT_BIAS or rng.random() < 0.8 for i in range(len(parameters))],
        "steps": steps,
    }


def draw_run(seed):
    """The description, less its paths, and the run's tokens."""
    rng = random.Random(seed)
    vocabulary, sequence, single = rng.randint(3, 9), rng.randint(1, 5), rng.random() < 0.25
    layers, parameters = draw_model(rng, vocabulary)
    first_steps = [rng.choice([1, 1, rng.randint(2, 6)]) for _ in parameters]
    jobs, done = [], 0
    for _ in range(rng.randint(2, 3)):
        numbers = range(done + 1, done + 1 + rng.randint(1, 3))
        steps = [draw_step(rng, number, vocabulary, first_steps) for number in numbers]
        jobs.append(draw_job(rng, parameters, steps))
        done = numbers[-1]
    run = {
        "sequence": sequence,
        "single": single,
        "masked": rng.random() < 0.6,
        "layers": layers,
        "parameters": parameters,
        "adamw": rng.random() < 0.65,
        "momentum": rng.choice([0, 0.5, 0.9]),
        "beta2": rng.choice([0.9, 0.999]),
        # Adam divides by it where a gradient is nothing but rounding error.
        "epsilon": 1e-2 if single else 1e-6,
        "clip_norm": rng.choice([0, 0.3, 2]),
        "jobs": jobs,
    }
    return run, [rng.randrange(vocabulary) for _ in range(rng.randint(5, 30) * sequence + 1)]
