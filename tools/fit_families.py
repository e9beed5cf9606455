"""Prints crates/core/src/math/families/coefficients.rs, by the method of fit_polynomials.py."""

from functools import cache
from typing import Any

import mpmath as mp  # type: ignore[import-untyped,import-not-found,unused-ignore]
from fit_polynomials import Fit, Function, solve, to_single


def erfcx(x: Any) -> Any:
    return mp.exp(x**2) * mp.erfc(x)


def over_half_line(function: Function) -> Function:
    """A function of x ≥ 0 in terms of ½ - 3 / (x + 3)."""
    return lambda t: function(3 / (0.5 - t) - 3)


def ndtri_ratio(t: Any) -> Any:
    """erfinv(y) / (y √w), where w = -ln(1 - y²) and t = ⅛ - 1 / √w."""
    w = (0.125 - t) ** -2
    y = mp.sqrt(-mp.expm1(-w))
    root = mp.findroot(lambda x: mp.log(mp.erfc(x) * (1 + y)) + w, mp.sqrt(w))
    return root / (y * mp.sqrt(w))


def digamma_ratio(t: Any) -> Any:
    return mp.digamma(t + 2) / (t + 2 - mp.findroot(mp.digamma, 1.46))


def of_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def far_i(order: int) -> Function:
    return lambda t: mp.besseli(order, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t)


def far_k(order: int) -> Function:
    def scaled(x: Any) -> Any:
        return mp.hyperu(order + 0.5, 2 * order + 1, 2 * x) * (2 * x) ** order

    return lambda t: scaled(2 / (t + 0.5)) * mp.sqrt(2 * mp.pi / (t + 0.5))


def relative(
    name: str,
    doc: str,
    target: Function,
    span: tuple[float, float, float],
    terms: tuple[int, int],
) -> Fit:
    """A fit with an even relative error. The span is its start and its two ends."""
    return Fit(name, doc, target, lambda x: 1 / target(x), span[0], span[1:], terms)


FITS = [
    relative(
        "SINC",
        "sin(πr) / πr in terms of r², for |r| ≤ ½.",
        of_root(mp.sincpi),
        (0, 0.25, 0.25),
        (5, 9),
    ),
    relative(
        "SINC_SLOPE",
        "The slope of sin(πr) / πr over r, in terms of r², for |r| ≤ ½.",
        lambda t: -(mp.pi**2) / 3 * mp.hyp0f1(2.5, -(mp.pi**2) * t / 4),
        (0, 0.25, 0.25),
        (5, 9),
    ),
    relative(
        "DIGAMMA",
        "ψ(x) over x minus its root, in terms of x - 2, for x from 1 to 3.",
        digamma_ratio,
        (-1, 1, 1),
        (14, 29),
    ),
    Fit(
        "DIGAMMA_FAR",
        "x² (ln x - 1 / 2x - ψ(x)) in terms of 1 / x², for x ≥ 3.",
        of_root(lambda r: (-mp.log(r) - r / 2 - mp.digamma(1 / r)) / r**2),
        lambda z: z,
        0,
        (0.1112, 0.1112),
        (3, 11),
    ),
    relative(
        "ERFCX",
        "(x + 3) erfcx x in terms of ½ - 3 / (x + 3), for x ≥ 0.",
        over_half_line(lambda x: (x + 3) * erfcx(x)),
        (-0.5, 0.5, 0.5),
        (11, 24),
    ),
    relative(
        "ERFCX_SLOPE",
        "(x + 3)² times the slope of erfcx, likewise.",
        over_half_line(
            lambda x: (x + 3) ** 2 * (2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi))
        ),
        (-0.5, 0.5, 0.5),
        (13, 26),
    ),
    relative(
        "ERFINV_FAR_TAIL",
        "erfinv(y) / y in terms of ⅛ - 1 / √w, divided by √w, for w = -ln(1 - y²) above 16.",
        ndtri_ratio,
        (-0.125, 0.027, 0.0885),
        (7, 30),
    ),
    relative(
        "I0_NEAR",
        "I₀(x) in terms of x², for x up to 6 (f32) or 10.",
        of_root(lambda x: mp.besseli(0, x)),
        (0, 36, 100),
        (9, 17),
    ),
    relative(
        "I1_NEAR",
        "I₁(x) / x, likewise.",
        of_root(lambda x: mp.besseli(1, x) / x),
        (0, 36, 100),
        (9, 17),
    ),
    relative(
        "I0_FAR",
        "√x exp(-x) I₀(x) in terms of 1 / x, for larger x.",
        far_i(0),
        (0, 0.1667, 0.1),
        (7, 20),
    ),
    relative(
        "I1_FAR",
        "√x exp(-x) I₁(x), likewise.",
        far_i(1),
        (0, 0.1667, 0.1),
        (7, 20),
    ),
    Fit(
        "K0_NEAR",
        "K₀(x) + ln(x) I₀(x) in terms of x², for x ≤ 2.",
        of_root(lambda x: mp.besselk(0, x) + mp.log(x) * mp.besseli(0, x)),
        lambda z: 1,
        0,
        (4, 4),
        (6, 10),
    ),
    Fit(
        "K1_NEAR",
        "x (K₁(x) - ln(x) I₁(x)), likewise.",
        of_root(lambda x: x * (mp.besselk(1, x) - mp.log(x) * mp.besseli(1, x))),
        lambda z: 1,
        0,
        (4, 4),
        (7, 10),
    ),
    relative(
        "K0_FAR",
        "√x exp(x) K₀(x) in terms of 2 / x - ½, for x ≥ 2.",
        far_k(0),
        (-0.5, 0.5, 0.5),
        (8, 23),
    ),
    relative(
        "K1_FAR",
        "√x exp(x) K₁(x), likewise.",
        far_k(1),
        (-0.5, 0.5, 0.5),
        (8, 23),
    ),
]


def main() -> None:
    mp.mp.dps = 90
    print("//! Polynomials, lowest power first. Printed by `tools/fit_families.py`.\n")
    print("use crate::math::real::Polynomial;")
    for fit in FITS:
        cached = fit._replace(target=cache(fit.target), weight=cache(fit.weight))
        single = solve(cached, fit.ends[0], fit.terms[0], to_single)
        double = solve(cached, fit.ends[1], fit.terms[1], float)
        print(f"\n/// {fit.doc}")
        print(
            f"pub(super) const {fit.name}: Polynomial<{len(single)}, {len(double)}> ="
        )
        print(f"    Polynomial {{ single: {single}, double: {double} }};")


if __name__ == "__main__":
    main()
