//! Divided differences of a function that is known only as code, at points that may be equal or close.
//!
//! The quotient of differences loses its digits between close points. There the Taylor polynomial around one of them
//! stands in, whose divided differences need no division. How close is close depends on the function, so the
//! polynomial has to prove itself: it must give the function's derivatives at the other point. That also finds
//! a kink or a jump between the two.

use crate::ir::{DType, Precision, Size};
use crate::tensor::Tensor;
use crate::transforms::taylor;

/// Applies the function to each entry of a vector.
type Elementwise<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// f[x[i₀], .., x[iₖ]] for every i₀..iₖ, where k is `order` and `x` ascends.
pub(super) fn divided_differences(f: Elementwise, x: &Tensor, order: usize) -> Tensor {
    let local = Polynomials::around(f, x, order);
    let reaches = local.reach(x, order);

    // Each round adds a last index. Only the entries whose indices ascend mean anything.
    let (mut differences, mut rest) = (local.coefficients[0].clone(), local.coefficients[1..].to_vec());
    let mut is_near = Tensor::scalar(true);
    for round in 1..=order {
        let by_first = |x: &Tensor| (0..round).fold(x.clone(), |x, _| x.unsqueeze(-1));
        let (spread, unit) = (x - by_first(x), by_first(&local.unit));
        let quotient = (&differences - differences.unsqueeze(-1)) / &spread;

        let (polynomial, at) = (rest.iter().map(|c| c.unsqueeze(-1)).collect::<Vec<_>>(), spread / &unit);
        let value;
        // The last quotient would take the most memory, and nothing reads it.
        (value, rest) = if round == order { (evaluate(&polynomial, &at), vec![]) } else { divide(&polynomial, &at) };
        is_near = is_near.unsqueeze(-1) & (1..round).fold(reaches.clone(), |reaches, _| reaches.unsqueeze(1));
        differences = is_near.if_else((0..round).fold(value, |value, _| value / &unit), quotient);
    }
    in_any_order(&differences, x.size(0))
}

fn evaluate(coefficients: &[Tensor], at: &Tensor) -> Tensor {
    coefficients.iter().rev().cloned().reduce(|sum, c| sum * at + c).expect("there is a coefficient")
}

/// Horner's scheme: the value of a polynomial at `at`, and its quotient by t - `at`.
fn divide(coefficients: &[Tensor], at: &Tensor) -> (Tensor, Vec<Tensor>) {
    let mut sums = coefficients.to_vec();
    for power in (1..sums.len()).rev() {
        sums[power - 1] = &sums[power - 1] + at * &sums[power];
    }
    (sums.remove(0), sums)
}

/// The symmetric tensor that has the entries of `ascending` where the indices ascend.
fn in_any_order(ascending: &Tensor, size: Size) -> Tensor {
    if ascending.ndim() == 2 {
        return Tensor::ones([size, size], DType::Bool).triu(0).if_else(ascending, ascending.t());
    }
    let along = |dim: usize| (dim + 1..ascending.ndim()).fold(Tensor::iota(size), |index, _| index.unsqueeze(-1));
    let mut indices: Vec<_> = (0..ascending.ndim()).map(along).collect();
    for at in (1..indices.len()).flat_map(|end| (1..=end).rev()) {
        (indices[at - 1], indices[at]) = (indices[at - 1].minimum(&indices[at]), indices[at - 1].maximum(&indices[at]));
    }
    let places = indices.into_iter().reduce(|place, index| place * size + index).expect("there are indices");
    ascending.flatten(0, -1).index_select(0, &places.flatten(0, -1)).reshape(ascending.sizes())
}

/// For each point x, the Taylor polynomial of f(x + unit t) in t.
struct Polynomials {
    unit: Tensor,
    coefficients: Vec<Tensor>,
}

impl Polynomials {
    /// With enough terms for the derivative of this order to reach about a tenth of the way to a singularity.
    /// From there on, the quotient loses a digit for each order.
    fn around(f: Elementwise, x: &Tensor, order: usize) -> Self {
        let degree = match x.dtype().precision() {
            Precision::Single => order + 6,
            Precision::Double => order + 12,
        };
        // The long unit keeps the coefficients from vanishing. The short one is for when they overflow.
        let (long, short) = (x.abs().maximum(1.0), x.equal(0.0).if_else(1.0, x.abs().minimum(1.0)));
        let mut line = vec![Tensor::symbolic_zero(); degree];
        line[0] = Tensor::cat(&[long.clone(), short.clone()], 0);
        let (value, derivatives) = taylor(f, &Tensor::cat(&[x.clone(), x.clone()], 0), &line);

        let halves = |both: &Tensor| [Size::ZERO, x.size(0)].map(|start| both.narrow(0, start, x.size(0)));
        let [fits, _] = halves(&(&derivatives[degree - 1] + &derivatives[degree - 2]).isfinite());
        let mut factorial = 1.0;
        let coefficients = std::iter::once(value).chain(derivatives).enumerate().map(|(power, derivative)| {
            factorial *= power.max(1) as f64;
            let [long, short] = halves(&derivative);
            let coefficient = fits.if_else(long, short) / factorial;
            // A term that the point itself does not need must not spoil it.
            if power > order { coefficient.isfinite().if_else(&coefficient, 0.0) } else { coefficient }
        });
        Self { coefficients: coefficients.collect(), unit: fits.if_else(long, short) }
    }

    /// At (i, j), whether the polynomial of point i gives the derivatives up to `order` at point j, within rounding.
    fn reach(&self, x: &Tensor, order: usize) -> Tensor {
        let tolerance = match x.dtype().precision() {
            Precision::Single => 32.0 * x.dtype().epsilon(),
            Precision::Double => 512.0 * x.dtype().epsilon(),
        };
        let (spread, unit) = (x - x.unsqueeze(1), self.unit.unsqueeze(1));
        let (at, stretch) = (&spread / &unit, unit / &self.unit);
        let mut rest: Vec<_> = self.coefficients.iter().map(|c| c.unsqueeze(1)).collect();
        let mut agrees = Tensor::scalar(true);
        for (power, size) in self.sizes_of_terms(x, order).iter().enumerate() {
            let predicted;
            (predicted, rest) = divide(&rest, &at);
            let found = (0..power).fold(self.coefficients[power].clone(), |c, _| c * &stretch);
            let error = (predicted - &found).abs();
            agrees = agrees & error.isfinite() & error.le(tolerance * (size.unsqueeze(1) + found.abs()));
        }
        agrees | spread.equal(0.0)
    }

    /// For each coefficient up to `order`, the size of what may have been rounded in it. One that is small may be what
    /// was left of larger terms, as in eˣ - 1, and then the next coefficients tell of those.
    fn sizes_of_terms(&self, x: &Tensor, order: usize) -> Vec<Tensor> {
        let sizes: Vec<_> = self.coefficients.iter().map(Tensor::abs).collect();
        let [.., a, b, c, d] = &sizes[..] else { unreachable!("there are at least six terms") };
        let squared_radius = (a + b) / (c + d);
        let radius = squared_radius.lt(1.0).if_else(squared_radius.sqrt(), 1.0);
        let of = |power: usize| evaluate(&sizes[power..power + 4], &radius) + &sizes[power + 1] * x.abs() / &self.unit;
        (0..=order).map(of).collect()
    }
}
