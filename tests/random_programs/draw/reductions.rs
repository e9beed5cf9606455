//! Reductions, running totals, sorting, and products that sum over dimensions.

use std::sync::Arc;

use gradstack::{associative_scan, prelude::*};

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{half, tame};
use crate::program::Flavour;

/// A gradient by `x` that adds matrix products into two parts of it.
fn pulled_back_through_parts(x: &Tensor, y: &Tensor) -> Tensor {
    let (width, padded) = (x.shape()[x.ndim() - 1], Tensor::cat(&[x.clone(), x.flip(-1)], -1));
    let products = |x: &Tensor| x.narrow(-1, 0, width).matmul(y) * tame(&x.narrow(-1, 1, width).matmul(y));
    let (product, pullback) = vjp(products, &padded);
    pullback.call(&tame(&product))
}

impl Drawer {
    pub fn reduction(&mut self, x: usize) -> Option<usize> {
        let (shape, rank) = (self.shape_of(x), self.shape_of(x).len());
        let dims: Vec<usize> =
            self.rng.shuffled((0..rank).collect()).into_iter().take(1 + self.rng.below(rank)).collect();
        let (d, terms) = (*dims.first()?, dims.iter().map(|&d| shape[d]).product::<usize>());
        let choice = match self.program.flavour {
            Flavour::Products => self.rng.below(9),
            Flavour::Grids => self.rng.pick(&[0, 0, 0, 4, 6, 7, 10, 13, 17, 18, 19, 27, 27]),
            _ => self.rng.below(31),
        };
        match choice {
            0..4 => op!(self, ROUNDS, [x], dims => x.sum_dim(&dims)),
            4 | 5 => op!(self, ROUNDS, [x], dims => x.sum_dim(Keep(&dims))),
            6 if terms > 0 => op!(self, ROUNDS, [x], dims => x - x.mean_dim(Keep(&dims))),
            7 => op!(self, ROUNDS, [x], dims => x.norm_squared_dim(&dims)),
            9 if terms < 40 => op!(self, ROUNDS, [x], dims => tame(x).prod_dim(&dims)),
            10 if terms > 0 => op!(self, ROUNDS, [x], dims => x.logsumexp_dim(&dims)),
            11 => op!(self, ROUNDS, [x], d => x.softmax(d)),
            12 => op!(self, ROUNDS, [x], d => x.cumsum(d)),
            13 if terms > 1 => op!(self, ROUNDS, [x], dims => x.var_dim(&dims, 0)),
            14 => op!(self, ROUNDS, [x], dims => (x.abs() + 0.1).norm_dim(&dims)),
            15 => op!(self, EXACT, [x], d => x.sort(d, false).0),
            16 => op!(self, EXACT, [x], dims => x * half(x).any_dim(Keep(&dims))),
            17 => op!(self, EXACT, [x], dims => x.amax_dim(&dims)),
            18 => op!(self, EXACT, [x], dims => x.amin_dim(Keep(&dims))),
            19 => op!(self, EXACT, [x], d => x.gather(d, &x.argmax_dim(Keep(d)))),
            20 => op!(self, EXACT, [x], d => x.argmin_dim(d)),
            21 if shape[d] < 70 => op!(self, ROUNDS, [x], d => tame(x).cumprod(d)),
            22 if terms % 2 == 0 => op!(self, EXACT, [x], d => x.cummin(d).0),
            22 => op!(self, EXACT, [x], d => x.cummax(d).0),
            23 => op!(self, ROUNDS, [x], d => x.logcumsumexp(d)),
            24 => op!(self, EXACT, [x], d => x.topk(2, d, true).0),
            25 if terms % 2 == 0 => op!(self, ROUNDS, [x], d => x.quantile_dim(0.3, d)),
            25 => op!(self, EXACT, [x], d => x.median_dim(d)),
            26 if shape[0] > 0 => {
                op!(self, ROUNDS, [x] => {
                    associative_scan(&(tame(x), x.clone()), |(a, b), (c, d)| (a * c, b * c + d)).1
                })
            }
            // The margin keeps equal entries clear of their mean's rounding, however large they are.
            28 if terms > 0 => op!(self, ROUNDS, [x], d => x.gt(x.mean_dim(Keep(d)) * 1.00123 + 0.0123).if_else(x, -x)),
            29 if !shape.contains(&0) => op!(self, ROUNDS, [x], d => x.amax_dim(d) + x.mean()),
            30 => op!(self, EXACT, [x], d => {
                let index = x.argmax_dim(Keep(d));
                x.scatter(d, &index, &-x.gather(d, &index))
            }),
            _ => op!(self, ROUNDS, [x] => x.sum()),
        }
    }

