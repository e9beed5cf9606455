//! Several operations in a row, of the kinds that large programs are made of.

use gradstack::{Attention, prelude::*};

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{count, indices, tame};

impl Drawer {
    pub fn chain(&mut self, x: usize) -> Option<usize> {
        let shape = self.shape_of(x);
        let (&rows, &width) = shape.first().zip(shape.last()).filter(|_| !self.is_integer() && count(&shape) > 0)?;
        match self.rng.below(12) {
            0 | 1 => {
                let outputs = self.size();
                let (w, b) = (self.operand(&[width, outputs])?, self.operand(&[outputs])?);
                op!(self, ROUNDS, [x, w, b] => tame(&(x.matmul(w) + b)).matmul(&w.t()) * 0.125 + x)
            }
            2 => op!(self, ROUNDS, [x] => tame(x).gelu_tanh().layer_norm([width], None, None, 0.5).silu()),
            3 | 4 => {
                let (heads, length, features) = (self.rng.pick(&[1, 2, 3]), self.size(), self.rng.pick(&[2, 2, 4]));
                (heads * length * length <= 4 * self.room).then_some(())?;
                let (q, k) = (self.fitted(x, &[heads, length, features]), self.operand(&[heads, length, features])?);
                let is_causal = self.rng.one_in(2);
                op!(self, ROUNDS, [q, k], is_causal => {
                    let options = if is_causal { Attention::default().causal() } else { Attention::default() };
                    tame(q).scaled_dot_product_attention(&tame(k), q, options)
                })
            }
            5 => op!(self, ROUNDS, [x] => {
                let padded = tame(x).pad([2, 1], 0.0);
                (0..4).fold(x.clone(), |sum, at| sum + padded.narrow(-1, at, width) * (at as f64 * 0.25 - 0.5)) * x
            }),
            6 => op!(self, ROUNDS, [x] => x.reshape([-1]) * 0.5 - x.flip(0).reshape([-1]) + x.flip(-1).reshape([-1])),
            7 => {
                let k = self.knob(&[5.min(rows / 2)])?;
                op!(self, ROUNDS, [x, k] => tame(&x.take(0, &indices(k, rows))).sum_dim(0) * x)
            }
            8 => {
                let (w, steps) = (self.operand(&[width, width])?, self.rng.pick(&[2, 3, 5]));
                op!(self, ROUNDS, [x, w], steps => for_loop(steps, x, |_, h| tame(&(h.matmul(w) * 0.25 + x))))
            }
            9 => {
                op!(self, ROUNDS, [x] => for_loop(3, &(x.clone(), tame(x)), |_, (old, u)| (u.clone(), tame(u) - old)).1)
            }
            _ => self.guarded_writes(x, rows),
        }
    }

    /// Writes of rows to a carry, in a branch or an inner loop.
    fn guarded_writes(&mut self, x: usize, rows: usize) -> Option<usize> {
        let (k, adds) = (self.knob(&[])?, self.rng.one_in(2));
        let write = move |table: &Tensor, at: &Tensor, row: &Tensor| match adds {
            true => table.index_put_add(&[&indices(at, rows)], row),
            false => table.index_put(&[&indices(at, rows)], row),
        };
        match self.rng.below(4) {
            0 => op!(self, ROUNDS, [x, k], adds => for_loop(3, x, |i, table| {
                cond(&indices(&(k + i), 2).gt(0), || write(table, &(k * i), &tame(&x.at(0))), || table.clone())
            })),
            1 => op!(self, ROUNDS, [x, k], adds => for_loop(2, x, |i, table| {
                let twice = || write(&write(table, i, &x.at(0)), k, &tame(&table.at(-1)));
                cond(&indices(&(k + i), 3).gt(0), || write(table, k, &table.at(0)), twice)
            })),
            2 => op!(self, ROUNDS, [x, k], adds => for_loop(2, x, |i, table| {
                for_loop(indices(&(k + i), 3), table, |j, table| write(table, &(k + j), &tame(&table.at(0))))
            })),
            _ => op!(self, EXACT, [x, k] => for_loop(2, x, |i, table| {
                for_loop(2, table, |j, table| table.index_put(&[&indices(&(k + i + j), rows)], -table.at(0)))
            })),
        }
    }
}
