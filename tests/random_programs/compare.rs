//! Whether two results agree, up to what rounding alone does to the program.

use std::panic::{self, AssertUnwindSafe};

use gradstack::prelude::*;

use crate::data::{Tensors, largest, numbers};
use crate::program::Program;
use crate::run::Way;
use crate::transforms::Map;

/// The results of `f`, or its error; or else the message of a panic that is no error of the library's.
pub fn outcome<T>(f: impl FnOnce() -> T) -> Result<gradstack::Result<T>, String> {
    panic::catch_unwind(AssertUnwindSafe(|| catch(f))).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("").lines().next().unwrap_or(""))
    })
}

/// The results of `f`, which must not fail.
pub fn attempt<T>(f: impl FnOnce() -> T) -> Result<T, String> {
    outcome(f)?.map_err(|error| format!("raised {error}"))
}

/// How the entries that are not finite, and the signs of zeros, are compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Rigour {
    WhereFinite,
    /// The same entries are finite. Another order of additions may turn ∞ into NaN.
    Finiteness,
    Places,
    Signs,
}

/// The largest difference, and where it is. It is `f64::MAX` for the sign of a zero, and infinite for an integer or
/// an entry that is not finite.
fn distance(actual: &Tensor, expected: &Tensor, rigour: Rigour) -> (f64, usize) {
    if expected.dtype() == DType::I64 {
        let place = actual.to_vec::<i64>().iter().zip(expected.to_vec::<i64>()).position(|(&a, e)| a != e);
        return place.map_or((0.0, 0), |at| (f64::INFINITY, at));
    }
    let (actual, expected, mut most) = (numbers(actual), numbers(expected), (0.0, 0));
    for (at, (a, e)) in actual.into_iter().zip(expected).enumerate() {
        let gap = match a.is_finite() && e.is_finite() {
            true if rigour == Rigour::Signs && a == e && a.to_bits() != e.to_bits() => f64::MAX,
            true => (a - e).abs(),
            false if rigour == Rigour::WhereFinite || a == e || a.is_nan() && e.is_nan() => 0.0,
            false if rigour == Rigour::Finiteness && !a.is_finite() && !e.is_finite() => 0.0,
            false => f64::INFINITY,
        };
        most = if gap > most.0 { (gap, at) } else { most };
    }
    most
}

/// Something that is computed from a program's function and its arguments.
pub type Measure<'a> = &'a dyn Fn(&Map, &Tensors) -> Tensors;
/// Whether a check applied, or else why it failed.
pub type Verdict = Result<bool, String>;

impl Program {
    /// For ways that take other operations. How far a NaN spreads in a Fourier transform depends on the algorithm.
    pub fn loose_rigour(&self) -> Rigour {
        let has_fourier = self.main.has(&|step| step.text.contains("fft("));
        if has_fourier && self.is_hostile { Rigour::WhereFinite } else { Rigour::Finiteness }
    }

    pub fn tolerance(&self) -> f64 {
        if self.is_single() { 3e-5 } else { 1e-11 }
    }

    /// Ways that each round a little differently. They come in opposite pairs, so one of each turns a sign that rounding
    /// decides.
    pub fn jittered_ways(&self) -> impl Iterator<Item = Way> {
        let size = if self.is_single() { 1e-6 } else { 2e-15 };
        (0..8).flat_map(move |seed| [size, -size].map(|size| Way { jitter: Some((size, seed)), ..self.way() }))
    }

    /// Whether rounding alone moves a result far enough. It is far where a rounded value decides a tie or a mask.
    fn is_noisy(
        &self,
        measure: Measure,
        out: usize,
        expected: &Tensor,
        rigour: Rigour,
        is_enough: impl Fn(f64) -> bool,
    ) -> bool {
        let moved = |way| {
            let (f, xs) = self.build(way);
            attempt(|| distance(&measure(&f, &xs)[out], expected, rigour).0).unwrap_or(0.0)
        };
        // What f32 loses to cancellation, f64 loses in proportion.
        let lost = || match self.dtype {
            DType::F32 => moved(Way { dtype: DType::F64, ..self.way() }),
            DType::C64 => moved(Way { dtype: DType::C128, ..self.way() }),
            DType::F64 => moved(Way { dtype: DType::F32, ..self.way() }).min(1e3) * 1e-8,
            DType::C128 => moved(Way { dtype: DType::C64, ..self.way() }).min(1e3) * 1e-8,
            _ => 0.0,
        };
        self.jittered_ways().map(moved).any(&is_enough) || is_enough(lost())
    }

    /// `expected` is what `measure` gave.
    pub fn compare(&self, actual: &Tensors, expected: &Tensors, measure: Measure, rigour: Rigour) -> Verdict {
        for (out, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let [own, wanted] = [actual, expected].map(|x| (x.dtype(), x.shape()));
            if own != wanted {
                return Err(format!("result {out} is {own:?}, not {wanted:?}"));
            }
            let (gap, at) = distance(actual, expected, rigour);
            if gap == 0.0 {
                continue;
            }
            let most = largest(expected);
            let allowed = if expected.dtype() == DType::I64 { 0.0 } else { self.tolerance() * (1.0 + most) };
            let rigour = match rigour {
                _ if gap < f64::MAX => Rigour::WhereFinite,
                Rigour::Signs if gap.is_infinite() => Rigour::Places,
                _ => rigour,
            };
            if gap > allowed && !self.is_noisy(measure, out, expected, rigour, |noise| gap <= allowed + 16.0 * noise) {
                let (a, e) = (numbers(actual)[at], numbers(expected)[at]);
                let what = if gap == f64::MAX {
                    "sign"
                } else if gap.is_finite() {
                    "value"
                } else {
                    "place"
                };
                return Err(format!(
                    "{what}: entry {at} of result {out} is {a:?}, not {e:?}, among entries up to {most:.1e}"
                ));
            }
        }
        (actual.len() == expected.len()).then_some(true).ok_or("the number of results differs".into())
    }
}