    pub fn product(&mut self, x: usize) -> Option<usize> {
        let shape = self.shape_of(x);
        if self.rng.one_in(12) {
            return op!(self, ROUNDS, [x] => x.unsqueeze(0).t().matmul(&tame(&x.unsqueeze(0))));
        }
        if self.rng.one_in(4) {
            // Just large enough for a matrix product's own loops, forwards and in reverse.
            let [rows, depth, columns] = [[4, 5, 9], [17, 18, 24], [17, 19, 20]].map(|sizes| self.rng.pick(&sizes));
            let (x, y) = (self.fitted(x, &[rows, depth]), self.operand(&[depth, columns])?);
            return match self.rng.one_in(2) {
                true => op!(self, ROUNDS, [x, y] => pulled_back_through_parts(x, y)),
                false => op!(self, ROUNDS, [x, y] => x.matmul(y)),
            };
        }
        if self.rng.one_in(2) {
            let (last, n) = (*shape.last()?, self.size());
            let other = match self.rng.below(5) {
                0 => vec![last],
                1 => [&shape[..shape.len().saturating_sub(2)], &[last, n]].concat(),
                2 => vec![last, last],
                _ => vec![last, n],
            };
            let y = self.operand(&other)?;
            return match self.rng.below(5) {
                0 if other.len() > 1 => {
                    // A chain that is cheaper from the right.
                    let z = self.operand(&other[other.len() - 1..])?;
                    op!(self, ROUNDS, [x, y, z] => x.matmul(y).matmul(z))
                }
                1 | 2 if other.len() == 1 && last <= 9 => {
                    op!(self, ROUNDS, [x, y] => jacfwd(|y: &Tensor| tame(&x.matmul(y))).call(y))
                }
                _ => op!(self, ROUNDS, [x, y] => x.matmul(y)),
            };
        }
        self.einsum(x)
    }

    fn einsum(&mut self, x: usize) -> Option<usize> {
        let shape = self.shape_of(x);
        let sizes = [shape.clone(), vec![self.size(), self.size()]].concat();
        let mut terms = vec![(0..shape.len()).collect::<Vec<_>>()];
        let mut args = vec![x];
        for _ in 0..self.rng.pick(&[1, 1, 2, 3]) {
            let term: Vec<usize> =
                self.rng.shuffled((0..sizes.len()).collect()).into_iter().take(1 + self.rng.below(3)).collect();
            args.push(self.operand(&term.iter().map(|&label| sizes[label]).collect::<Vec<_>>())?);
            terms.push(term);
        }
        let used: Vec<usize> = (0..sizes.len()).filter(|label| terms.concat().contains(label)).collect();
        (used.iter().map(|&label| sizes[label].max(1) as f64).product::<f64>() < 64.0 * self.room as f64)
            .then_some(())?;
        let out: Vec<usize> = self.rng.shuffled(used).into_iter().filter(|_| !self.rng.one_in(3)).collect();
        let spell = |term: &Vec<usize>| term.iter().map(|&label| char::from(b'a' + label as u8)).collect::<String>();
        let equation = format!("{}->{}", terms.iter().map(spell).collect::<Vec<_>>().join(","), spell(&out));
        let text = format!("einsum {equation}");
        self.op(text, args, ROUNDS, Arc::new(move |args| einsum(&equation, &args.iter().collect::<Vec<_>>())))
    }
}
