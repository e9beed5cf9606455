//! Tensors as text.

use std::fmt;

use ndarray::ArrayD;
use num_complex::{Complex32, Complex64};

use super::{Payload, Repr, Tensor, Tracer};
use crate::cpu::Array;
use crate::ir::{Category, Element, Precision, Scalar};

/// Where a number written in full would be mostly zeros.
fn is_extreme(value: Scalar) -> bool {
    let magnitudes = value.parts().map(|part| f64::from_scalar(part).abs());
    magnitudes.iter().any(|&x| x != 0.0 && x.is_finite() && !(1e-7..1e16).contains(&x))
}

struct Shown<T> {
    element: T,
    is_scientific: bool,
}

impl<T: Element> fmt::Display for Shown<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn float<T: fmt::Display + fmt::LowerExp>(x: T, is_scientific: bool, f: &mut fmt::Formatter) -> fmt::Result {
            if is_scientific { fmt::LowerExp::fmt(&x, f) } else { fmt::Display::fmt(&x, f) }
        }
        let value = self.element.into_scalar();
        let is_scientific = self.is_scientific || (f.precision().is_none() && is_extreme(value));
        match value {
            Scalar::Bool(truth) => truth.fmt(f),
            Scalar::I64(integer) => integer.fmt(f),
            Scalar::F32(x) => float(x, is_scientific, f),
            Scalar::F64(x) => float(x, is_scientific, f),
            Scalar::C64(z) => float(z, is_scientific, f),
            Scalar::C128(z) => float(z, is_scientific, f),
        }
    }
}

fn print_as<T: Element>(data: &Array, is_scientific: bool, f: &mut fmt::Formatter) -> fmt::Result {
    let Ok(elements) = data.to_vec::<T>() else { return f.write_str("<too large to print>") };
    let shown = elements.into_iter().map(|element| Shown { element, is_scientific }).collect();
    fmt::Display::fmt(&ArrayD::from_shape_vec(data.shape(), shown).map_err(|_| fmt::Error)?, f)
}

impl Tensor {
    fn print(&self, is_scientific: bool, f: &mut fmt::Formatter) -> fmt::Result {
        let Ok(data) = self.data() else {
            let transform = self.layers().find_map(|layer| match layer.repr() {
                Repr::Tracer(Tracer { level, payload: Payload::Batched(_) | Payload::Var(_), .. }) => Some(level),
                _ => None,
            });
            return match transform {
                Some(level) => write!(f, "<{} under {}>", self.ty(), level.interpreter.name()),
                None => write!(f, "<fake {}>", self.ty()),
            };
        };
        match (data.dtype().category(), data.dtype().precision()) {
            (Category::Bool, _) => print_as::<bool>(&data, is_scientific, f),
            (Category::Integer, _) => print_as::<i64>(&data, is_scientific, f),
            (Category::Float, Precision::Single) => print_as::<f32>(&data, is_scientific, f),
            (Category::Float, Precision::Double) => print_as::<f64>(&data, is_scientific, f),
            (Category::Complex, Precision::Single) => print_as::<Complex32>(&data, is_scientific, f),
            (Category::Complex, Precision::Double) => print_as::<Complex64>(&data, is_scientific, f),
        }
    }
}

/// Prints as `ndarray` does, with the formatter's precision. Without one, a float below 10⁻⁷ or from 10¹⁶ on gets an
/// exponent. Without one value to show, it says why.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.print(false, f)
    }
}

/// Prints floats in scientific notation.
impl fmt::LowerExp for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.print(true, f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ", self.ty())?;
        fmt::Display::fmt(self, f)
    }
}
