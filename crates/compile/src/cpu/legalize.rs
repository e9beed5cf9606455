//! From a typed kernel to what a vector unit has: opcodes on lanes of one width.

pub use crate::opcodes::{Inst, Kernel, Opcode, Rounding, identity_bits, true_bits};

use super::processor::lane_bytes;
use crate::ir::DType;
use crate::kernel;
use crate::opcodes::{Lane, Tape, expand, lane_bits};

/// Whether a number of this dtype is too large for a lane of 32 bits.
pub fn needs_wide_lanes(dtype: DType) -> bool {
    dtype.size_in_bytes() > lane_bytes(false)
}

/// A kernel has the lanes of its widest number. One that has only masks has wide ones, of which any shard has enough.
pub fn is_wide(typed: &kernel::Kernel) -> bool {
    let numbers = typed.insts.iter().filter_map(|inst| inst.dtype()).filter(|&dtype| dtype != DType::Bool);
    numbers.map(needs_wide_lanes).max().unwrap_or(true)
}

pub fn legalize(typed: kernel::Kernel, is_wide: bool) -> Kernel {
    let tape = Tape { insts: Default::default(), is_wide };
    // What each typed instruction has become.
    let mut lanes: Vec<Lane> = Vec::with_capacity(typed.insts.len());
    for &inst in &typed.insts {
        let reg = |typed: kernel::Reg| lanes[typed as usize].reg;
        lanes.push(match inst {
            kernel::Inst::Apply(function, args) => expand(function, args.map(|arg| lanes[arg as usize])),
            kernel::Inst::Const(value) => tape.push(Inst::Const(lane_bits(value, is_wide))),
            kernel::Inst::Load { place, index, dtype } => tape.push(Inst::Load { place, index: index.map(reg), dtype }),
            kernel::Inst::Store { place, index, value, fold } => {
                tape.push(Inst::Store { place, index: index.map(reg), value: reg(value), fold })
            }
            kernel::Inst::Reduce { fold, place, value, factor, add } => {
                tape.push(Inst::Reduce { fold, place, value: reg(value), factor: factor.map(reg), add })
            }
            kernel::Inst::Require(mask) => tape.push(Inst::Require(reg(mask))),
        });
    }
    Kernel { insts: tape.insts.take().into_iter().collect(), places: typed.places, sizes: typed.sizes }.pruned()
}
