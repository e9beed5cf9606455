//! Running sums and extremes in log n steps, and linear recurrences.

use super::value::{Value, scan};
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{Binary, Cumulative};

/// The terms that one thread sums in registers.
const GROUP: usize = 4;

pub fn cumsum(x: &Value, dim: usize) -> Result<Value> {
    let sums = along_last(&x.moved(dim, x.last()).widened())?;
    Ok(sums.cast(x.dtype()).moved(x.last(), dim))
}

/// Each entry is the running sum within its group, plus that of the totals of the groups before.
fn along_last(x: &Value) -> Result<Value> {
    let (last, length) = (x.last(), x.size(x.last()));
    if length <= GROUP {
        return x.running_in_order(Cumulative::Sum, last);
    }
    Event::RunningInTree.count();
    let count = length.div_ceil(GROUP);
    let groups = x.pad([0, count * GROUP - length], -0.0).reshape_last(1, &[count, GROUP]);
    let within = groups.running_in_order(Cumulative::Sum, last + 1)?;
    let before = along_last(&within.at(last + 1, GROUP - 1))?.narrow(last, 0, count - 1).pad([1, 0], -0.0);
    Ok((before.unsqueeze(last + 1) + within).reshape_last(2, &[count * GROUP]).narrow(last, 0, length))
}

/// Each round doubles the stretch behind an entry of which it holds the extreme.
pub fn places_of_extremes(x: &Value, dim: usize, largest: bool) -> Value {
    let (mut extremes, mut places) = (x.clone(), x.positions(dim).expand(&x.shape()));
    for distance in (0..x.size(dim).next_power_of_two().ilog2()).map(|round| 1 << round) {
        let own = x.positions(dim);
        let behind = (&own - &own.number(distance as f64)).binary(Binary::Maximum, &own.number(0.0));
        let [earlier, earlier_places] = [&extremes, &places].map(|x| x.gather(dim, &behind));
        let stays = extremes.is_nan() | if largest { earlier.le(&extremes) } else { extremes.le(&earlier) };
        (extremes, places) = (stays.if_else(&extremes, &earlier), stays.if_else(&places, &earlier_places));
    }
    places
}

/// y[i] = a[i] y[i - 1] + b[i], in order: a tree would multiply factors whose product may be out of range.
pub fn recurrence(a: &Value, b: &Value, dim: usize, times: Binary) -> Result<Value> {
    Event::RecurrenceLoop.count();
    let (a, b, dtype) = (a.moved(dim, 0), b.moved(dim, 0), b.dtype());
    let is_unmasked = b.build(|builder| builder.is_unmasked);
    let times = if is_unmasked { Binary::Mul } else { times };
    let stacks = [a, b.clone(), b.arange(b.size(0))];
    let (_, [y]) = scan([b.at(0, 0).widened()], stacks, [&b], |[previous], [a, b, at]| {
        let b = b.widened();
        let y = at.is_zero().if_else(&b, &(&previous.binary(times, &a.widened()) + &b));
        let mut entry = y.cast(dtype);
        if times == Binary::StrongMul {
            // A derivative that is too small for its dtype must not become -0, which means absent.
            entry = y.is_zero().if_else(&entry, &(&entry + &entry.number(0.0)));
        }
        ([y], [entry])
    })?;
    Ok(y.moved(0, dim))
}
