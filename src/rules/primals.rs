//! What is kept of an operation for its derivative rules: all the types, and only the values they read.

use smallvec::SmallVec;

use crate::ir::Type;
use crate::tensor::{Tensor, listed};

#[derive(Clone, Copy)]
pub(super) struct Reads {
    /// A bit for each operand; the last stands for all later ones.
    operands: u8,
    results: bool,
}

impl Reads {
    pub const NOTHING: Self = Self { operands: 0, results: false };
    pub const OPERANDS: Self = Self { operands: u8::MAX, results: false };
    pub const EVERYTHING: Self = Self::OPERANDS.and_results();

    pub const fn operand(at: usize) -> Self {
        Self { operands: 1 << at, results: false }
    }

    /// In a product, the slope by one factor is the other.
    pub fn other_factor(tracked: &[bool]) -> Self {
        Self { operands: u8::from(tracked[1]) | u8::from(tracked[0]) << 1, results: false }
    }

    pub const fn and_results(self) -> Self {
        Self { results: true, ..self }
    }
}

struct Operand {
    ty: Type,
    value: Option<Tensor>,
    tracked: bool,
}

pub(crate) struct Primals {
    operands: SmallVec<[Operand; 2]>,
    results: SmallVec<[Tensor; 1]>,
    reads_results: bool,
}

impl Primals {
    #[inline(always)]
    pub(super) fn keeping(reads: Reads, args: &[Tensor], tracked: &[bool]) -> Self {
        let mut primals = Self { operands: SmallVec::new(), results: SmallVec::new(), reads_results: reads.results };
        for (at, (arg, &tracked)) in args.iter().zip(tracked).enumerate() {
            let is_read = reads.operands >> at.min(7) & 1 == 1;
            primals.operands.push(Operand { ty: arg.ty().owned(), value: is_read.then(|| arg.clone()), tracked });
        }
        primals
    }

    /// Keeps the results, if the rules will read them.
    #[inline]
    pub fn keep(&mut self, results: &[Tensor]) {
        if self.reads_results {
            self.results = listed(results.iter().cloned());
        }
    }

    /// The number of operands.
    pub fn count(&self) -> usize {
        self.operands.len()
    }

    pub fn ty(&self, at: usize) -> &Type {
        &self.operands[at].ty
    }

    /// Whether the level that asks differentiates by this operand.
    pub fn is_tracked(&self, at: usize) -> bool {
        self.operands[at].tracked
    }

    pub fn operand(&self, at: usize) -> &Tensor {
        self.operands[at].value.as_ref().expect("`reads` lists every operand that a rule reads")
    }

    pub fn result(&self, at: usize) -> &Tensor {
        &self.results[at]
    }

    /// A derivative of an operand, with every entry absent.
    pub fn absent(&self, at: usize) -> Tensor {
        Tensor::absent_of(self.ty(at).by_ref())
    }
}
