"""Prints src/cpu/math/coefficients.rs. Needs mpmath.

Each polynomial is a least-squares fit at Chebyshev nodes, weighted so that what is made small is
the relative error of the function that uses it.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped,import-not-found,unused-ignore]

NODES = 96
Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """What to approximate; the pairs are for f32 and f64."""

    name: str
    doc: str
    target: Function
    weight: Function
    start: float
    ends: tuple[float, float]
    terms: tuple[int, int]


def erfinv_ratio(w: Any) -> Any:
    y = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(y) / y


FITS = [
    Fit(
        "EXP",
        "(exp r - 1 - r) / r², for |r| ≤ ln 2 / 2.",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        -0.3467,
        (0.3467, 0.3467),
        (5, 10),
    ),
    Fit(
        "LOG",
        "(2 atanh s - 2s) / s³ in terms of s², for |s| ≤ 3 - 2√2.",
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        0,
        (0.0295, 0.0295),
        (3, 7),
    ),
    Fit(
        "SIN",
        "(sin r - r) / r³ in terms of r², for |r| a little over π / 4.",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        (0.63, 0.618),
        (3, 6),
    ),
    Fit(
        "COS",
        "(cos r - 1) / r² in terms of r², for |r| a little over π / 4.",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        (0.63, 0.618),
        (4, 7),
    ),
    Fit(
        "ERF",
        "-ln(erfc x) / x - 1, from 0 to where erf x rounds to 1.",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        0,
        (4, 6),
        (9, 23),
    ),
    Fit(
        "ERFINV_MIDDLE",
        "erfinv(y) / y in terms of w - 2, where w = -ln(1 - y²) is at most 4.",
        lambda t: erfinv_ratio(t + 2),
        lambda t: 1,
        -2,
        (2, 2),
        (9, 20),
    ),
    Fit(
        "ERFINV_TAIL",
        "erfinv(y) / y in terms of 11 / 32 - 1 / √w, divided by √w, for w above 4.",
        lambda t: erfinv_ratio((0.34375 - t) ** -2) * (0.34375 - t),
        lambda t: 1,
        -0.15625,
        (0.094, 0.178),
        (10, 32),
    ),
]


def to_single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def solve(
    fit: Fit, end: float, terms: int, rounded: Callable[[float], float]
) -> list[float]:
    """Rounds one coefficient at a time, and lets the later ones make up for it."""
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    nodes = [
        fit.start + (end - fit.start) * (1 + mp.cos(angle)) / 2 for angle in angles
    ]
    rest = mp.matrix([fit.weight(x) * fit.target(x) for x in nodes])
    basis = mp.matrix(
        [[fit.weight(x) * x**power for power in range(terms)] for x in nodes]
    )
    gram = basis.T * basis
    coefficients = []
    for power in range(terms):
        best = mp.lu_solve(gram[power:, power:], basis[:, power:].T * rest)
        coefficients.append(rounded(float(best[0])))
        rest -= coefficients[-1] * basis[:, power]
    return coefficients


def main() -> None:
    mp.mp.dps = 120
    print(
        "//! Polynomials, lowest power first. Printed by `tools/fit_polynomials.py`.\n"
    )
    print("use super::real::Polynomial;")
    for fit in FITS:
        single = solve(fit, fit.ends[0], fit.terms[0], to_single)
        double = solve(fit, fit.ends[1], fit.terms[1], float)
        print(f"\n/// {fit.doc}")
        print(
            f"pub(super) const {fit.name}: Polynomial<{len(single)}, {len(double)}> ="
        )
        print(f"    Polynomial {{ single: {single}, double: {double} }};")


if __name__ == "__main__":
    main()
