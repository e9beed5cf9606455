//! A function's derivative as a linear map between two flat vectors.

use crate::error::require;
use crate::interpreters::{self, backward_pass};
use crate::ir::{DType, Type, element_count};
use crate::tensor::{Tensor, types_of};
use crate::transforms::{Call1, grad};

/// A leaf whose elements are columns of the matrix.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Variable {
    /// Among the leaves of all arguments.
    pub position: usize,
    /// The columns of a frozen one are empty.
    pub is_tracked: bool,
}

/// A function of the leaves of all arguments.
#[derive(Clone, Copy)]
pub(super) struct Derivative<'a> {
    pub f: &'a dyn Fn(Vec<Tensor>) -> Vec<Tensor>,
    pub variables: &'a [Variable],
}

/// The dtype in which the floats among these meet.
pub(super) fn common_dtype<'a>(types: impl IntoIterator<Item = &'a Type>) -> DType {
    let floats = types.into_iter().map(|ty| ty.dtype).filter(|&dtype| dtype.is_float());
    floats.reduce(|a, b| if a == b { a } else { DType::F64 }).unwrap_or(DType::F64)
}

pub(super) fn count(ty: &Type) -> usize {
    let count = element_count(&ty.shape).ok().and_then(|count| count.get());
    require!(count.is_some(), Transform, "a sparse derivative needs static sizes, but {ty} has a dynamic one");
    count.unwrap_or_default()
}

/// Cuts a flat direction into one for each of the types that is a float.
fn unravelled(direction: &Tensor, types: &[Type]) -> Vec<Option<Tensor>> {
    let parts = direction.split(types.iter().map(count).collect::<Vec<_>>(), 0).into_iter().zip(types);
    parts.map(|(part, ty)| ty.dtype.is_float().then(|| part.to_dtype(ty.dtype).reshape(&ty.shape))).collect()
}

/// One vector, with zeros for the derivatives that are missing.
fn ravelled(derivatives: Vec<Option<Tensor>>, types: &[Type], dtype: DType) -> Tensor {
    let parts = derivatives.into_iter().zip(types).map(|(derivative, ty)| match derivative {
        Some(derivative) => derivative.to_dtype(dtype).reshape([count(ty)]),
        None => Tensor::zeros([count(ty)], dtype),
    });
    Tensor::cat(&parts.collect::<Vec<_>>(), 0)
}

impl Derivative<'_> {
    pub fn variable_types(self, leaves: &[Tensor]) -> Vec<Type> {
        self.variables.iter().map(|variable| leaves[variable.position].ty().owned()).collect()
    }

    /// J · direction, by forward mode.
    pub fn push(self, leaves: &[Tensor], direction: &Tensor, dtype: DType) -> Tensor {
        self.results_and_push(leaves, direction, dtype).1
    }

    pub fn results_and_push(self, leaves: &[Tensor], direction: &Tensor, dtype: DType) -> (Vec<Tensor>, Tensor) {
        let mut tangents = vec![None; leaves.len()];
        for (variable, tangent) in self.variables.iter().zip(unravelled(direction, &self.variable_types(leaves))) {
            tangents[variable.position] = tangent.filter(|_| variable.is_tracked);
        }
        let (results, tangents) = interpreters::jvp(leaves.into(), tangents, &mut |leaves| (self.f)(leaves));
        let tangents = tangents.into_iter().map(|tangent| tangent.map(Tensor::into_value)).collect();
        let product = ravelled(tangents, &types_of(&results), dtype);
        (results, product)
    }

    /// The map from a direction to Jᵀ · direction, by reverse mode.
    pub fn pull(self, leaves: &[Tensor], dtype: DType) -> impl Fn(&Tensor) -> Tensor {
        self.pull_beside(0, leaves, dtype).0
    }

    /// As `pull`, where the last `extra` results are no rows of J, and are given back.
    pub fn pull_beside(
        self,
        extra: usize,
        leaves: &[Tensor],
        dtype: DType,
    ) -> (impl Fn(&Tensor) -> Tensor, Vec<Tensor>) {
        let mut tracked = vec![false; leaves.len()];
        for variable in self.variables {
            tracked[variable.position] = variable.is_tracked;
        }
        let (mut results, tape) = interpreters::vjp(leaves.into(), &tracked, &mut |leaves| (self.f)(leaves));
        let beside = results.split_off(results.len() - extra);
        let (inputs, outputs) = (self.variable_types(leaves), types_of(&results));
        let pull = move |direction: &Tensor| {
            let cotangents = [unravelled(direction, &outputs), vec![None; extra]].concat();
            let mut gradients = backward_pass(|| tape.gradients(cotangents));
            ravelled(
                self.variables.iter().map(|variable| gradients[variable.position].take()).collect(),
                &inputs,
                dtype,
            )
        };
        (pull, beside)
    }

    /// The gradient of a scalar function by each variable.
    pub fn gradient(self, leaves: Vec<Tensor>) -> Vec<Tensor> {
        let tracked = || self.variables.iter().filter(|variable| variable.is_tracked).map(|variable| variable.position);
        let of_tracked = |values: &Vec<Tensor>| {
            let mut leaves = leaves.clone();
            for (position, value) in tracked().zip(values) {
                leaves[position] = value.clone();
            }
            (self.f)(leaves).remove(0)
        };
        let mut gradients =
            grad(of_tracked).call(&tracked().map(|position| leaves[position].clone()).collect()).into_iter();
        let of_variable = |variable: &Variable| {
            let gradient = variable.is_tracked.then(|| gradients.next()).flatten();
            gradient.unwrap_or_else(|| leaves[variable.position].zeros_like())
        };
        self.variables.iter().map(of_variable).collect()
    }
}
