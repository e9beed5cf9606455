//! Poisson and binomial draws in f64, for valid parameters: by inversion where the mean is small, and otherwise
//! by Hörmann's transformed rejection.

use super::rejection::first_accepted;
use crate::ir::{DType, Shape};
use crate::numerics::special::gamma::{log_binomial, log_poisson};
use crate::numerics::special::lanes::{iterate, piecewise};
use crate::random::Key;
use crate::tensor::Tensor;

/// Hörmann's hats cover the masses from this mean on.
const REJECTION_FROM: f64 = 10.0;

pub(super) fn poisson_draws(key: &Key, rate: &Tensor, shape: &Shape) -> Tensor {
    let ([for_small, for_large], is_large) = (key.fork(), rate.ge(REJECTION_FROM));
    let by_rejection = || {
        let b = 0.931 + 2.53 * rate.sqrt();
        let log_height = (1.1239 + 1.1328 / (&b - 3.4)).log();
        let hat = Hat { a: -0.059 + 0.02483 * &b, b, centre: rate + 0.43, log_height };
        hat.draws(&for_large, shape, &is_large, &|k| log_poisson(k, rate, &(rate - k)))
    };
    piecewise(&is_large, by_rejection, || {
        let rate = is_large.if_else(0.0, rate);
        by_inversion(&for_small, shape, (-&rate).exp(), &|_| rate.clone())
    })
}

pub(super) fn binomial_draws(key: &Key, total: &Tensor, probs: &Tensor, shape: &Shape) -> Tensor {
    let counts_failures = probs.gt(0.5);
    let p = counts_failures.if_else(1.0 - probs, probs);
    let (q, mean) = (1.0 - &p, total * &p);
    let ([for_small, for_large], is_large) = (key.fork(), mean.ge(REJECTION_FROM));
    let by_rejection = || {
        // It is NaN above the total, which rejects.
        let log_mass = |k: &Tensor| k.le(total).if_else(log_binomial([k, &(total - k).relu()], [&p, &q]), f64::NAN);
        let deviation = (&mean * &q).sqrt();
        let b = 1.15 + 2.53 * &deviation;
        let log_height = ((2.83 + 5.1 / &b) * deviation).log() + log_mass(&(&mean + &p).floor());
        let hat = Hat { a: -0.0873 + 0.0248 * &b + 0.01 * &p, b, centre: &mean + 0.5, log_height };
        hat.draws(&for_large, shape, &is_large, &log_mass)
    };
    let draws = piecewise(&is_large, by_rejection, || {
        let p = is_large.if_else(0.0, &p);
        let odds = &p / &q;
        by_inversion(&for_small, shape, (total * (-p).log1p()).exp(), &|k| (total - k) * &odds)
    });
    counts_failures.if_else(total - &draws, &draws)
}

/// Spends a uniform number on the masses from 0 up. That of k + 1 is that of k, times `growth(k) / (k + 1)`.
fn by_inversion(key: &Key, shape: &Shape, first_mass: Tensor, growth: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
    // Rounding may leave a little of the number unspent where the masses have run out.
    const NEGLIGIBLE: f64 = 1e-18;
    let (start, left) = (Tensor::scalar(0.0), key.inside_unit(shape, DType::F64) - &first_mass);
    let second_mass = first_mass * growth(&start);
    let [count, _, _] = iterate(
        shape,
        [start, left, second_mass],
        &|[_, left, next_mass]| left.gt(0.0) & next_mass.gt(NEGLIGIBLE),
        &|[k, left, next_mass]| {
            let k = k + 1.0;
            let after = next_mass * growth(&k) / (&k + 1.0);
            [k, left - next_mass, after]
        },
    );
    count
}

/// The proposal ⌊(2a / (½ - |u|) + b) u + centre⌋, for u uniform between -½ and ½.
struct Hat {
    a: Tensor,
    b: Tensor,
    centre: Tensor,
    /// The factor that lifts the proposal's density above the masses.
    log_height: Tensor,
}

impl Hat {
    fn draws(&self, key: &Key, shape: &Shape, is_wanted: &Tensor, log_mass: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
        first_accepted(key, shape, is_wanted, &|[u, v]| {
            let u = u - 0.5;
            let margin = 0.5 - u.abs();
            let steepness = &self.a / &margin;
            let k = ((2.0 * &steepness + &self.b) * u + &self.centre).floor();
            let log_hat = (v / (steepness / margin + &self.b)).log() + &self.log_height;
            let is_accepted = k.ge(0.0) & log_hat.le(log_mass(&k.relu()));
            (k, is_accepted)
        })
    }
}
