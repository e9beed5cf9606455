//! Logarithms of gamma draws, in f64. The draws themselves underflow for a small concentration.

use std::f64::consts::SQRT_2;

use super::parameters::{is_positive, nan_unless};
use super::rejection::first_accepted;
use crate::error::Result;
use crate::function::{Context, Function, Setup};
use crate::ir::{DType, Shape};
use crate::numerics::special::gamma::log_poisson;
use crate::numerics::special::incomplete::gamma_tail;
use crate::numerics::special::tails::NEARLY_NORMAL_FROM;
use crate::random::Key;
use crate::tensor::Tensor;
use crate::transforms::jvp;

/// Draws of rate 1 and concentration `a`, which broadcasts to `shape`. They are NaN unless it is positive.
pub(super) fn log_gamma_draws(key: &Key, a: &Tensor, shape: &Shape) -> Tensor {
    let is_valid = is_positive(a);
    let a = is_valid.if_else(a, 1.0);
    let draws = by_rejection(key, &a.detach(), shape);
    // This far down, a draw is 0 and its share in a sum is 0 or 1, to all orders. The slope of its logarithm may
    // overflow, and would meet that 0.
    const FLAT_BELOW: f64 = -1e18;
    let a = draws.lt(FLAT_BELOW).if_else(1.0, a);
    nan_unless(&is_valid, AtFixedQuantile.apply(&(draws, a)))
}

/// Marsaglia and Tsang's method proposes d (1 + c z)³ for a normal z. Below a = 1 it draws for a + 1, and
/// multiplies by the a-th root of a uniform number.
fn by_rejection(key: &Key, a: &Tensor, shape: &Shape) -> Tensor {
    let ([for_loop, for_root], is_small) = (key.fork(), a.lt(1.0));
    let d = is_small.if_else(a + 1.0, a) - 1.0 / 3.0;
    let c = d.rsqrt() / 3.0;
    let log_cube = first_accepted(&for_loop, shape, &Tensor::scalar(true), &|[u, v]| {
        let z = (2.0 * u - 1.0).erfinv() * SQRT_2;
        let w = &c * &z;
        // It is NaN below w = -1, which rejects.
        let log_cube = 3.0 * w.log1p();
        let cube_less_one = ((&w + 3.0) * &w + 3.0) * &w;
        let is_accepted = v.log().lt(0.5 * z.square() + &d * (&log_cube - cube_less_one));
        (log_cube, is_accepted)
    });
    let draws = log_cube + d.log();
    if is_small.is_known_false() {
        return draws;
    }
    draws + is_small.if_else(for_root.inside_unit(shape, DType::F64).log() / a, 0.0)
}

/// The identity on draws, which move with their concentration so that their quantile stays.
struct AtFixedQuantile;

impl Function for AtFixedQuantile {
    /// The logarithms of the draws, and the concentration of each.
    type Input = (Tensor, Tensor);
    type Output = Tensor;
    type Saved = (Tensor, Tensor);
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, (draws, _): &Self::Input) -> Result<Tensor> {
        Ok(draws.clone())
    }

    /// The output, and not the input, so that higher derivatives come through this rule again.
    fn setup_context(&self, _: &mut Setup, (_, a): &Self::Input, draws: &Tensor) -> Self::Saved {
        (draws.clone(), a.clone())
    }

    fn backward(&self, ctx: &Context<Self::Saved>, grad: &Tensor) -> Result<Self::Input> {
        Ok((Tensor::symbolic_zero(), grad * slope(ctx.saved())))
    }

    fn jvp(&self, ctx: &Context<Self::Saved>, (_, tangent): &Self::Input) -> Result<Tensor> {
        Ok(tangent * slope(ctx.saved()))
    }
}

/// Since P(a, x) stays, d ln x / da = -(∂P / ∂a) / (x ∂P / ∂x).
fn slope((log_x, a): &(Tensor, Tensor)) -> Tensor {
    // Below this P is xᵃ / a! to the last bit, so the slope is linear in ln x.
    const MIN_LOG: f64 = -100.0;
    let bounded = log_x.lt(MIN_LOG).if_else(MIN_LOG, log_x);
    let x = bounded.exp();
    let is_large = a.ge(NEARLY_NORMAL_FROM);
    let implicit = {
        let (a, x) = (is_large.if_else(1.0, a), is_large.if_else(1.0, &x));
        let by_concentration = jvp(|a: &Tensor| gamma_tail(a, &x).lower(), &a, &a.ones_like()).1;
        ((bounded - log_x) - by_concentration / log_poisson(&a, &x, &(&x - &a)).exp()) / a
    };
    // There x = a + z √a + (z² - 1) / 3 + (z³ - 7z) / (36 √a) + ..., for a normal z.
    let (a, x) = (is_large.if_else(a, 1.0), is_large.if_else(x, 1.0));
    let excess = &x / &a - 1.0;
    let series = 1.0 + &excess * (0.5 - &excess * (1.0 / 6.0 - &excess / 12.0)) + 1.0 / (6.0 * a);
    is_large.if_else(series / x, implicit)
}
