//! Factorisations and solves of small matrices become arithmetic on their entries, which fuses.
//!
//! The arithmetic is in the target's accumulator, with partial pivoting as in the eager kernels.

use super::builder::{Builder, Speculation};
use crate::coverage::Event;
use crate::ir::{Binary, Comparison, Linalg, Unary};
use crate::program::Access;

/// Rows of entries. An entry has the batch's dimensions, and then two of size 1.
pub(super) type Matrix = Vec<Vec<Access>>;

pub(super) fn entries(matrix: &Access) -> Matrix {
    let (rows, columns) = (matrix.axes.len() - 2, matrix.axes.len() - 1);
    let row = |i| (0..matrix.axes[columns].size).map(|j| matrix.narrow(rows, i, 1).narrow(columns, j, 1)).collect();
    (0..matrix.axes[rows].size).map(row).collect()
}

impl Builder {
    /// The results, perhaps with more dimensions of size 1.
    pub fn small_linalg(&mut self, operation: Linalg, args: &[Access]) -> Option<Vec<Access>> {
        let width = |matrix: &Access| matrix.axes[matrix.axes.len() - 1].size;
        let matrices = args[0].count() / width(&args[0]).pow(2);
        let largest = if matrices >= self.thresholds.large_batch {
            self.thresholds.max_written_order_in_batch
        } else {
            self.thresholds.max_written_order
        };
        let is_small =
            width(&args[0]) <= largest && args.iter().all(|arg| width(arg) <= self.thresholds.max_written_columns);
        let is_written = match operation {
            Linalg::SolveLower | Linalg::SolveUpper => true,
            // A bad pivot is an error for these, and an ordinary result for the next.
            Linalg::Cholesky | Linalg::Solve => self.speculation >= Speculation::NoErrors,
            Linalg::TryCholesky | Linalg::Det | Linalg::Slogdet => self.speculation == Speculation::Numbers,
            Linalg::PivotedLu | Linalg::Converged => false,
            // Its entries are then differences of two products at most.
            Linalg::Cofactor => self.speculation == Speculation::Numbers && width(&args[0]) <= 3,
            Linalg::Qr | Linalg::Svd | Linalg::Eigh | Linalg::Eig | Linalg::MatrixExp => false,
            Linalg::Svdvals | Linalg::Eigvalsh => false,
            Linalg::LeftEig | Linalg::Resolvent | Linalg::Symmetric => false,
        };
        (is_small && is_written).then(|| {
            Event::LinalgWrittenOut.count();
            let dtype = self.program.dtype(&args[0]);
            let args: Vec<_> = args.iter().map(|arg| self.cast(arg, self.target.accumulator(dtype))).collect();
            self.written_out(operation, &args).iter().map(|result| self.cast(result, dtype)).collect()
        })
    }

    fn written_out(&mut self, operation: Linalg, args: &[Access]) -> Vec<Access> {
        let mut a = entries(&args[0]);
        let mut b = args.get(1).map_or(vec![vec![]; a.len()], entries);
        let expects_nan =
            self.speculation < Speculation::Numbers && matches!(operation, Linalg::Cholesky | Linalg::Solve);
        let is_finite = expects_nan.then(|| self.identity_unless_finite(&mut a));
        match operation {
            Linalg::SolveLower => self.substitute(&a, &mut b, 0..a.len()),
            Linalg::SolveUpper => self.substitute(&a, &mut b, (0..a.len()).rev()),
            Linalg::Cofactor => b = self.cofactors(&args.iter().map(entries).collect::<Vec<_>>()),
            Linalg::Cholesky | Linalg::TryCholesky => b = self.cholesky(&a),
            Linalg::Solve => {
                self.eliminate(&mut a, &mut b);
                self.substitute(&a, &mut b, (0..a.len()).rev());
            }
            Linalg::Det | Linalg::Slogdet => {
                let sign = self.eliminate(&mut a, &mut b);
                return self.determinant(operation, sign, &a);
            }
            Linalg::Qr
            | Linalg::Svd
            | Linalg::Eigh
            | Linalg::Eig
            | Linalg::MatrixExp
            | Linalg::Svdvals
            | Linalg::Eigvalsh => unreachable!("these iterate"),
            Linalg::LeftEig | Linalg::Resolvent | Linalg::Symmetric => unreachable!("these have only kernels"),
            Linalg::PivotedLu | Linalg::Converged => unreachable!("these have only kernels"),
        }
        if let Some(is_finite) = is_finite {
            let nan = self.number(f64::NAN, &a[0][0]);
            for entry in b.iter_mut().flatten() {
                *entry = self.select(&is_finite, entry, &nan);
            }
        }
        vec![self.joined(&b)]
    }

