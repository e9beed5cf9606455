"""Seven small programs of control flow in JAX. README.md describes them.

control.py export DIR [--only a,b]
control.py time --peers jax-jit [--only a,b] [--data DIR]
"""

import sys

import numpy as np
from numpy.random import Generator

from harness import Arrays, Workload, jax_suite, main


def gathered_branches(rng: Generator) -> Arrays:
    points, springs = 2000, 10_000
    first = rng.integers(0, points, springs)
    second = (first + rng.integers(1, points, springs)) % points
    return {
        "points": rng.normal(size=(points, 3)),
        "rests": rng.uniform(1, 3, 40),
        "pairs": np.stack([first, second], 1),
        "kinds": rng.integers(0, 40, springs),
    }


def nested_loops(rng: Generator) -> Arrays:
    return {"offsets": rng.uniform(1, 3, 20)}


def determinant(rng: Generator) -> Arrays:
    return {"matrix": np.eye(200) + rng.normal(0, 0.03, (200, 200))}


def chain_rk4(rng: Generator) -> Arrays:
    return {"state": rng.normal(0, 0.1, 1000)}


def doubling_chains(rng: Generator) -> Arrays:
    return {
        "design": rng.normal(size=(200, 20)),
        "starts": rng.normal(0, 0.1, (4, 20)),
        "momenta": rng.normal(size=(4, 50, 20)),
    }


def qubit_axes(rng: Generator) -> Arrays:
    gates = np.linalg.qr(rng.normal(size=(20, 2, 2)))[0]
    return {"state": rng.normal(size=2**20), "gates": gates}


def guarded_writes(rng: Generator) -> Arrays:
    return {
        "tables": rng.normal(size=(4, 1000, 128)),
        "rows": rng.normal(size=(4, 1000, 128)),
        "places": rng.integers(0, 1000, 1000),
    }


WORKLOADS = (
    Workload("gathered_branches", np.float64, gathered_branches),
    Workload("nested_loops", np.float64, nested_loops),
    Workload("determinant", np.float64, determinant),
    Workload("chain_rk4", np.float64, chain_rk4),
    Workload("doubling_chains", np.float64, doubling_chains),
    Workload("qubit_axes", np.float32, qubit_axes),
    Workload("guarded_writes", np.float64, guarded_writes),
)


SUITE = jax_suite(__file__, WORKLOADS, "control_jax")

if __name__ == "__main__":
    sys.exit(main(SUITE))
