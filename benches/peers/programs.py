"""Twelve whole programs in JAX. README.md describes them.

programs.py export DIR [--only a,b]
programs.py time --peers jax-jit [--only a,b] [--data DIR]
"""

import sys

import numpy as np

import program_inputs as inputs
from harness import Workload, jax_suite, main

WORKLOADS = (
    Workload("line_search", np.float64, inputs.line_search),
    Workload("adaptive_ode", np.float64, inputs.adaptive_ode),
    Workload("stiff_ode", np.float64, inputs.stiff_ode),
    Workload("guarded_kepler", np.float64, inputs.guarded_kepler),
    Workload("neighbour_forces", np.float64, inputs.neighbour_forces),
    Workload("elastic_hvp", np.float64, inputs.elastic_hvp),
    Workload("upwind", np.float64, inputs.upwind),
    Workload("viterbi", np.float64, inputs.viterbi),
    Workload("hmm_gradient", np.float64, inputs.hmm_gradient),
    Workload("particle_filter", np.float64, inputs.particle_filter),
    Workload("transformer", np.float32, inputs.transformer),
    Workload("rbf_fit", np.float64, inputs.rbf_fit),
)


SUITE = jax_suite(__file__, WORKLOADS, "program_jax")

if __name__ == "__main__":
    sys.exit(main(SUITE))
