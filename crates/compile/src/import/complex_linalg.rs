//! Determinants of the smallest complex matrices, and their cofactors, become arithmetic on the parts of their entries.

use super::builder::{Builder, Speculation};
use super::linalg::{Matrix, entries};
use crate::coverage::Event;
use crate::ir::{Binary, Comparison, Linalg, Unary};
use crate::program::Access;
use crate::thresholds::MAX_WRITTEN_COMPLEX_ORDER;

/// The real part and the imaginary one.
type Complex = [Access; 2];

impl Builder {
    /// As `small_linalg`, from the parts of a matrix to those of the result.
    pub fn small_complex_linalg(&mut self, operation: Linalg, parts: &[Access]) -> Option<Vec<Access>> {
        let order = parts[0].axes.last()?.size;
        let is_small = (2..=MAX_WRITTEN_COMPLEX_ORDER.min(self.thresholds.max_written_order)).contains(&order);
        let is_written = matches!(operation, Linalg::Det | Linalg::Cofactor) && parts.len() == 2;
        if !(is_small && is_written && self.speculation == Speculation::Numbers) {
            return None;
        }
        Event::ComplexWrittenOut.count();
        let dtype = self.program.dtype(&parts[0]);
        let parts = [0, 1].map(|at| entries(&self.cast(&parts[at], self.target.accumulator(dtype))));
        let result = match operation {
            Linalg::Det => self.complex_determinant(parts),
            _ => self.complex_cofactors(parts).map(|part| self.joined(&part)),
        };
        Some(result.iter().map(|part| self.cast(part, dtype)).collect())
    }

    /// Cofactors of order 2 are linear. Those of order 3 are a quadratic form, and q(x + i y) = q(x) - q(y) + i q'(x) y.
    fn complex_cofactors(&mut self, parts: [Matrix; 2]) -> [Matrix; 2] {
        let [mut of_re, of_im] = [self.cofactors(&parts[..1]), self.cofactors(&parts[1..])];
        if of_re.len() == 2 {
            return [of_re, of_im];
        }
        for (entry, other) in of_re.iter_mut().flatten().zip(of_im.iter().flatten()) {
            *entry = self.binary(Binary::Sub, entry, other);
        }
        [of_re, self.cofactors(&parts)]
    }

    /// By partial pivoting. It assumes pivots of such a size that no product of three leaves the range.
    fn complex_determinant(&mut self, [re, im]: [Matrix; 2]) -> Complex {
        let limit = self.program.dtype(&re[0][0]).min_positive().powf(-0.3);
        let mut product = [1.0, 0.0].map(|part| self.number(part, &re[0][0]));
        let row = |(re, im): (Vec<_>, Vec<_>)| re.into_iter().zip(im).map(Complex::from).collect();
        let mut rows: Vec<Vec<Complex>> = re.into_iter().zip(im).map(row).collect();
        for k in 0..rows.len() {
            let (done, below) = rows.split_at_mut(k + 1);
            let pivots = &mut done[k][k..];
            for row in &mut *below {
                let (old, new) = (self.size(&pivots[0]), self.size(&row[k]));
                let swaps = self.compare(Comparison::Lt, &old, &new);
                for (x, y) in pivots.iter_mut().flatten().zip(row[k..].iter_mut().flatten()) {
                    (*x, *y) = (self.select(&swaps, y, x), self.select(&swaps, x, y));
                }
                product = product.map(|part| {
                    let flipped = self.unary(Unary::Neg, &part);
                    self.select(&swaps, &flipped, &part)
                });
            }
            let size = self.size(&pivots[0]);
            let checked = self.assume_between(1.0 / limit, &size, limit);
            self.pin(&checked);
            product = self.times(&product, &pivots[0]);
            for row in below {
                let factor = self.over(&row[k], &pivots[0]);
                for (entry, pivot) in row[k..].iter_mut().zip(&*pivots).skip(1) {
                    let term = self.times(&factor, pivot);
                    *entry = [0, 1].map(|part| self.binary(Binary::Sub, &entry[part], &term[part]));
                }
            }
        }
        product
    }

    fn size(&mut self, z: &Complex) -> Access {
        let [re, im] = z.each_ref().map(|part| self.unary(Unary::Abs, part));
        self.binary(Binary::Add, &re, &im)
    }

    fn times(&mut self, [a, b]: &Complex, [c, d]: &Complex) -> Complex {
        let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| self.binary(Binary::Mul, x, y));
        [self.binary(Binary::Sub, &ac, &bd), self.binary(Binary::Add, &ad, &bc)]
    }

    fn over(&mut self, z: &Complex, divisor: &Complex) -> Complex {
        let conjugate = [divisor[0].clone(), self.unary(Unary::Neg, &divisor[1])];
        let [square, _] = self.times(divisor, &conjugate);
        let reciprocal = conjugate.map(|part| self.binary(Binary::Div, &part, &square));
        self.times(z, &reciprocal)
    }
}
