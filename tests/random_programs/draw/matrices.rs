//! Solves, factorisations and functions of matrices that are well conditioned.

use gradstack::{Triangular, prelude::*};

use super::drawer::{Drawer, ROUNDS, op};
use crate::data::{count, half, tame};
use crate::program::Flavour;

impl Drawer {
    pub fn matrices(&mut self, x: usize) -> Option<usize> {
        let orders: &[usize] = match self.program.flavour {
            Flavour::Matrices => &[1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 13, 16, 17],
            _ => &[1, 2, 2, 3, 3, 4, 5],
        };
        let (n, shape) = (self.rng.pick(orders), self.shape_of(x));
        (n * n <= self.room).then_some(())?;
        let batch = shape.first().filter(|&&batch| batch * n * n <= count(&shape)).map_or(vec![], |&batch| vec![batch]);
        let (x, columns) = (self.fitted(x, &[&batch[..], &[n, n]].concat()), self.rng.pick(&[1, 1, 2, 3, 3, 16, 17]));
        let y = self.operand(&[&batch[..], &[n, columns]].concat())?;
        // The rows of a dominant diagonal are rolled, so that pivots have to be sought.
        let firm = move |x: &Tensor| tame(x) * (1.0 / n as f64) + Tensor::eye(n, x.dtype()) * 1.5;
        // Its eigenvalues and singular values lie apart.
        let spread = move |x: &Tensor| firm(x) * 0.25 + Tensor::arange(0..n as i64).to_dtype(x.dtype()).diag();
        let shift = self.rng.below(n) as isize;
        match self.rng.below(26) {
            0..3 => op!(self, ROUNDS, [x, y], shift => firm(x).roll(shift, -2).solve(y)),
            3 => op!(self, ROUNDS, [x], shift => firm(x).roll(shift, -2).inv()),
            4 => op!(self, ROUNDS, [x], shift => firm(x).roll(shift, -2).det()),
            5 if n < 5 => op!(self, ROUNDS, [x] => x.det()),
            6 => op!(self, ROUNDS, [x], shift => {
                let (sign, size) = firm(x).roll(shift, -2).slogdet();
                sign * size
            }),
            7 | 8 => op!(self, ROUNDS, [x] => firm(x).cholesky()),
            9 => op!(self, ROUNDS, [x, y] => firm(x).solve_triangular(y, Triangular::upper())),
            10 => op!(self, ROUNDS, [x, y] => firm(x).solve_triangular(y, Triangular::lower().unit())),
            11 => op!(self, ROUNDS, [x, y] => y.cholesky_solve(&firm(x).cholesky())),
            12 => op!(self, ROUNDS, [x, y], shift => {
                let (lu, rows) = firm(x).roll(shift, -2).lu_factor();
                y.lu_solve(&lu, &rows)
            }),
            13 => op!(self, ROUNDS, [x] => {
                let (q, r) = firm(x).qr();
                q + r
            }),
            14 if shift % 2 == 1 => op!(self, ROUNDS, [x] => x * spread(x).eigvalsh().cos().unsqueeze(-2)),
            15 if shift % 2 == 1 => op!(self, ROUNDS, [x] => x * spread(x).svdvals().cos().unsqueeze(-2)),
            14 => op!(self, ROUNDS, [x] => {
                let (w, v) = spread(x).eigh();
                (&v * w.cos().unsqueeze(-2)).matmul(&v.adjoint())
            }),
            15 => op!(self, ROUNDS, [x] => {
                let (u, s, vh) = spread(x).svd();
                (u * s.cos().unsqueeze(-2)).matmul(&vh)
            }),
            16 => op!(self, ROUNDS, [x] => (tame(x) * (1.0 / n as f64)).matrix_exp()),
            17 if n < 7 => op!(self, ROUNDS, [x] => ((firm(x) + firm(x).adjoint()) / 2.0).matrix_sqrt()),
            18 if n < 5 => op!(self, ROUNDS, [x] => ((firm(x) + firm(x).adjoint()) / 2.0).matrix_log()),
            19 if n < 7 => op!(self, ROUNDS, [x] => firm(x).matrix_polar().0),
            20 => op!(self, ROUNDS, [x, y] => firm(x).lstsq(y)),
            21 => op!(self, ROUNDS, [x] => firm(x).matrix_power(-2)),
            22 => op!(self, ROUNDS, [x] => (spread(x).eig().0 * 0.3).sin().sum_dim(-1)),
            23 => op!(self, ROUNDS, [x, y] => {
                let (x, fails) = (firm(x) * half(&x.sum())).solve_ex(y);
                fails.to_dtype(DType::Bool).unsqueeze(-1).unsqueeze(-1).if_else(y, x)
            }),
            24 => op!(self, ROUNDS, [x] => {
                let (l, fails) = (firm(x) * half(&x.sum())).cholesky_ex();
                fails.to_dtype(DType::Bool).unsqueeze(-1).unsqueeze(-1).if_else(x, l)
            }),
            _ => op!(self, ROUNDS, [x] => Tensor::solve_tridiagonal(&tame(x), &(tame(x) + 4.0), &tame(&-x), x)),
        }
    }
}
