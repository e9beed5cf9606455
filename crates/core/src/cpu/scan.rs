//! Kernels that go along a dimension in order: running sums, products and extremes, and linear recurrences.

use std::hint::select_unpredictable;

use super::array::Array;
use super::parallel::parallel_rows;
use crate::error::Result;
use crate::ir::Cumulative;
use crate::math::number::{Number, with_element, with_float};
use crate::math::{is_absent, unless_absent};

/// How many neighbouring scans advance together.
const WIDTH: usize = 64;
/// So few go one after another, each with its state in a register.
const MAX_SEPARATE: usize = 3;

/// `y[0] = first[0]` and `y[i] = step(y[i - 1], place of i)`, for a row-major `first`. The state is wide,
/// so that a long `f32` sum does not stall.
fn scan<T: Number>(first: &Array, dim: usize, step: impl Fn(T::Wide, usize) -> T::Wide + Sync) -> Result<Array> {
    let (len, inner) = (first.shape()[dim], first.shape()[dim + 1..].iter().product::<usize>());
    let (slab, start) = (len * inner, first.as_slice::<T>());
    Array::build(first.shape(), |result: &mut [T]| {
        parallel_rows(result, slab, 4 * slab, &|outer, result| {
            let next = |state, i, place: usize| if i == 0 { start[place].cast() } else { step(state, place) };
            if inner <= MAX_SEPARATE {
                for column in 0..inner {
                    let (mut state, mut at) = (next(T::Wide::ZERO, 0, outer * slab + column), column);
                    result[at] = state.cast();
                    for _ in 1..len {
                        at += inner;
                        state = step(state, outer * slab + at);
                        result[at] = state.cast();
                    }
                }
                return;
            }
            for column in (0..inner).step_by(WIDTH) {
                let states = &mut [T::Wide::ZERO; WIDTH][..WIDTH.min(inner - column)];
                for i in 0..len {
                    for (at, state) in (i * inner + column..).zip(&mut *states) {
                        *state = next(*state, i, outer * slab + at);
                        result[at] = state.cast();
                    }
                }
            }
        });
    })
}

pub(super) fn cumulative(kind: Cumulative, x: &Array, dim: usize) -> Result<Array> {
    let x = x.row_major()?;
    with_element!(x.dtype(), T => {
        let terms = x.as_slice::<T>();
        match kind {
            Cumulative::Sum => scan::<T>(&x, dim, move |state, at| state.plus(terms[at].cast())),
            Cumulative::Prod => scan::<T>(&x, dim, move |state, at| state.times(terms[at].cast())),
        }
    })
}

pub(super) fn places_of_extremes(x: &Array, dim: usize, largest: bool) -> Result<Array> {
    let x = x.row_major()?;
    let inner: usize = x.shape()[dim + 1..].iter().product();
    let slab = x.shape()[dim] * inner;
    Array::build(x.shape(), |places| {
        parallel_rows(places, slab, 4 * slab, &|outer, places| {
            with_element!(x.dtype(), T => find_records(&x.as_slice::<T>()[outer * slab..][..slab], inner, largest, places));
        });
    })
}

/// For each column of a matrix that is `width` wide.
fn find_records<T: Number>(elements: &[T], width: usize, largest: bool, places: &mut [i64]) {
    let step = |record: (T, i64), new: T, place: i64| {
        let takes_over = new.is_nan() | if largest { new.ge(&record.0) } else { new.le(&record.0) };
        select_unpredictable(takes_over, (new, place), record)
    };
    if width == 1 {
        let mut record = (elements[0], 0);
        for ((i, &new), place) in (0..).zip(elements).zip(places) {
            record = step(record, new, i);
            *place = record.1;
        }
        return;
    }
    let mut records: Vec<(T, i64)> = elements[..width].iter().map(|&first| (first, 0)).collect();
    for ((i, row), places) in (0..).zip(elements.chunks(width)).zip(places.chunks_mut(width)) {
        for ((record, &new), place) in records.iter_mut().zip(row).zip(places) {
            *record = step(*record, new, i);
            *place = record.1;
        }
    }
}

pub(super) fn recurrence(a: &Array, b: &Array, dim: usize) -> Result<Array> {
    let (a, b) = (a.row_major()?, b.row_major()?);
    with_element!(a.dtype(), T => {
        let (factors, terms) = (a.as_slice::<T>(), b.as_slice::<T>());
        scan::<T>(&b, dim, |state, at| state.times(factors[at].cast()).plus(terms[at].cast()))
    })
}

/// The recurrence of a derivative `b`.
pub(super) fn strong_recurrence(a: &Array, b: &Array, dim: usize) -> Result<Array> {
    let (a, b) = (a.row_major()?, b.row_major()?);
    let step = |state: f64, factor: f64, term: f64| unless_absent(is_absent(state), state * factor) + term;
    with_float!(a.dtype(), T => {
        let (factors, terms) = (a.as_slice::<T>(), b.as_slice::<T>());
        scan::<T>(&b, dim, |state, at| still_present::<T>(step(state, factors[at].cast(), terms[at].cast())))
    })
}

/// A derivative that is too small for a `T` must not become -0 when it is stored as one.
#[inline(always)]
pub(super) fn still_present<T: Number>(derivative: f64) -> f64 {
    if derivative != 0.0 && derivative.cast::<T>() == T::ZERO { 0.0 } else { derivative }
}
