//! What the author of a collective writes.

use std::sync::Arc;

use super::message::Message;
use crate::error::Result;
use crate::tensor::Tensor;

/// An operation that several processes run together. The [module](super) has an example.
///
/// It takes each leaf of a tree to one of the same dtype. Apart from its [`blocks`](Self::blocks), it treats all
/// places of a leaf alike and keeps them apart, so a batch is just more places.
pub trait Collective: Send + Sync + 'static {
    /// The name that graphs, plans and errors show.
    fn name(&self) -> &str;

    /// The length of a first dimension that it takes from each operand, and of one that it gives to each result.
    /// A gather from `n` processes has `[None, Some(n)]`.
    fn blocks(&self) -> [Option<usize>; 2] {
        [None, None]
    }

    /// Moves the data, and fills the result of each leaf.
    fn exchange(&self, messages: &mut [Message]) -> Result<()>;

    /// How it is differentiated.
    fn rule(&self) -> Rule;
}

/// The derivative of a [`Collective`], as a map from the operands of all processes to their results.
pub struct Rule(pub(super) Derivative);

type StandIn = dyn Fn(&[Tensor], &[Tensor]) -> Vec<Tensor>;

pub(super) enum Derivative {
    Linear { transpose: Arc<dyn Collective> },
    Like(Box<StandIn>),
}

impl Rule {
    /// It only moves and adds entries. So it is its own jvp, and `transpose` takes cotangents back.
    pub fn linear(transpose: impl Collective) -> Self {
        Self(Derivative::Linear { transpose: Arc::new(transpose) })
    }

    /// It has the derivatives of `stand_in`, which is made of tensor operations and other collectives.
    ///
    /// That gets the operands that are floats, and their results as constants. It gives a tensor like each
    /// of those results, whose value is ignored.
    pub fn like(stand_in: impl Fn(&[Tensor], &[Tensor]) -> Vec<Tensor> + 'static) -> Self {
        Self(Derivative::Like(Box::new(stand_in)))
    }
}
