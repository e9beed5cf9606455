"""The workloads of `../complex.rs` in JAX. Writes each one's input, gradient and time to a folder."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, grad, lax, vmap
from jax.scipy.linalg import expm

jax.config.update("jax_enable_x64", True)


def enstrophy(vorticity: Array) -> Array:
    dt, viscosity, n = 0.01, 1e-3, len(vorticity)
    kx, ky = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)
    k2 = kx**2 + ky**2
    inverse, decay = 1 / jnp.maximum(k2, 1), jnp.exp(-viscosity * dt * k2)
    is_kept = (jnp.abs(kx) < n / 3) & (ky < n / 3)

    def field(spectrum: Array) -> Array:
        return jnp.fft.irfft2(spectrum, (n, n))

    def step(w: Array, _: None) -> tuple[Array, None]:
        dx, dy = 1j * kx * w, 1j * ky * w
        advection = field(dy * inverse) * field(dx) - field(dx * inverse) * field(dy)
        return decay * (w - dt * jnp.where(is_kept, jnp.fft.rfft2(advection), 0)), None

    last, _ = lax.scan(step, jnp.fft.rfft2(vorticity), length=50)
    return jnp.mean(field(last) ** 2)


def infidelity(pulse: Array) -> Array:
    dt, levels = 0.1, jnp.arange(8.0)
    lowering = jnp.diag(jnp.sqrt(levels[1:]), 1)
    drift = jnp.diag(-0.15 * levels * (levels - 1))
    x, y = lowering + lowering.T, 1j * (lowering.T - lowering)

    def step(state: Array, u: Array) -> tuple[Array, None]:
        return expm(-1j * dt * (drift + u[0] * x + u[1] * y)) @ state, None

    last, _ = lax.scan(step, jnp.eye(8, dtype=complex)[0], pulse)
    return 1 - (last[1].real ** 2 + last[1].imag ** 2)


def export(path: Path, function: Callable[[Array], Array], x: Array) -> None:
    compiled = jax.jit(function)
    gradient = compiled(x).block_until_ready()
    start = time.perf_counter()
    times: list[float] = []
    while len(times) < 5 or time.perf_counter() - start < 2:
        before = time.perf_counter()
        compiled(x).block_until_ready()
        times.append(time.perf_counter() - before)
    np.savez(path, input=x, gradient=gradient, seconds=statistics.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    vorticity = jnp.asarray(random.normal(size=(128, 128)))
    pulses = jnp.asarray(0.3 * random.normal(size=(32, 50, 2)))
    export(folder / "spectral_flow.npz", grad(enstrophy), vorticity)
    export(folder / "quantum_control.npz", vmap(grad(infidelity)), pulses)


if __name__ == "__main__":
    main()
