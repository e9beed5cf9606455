//! What every kernel must satisfy.

use super::inst::{Inst, Kernel, Reg};
use crate::error::{Result, ensure};
use crate::ir::DType;
use crate::program::Id;

impl Kernel {
    pub fn verify(&self) -> Result<()> {
        for (reg, &inst) in self.insts.iter().enumerate() {
            let mut is_defined = true;
            inst.for_each_arg(|arg| is_defined &= arg < reg && self.insts[arg].gives_value());
            ensure!(is_defined, Value, "r{reg} reads a register that has no value yet");
            ensure!(self.is_well_typed(inst), Value, "r{reg} reads a register of another dtype");
        }
        for (inst, place) in self.accesses() {
            let has_loops = place.axes.len() == self.sizes.len() + usize::from(inst.is_indexed());
            ensure!(has_loops && place.shape().starts_with(&self.sizes), Value, "{place} does not follow the loops");
        }
        let written: Vec<Id> = self.accesses().filter(|(inst, _)| inst.writes()).map(|(_, place)| place.node).collect();
        let mut read = self.accesses().filter(|(inst, _)| !inst.writes());
        ensure!(read.all(|(_, place)| !written.contains(&place.node)), Value, "it loads what it writes");
        Ok(())
    }

    fn is_well_typed(&self, inst: Inst) -> bool {
        let dtype = |reg: Reg| self.insts[reg as usize].dtype();
        match inst {
            Inst::Const(_) => true,
            Inst::Load { index, .. } | Inst::Store { index, .. } => {
                index.is_none_or(|reg| dtype(reg) == Some(DType::I64))
            }
            Inst::Apply(typed, args) => {
                (0..typed.function.arity()).all(|at| dtype(args[at]) == Some(typed.argument(at)))
            }
            Inst::Reduce { value, factor, .. } => factor.is_none_or(|factor| dtype(factor) == dtype(value)),
            Inst::Require(mask) => dtype(mask) == Some(DType::Bool),
        }
    }
}
