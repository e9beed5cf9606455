//! Reads and writes at indices that are data, or a loop's counter.

use gradstack::prelude::*;

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{count, indices, signed, tame};

impl Drawer {
    pub fn indexing(&mut self, x: usize) -> Option<usize> {
        let mut shape = self.shape_of(x);
        let (d, choice) = (self.rng.below(shape.len()), self.rng.below(20));
        let d = if (6..=12).contains(&choice) { 0 } else { d };
        let (n, len, rows) = (*shape.get(d)?, self.size(), shape[0]);
        shape[d] = len;
        let (i, k, at, y) = (self.knob(&shape)?, self.knob(&[len])?, self.knob(&[])?, self.operand(&shape)?);
        match choice {
            0 => op!(self, EXACT, [x, i], d => x.gather(d, &indices(i, n))),
            1 => op!(self, EXACT, [x, k], d => x.index_select(d, &indices(k, n))),
            2 => op!(self, ROUNDS, [x, i, y], d => x.scatter_add(d, &indices(i, n), y)),
            3 => op!(self, ROUNDS, [x, k, y], d => x.index_add(d, &indices(k, n), y)),
            4 => op!(self, EXACT, [x, i, y], d => x.scatter(d, &indices(i, n), y)),
            5 => op!(self, ROUNDS, [x, i, y], d => x.zeros_like().scatter_add(d, &indices(i, n), y) * x),
            6 => op!(self, EXACT, [x, k, y] => x.index_put(&[&signed(k, n)], y)),
            7 => op!(self, ROUNDS, [x, k, y] => x.index_put_add(&[&signed(k, n)], y)),
            8 if len <= n => op!(self, EXACT, [x, at], len => x.dynamic_slice(&[&indices(at, n - len + 1)], [len])),
            9 if len <= n => op!(self, EXACT, [x, at, y] => x.dynamic_update_slice(y, &[&indices(at, n - len + 1)])),
            10 => op!(self, ROUNDS, [y, k], rows => y.segment_sum(&(indices(k, rows + 2) - 1), rows)),
            11 if len % 2 == 0 => {
                op!(self, EXACT, [y, k], rows => y.segment_min(&(indices(k, rows + 2) - 1), rows).minimum(2))
            }
            11 => op!(self, EXACT, [y, k], rows => y.segment_max(&indices(k, rows), rows).maximum(-2)),
            12 => {
                let m = *shape.get(1)?;
                op!(self, EXACT, [x, k, at] => x.index(&[&signed(k, n), &signed(&(k + at), m)]))
            }
            13 => op!(self, EXACT, [x, k], d => x.take(d, &signed(k, n))),
            14 => op!(self, EXACT, [x, at], d => x.take(d, &signed(at, n))),
            15 => {
                op!(self, EXACT, [x, k], d => x.take_or(d, &signed(k, 2 * n), 1) + x.take_clipped(d, &signed(k, 2 * n)))
            }
            16 if len % 2 == 0 => {
                op!(self, EXACT, [x, k], d => x.take_wrapped(d, &indices(k, 2).nonzero(len, 0).select(1, 0)))
            }
            16 => op!(self, EXACT, [x, k], d => x.take_wrapped(d, k)),
            17 => op!(self, EXACT, [x, y] => x.reshape([-1]).sort(0, false).0.searchsorted(y, len % 2 == 0)),
            // One index in two hundred is out of range, and must raise the same error everywhere.
            18 if self.depth == 0 => {
                op!(self, EXACT, [x, at], d => x.take(d, &indices(at, 200).equal(7).if_else(n, indices(at, n))))
            }
            _ => op!(self, ROUNDS, [x, y] => {
                x.interp(&Tensor::linspace(-1.0, 1.0, count(y.shape())).to_dtype(x.dtype()), &y.reshape([-1]))
            }),
        }
    }

    /// Reads or writes at a loop's counter, which is out of range for an example that has left the loop.
    pub fn counted(&mut self, x: usize) -> Option<usize> {
        let ((i, bound), shape) = (self.rng.pick(&self.counters), self.shape_of(x));
        let shape = if bound * count(&shape) <= self.room && self.rng.one_in(2) { shape } else { vec![] };
        let is_tall = self.shape_of(x).first().is_some_and(|&rows| rows >= bound);
        match self.rng.below(5) {
            0 if is_tall => op!(self, EXACT, [x, i] => x.index_put(&[i], tame(&x.take(0, &(-i - 1))))),
            1 if is_tall => op!(self, EXACT, [x, i] => x.index_put_add(&[i], x.at(0))),
            2 if is_tall => op!(self, EXACT, [x, i] => x * x.take(0, i)),
            3 => op!(self, EXACT, [x, i] => i.remainder(2).equal(0).if_else(x, -x)),
            _ => {
                let table = self.operand(&[&[bound], &shape[..]].concat())?;
                op!(self, EXACT, [x, table, i] => x + table.take(0, i))
            }
        }
    }
}
