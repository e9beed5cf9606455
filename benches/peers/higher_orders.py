"""Puts `taylor` and `laplacian` beside JAX's `jet`, forward-over-reverse and `folx`, all compiled.

cargo bench --bench higher_orders | python benches/peers/higher_orders.py
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import folx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.jet import jet

jax.config.update("jax_enable_x64", True)

INPUTS, WIDTH, BATCH, ORDER = 48, 128, 256, 8
DTYPES = {"f32": "float32", "f64": "float64"}

Network = list[tuple[Array, Array]]
Model = Callable[[Array, Network], Array]
Scalar = Callable[[Array], Array]


def numbers(shape: tuple[int, ...], seed: int, dtype: str) -> Array:
    places = np.arange(math.prod(shape), dtype=np.float64)
    return jnp.asarray(np.sin(0.37 * places**2 + seed).reshape(shape), dtype)


def network(widths: list[int], dtype: str) -> Network:
    return [
        (numbers((m, n), at, dtype) * math.sqrt(2 / m), 0.1 * numbers((n,), at, dtype))
        for at, (m, n) in enumerate(pairwise(widths))
    ]


def layers(weights: Network, x: Array) -> Array:
    for weight, bias in weights:
        x = jnp.tanh(x @ weight + bias)
    return x


def perceptron(x: Array, weights: Network) -> Array:
    return layers(weights, x).sum()


def particles(x: Array, weights: Network) -> Array:
    return layers(weights[-1:], layers(weights[:-1], x.reshape(-1, 3)).mean(0)).sum()


def expand(xs: Array, series: list[Array], weights: Network) -> Array:
    return jnp.stack(jet(partial(layers, weights), (xs,), (series,))[1])


def forward_over_reverse(f: Scalar, x: Array) -> Array:
    return jnp.trace(jax.hessian(f)(x))


def by_folx(threshold: int, f: Scalar, x: Array) -> Array:
    return folx.forward_laplacian(f, sparsity_threshold=threshold)(x).laplacian


def over_batch(
    method: Callable[[Scalar, Array], Array], model: Model, xs: Array, weights: Network
) -> Array:
    return jax.vmap(partial(method, lambda x: model(x, weights)))(xs)


def peers(workload: str, dtype: str) -> Iterator[tuple[str, Callable[[], Array]]]:
    xs = numbers((BATCH, INPUTS), 10, dtype)
    model, weights = perceptron, network([INPUTS, WIDTH, WIDTH, WIDTH, 1], dtype)
    if workload == "taylor":
        series = [numbers((BATCH, INPUTS), 11 + at, dtype) for at in range(ORDER)]
        yield "jet", partial(jax.jit(expand), xs, series, weights)
        return
    if workload == "laplacian_particles":
        model, weights = particles, network([3, *[WIDTH // 2] * 4], dtype)
    methods: dict[str, Callable[[Scalar, Array], Array]] = {
        "forward-over-reverse": forward_over_reverse,
        "folx, dense": partial(by_folx, 0),
        "folx, sparse": partial(by_folx, 6),
    }
    for name, method in methods.items():
        yield name, partial(jax.jit(partial(over_batch, method, model)), xs, weights)


def least_milliseconds(f: Callable[[], Array]) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        f().block_until_ready()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def main() -> None:
    # All lines are read first, so that the two sides never run at once.
    measured = [line.split() for line in sys.stdin]
    print("| workload | dtype | gradstack, ms | peer | its ms | ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for workload, dtype, own, norm in measured:
        for name, f in peers(workload, DTYPES[dtype]):
            found = float(jnp.linalg.norm(f().astype("float64")))
            tolerance = 1e-3 if dtype == "f32" else 1e-9
            if not math.isclose(found, float(norm), rel_tol=tolerance):
                sys.exit(f"{workload}: the norm is {norm}, but {found} by {name}")
            theirs = least_milliseconds(f)
            print(
                f"| {workload} | {dtype} | {float(own):.2f} | {name} "
                f"| {theirs:.2f} | {theirs / float(own):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
