"""Seven further large programs in JAX. README.md describes them.

further.py export DIR [--only a,b]
further.py time --peers jax-jit [--only a,b] [--data DIR]
"""

import sys

import numpy as np
from numpy.random import Generator

from harness import Arrays, Workload, jax_suite, main
from large_inputs import dense


def denoising(rng: Generator) -> Arrays:
    x = np.linspace(0, 20, 1536)
    return {
        "noisy": np.sign(np.outer(np.sin(x), np.cos(x)))
        + rng.normal(0, 0.2, (1536, 1536))
    }


def vorticity(rng: Generator) -> Arrays:
    side = 512
    kx, ky = np.fft.fftfreq(side, 1 / side), np.fft.rfftfreq(side, 1 / side)
    return {"vorticity": rng.normal(size=(side, side)), "kx": kx, "ky": ky}


def sinkhorn(rng: Generator) -> Arrays:
    return {
        "cloud": rng.normal(size=(2000, 3)),
        "target": rng.normal(0.5, 1, (2000, 3)),
    }


def recurrent(rng: Generator) -> Arrays:
    steps, batch, features, width = 100, 32, 128, 384
    return {
        "sequences": rng.normal(size=(steps, batch, features)),
        "entry": dense(rng, features, 3 * width),
        "hidden": dense(rng, width, 3 * width),
        "bias": rng.normal(0, 0.1, 3 * width),
    }


def message_passing(rng: Generator) -> Arrays:
    nodes, edges, width = 10_000, 150_000, 64
    weights = {
        f"{kind}{i}": dense(rng, width, width) / 2
        for kind in ("edge", "node")
        for i in range(2)
    }
    ends = {name: rng.integers(0, nodes, edges) for name in ("senders", "receivers")}
    return {"nodes": rng.normal(size=(nodes, width))} | weights | ends


def tensor_train(rng: Generator) -> Arrays:
    sites, bond, width = 16, 160, 5
    return {
        "sites": rng.normal(0, (2 * bond) ** -0.5, (sites, bond, 2, bond)),
        "operator": rng.normal(0, width**-0.5, (width, 2, 2, width)),
    }


def long_attention(rng: Generator) -> Arrays:
    return {
        name: rng.normal(size=(4, 2048, 64)) for name in ("queries", "keys", "values")
    }


WORKLOADS = (
    Workload("denoising", np.float32, denoising),
    Workload("vorticity", np.float64, vorticity),
    Workload("sinkhorn", np.float32, sinkhorn),
    Workload("recurrent", np.float32, recurrent),
    Workload("message_passing", np.float32, message_passing),
    Workload("tensor_train", np.float64, tensor_train),
    Workload("long_attention", np.float32, long_attention),
)


SUITE = jax_suite(__file__, WORKLOADS, "further_jax")

if __name__ == "__main__":
    sys.exit(main(SUITE))
