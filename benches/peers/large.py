"""Ten large programs in JAX. README.md describes them.

large.py export DIR [--only a,b]
large.py time --peers jax-jit [--only a,b] [--data DIR]
"""

import sys

import numpy as np

import large_inputs as inputs
from harness import Workload, jax_suite, main


class Sampled(Workload):
    """Each library draws its own numbers, so outputs agree only as statistics do."""

    @property
    def tolerance(self) -> float:
        return 0.02


WORKLOADS = (
    Workload("wave_adjoint", np.float32, inputs.wave_adjoint),
    Workload("n_body", np.float64, inputs.n_body),
    Workload("material_point", np.float64, inputs.material_point),
    Workload("circuit", np.float32, inputs.circuit),
    Workload("resnet", np.float32, inputs.resnet),
    Workload("transformer_step", np.float32, inputs.transformer_step),
    Workload("fourier_operator", np.float32, inputs.fourier_operator),
    Workload("ensemble_kalman", np.float64, inputs.ensemble_kalman),
    Sampled("path_greeks", np.float32, inputs.path_greeks),
    Workload("sliced_wasserstein", np.float64, inputs.sliced_wasserstein),
)


SUITE = jax_suite(__file__, WORKLOADS, "large_jax")

if __name__ == "__main__":
    sys.exit(main(SUITE))
