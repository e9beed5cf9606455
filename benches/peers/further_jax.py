"""The further large programs in JAX. The harness applies `jax.jit` to each."""

import jax.numpy as jnp
from jax import Array, checkpoint, grad, lax, nn, ops, value_and_grad

from large_jax import Named, Pair, gradients


def denoising(noisy: Array) -> Named:
    def energy(u: Array) -> Array:
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        variation = jnp.sqrt(down**2 + across**2 + 0.01).sum()
        return 0.5 * ((u - noisy) ** 2).sum() + 0.1 * variation

    return {
        "image": lax.fori_loop(0, 20, lambda _, u: u - 0.1 * grad(energy)(u), noisy)
    }


def vorticity(vorticity: Array, kx: Array, ky: Array) -> Named:
    kx, ky = kx[:, None], ky[None]
    squares = kx**2 + ky**2

    def slope(spectrum: Array, k: Array) -> Array:
        return jnp.fft.irfftn(1j * k * spectrum, vorticity.shape, (0, 1))

    def step(_: int, w: Array) -> Array:
        stream = w / jnp.maximum(squares, 1)
        advection = slope(stream, ky) * slope(w, kx) - slope(stream, kx) * slope(w, ky)
        return (w - 1e-3 * jnp.fft.rfftn(advection)) / (1 + 1e-5 * squares)

    last = lax.fori_loop(0, 10, step, jnp.fft.rfftn(vorticity))
    return {"vorticity": jnp.fft.irfftn(last, vorticity.shape, (0, 1))}


def sinkhorn(target: Array, **params: Array) -> Named:
    def loss(p: Named) -> Array:
        cost = ((p["cloud"][:, None] - target) ** 2).sum(2) / 0.5

        @checkpoint
        def step(potentials: Pair, _: None) -> tuple[Pair, None]:
            f = -nn.logsumexp(potentials[1] - cost, 1)
            return (f, -nn.logsumexp(f[:, None] - cost, 0)), None

        zeros = jnp.zeros(len(cost), cost.dtype)
        (f, g), _ = lax.scan(step, (zeros, zeros), length=10)
        return f.mean() + g.mean()

    return gradients(*value_and_grad(loss)(params))


def recurrent(sequences: Array, **params: Array) -> Named:
    def loss(p: Named) -> Array:
        def step(h: Array, x: Array) -> tuple[Array, None]:
            from_x = jnp.split(x @ p["entry"] + p["bias"], 3, 1)
            from_h = jnp.split(h @ p["hidden"], 3, 1)
            reset, update = (nn.sigmoid(from_x[at] + from_h[at]) for at in (0, 1))
            new = jnp.tanh(from_x[2] + reset * from_h[2])
            return new + update * (h - new), None

        start = jnp.zeros((sequences.shape[1], len(p["hidden"])), sequences.dtype)
        return (lax.scan(step, start, sequences)[0] ** 2).mean()

    return gradients(*value_and_grad(loss)(params))


def message_passing(
    nodes: Array, senders: Array, receivers: Array, **params: Array
) -> Named:
    def loss(p: Named) -> Array:
        h = nodes
        for i in range(2):
            messages = nn.silu((h[senders] - h[receivers]) @ p[f"edge{i}"])
            totals = ops.segment_sum(messages, receivers, len(h))
            h = jnp.tanh(h + totals @ p[f"node{i}"])
        return (h**2).mean()

    return gradients(*value_and_grad(loss)(params))


def tensor_train(operator: Array, **params: Array) -> Named:
    def step(left: Array, site: Array) -> tuple[Array, None]:
        with_ket = jnp.einsum("awb,bsd->awsd", left, site)
        with_operator = jnp.einsum("awsd,wstv->atvd", with_ket, operator)
        return jnp.einsum("atvd,atc->cvd", with_operator, site), None

    def loss(p: Named) -> Array:
        bond = p["sites"].shape[1]
        start = jnp.broadcast_to(jnp.eye(bond)[:, None], (bond, len(operator), bond))
        return jnp.log((lax.scan(step, start, p["sites"])[0] ** 2).sum())

    return gradients(*value_and_grad(loss)(params))


def long_attention(**params: Array) -> Named:
    def loss(p: Named) -> Array:
        def attend(x: Array) -> Array:
            scores = x @ p["keys"].mT / x.shape[-1] ** 0.5
            is_seen = jnp.tri(x.shape[-2], dtype=bool)
            return nn.softmax(jnp.where(is_seen, scores, -jnp.inf)) @ p["values"]

        return (attend(jnp.tanh(attend(p["queries"]))) ** 2).mean()

    return gradients(*value_and_grad(loss)(params))
