"""Times JAX on the rows of `benches/special.rs`, and prints both side by side.

cargo bench --bench special | python benches/peers/special_jax.py
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, random
from jax.scipy import special

COUNT = 1_000_000
Range = tuple[float, float]
WIDE, UNIT, POSITIVE = (-10.0, 10.0), (0.0, 1.0), (0.1, 20.0)

FUNCTIONS: dict[str, tuple[Callable[..., Any], list[Range]]] = {
    "erf": (special.erf, [(-4.0, 4.0)]),
    "erfc": (special.erfc, [(-4.0, 4.0)]),
    "erfinv": (special.erfinv, [(-1.0, 1.0)]),
    "lgamma": (special.gammaln, [POSITIVE]),
    "lgamma, either sign": (special.gammaln, [WIDE]),
    "digamma": (special.digamma, [POSITIVE]),
    "digamma, either sign": (special.digamma, [WIDE]),
    "polygamma(1)": (lambda x: special.polygamma(1, x), [POSITIVE]),
    "polygamma(3)": (lambda x: special.polygamma(3, x), [POSITIVE]),
    "sinc": (jnp.sinc, [WIDE]),
    "remainder": (jnp.remainder, [WIDE, POSITIVE]),
    "xlogy": (special.xlogy, [WIDE, POSITIVE]),
    "ndtr": (special.ndtr, [WIDE]),
    "log_ndtr": (special.log_ndtr, [WIDE]),
    "ndtri": (special.ndtri, [UNIT]),
    "erfcx": (special.erfcx, [(-5.0, 20.0)]),
    "logit": (special.logit, [UNIT]),
    "entr": (special.entr, [POSITIVE]),
    "xlog1py": (special.xlog1py, [WIDE, POSITIVE]),
    "betaln": (special.betaln, [POSITIVE, POSITIVE]),
    "gammainc": (special.gammainc, [POSITIVE, POSITIVE]),
    "gammaincc": (special.gammaincc, [POSITIVE, POSITIVE]),
    "betainc": (special.betainc, [POSITIVE, POSITIVE, UNIT]),
    "i0": (special.i0, [WIDE]),
    "i1": (special.i1, [WIDE]),
    "i0e": (special.i0e, [WIDE]),
    "i1e": (special.i1e, [WIDE]),
    "bessel_j0": (lambda x: special.bessel_jn(x, v=1)[0], [POSITIVE]),
    "bessel_j1": (lambda x: special.bessel_jn(x, v=1)[1], [POSITIVE]),
}


def full(p: Array, shape: int | tuple[int, ...]) -> Array:
    return jnp.full(shape, p)


# Each takes a key and a scalar parameter of 2.5, and gives a million numbers.
N = (COUNT,)
SAMPLERS: dict[str, Callable[[Array, Array], Array]] = {
    "uniform": lambda key, p: random.uniform(key, N, p.dtype),
    "normal": lambda key, p: p + p * random.normal(key, N, p.dtype),
    "log-normal": lambda key, p: jnp.exp(p + p * random.normal(key, N, p.dtype)),
    "Cauchy": lambda key, p: p + p * random.cauchy(key, N, p.dtype),
    "Laplace": lambda key, p: p + p * random.laplace(key, N, p.dtype),
    "exponential": lambda key, p: random.exponential(key, N, p.dtype) / p,
    "truncated normal": lambda key, p: random.truncated_normal(key, -1, p, N, p.dtype),
    "multivariate normal": lambda key, p: random.multivariate_normal(
        key, full(p, 4), p * jnp.eye(4, dtype=p.dtype), (COUNT // 4,), p.dtype
    ),
    "gamma": lambda key, p: random.gamma(key, p, N, p.dtype) / p,
    "beta": lambda key, p: random.beta(key, p, p / 5, N, p.dtype),
    "Dirichlet": lambda key, p: random.dirichlet(
        key, full(p, 4), (COUNT // 4,), p.dtype
    ),
    "Student's t": lambda key, p: p + p * random.t(key, p, N, p.dtype),
    "Bernoulli": lambda key, p: random.bernoulli(key, special.expit(p), N),
    "categorical": lambda key, p: random.categorical(key, full(p, 10), shape=N),
    "Poisson(2.5)": lambda key, p: random.poisson(key, p, N),
    "Poisson(250)": lambda key, p: random.poisson(key, 100 * p, N),
    "binomial(10, 0.25)": lambda key, p: random.binomial(key, 10, p / 10, N, p.dtype),
    "binomial(1000, 0.25)": lambda key, p: random.binomial(
        key, 1000, p / 10, N, p.dtype
    ),
}


def milliseconds(function: Callable[..., Any], *args: Array) -> float:
    """The least time of a compiled call."""
    compiled = jax.jit(function).lower(*args).compile()
    times: list[float] = []
    while sum(times) < (1.0 if len(times) < 2 else 0.1):
        start = time.perf_counter()
        compiled(*args).block_until_ready()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def time_row(name: str, width: str) -> float:
    dtype = jnp.float32 if width == "f32" else jnp.float64
    with jax.enable_x64(width == "f64"):
        if name in SAMPLERS:
            return milliseconds(SAMPLERS[name], random.key(0), jnp.array(2.5, dtype))
        function, ranges = FUNCTIONS[name]
        args = [
            random.uniform(random.key(seed), N, dtype, low, high)
            for seed, (low, high) in enumerate(ranges)
        ]
        return milliseconds(function, *args)


def main() -> None:
    # All rows are read first, so that the two are never timed at once.
    rows = [line.split("\t") for line in sys.stdin.read().splitlines()]
    print("| | f64, ms | JAX | ratio | f32, ms | JAX | ratio |")
    print("|---|---|---|---|---|---|---|")
    for name, *times in rows:
        cells = [name]
        for width, ours in zip(["f64", "f32"], map(float, times), strict=True):
            if name in FUNCTIONS or name in SAMPLERS:
                theirs = time_row(name, width)
                cells += [f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]
            else:
                cells += [f"{ours:.2f}", "", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
