//! Writes a register program, sharing common subexpressions and dropping what is never used.

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::function::{Function, Typed};
use super::inst::{Inst, Kernel, Reg};
use crate::ir::{Binary, DType, Dims, Scalar, sort_by_key};
use crate::program::{Access, Elementwise, Fold};

#[derive(Default)]
pub struct Recorder {
    values: RefCell<IndexSet<Inst, FxBuildHasher>>,
    /// The instructions that give no value, each with the register after which it can run.
    sinks: Vec<(Reg, Inst)>,
    places: IndexSet<Access, FxBuildHasher>,
    /// The mask of all that is required so far. Testing it once costs less than testing each.
    required: Cell<Option<Reg>>,
    /// The register after which the last store with an index runs.
    last_scatter: Reg,
}

impl Recorder {
    fn push(&self, inst: Inst) -> Reg {
        self.values.borrow_mut().insert_full(inst).0 as Reg
    }

    pub fn dtype(&self, reg: Reg) -> DType {
        self.values.borrow()[reg as usize].dtype().expect("a register has a value")
    }

    /// The function as it stands, without looking for a shorter way.
    pub fn apply(&self, function: Function, args: &[Reg]) -> Reg {
        let typed = Typed { function, dtype: self.dtype(args[args.len() - 1]) };
        self.push(Inst::Apply(typed, std::array::from_fn(|at| *args.get(at).unwrap_or(&args[0]))))
    }

    pub fn number(&self, value: Scalar) -> Reg {
        self.push(Inst::Const(value))
    }

    pub fn known(&self, reg: Reg) -> Option<Scalar> {
        if let Inst::Const(value) = self.values.borrow()[reg as usize] { Some(value) } else { None }
    }

    fn place(&mut self, place: Access) -> u32 {
        self.places.insert_full(place).0 as u32
    }

    pub fn load(&mut self, place: Access, index: Option<Reg>, dtype: DType) -> Reg {
        let place = self.place(place);
        self.push(Inst::Load { place, index, dtype })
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
        let with = |others| self.apply(Function::Map(Elementwise::Binary(Binary::And)), &[others, holds]);
        self.required.set(Some(self.required.get().map_or(holds, with)));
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
                for arg in inst.args_mut() {
                    *arg = renumbered[*arg as usize];
                }
                insts.push(inst);
            }
        }
        Kernel::new(insts, &|at| self.places[at].clone(), sizes)
    }
}