    pub(super) fn joined(&mut self, matrix: &Matrix) -> Access {
        let rank = matrix[0][0].axes.len();
        let rows: Vec<_> = matrix.iter().map(|row| self.cat(row, rank - 1)).collect();
        self.cat(&rows, rank - 2)
    }

    /// Tells whether all of a matrix is finite. One that is not becomes the identity, whose pivots deoptimise nothing.
    fn identity_unless_finite(&mut self, a: &mut Matrix) -> Access {
        let masks: Vec<_> = a.iter().flatten().map(|entry| self.is_finite(entry)).collect();
        let is_finite = masks.into_iter().reduce(|all, one| self.binary(Binary::And, &all, &one));
        let is_finite = is_finite.expect("nothing empty is factored");
        for (i, row) in a.iter_mut().enumerate() {
            for (j, entry) in row.iter_mut().enumerate() {
                let of_identity = self.number(f64::from(i == j), entry);
                *entry = self.select(&is_finite, entry, &of_identity);
            }
        }
        is_finite
    }

    fn is_finite(&mut self, x: &Access) -> Access {
        let (magnitude, infinity) = (self.unary(Unary::Abs, x), self.number(f64::INFINITY, x));
        self.compare(Comparison::Lt, &magnitude, &infinity)
    }

    /// The derivative of the cofactors of the first matrix, of order 3 at most, along each of the others in turn.
    pub(super) fn cofactors(&mut self, matrices: &[Matrix]) -> Matrix {
        let (order, like) = (matrices[0].len(), &matrices[0][0][0]);
        let mut cofactor = |i: usize, j: usize| {
            // The rows and columns that follow, cyclically.
            let [p, r, q, s] = [i + 1, i + 2, j + 1, j + 2].map(|at| at % order);
            let mut minor = |x: &Matrix, y: &Matrix| {
                let diagonal = self.binary(Binary::Mul, &x[p][q], &y[r][s]);
                self.minus_product(&diagonal, &x[p][s], &y[r][q])
            };
            let entry = match (order, matrices) {
                (1, [_]) => self.number(1.0, like),
                (2, [x] | [_, x]) if i == j => x[p][q].clone(),
                (2, [x] | [_, x]) => self.unary(Unary::Neg, &x[p][q]),
                (3, [x]) => minor(x, x),
                (3, [x, y] | [_, x, y]) => {
                    let (first, second) = (minor(x, y), minor(y, x));
                    self.binary(Binary::Add, &first, &second)
                }
                _ => self.number(0.0, like),
            };
            let is_finite = self.is_finite(&entry);
            self.assume(&entry, &is_finite)
        };
        (0..order).map(|i| (0..order).map(|j| cofactor(i, j)).collect()).collect()
    }

    fn minus_product(&mut self, x: &Access, a: &Access, b: &Access) -> Access {
        let product = self.binary(Binary::Mul, a, b);
        self.binary(Binary::Sub, x, &product)
    }

    fn assume_positive(&mut self, x: &Access) -> Access {
        let checked = self.assume_between(0.0, x, f64::INFINITY);
        self.pin(&checked);
        checked
    }

