//! The macro `tensor!`.

use super::operand::Value;
use super::operation;
use crate::cpu::Array;
use crate::error::require;
use crate::ir::{DType, Element, Scalar, Shape, Size};
use crate::tensor::Tensor;

/// A tensor from nested rows of numbers, or of tensors and numbers.
///
/// Numbers alone give the dtype that Rust gives them, where one `f32` makes all floats so. Tensors must have one shape,
/// and are stacked. They meet the numbers beside them as in arithmetic.
///
/// ```
/// # use gradstack::prelude::*;
/// let x = tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
/// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::F64));
/// assert_eq!(tensor![1, 2].dtype(), DType::I64);
///
/// let shear = |t: &Tensor| tensor![[1.0, t], [0.0, 1.0]];
/// assert_eq!(shear(&Tensor::scalar(2.0_f32)), tensor![[1.0_f32, 2.0], [0.0, 1.0]]);
/// ```
#[macro_export]
macro_rules! tensor {
    (@rows $([$($row:tt)*]),+ $(,)?) => { [$($crate::tensor!(@rows $($row)*)),+] };
    (@rows $($entry:expr),* $(,)?) => { [$($crate::__literal::Entry::from($entry)),*] };
    ($($rows:tt)*) => { $crate::__literal::tensor($crate::tensor!(@rows $($rows)*)) };
}

/// A number or a tensor in a literal.
pub struct Entry(Value);

impl<T: Element> From<T> for Entry {
    fn from(number: T) -> Self {
        Self(Value::Number(number.into_scalar()))
    }
}

impl From<Tensor> for Entry {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Tensor(tensor))
    }
}

impl From<&Tensor> for Entry {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

/// Entries in arrays of arrays, which Rust has checked to be equally long.
pub trait Rows {
    fn extend_shape(shape: &mut Vec<usize>);
    fn flatten_into(self, entries: &mut Vec<Entry>);
}

impl Rows for Entry {
    fn extend_shape(_: &mut Vec<usize>) {}

    fn flatten_into(self, entries: &mut Vec<Entry>) {
        entries.push(self);
    }
}

impl<R: Rows, const N: usize> Rows for [R; N] {
    fn extend_shape(shape: &mut Vec<usize>) {
        shape.push(N);
        R::extend_shape(shape);
    }

    fn flatten_into(self, entries: &mut Vec<Entry>) {
        for row in self {
            row.flatten_into(entries);
        }
    }
}

/// The value of a literal.
#[track_caller]
pub fn tensor<R: Rows>(rows: R) -> Tensor {
    let (mut shape, mut entries) = (vec![], vec![]);
    R::extend_shape(&mut shape);
    rows.flatten_into(&mut entries);
    assemble(entries, &shape)
}

#[track_caller]
fn assemble(entries: Vec<Entry>, shape: &[usize]) -> Tensor {
    let number = |entry: &Entry| if let Value::Number(number) = entry.0 { Some(number) } else { None };
    match entries.iter().map(number).collect::<Option<Vec<_>>>() {
        Some(numbers) => Tensor::from_array(Array::from_scalars(&numbers, dtype_of(&numbers), shape)),
        None => operation("tensor!", &[], || stacked(entries.into_iter().map(|entry| entry.0).collect(), shape)),
    }
}

/// A float without a suffix has become an `f64` by now, so the lowest precision is the one that was meant.
fn dtype_of(numbers: &[Scalar]) -> DType {
    let dtypes = || numbers.iter().map(|number| number.dtype());
    let category = dtypes().map(DType::category).max();
    dtypes()
        .filter(|dtype| Some(dtype.category()) == category)
        .min_by_key(|dtype| dtype.precision())
        .unwrap_or(DType::F64)
}

fn stacked(values: Vec<Value>, shape: &[usize]) -> Tensor {
    let tensors = || values.iter().filter_map(|value| if let Value::Tensor(x) = value { Some(x) } else { None });
    let leader = tensors().find(|x| x.has_precision()).or(tensors().next()).expect("one entry is a tensor").clone();
    for x in tensors() {
        require!(x.sizes() == leader.sizes(), Shape, "the entries {} and {} differ in shape", leader.ty(), x.ty());
    }
    let dtypes = values.iter().map(|value| value.common_dtype(&Value::of(&leader), "tensor!"));
    let dtype = dtypes.max_by_key(|dtype| dtype.category()).unwrap_or(leader.dtype());
    let entries: Vec<_> = values.into_iter().map(|value| value.into_tensor(dtype).expand(leader.sizes())).collect();
    let shape: Shape = shape.iter().map(|&size| Size::from(size)).chain(leader.sizes().iter().copied()).collect();
    Tensor::stack(&entries, 0).reshape(shape)
}
