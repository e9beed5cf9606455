//! Straight-line code over as many vector values as it likes, before registers are allocated.

use smallvec::SmallVec;

use super::assembler::Address;
use super::vectors::{Span, Vector};
use crate::compile::kernel::{Fold, Opcode};
use crate::ir::Comparison;

/// An index into `Block::sources`.
pub(super) type Value = usize;

#[derive(Clone, Copy)]
pub(super) enum Source {
    /// An item computes it.
    Computed,
    /// It lives in this register throughout, and items may overwrite it.
    Pinned(Vector),
    /// A whole vector in memory, which an instruction can take as an operand.
    Memory(Address),
    /// Elements that take instructions of their own to load. That happens when they are first needed.
    Elements(Span),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// With the number of lanes that matter to a call.
    Apply(Opcode, usize),
    Copy,
    /// `(indices, x)`, by 32-bit words.
    Permute,
    Store(Span),
    Require(usize),
}

pub(super) struct Item {
    pub action: Action,
    pub args: SmallVec<[Value; 3]>,
    pub result: Value,
}

#[derive(Default)]
pub(super) struct Block {
    pub sources: Vec<Source>,
    pub items: Vec<Item>,
}

impl Opcode {
    fn arity(self) -> usize {
        match self {
            Self::Sqrt | Self::Round(_) | Self::ShiftLeft(_) | Self::ShiftRight(_) => 1,
            Self::MulAdd | Self::Select | Self::Mend(..) => 3,
            _ => 2,
        }
    }
}

impl Block {
    pub fn value(&mut self, source: Source) -> Value {
        self.sources.push(source);
        self.sources.len() - 1
    }

    /// The result overwrites `target` if that is pinned, and is a new value otherwise.
    pub fn push_over(&mut self, target: Option<Value>, action: Action, args: &[Value]) -> Value {
        let pinned = target.filter(|&target| matches!(self.sources[target], Source::Pinned(_)));
        let result = pinned.unwrap_or_else(|| self.value(Source::Computed));
        let arity = if let Action::Apply(opcode, _) = action { opcode.arity() } else { args.len() };
        self.items.push(Item { action, args: SmallVec::from_slice(&args[..arity]), result });
        result
    }

    pub fn push(&mut self, action: Action, args: &[Value]) -> Value {
        self.push_over(None, action, args)
    }

    pub fn apply(&mut self, opcode: Opcode, args: &[Value]) -> Value {
        self.push(Action::Apply(opcode, 0), args)
    }

    /// Folds `value` into `total`, in place if that is pinned.
    pub fn fold(&mut self, fold: Fold, total: Value, value: Value) -> Value {
        let (opcode, args) = match fold {
            Fold::Sum => (Opcode::Add, [total, value]),
            Fold::Product => (Opcode::Mul, [total, value]),
            Fold::Any => (Opcode::Or, [total, value]),
            Fold::All => (Opcode::And, [total, value]),
            // `Max` and `Min` keep a NaN in their second argument. All ones is a NaN too.
            Fold::Max | Fold::Min => {
                let extreme = self.apply(if fold == Fold::Max { Opcode::Max } else { Opcode::Min }, &[value, total]);
                (Opcode::Or, [extreme, self.apply(Opcode::Compare(Comparison::Ne), &[value, value])])
            }
        };
        self.push_over(Some(total), Action::Apply(opcode, 0), &args)
    }
}
