//! Kernels as text, an instruction a line.

use std::fmt;

use super::inst::{Inst, Kernel, Reg};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "loops {:?}:", self.sizes)?;
        for (reg, &inst) in self.insts.iter().enumerate() {
            let place = inst.place().map_or(String::new(), |at| self.places[at].to_string());
            let and = |word: &str, reg: Option<Reg>| reg.map_or(String::new(), |reg| format!(" {word} r{reg}"));
            let assign = |adds: bool| if adds { "+=" } else { "=" };
            let text = match inst {
                Inst::Const(value) => format!("{value:?}"),
                Inst::Load { index, .. } => format!("{place}{}", and("at", index)),
                Inst::Apply(typed, args) => {
                    let args: Vec<_> = args[..typed.function.arity()].iter().map(|arg| format!("r{arg}")).collect();
                    format!("{} {}", typed.function.name(), args.join(", "))
                }
                Inst::Store { index, value, fold, .. } => {
                    format!("{place}{} {} r{value}", and("at", index), assign(fold.is_some()))
                }
                Inst::Reduce { fold, value, factor, add, .. } => {
                    format!("{place} {} {} of r{value}{}", assign(add), fold.name(), and("*", factor))
                }
                Inst::Require(mask) => format!("require r{mask}"),
            };
            match inst.dtype() {
                Some(dtype) => writeln!(f, "    r{reg}: {dtype} = {text}")?,
                None => writeln!(f, "    {text}")?,
            }
        }
        Ok(())
    }
}
