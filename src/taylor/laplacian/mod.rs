//! The forward Laplacian: each value that varies carries its Jacobian J and its Laplacian L.
//!
//! For y = f(x), L(y) = f'(x) L(x) + Σᵢ f''(x)[Jᵢ, Jᵢ], over the inputs i. So the second derivatives are summed
//! where they arise, and cost one more direction where a Hessian's diagonal would cost one for each input.

mod contract;
mod jacobian;
mod operations;
mod pattern;

use crate::error::OrRaise;
use crate::interpreters::Flat;
use crate::ir::{Primitive, Size, element_count, known};
use crate::taylor::level::Expansion;
use crate::tensor::{Tensor, bind};
use jacobian::{Jacobian, if_sparse, prefixed};
use operations::{Laplacian, Terms};
use pattern::Pattern;

/// A result of a function, with its derivatives by all entries of the tracked primals.
pub(crate) struct Expanded {
    pub value: Tensor,
    terms: Option<Terms>,
    inputs: Size,
}

impl Expanded {
    pub fn laplacian(&self) -> Tensor {
        let laplacian = self.terms.as_ref().and_then(|terms| terms.laplacian.clone());
        laplacian.map_or_else(|| self.value.zeros_like(), Tensor::into_value)
    }

    /// The first derivatives, with the entries of the tracked primals along one more dimension, which is the last.
    pub fn jacobian(&self) -> Tensor {
        let shape = prefixed(self.inputs, self.value.sizes());
        let slots = self.terms.as_ref().map(|terms| terms.jacobian.in_slots_of(None, self.inputs).into_value());
        slots.unwrap_or_else(|| self.value.zeros_like()).expand(shape).movedim(0, -1)
    }
}

/// Runs `f`, and gives its results with their Laplacians.
pub(crate) fn laplacian(primals: Vec<Tensor>, tracked: &[bool], f: Flat) -> Vec<Expanded> {
    let count =
        |(x, &tracked): (&Tensor, &bool)| if tracked { element_count(x.sizes()).or_raise() } else { Size::ZERO };
    let counts: Vec<_> = primals.iter().zip(tracked).map(count).collect();
    let (inputs, mut end) = (counts.iter().fold(Size::ZERO, |sum, &count| sum + count), Size::ZERO);
    let seeds = primals.iter().zip(counts).map(|(x, count)| {
        let first = end;
        end = first + count;
        (count != 0).then(|| Terms { jacobian: seed(x, first, count, inputs), laplacian: None })
    });
    let seeds = seeds.collect();
    let (results, terms) = Laplacian { inputs }.run(primals, seeds, f);
    results.into_iter().zip(terms).map(|(value, terms)| Expanded { value, terms, inputs }).collect()
}

/// The Jacobian of the `count` inputs from `first` on, which are the entries of `x`.
fn seed(x: &Tensor, first: Size, count: Size, inputs: Size) -> Jacobian {
    let own = known(x.sizes()).zip(first.get()).map(|(shape, first)| Pattern::identity(shape, first));
    match own.and_then(|own| if_sparse(own, inputs)) {
        Some(own) => Jacobian { slots: Tensor::ones(prefixed(Size::ONE, x.sizes()), x.dtype()), pattern: Some(own) },
        None => {
            let basis = bind(Primitive::Basis(inputs, x.dtype()), []);
            Jacobian::dense(basis.narrow(1, first, count).reshape(prefixed(inputs, x.sizes())))
        }
    }
}
