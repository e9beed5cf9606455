//! Writes a register program, sharing common subexpressions and dropping what is never used.

use std::cell::RefCell;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{Body, Fold, Inst, Opcode, Reg, true_bits};
use crate::compile::access::Access;
use crate::compile::passes::simplify::Liberty;
use crate::compile::program::Function;
use crate::ir::{Binary, DType, Dims, Scalar};

/// Sums of more terms than this are split in halves.
const LONGEST_CHAIN: usize = 16;

pub(in crate::compile) struct Recorder {
    values: RefCell<IndexSet<Inst, FxBuildHasher>>,
    /// Each with the register after which it can run.
    sinks: Vec<(Reg, Inst)>,
    places: IndexSet<Access, FxBuildHasher>,
    pub overlapping: u64,
    pub(super) is_wide: bool,
    pub(super) liberty: Liberty,
}

impl Recorder {
    pub fn new(is_wide: bool, liberty: Liberty) -> Self {
        Self {
            values: RefCell::default(),
            sinks: vec![],
            places: IndexSet::default(),
            overlapping: 0,
            is_wide,
            liberty,
        }
    }

    pub(super) fn push(&self, inst: Inst) -> Reg {
        self.values.borrow_mut().insert_full(inst).0 as Reg
    }

    pub(super) fn apply(&self, opcode: Opcode, args: &[Reg]) -> Reg {
        let mut args = std::array::from_fn(|at| *args.get(at).unwrap_or(&args[0]));
        if matches!(opcode, Opcode::Add | Opcode::Mul) && args[0] > args[1] {
            args = [args[1], args[0], args[1]];
        }
        self.push(Inst::Apply(opcode, args))
    }

    pub fn number(&self, value: Scalar) -> Reg {
        self.push(Inst::Const(if value == Scalar::Bool(true) { true_bits(self.is_wide) } else { value.to_bits() }))
    }

    pub(super) fn known(&self, reg: Reg, dtype: DType) -> Option<Scalar> {
        let Inst::Const(bits) = self.values.borrow()[reg as usize] else { return None };
        Some(match dtype {
            DType::Bool => Scalar::Bool(bits != 0),
            DType::I64 => Scalar::I64(bits.cast_signed()),
            DType::F32 => Scalar::F32(f32::from_bits(bits as u32)),
            DType::F64 => Scalar::F64(f64::from_bits(bits)),
        })
    }

    fn place(&mut self, place: Access) -> u32 {
        self.places.insert_full(place).0 as u32
    }

    pub fn load(&mut self, place: Access) -> Reg {
        let place = self.place(place);
        self.push(Inst::Load { place })
    }

    pub fn store(&mut self, place: Access, value: Reg, add: bool) {
        let place = self.place(place);
        self.sinks.push((value, Inst::Store { place, value, add }));
    }

    pub fn reduce(&mut self, fold: Fold, place: Access, (value, factor): (Reg, Option<Reg>), add: bool) {
        let place = self.place(place);
        self.sinks.push((value.max(factor.unwrap_or(0)), Inst::Reduce { fold, place, value, factor, add }));
    }

    pub(super) fn require(&mut self, holds: Reg) {
        self.sinks.push((holds, Inst::Require(holds)));
    }

    /// Folds values, each of which may come with a factor.
    pub fn fold(&mut self, fold: Fold, dtype: DType, terms: &[(Reg, Option<Reg>)]) -> Reg {
        let binary = |this: &mut Self, function, a, b| {
            this.function(Function::Binary(function), dtype, &[(a, dtype), (b, dtype)])
        };
        if terms.len() > LONGEST_CHAIN {
            let (first, second) = terms.split_at(terms.len() / 2);
            let (a, b) = (self.fold(fold, dtype, first), self.fold(fold, dtype, second));
            return binary(self, fold.binary(), a, b);
        }
        let mut total = None;
        for &(value, factor) in terms {
            let term = factor.map_or(value, |factor| binary(self, Binary::Mul, value, factor));
            let is_product =
                factor.is_some_and(|factor| term != value && term != factor) && self.known(term, dtype).is_none();
            total = Some(match (total, factor) {
                (Some(total), Some(factor)) if is_product && self.known(total, dtype).is_none() => {
                    self.apply(Opcode::MulAdd, &[value, factor, total])
                }
                (Some(total), _) => binary(self, fold.binary(), total, term),
                (None, _) => term,
            });
        }
        total.expect("nothing empty is reduced")
    }

    /// Each sink comes as soon as its value is there, which frees the register.
    pub fn finish(mut self, sizes: Dims) -> Body {
        let values = self.values.into_inner();
        let mut live = vec![false; values.len()];
        self.sinks.sort_by_key(|&(after, _)| after);
        self.sinks.dedup_by(|a, b| a == b && matches!(a.1, Inst::Require(_)));
        self.sinks.iter().for_each(|(_, sink)| sink.for_each_arg(|arg| live[arg] = true));
        for (reg, inst) in values.iter().enumerate().rev() {
            if live[reg] {
                inst.for_each_arg(|arg| live[arg] = true);
            }
        }

        let (mut insts, mut places) = (vec![], vec![]);
        let (mut renumbered, mut sinks) = (vec![0; values.len()], self.sinks.into_iter().peekable());
        for (reg, inst) in values.into_iter().enumerate().filter(|&(reg, _)| live[reg]) {
            renumbered[reg] = insts.len() as Reg;
            let due = std::iter::from_fn(|| sinks.next_if(|&(after, _)| after as usize == reg));
            for mut inst in [inst].into_iter().chain(due.map(|(_, sink)| sink)) {
                inst.args_mut().for_each(|arg| *arg = renumbered[*arg as usize]);
                if let Inst::Load { place } | Inst::Store { place, .. } | Inst::Reduce { place, .. } = &mut inst {
                    places.push(self.places[*place as usize].clone());
                    *place = places.len() as u32 - 1;
                }
                insts.push(inst);
            }
        }
        Body { insts, places, sizes, is_wide: self.is_wide, overlapping: self.overlapping }
    }
}
