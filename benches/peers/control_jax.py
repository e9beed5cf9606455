"""The programs of control flow in JAX. The harness applies `jax.jit` to each."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, grad, jacfwd, jacrev, lax, nn, vmap

Named = dict[str, Array]
Pair = tuple[Array, Array]


def gathered_branches(points: Array, rests: Array, pairs: Array, kinds: Array) -> Named:
    def force(ends: Array, rest: Array) -> Array:
        d = ends[1] - ends[0]
        length = jnp.sqrt((d**2).sum())
        return lax.cond(
            length > rest,
            lambda: (length - rest) * d / length,
            lambda: jnp.log(length / rest) * d,
        )

    def jacobian(pair: Array, kind: Array) -> Array:
        return jacrev(force)(points[pair], rests[kind])

    return {"jacobians": vmap(jacobian)(pairs, kinds)}


def settle(step: Callable[[Array], Array]) -> Array:
    def advance(state: Pair) -> Pair:
        following = step(state[0])
        return following, jnp.abs(following - state[0])

    return lax.while_loop(lambda state: state[1] > 1e-12, advance, (1.0, 1.0))[0]


def nested_loops(offsets: Array) -> Named:
    def well(x: Array, a: Array) -> Array:
        return x**4 / 4 - a * x

    def root(a: Array) -> Array:
        return settle(lambda x: x - grad(well)(x, a) / grad(grad(well))(x, a))

    def middle(b: Array) -> Array:
        return settle(lambda y: b + jacfwd(root)(y + 1))

    def outer(c: Array) -> Array:
        return settle(lambda z: c + 0.5 * jacfwd(middle)(z))

    return {"roots": lax.map(outer, offsets)}


def determinant(matrix: Array) -> Named:
    return {"slope": grad(jnp.linalg.det)(matrix)}


def chain_rk4(state: Array) -> Named:
    def field(y: Array) -> Array:
        (x, v), wall = jnp.split(y, 2), jnp.zeros(1)
        stretch = jnp.concatenate([x, wall]) - jnp.concatenate([wall, x])
        tension = stretch + 0.25 * stretch**2
        return jnp.concatenate([v, tension[1:] - tension[:-1]])

    def step(_: int, y: Array) -> Array:
        k1 = field(y)
        k2 = field(y + 0.005 * k1)
        k3 = field(y + 0.005 * k2)
        k4 = field(y + 0.01 * k3)
        return y + 0.01 / 6 * (k1 + 2 * (k2 + k3) + k4)

    return {"state": lax.fori_loop(0, 500, step, state)}


def doubling_chains(design: Array, starts: Array, momenta: Array) -> Named:
    def potential(q: Array) -> Array:
        return nn.softplus(design @ q).sum() + 0.5 * (q**2).sum()

    def leapfrog(_: int, end: Pair) -> Pair:
        q = end[0] + 0.01 * end[1]
        p = end[1] - 0.02 * grad(potential)(q)
        return q + 0.01 * p, p

    def transition(start: Array, momentum: Array) -> Pair:
        def goes_on(trajectory: tuple[Pair, Array]) -> Array:
            (q, p), steps = trajectory
            return ((q - start) @ p >= 0) & (steps < 256)

        def double(trajectory: tuple[Pair, Array]) -> tuple[Pair, Array]:
            end, steps = trajectory
            return lax.fori_loop(0, steps, leapfrog, end), 2 * steps

        (q, _), _ = lax.while_loop(goes_on, double, ((start, momentum), 1))
        return q, q

    return {"draws": vmap(lambda q, p: lax.scan(transition, q, p)[1])(starts, momenta)}


def qubit_axes(state: Array, gates: Array) -> Named:
    psi = state.reshape((2,) * len(gates))
    for q, gate in enumerate(gates):
        psi = jnp.moveaxis(jnp.moveaxis(psi, q, -1) @ gate, -1, q)
    return {"state": psi.reshape(-1)}


def guarded_writes(tables: Array, rows: Array, places: Array) -> Named:
    def write(table: Array, entry: Pair) -> tuple[Array, None]:
        at, row = entry
        return lax.cond(row[0] > 0, lambda: table.at[at].set(row), lambda: table), None

    def fill(table: Array, rows: Array) -> Array:
        return lax.scan(write, table, (places, rows))[0]

    return {"alone": fill(tables[0], rows[0]), "mapped": vmap(fill)(tables, rows)}
