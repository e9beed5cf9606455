//! Straight-line code over as many vector values as it likes, before registers are allocated.

use smallvec::SmallVec;

use super::isa::{Address, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::schedule::Indexing;
use crate::ir::Comparison;
use crate::program::Fold;

/// An index into `Block::sources`.
pub type Value = usize;

#[derive(Clone, Copy)]
pub enum Source {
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
pub enum Action {
    /// With the number of lanes that matter to a call.
    Apply(Opcode, usize),
    Copy,
    SwapLanes(usize),
    Store(Span),
    /// `(index)`.
    Gather(Span, Indices),
    /// `(value, index)`. It does not fold if the lanes share their index.
    Scatter(Span, Indices, Option<Fold>),
    Require(usize),
}

#[derive(Clone, Copy)]
pub struct Indices {
    pub indexing: Indexing,
    /// Whether all lanes have the same.
    pub are_shared: bool,
}

pub struct Item {
    pub action: Action,
    pub args: SmallVec<[Value; 3]>,
    pub result: Value,
}

#[derive(Default)]
pub struct Block {
    pub sources: Vec<Source>,
    pub items: Vec<Item>,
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
            Fold::Sum | Fold::Dot => (Opcode::Add, [total, value]),
            Fold::Product => (Opcode::Mul, [total, value]),
            Fold::Any => (Opcode::Or, [total, value]),
            Fold::All => (Opcode::And, [total, value]),
            Fold::Least => (Opcode::Min, [total, value]),
            Fold::IntegerSum => (Opcode::AddBits, [total, value]),
            Fold::IntegerMax | Fold::IntegerMin => {
                let order = if fold == Fold::IntegerMax { [value, total] } else { [total, value] };
                let is_beyond = self.apply(Opcode::GreaterInteger, &order);
                return self.push_over(Some(total), Action::Apply(Opcode::Select, 0), &[is_beyond, value, total]);
            }
            // `Max` and `Min` keep a NaN in their second argument. All ones is a NaN too.
            Fold::Max | Fold::Min => {
                let extreme = self.apply(if fold == Fold::Max { Opcode::Max } else { Opcode::Min }, &[value, total]);
                (Opcode::Or, [extreme, self.apply(Opcode::Compare(Comparison::Ne), &[value, value])])
            }
        };
        self.push_over(Some(total), Action::Apply(opcode, 0), &args)
    }
}
