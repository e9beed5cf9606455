//! Writes a register program, sharing common subexpressions and dropping what is never used.

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::inst::{Inst, Kernel, Reg, lane_bits};
use super::opcode::Opcode;
use crate::compile::program::{Access, Fold};
use crate::ir::{DType, Dims, Scalar, sort_by_key};

pub struct Recorder {
    values: RefCell<IndexSet<Inst, FxBuildHasher>>,
    /// The instructions that give no value, each with the register after which it can run.
    sinks: Vec<(Reg, Inst)>,
    places: IndexSet<Access, FxBuildHasher>,
    /// The mask of all that is required so far. Testing it once costs less than testing each.
    required: Cell<Option<Reg>>,
    /// The register after which the last store with an index runs.
    last_scatter: Reg,
    pub is_wide: bool,
}

impl Recorder {
    pub fn new(is_wide: bool) -> Self {
        let (values, places, required) = Default::default();
        Self { values, sinks: vec![], places, required, last_scatter: 0, is_wide }
    }

    pub fn push(&self, inst: Inst) -> Reg {
        self.values.borrow_mut().insert_full(inst).0 as Reg
    }

    pub fn apply(&self, opcode: Opcode, args: &[Reg]) -> Reg {
        let mut args =
            std::array::from_fn(|at| if at < opcode.arity() { *args.get(at).unwrap_or(&args[0]) } else { args[0] });
        if opcode.commutes() && args[0] > args[1] {
            args = [args[1], args[0], args[1]];
        }
        self.push(Inst::Apply(opcode, args))
    }

    pub fn number(&self, value: Scalar) -> Reg {
        self.push(Inst::Const(lane_bits(value, self.is_wide)))
    }

    pub fn known(&self, reg: Reg, dtype: DType) -> Option<Scalar> {
        let Inst::Const(bits) = self.values.borrow()[reg as usize] else { return None };
        Some(match dtype {
            DType::Bool => Scalar::Bool(bits != 0),
            DType::I64 => Scalar::I64(bits.cast_signed()),
            _ if self.is_wide => Scalar::F64(f64::from_bits(bits)).cast(dtype),
            _ => Scalar::F32(f32::from_bits(bits as u32)),
        })
    }

    fn place(&mut self, place: Access) -> u32 {
        self.places.insert_full(place).0 as u32
    }

    pub fn load(&mut self, place: Access, index: Option<Reg>) -> Reg {
        let place = self.place(place);
        self.push(Inst::Load { place, index })
    }

    pub fn store(&mut self, place: Access, value: Reg, fold: Option<Fold>) {
        let place = self.place(place);
        self.sinks.push((value, Inst::Store { place, index: None, value, fold }));
    }

    /// Stores with an index may meet, so they keep their order.
    pub fn scatter(&mut self, place: Access, index: Reg, value: Reg, fold: Option<Fold>) {
        let place = self.place(place);
        self.last_scatter = self.last_scatter.max(index).max(value);
        self.sinks.push((self.last_scatter, Inst::Store { place, index: Some(index), value, fold }));
    }

    pub fn reduce(&mut self, fold: Fold, place: Access, (value, factor): (Reg, Option<Reg>), add: bool) {
        let place = self.place(place);
        self.sinks.push((value.max(factor.unwrap_or(0)), Inst::Reduce { fold, place, value, factor, add }));
    }

    pub fn require(&self, holds: Reg) {
        self.required.set(Some(self.required.get().map_or(holds, |others| self.apply(Opcode::And, &[others, holds]))));
    }

    /// Each sink comes as soon as its value is there, which frees the register.
    pub fn finish(mut self, sizes: Dims) -> Kernel {
        self.sinks.extend(self.required.get().map(|holds| (holds, Inst::Require(holds))));
        sort_by_key(&mut self.sinks, |&(after, _)| after);
        let (values, mut sinks) = (self.values.into_inner(), self.sinks.into_iter().peekable());
        let (mut insts, mut renumbered) = (vec![], Vec::with_capacity(values.len()));
        for (reg, inst) in values.into_iter().enumerate() {
            renumbered.push(insts.len() as Reg);
            let due = std::iter::from_fn(|| sinks.next_if(|&(after, _)| after as usize == reg));
            for mut inst in [inst].into_iter().chain(due.map(|(_, sink)| sink)) {
                inst.args_mut().for_each(|arg| *arg = renumbered[*arg as usize]);
                insts.push(inst);
            }
        }
        Kernel::new(insts, &|at| self.places[at].clone(), sizes, self.is_wide)
    }
}
