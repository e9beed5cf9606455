//! What a graph remembers of the analyses made of it.
//!
//! An analysis of a loop goes over its body until nothing changes, and each time asks again of the loops inside.
//! Without a memory, that work would be exponential in the depth of nesting.

use crate::ir::Size;
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::Randomness;

/// Each has flags for an answer.
#[derive(PartialEq)]
pub(crate) enum Query {
    NeededInputs { outputs: Vec<bool> },
    Tangents { inputs: Vec<bool> },
    Tracked { inputs: Vec<bool> },
    Unchecked { inputs: Vec<bool> },
    Batched { inputs: Vec<bool>, size: Size, randomness: Randomness },
    Backward { tracked: Vec<bool>, outputs: Vec<bool>, recalled: Vec<usize>, active_hooks: usize },
}

pub(crate) type Answers = LruCache<Query, Vec<bool>, 64, { 16 << 20 }>;

impl Footprint for Query {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(match self {
            Self::NeededInputs { outputs } => outputs.len(),
            Self::Tangents { inputs }
            | Self::Tracked { inputs }
            | Self::Unchecked { inputs }
            | Self::Batched { inputs, .. } => inputs.len(),
            Self::Backward { tracked, outputs, recalled, .. } => {
                tracked.len() + outputs.len() + size_of_val(&recalled[..])
            }
        });
    }
}

pub(crate) fn either(a: &[bool], b: &[bool]) -> Vec<bool> {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

/// The entries whose flag is set.
pub(crate) fn chosen<T>(entries: impl IntoIterator<Item = T>, flags: &[bool]) -> impl Iterator<Item = T> {
    entries.into_iter().zip(flags).filter_map(|(entry, flag)| flag.then_some(entry))
}
