//! Sorting by Batcher's bitonic network, and the selection and the scatters that need it.

use super::value::{Value, scan};
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{Binary, DType, Scalar, Unary};

/// Each stage compares entry i with entry i xor its mask, and puts the lesser first. Runs of 2ᵏ entries are merged by
/// comparing them with the next run reversed, and then at half the distance each time.
///
/// Since no comparison descends, entries beyond the end would never move, and any length can be sorted.
fn masks(length: usize) -> Vec<Scalar> {
    let merge = |level: u32| [(2 << level) - 1].into_iter().chain((0..level).rev().map(|finer| 1 << finer));
    (0..length.next_power_of_two().ilog2()).flat_map(merge).map(Scalar::I64).collect()
}

fn xor(a: &Value, b: &Value) -> Value {
    let shared = a.binary(Binary::BitAnd, b);
    (a - &shared) + (b - &shared)
}

/// NaN is the largest value.
fn is_less(a: &Value, b: &Value) -> Value {
    if a.dtype().is_float() { a.lt(b) | (b.is_nan() & !a.is_nan()) } else { a.lt(b) }
}

/// The keys in their stable order, and where each came from.
fn sort(keys: &Value, dim: usize, descending: bool) -> Result<[Value; 2]> {
    let (length, origins) = (keys.size(dim), keys.positions(dim).expand(&keys.shape()));
    let masks = masks(length);
    if masks.is_empty() {
        return Ok([keys.clone(), origins]);
    }
    Event::SortingNetwork.count();
    let masks = keys.table(&masks, DType::I64, &[masks.len()])?;
    let precedes = |a: &Value, b: &Value| if descending { is_less(b, a) } else { is_less(a, b) };
    let (sorted, []) = scan([keys.clone(), origins], [masks], [], |[key, origin], [mask]| {
        let own = key.positions(dim);
        let partner = xor(&own, &mask);
        let partner = partner.lt(&own.number(length as f64)).if_else(&partner, &own);
        let [other_key, other_origin] = [&key, &origin].map(|x| x.gather(dim, &partner));
        let other_is_first = precedes(&other_key, &key) | (!precedes(&key, &other_key) & other_origin.lt(&origin));
        let takes_other = own.lt(&partner).equal(&other_is_first);
        ([takes_other.if_else(&other_key, &key), takes_other.if_else(&other_origin, &origin)], [])
    })?;
    Ok(sorted)
}

pub fn argsort(x: &Value, dim: usize, descending: bool) -> Result<Value> {
    sort(x, dim, descending).map(|[_, origins]| origins)
}

pub fn arg_select(x: &Value, ranks: &Value, dim: usize, descending: bool) -> Result<Value> {
    let [first, last] = [0, x.size(dim) - 1].map(|end| ranks.number(end as f64));
    Ok(argsort(x, dim, descending)?.gather(dim, &ranks.binary(Binary::Minimum, &last).binary(Binary::Maximum, &first)))
}

/// The entries are written in order, so that the extreme comes last. One more place takes those that are dropped.
pub fn segment_extreme(source: &Value, index: &Value, dim: usize, largest: bool, count: usize) -> Result<Value> {
    if !largest && source.dtype().is_float() {
        // NaN has to come last here too.
        return Ok(segment_extreme(&source.unary(Unary::Neg), index, dim, true, count)?.unary(Unary::Neg));
    }
    let ([sorted, origins], beyond) = (sort(source, dim, !largest)?, index.number(count as f64));
    let index = index.gather(dim, &origins);
    let index = (index.number(0.0).le(&index) & index.lt(&beyond)).if_else(&index, &beyond);
    let (mut shape, bound) = (source.shape(), Scalar::bound(source.dtype(), !largest));
    shape[dim] = count + 1;
    let nothing = source.made(|builder| builder.full(bound, &shape));
    Ok(last_writers(&nothing, &index, &sorted, dim)?.narrow(dim, 0, count))
}

pub fn scatter(base: &Value, index: &Value, source: &Value, dim: usize) -> Result<Value> {
    (index.number(0.0).le(index) & index.lt(&index.number(base.size(dim) as f64))).require();
    last_writers(base, index, source, dim)
}

/// The last entry that names a place wins. In the stable order of the indices, it ends the run of those that do.
fn last_writers(base: &Value, index: &Value, source: &Value, dim: usize) -> Result<Value> {
    Event::ScatterSorted.count();
    let last = base.last();
    let [base, mut index, source] = [base, index, source].map(|x| x.moved(dim, last));
    // Rows that share their index share its order.
    for repeated in 0..last {
        if !index.view.axes[repeated].moves() {
            index = index.narrow(repeated, 0, 1);
        }
    }
    let (zero, size) = (index.number(0.0), base.size(last));
    let [sorted, origins] = sort(&index, last, false)?;
    let places = base.positions(last).expand(&[&index.shape()[..last], &[size]].concat());
    let ends = sorted.made(|builder| builder.search_sorted(&sorted.view, &places.view, true));
    let winners = (&ends - &ends.number(1.0)).binary(Binary::Maximum, &zero);
    let is_named = sorted.gather(last, &winners).equal(&places);
    Ok(is_named.if_else(&source.gather(last, &origins.gather(last, &winners)), &base).moved(last, dim))
}
