//! The function under test, over flat leaves that have names.

use crate::error::{Error, error};
use crate::random::Key;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(super) struct Leaf {
    pub name: String,
    pub value: Tensor,
    /// Whether it has a derivative.
    pub varies: bool,
}

pub(super) struct Subject<'a> {
    /// How it derives from the user's function, as in `jvp(vjp(f))`.
    pub name: String,
    pub f: &'a dyn Fn(Vec<Tensor>) -> Vec<Tensor>,
    pub inputs: Vec<Leaf>,
    /// Their values at `inputs`.
    pub outputs: Vec<Leaf>,
}

impl Leaf {
    /// The entry at this row-major position, as in `(argument 0, bias)[1, 2]`.
    pub fn entry(&self, mut position: usize) -> String {
        let mut index = self.value.shape().to_vec();
        for place in index.iter_mut().rev() {
            (*place, position) = (position % *place, position / *place);
        }
        if index.is_empty() { format!("({})", self.name) } else { format!("({}){index:?}", self.name) }
    }

    pub fn len(&self) -> usize {
        self.value.shape().iter().product()
    }

    /// Arbitrary numbers in [0, 1) of this leaf's type, the same in each run.
    pub fn noise(&self, seed: usize) -> Tensor {
        Key::new(seed as u64).uniform(self.value.shape(), self.value.dtype())
    }
}

fn leaves(values: Vec<Tensor>, names: impl Iterator<Item = String>, fixed: impl Iterator<Item = bool>) -> Vec<Leaf> {
    let leaf = |((value, name), fixed): ((Tensor, _), bool)| Leaf {
        name,
        varies: !fixed && value.dtype().is_differentiable(),
        value,
    };
    values.into_iter().zip(names).zip(fixed).map(leaf).collect()
}

pub(super) fn inputs(values: Vec<Tensor>, paths: Vec<String>, frozen: Vec<bool>) -> Vec<Leaf> {
    leaves(values, paths.into_iter(), frozen.into_iter())
}

pub(super) fn outputs(
    values: Vec<Tensor>,
    paths: Vec<String>,
    frozen: Vec<bool>,
    differentiated: Vec<bool>,
) -> Vec<Leaf> {
    let names = paths.into_iter().map(|path| format!("output {path}").trim_end().to_owned());
    leaves(
        values,
        names,
        frozen.into_iter().zip(differentiated).map(|(frozen, differentiated)| frozen || !differentiated),
    )
}

/// The leaves, with each complex one as two. A function of complex numbers is checked as one of their parts.
pub(super) fn in_parts(leaves: Vec<Leaf>) -> Vec<Leaf> {
    let parts = |leaf: Leaf| {
        let part = |name, value| Leaf { name: format!("{name} part of {}", leaf.name), value, varies: leaf.varies };
        match leaf.value.dtype().is_complex() {
            true => vec![part("real", leaf.value.real()), part("imaginary", leaf.value.imag())],
            false => vec![leaf],
        }
    };
    leaves.into_iter().flat_map(parts).collect()
}

pub(super) fn values(leaves: &[Leaf]) -> Vec<Tensor> {
    leaves.iter().map(|leaf| leaf.value.clone()).collect()
}

impl<'a> Subject<'a> {
    pub fn new(f: &'a dyn Fn(Vec<Tensor>) -> Vec<Tensor>, inputs: Vec<Leaf>, outputs: Vec<Leaf>) -> Self {
        Self { name: "f".into(), f, inputs, outputs }
    }

    /// The function `f` that `transform` makes of this one. `outputs` lends the results their names and flags.
    pub fn derive<'b>(
        &self,
        transform: &str,
        f: &'b dyn Fn(Vec<Tensor>) -> Vec<Tensor>,
        inputs: Vec<Leaf>,
        outputs: Vec<Leaf>,
    ) -> Subject<'b> {
        let outputs = outputs.into_iter().zip(f(values(&inputs))).map(|(leaf, value)| Leaf { value, ..leaf }).collect();
        Subject { name: format!("{transform}({})", self.name), f, inputs, outputs }
    }

    pub fn mismatch(&self, diagnosis: std::fmt::Arguments) -> Error {
        error!(Value, "in `{}`, {diagnosis}", self.name)
    }
}
