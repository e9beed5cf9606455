"""The large form of a workload repeats its batch until that fills a GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# How often the large form repeats its batch, and the inputs that hold the batch.
BATCHES = {
    "line_search": (64, "design counts"),
    "adaptive_ode": (256, "rates initial"),
    "stiff_ode": (128, "log_attach"),
    "guarded_kepler": (50, "periapsis eccentricity time"),
    "neighbour_forces": (32, "positions first second"),
    "elastic_hvp": (32, "nodes direction elements rest_inverse volumes"),
    "upwind": (256, "initial courant target"),
    "viterbi": (64, "observations"),
    "hmm_gradient": (64, "symbols"),
    "particle_filter": (128, "initial noise"),
    "transformer": (16, "tokens"),
    "per_sample_mlp": (32, "x labels"),
    "dp_sgd": (32, "x labels"),
    "per_sample_cnn": (16, "x labels"),
    "ensemble": (32, "x y"),
    "jacobian_mlp": (32, "x"),
    "hessian_logistic": (32, "x y"),
    "pinn": (64, "points source"),
    "gmm": (128, "x"),
    "bundle_adjust": (100, "cameras points observed"),
    "lorenz": (256, "params"),
    "option_greeks": (32, "spot strike maturity rate vol"),
}
# Indices, with the input whose rows they name.
INDICES = {"first": "positions", "second": "positions", "elements": "nodes"}


def enlarged(name: str, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A workload's inputs, with its batch repeated."""
    times, batched = BATCHES[name]
    repeated = {}
    for key in batched.split():
        step = len(arrays[INDICES[key]]) if key in INDICES else 0
        copies = [arrays[key] + step * copy for copy in range(times)]
        # The filter's noise has the time in front of the particles.
        repeated[key] = np.concatenate(copies, axis=int(key == "noise"))
    return arrays | repeated
