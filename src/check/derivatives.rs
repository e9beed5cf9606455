//! Jacobians in each mode against central differences.

use ndarray::Array2;

use super::accuracy::Accuracy;
use super::subject::{Leaf, Subject, values};
use crate::error::{OrRaise, Result};
use crate::ir::DType;
use crate::tensor::Tensor;
use crate::transforms::{Call1, jvp, vjp};

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Forward,
    Reverse,
}

/// Rows are the entries of the outputs that vary, and columns those of the inputs that do.
type Jacobian = Array2<f64>;

pub(super) fn compare(subject: &Subject, modes: impl Iterator<Item = Mode>, accuracy: &Accuracy) -> Result<()> {
    let (rows, columns) = (entries(&subject.outputs), entries(&subject.inputs));
    let (expected, noise) = finite_differences(subject, accuracy);
    for mode in modes {
        let (found, name) = match mode {
            Mode::Forward => (by_forward_mode(subject), "forward"),
            Mode::Reverse => (by_reverse_mode(subject), "reverse"),
        };
        let mut cells = found.indexed_iter();
        if let Some((at, found)) = cells.find(|&(at, &found)| !accuracy.agree(found, expected[at], noise[at])) {
            let [output, input] = [rows[at.0], columns[at.1]].map(|(leaf, position)| leaf.entry(position));
            return Err(subject.mismatch(format_args!(
                "the derivative of {output} by {input} is {found} in {name} mode, but {} by finite differences",
                expected[at]
            )));
        }
    }
    Ok(())
}

/// Calls `test` on the derivative as a function of the inputs and of an arbitrary direction.
pub(super) fn with_derivative(subject: &Subject, mode: Mode, test: &dyn Fn(&Subject) -> Result<()>) -> Result<()> {
    let (transform, role, from, to) = match mode {
        Mode::Forward => ("jvp", "tangent", &subject.inputs, &subject.outputs),
        Mode::Reverse => ("vjp", "cotangent", &subject.outputs, &subject.inputs),
    };
    let directed = |leaf: &Leaf| Leaf { name: format!("{role} of {}", leaf.name), ..leaf.clone() };
    let count = subject.inputs.len();
    let directions =
        varying(from).zip(count..).map(|(leaf, seed)| Leaf { value: leaf.noise(seed) + 0.5, ..directed(leaf) });
    let derivative = |mut point: Vec<Tensor>| {
        let direction = point.split_off(count);
        let (f, x) = (restricted(subject, &point), pick(&subject.inputs, point.clone()));
        match mode {
            Mode::Forward => jvp(f, &x, &direction).1,
            Mode::Reverse => vjp(f, &x).1.call(&direction),
        }
    };
    let inputs = subject.inputs.iter().cloned().chain(directions).collect();
    test(&subject.derive(transform, &derivative, inputs, varying(to).map(directed).collect()))
}

fn varying(leaves: &[Leaf]) -> impl Iterator<Item = &Leaf> {
    leaves.iter().filter(|leaf| leaf.varies)
}

/// Each entry that varies, with its row-major position in its leaf.
fn entries(leaves: &[Leaf]) -> Vec<(&Leaf, usize)> {
    varying(leaves).flat_map(|leaf| (0..leaf.len()).map(move |position| (leaf, position))).collect()
}

/// Those of `tensors` that stand for leaves that vary.
fn pick(leaves: &[Leaf], tensors: Vec<Tensor>) -> Vec<Tensor> {
    leaves.iter().zip(tensors).filter_map(|(leaf, tensor)| leaf.varies.then_some(tensor)).collect()
}

/// The function from the inputs that vary to the outputs that do, with the other inputs as in `point`.
fn restricted(subject: &Subject, point: &[Tensor]) -> impl Fn(&Vec<Tensor>) -> Vec<Tensor> {
    move |moved| {
        let mut point = point.to_vec();
        let places = point.iter_mut().zip(&subject.inputs).filter(|(_, leaf)| leaf.varies);
        for ((place, _), tensor) in places.zip(moved) {
            *place = tensor.clone();
        }
        pick(&subject.outputs, (subject.f)(point))
    }
}

fn numbers(tensors: &[Tensor]) -> Vec<f64> {
    tensors.iter().flat_map(|tensor| tensor.to_dtype(DType::F64).to_vec::<f64>()).collect()
}

/// The inverse of `numbers`, for the leaves that vary.
fn tensors(leaves: &[Leaf], numbers: Vec<f64>) -> Vec<Tensor> {
    crate::tree::unravel(&pick(leaves, values(leaves)), &Tensor::from_vec(numbers, [-1]).or_raise())
}

/// The matrix whose row k is `map` of basis vector k over `from`.
fn rows_of(from: &[Leaf], to: &[Leaf], map: impl Fn(&Vec<Tensor>) -> Vec<Tensor>) -> Jacobian {
    let count = entries(from).len();
    let mut matrix = Jacobian::zeros((count, entries(to).len()));
    for (k, mut row) in matrix.rows_mut().into_iter().enumerate() {
        let basis = (0..count).map(|at| f64::from(at == k)).collect();
        row.assign(&ndarray::aview1(&numbers(&map(&tensors(from, basis)))));
    }
    matrix
}

fn by_forward_mode(subject: &Subject) -> Jacobian {
    let point = values(&subject.inputs);
    let (f, x) = (restricted(subject, &point), pick(&subject.inputs, point.clone()));
    rows_of(&subject.inputs, &subject.outputs, |tangent| jvp(&f, &x, tangent).1).reversed_axes()
}

fn by_reverse_mode(subject: &Subject) -> Jacobian {
    let point = values(&subject.inputs);
    let (_, pullback) = vjp(restricted(subject, &point), &pick(&subject.inputs, point.clone()));
    rows_of(&subject.outputs, &subject.inputs, |cotangent| pullback.call(cotangent))
}

/// The Jacobian, and a bound on the rounding error in each of its cells.
fn finite_differences(subject: &Subject, accuracy: &Accuracy) -> (Jacobian, Jacobian) {
    let point = values(&subject.inputs);
    let (f, x) = (restricted(subject, &point), numbers(&pick(&subject.inputs, point.clone())));
    let mut slopes = Jacobian::zeros((entries(&subject.outputs).len(), x.len()));
    let mut noise = slopes.clone();
    for column in 0..x.len() {
        let step = accuracy.step * x[column].abs().max(1.0);
        let [above, below] = [step, -step].map(|step| {
            let mut moved = x.clone();
            moved[column] += step;
            numbers(&f(&tensors(&subject.inputs, moved)))
        });
        // An output that stays infinite, such as a masked logit, has the slope 0.
        for (row, (above, below)) in
            above.into_iter().zip(below).enumerate().filter(|(_, (a, b))| a.is_finite() || a != b)
        {
            slopes[(row, column)] = (above - below) / (2.0 * step);
            noise[(row, column)] = 4.0 * accuracy.epsilon * above.abs().max(below.abs()) / step;
        }
    }
    (slopes, noise)
}