    /// Solves a triangular system in place, finding the unknowns in this order.
    fn substitute(&mut self, a: &Matrix, b: &mut Matrix, order: impl Iterator<Item = usize>) {
        let order: Vec<usize> = order.collect();
        for (solved, &i) in order.iter().enumerate() {
            for column in 0..b[i].len() {
                let less = |rest: Access, &j: &usize| self.minus_product(&rest, &a[i][j], &b[j][column]);
                let rest = order[..solved].iter().fold(b[i][column].clone(), less);
                b[i][column] = self.binary(Binary::Div, &rest, &a[i][i]);
            }
        }
    }

    fn cholesky(&mut self, a: &Matrix) -> Matrix {
        let (zero, half) = (self.number(0.0, &a[0][0]), self.number(0.5, &a[0][0]));
        let mut l = vec![vec![zero; a.len()]; a.len()];
        for (i, j) in (0..a.len()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let mut entry = a[i][j].clone();
            if i != j {
                let twice = self.binary(Binary::Add, &entry, &a[j][i]);
                entry = self.binary(Binary::Mul, &twice, &half);
            }
            let rest = (0..j).fold(entry, |rest, k| self.minus_product(&rest, &l[i][k], &l[j][k]));
            l[i][j] = if i == j {
                let square = self.assume_positive(&rest);
                self.unary(Unary::Sqrt, &square)
            } else {
                self.binary(Binary::Div, &rest, &l[j][j])
            };
        }
        l
    }

    /// Makes `a` upper triangular by partial pivoting, does the same to the rows of `b`, and gives the
    /// sign of the permutation. It assumes that every pivot is finite and not zero.
    fn eliminate(&mut self, a: &mut Matrix, b: &mut Matrix) -> Access {
        let order = a.len();
        let mut sign = self.number(1.0, &a[0][0]);
        for (row, more) in a.iter_mut().zip(&mut *b) {
            row.append(more);
        }
        for k in 0..order {
            let (done, below) = a.split_at_mut(k + 1);
            let pivots = &mut done[k][k..];
            for row in &mut *below {
                let (old, new) = (self.unary(Unary::Abs, &pivots[0]), self.unary(Unary::Abs, &row[k]));
                let swaps = self.compare(Comparison::Lt, &old, &new);
                for (x, y) in pivots.iter_mut().zip(&mut row[k..]) {
                    (*x, *y) = (self.select(&swaps, y, x), self.select(&swaps, x, y));
                }
                let flipped = self.unary(Unary::Neg, &sign);
                sign = self.select(&swaps, &flipped, &sign);
            }
            let magnitude = self.unary(Unary::Abs, &pivots[0]);
            self.assume_positive(&magnitude);
            for row in below {
                let factor = self.binary(Binary::Div, &row[k], &pivots[0]);
                for (entry, pivot) in row[k..].iter_mut().zip(&*pivots).skip(1) {
                    *entry = self.minus_product(entry, &factor, pivot);
                }
            }
        }
        for (row, more) in a.iter_mut().zip(b) {
            *more = row.split_off(order);
        }
        sign
    }

    fn determinant(&mut self, operation: Linalg, sign: Access, upper: &Matrix) -> Vec<Access> {
        let pivots = upper.iter().enumerate().map(|(at, row)| &row[at]);
        if operation == Linalg::Det {
            let times = |product: Access, (at, pivot): (usize, &Access)| {
                // From two pivots on, a partial product could leave the range although the whole is in it.
                let magnitude = self.unary(Unary::Abs, &product);
                let is_normal = self.is_between(self.program.dtype(pivot).min_positive(), &magnitude, f64::INFINITY);
                let product = if at >= 2 { self.assume(&product, &is_normal) } else { product };
                self.binary(Binary::Mul, &product, pivot)
            };
            return vec![pivots.enumerate().fold(sign, times)];
        }
        let zero = self.number(0.0, &sign);
        let (sign, logarithm) = pivots.fold((sign, zero), |(sign, sum), pivot| {
            let (own_sign, magnitude) = (self.unary(Unary::Sign, pivot), self.unary(Unary::Abs, pivot));
            let logarithm = self.unary(Unary::Log, &magnitude);
            (self.binary(Binary::Mul, &sign, &own_sign), self.binary(Binary::Add, &sum, &logarithm))
        });
        vec![sign, logarithm]
    }
}
