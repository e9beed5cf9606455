"""Prints crates/core/src/math/coefficients.rs. Needs mpmath.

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


def odd_rest(function: Function) -> Function:
    """(f(r) - r) / r³ in terms of r²."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def erfc_rest(u: Any) -> Any:
    x = 3 * u / (1 - u)
    return ((1 + 2 * x) * mp.exp(x**2) * mp.erfc(x) - 1) / u


def stirling_rest(x: Any) -> Any:
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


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
    Fit(
        "WIDE_LOG",
        "(2 atanh s - 2s - 2s³ / 3) / s⁵ in terms of s², for |s| ≤ 3 - 2√2.",
        lambda z: 2 * (odd_rest(mp.atanh)(z) - mp.mpf(1) / 3) / z,
        lambda z: z**2,
        0,
        (0.0295, 0.0295),
        (3, 8),
    ),
    Fit(
        "SINH",
        "(sinh x - x) / x³ in terms of x², for |x| ≤ 1.",
        odd_rest(mp.sinh),
        lambda z: z,
        0,
        (1, 1),
        (4, 7),
    ),
    Fit(
        "TAN",
        "(tan r - r) / r³ in terms of r², for |r| a little over π / 4.",
        odd_rest(mp.tan),
        lambda z: z,
        0,
        (0.63, 0.618),
        (7, 14),
    ),
    Fit(
        "ASIN",
        "(asin x - x) / x³ in terms of x², for |x| ≤ ½.",
        odd_rest(mp.asin),
        lambda z: z,
        0,
        (0.25, 0.25),
        (5, 12),
    ),
    Fit(
        "ATAN",
        "(atan x - x) / x³ in terms of x², for |x| ≤ 1.",
        odd_rest(mp.atan),
        lambda z: z,
        0,
        (1, 1),
        (9, 20),
    ),
    Fit(
        "ERFC",
        "((1 + 2x) exp(x²) erfc x - 1) / u in terms of u - ½, where u = x / (x + 3).",
        lambda t: erfc_rest(t + 0.5),
        lambda t: t + 0.5,
        -0.5,
        (0.272, 0.402),
        (9, 23),
    ),
    Fit(
        "LGAMMA",
        "ln Γ(x) / (x - 1)(x - 2) in terms of x - 2, for x from 1 to 3.",
        lambda t: mp.loggamma(t + 2) / (t * (t + 1)),
        lambda t: 1,
        -1,
        (1, 1),
        (13, 29),
    ),
    Fit(
        "STIRLING",
        "x (ln Γ(x) - (x - ½) ln x + x - ln √(2π)) in terms of 1 / x², for x ≥ 3.",
        lambda z: stirling_rest(1 / mp.sqrt(z)),
        mp.sqrt,
        0,
        (0.1112, 0.1112),
        (3, 10),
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
