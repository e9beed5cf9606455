//! AVX-512 for tests on processors that lack it.
//!
//! Each vector instruction becomes a call that carries it out in software, going by its mnemonic and
//! operands alone. Loops, addresses and calls run on the processor as they were emitted.

use std::cell::{Cell, RefCell};

use iced_x86::Register::{self, K0, K7, RAX, RBX, RDI, RSI, RSP, XMM0, ZMM0, ZMM31};
use iced_x86::{Code, Encoder, Instruction, OpKind};

use super::assembler::Assembler;

thread_local! {
    /// Whether AVX-512 code that this thread emits is emulated.
    pub(in crate::compile) static IS_ON: Cell<bool> = const { Cell::new(false) };
    static STATE: RefCell<State> = const { RefCell::new(State { vectors: [[0xA5; 64]; 32], masks: [0; 8] }) };
}

struct State {
    vectors: [[u8; 64]; 32],
    masks: [u64; 8],
}

struct Trap {
    instruction: Instruction,
    /// The mnemonic without its `v`, and without what tells the width of a lane.
    name: String,
    width: usize,
}

/// Emits a call in place of an instruction on vector or mask registers, and tells whether it was one.
pub(super) fn intercept(asm: &mut Assembler, instruction: Instruction) -> bool {
    let is_special = |at| (XMM0..=K7).contains(&instruction.op_register(at));
    if !IS_ON.get() || !asm.is_avx512 || !(0..instruction.op_count()).any(is_special) {
        return false;
    }
    asm.is_sound &= Encoder::new(64).encode(&instruction, 0).is_ok();
    let mnemonic = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let suffixes = [("ps", 4), ("pd", 8), ("ss", 4), ("sd", 8), ("d2m", 4), ("q2m", 8), ("d", 4), ("q", 8), ("w", 2)];
    let (name, width) =
        suffixes.iter().find_map(|(suffix, width)| Some((mnemonic[1..].strip_suffix(suffix)?, *width))).unwrap();
    let trap = Box::leak(Box::new(Trap { instruction, name: name.into(), width }));

    // The general registers go onto the stack in order, with the flags in the place of its own pointer.
    let each = |register, code, flags| {
        if register == RSP { Ok(Instruction::with(flags)) } else { Instruction::with1(code, register) }
    };
    (0..16_u32).rev().for_each(|at| asm.put(each(RAX + at, Code::Push_r64, Code::Pushfq)));
    asm.put(Instruction::with2(Code::Mov_r64_imm64, RDI, std::ptr::from_ref(trap) as u64));
    asm.put(Instruction::with2(Code::Mov_r64_rm64, RSI, RSP));
    asm.put(Instruction::with2(Code::Mov_r64_rm64, RBX, RSP));
    asm.put(Instruction::with2(Code::And_rm64_imm8, RSP, -16));
    asm.put(Instruction::with2(Code::Mov_r64_imm64, RAX, emulate as *const () as u64));
    asm.put(Instruction::with1(Code::Call_rm64, RAX));
    asm.put(Instruction::with2(Code::Mov_r64_rm64, RSP, RBX));
    (0..16_u32).for_each(|at| asm.put(each(RAX + at, Code::Pop_r64, Code::Popfq)));
    true
}

extern "sysv64" fn emulate(trap: &Trap, general: &mut [u64; 16]) {
    STATE.with_borrow_mut(|state| Step { trap, state, general }.run());
}

struct Step<'a> {
    trap: &'a Trap,
    state: &'a mut State,
    general: &'a mut [u64; 16],
}

impl Step<'_> {
    /// Where the bytes of an operand are.
    fn locate(&mut self, operand: u32) -> *mut u8 {
        let instruction = &self.trap.instruction;
        let number = |register: Register, first: Register| register as usize - first as usize;
        match instruction.op_register(operand) {
            _ if instruction.op_kind(operand) == OpKind::Memory => {
                let base = self.general[number(instruction.memory_base(), RAX)];
                base.wrapping_add(instruction.memory_displacement64()) as *mut u8
            }
            register if register > ZMM31 => (&raw mut self.state.masks[number(register, K0)]).cast(),
            register if register >= ZMM0 => self.state.vectors[number(register, ZMM0)].as_mut_ptr(),
            register if register >= XMM0 => self.state.vectors[number(register, XMM0)].as_mut_ptr(),
            register => (&raw mut self.general[number(register, Register::EAX)]).cast(),
        }
    }

    fn read(&mut self, operand: u32, index: usize, bytes: usize) -> u64 {
        let mut value = [0; 8];
        // SAFETY: the real instruction would read these bytes.
        unsafe { self.locate(operand).add(index * bytes).copy_to(value.as_mut_ptr(), bytes) };
        u64::from_le_bytes(value)
    }

    fn write(&mut self, index: usize, bytes: usize, value: u64) {
        // SAFETY: the real instruction would write these bytes.
        unsafe { self.locate(0).add(index * bytes).copy_from(value.to_le_bytes().as_ptr(), bytes) };
    }

    fn run(&mut self) {
        let Trap { instruction, name, width } = self.trap;
        let lanes = if name == "mov" { 1 } else { 64 / width };
        let mask = if instruction.has_op_mask() {
            self.state.masks[instruction.op_mask() as usize - K0 as usize]
        } else {
            u64::MAX
        };
        let values: Vec<u64> = (0..lanes)
            .map(|lane| match mask >> lane & 1 {
                1 => self.lane(lane),
                _ if instruction.zeroing_masking() => 0,
                _ => self.read(u32::from(name == "pblendm"), lane, *width),
            })
            .collect();
        if *width == 2 {
            self.write(0, 8, values[0]);
        } else if instruction.op0_register() >= K0 {
            self.write(0, 8, values.iter().rev().fold(0, |bits, lane| bits << 1 | lane));
        } else {
            values.into_iter().enumerate().for_each(|(lane, value)| self.write(lane, *width, value));
        }
    }

    /// The result in one lane.
    fn lane(&mut self, lane: usize) -> u64 {
        let Trap { instruction, name, width } = self.trap;
        let mut bits = |operand| self.read(operand, lane, *width);
        match &name[..] {
            "mov" | "movu" => bits(1),
            "pblendm" => bits(2),
            "and" => bits(1) & bits(2),
            "or" => bits(1) | bits(2),
            "xor" => bits(1) ^ bits(2),
            "padd" => bits(1).wrapping_add(bits(2)),
            "psub" => bits(1).wrapping_sub(bits(2)),
            "psll" => bits(1) << instruction.immediate8(),
            "psrl" => bits(1) >> instruction.immediate8(),
            "pcmpeq" => (bits(1) == bits(2)).into(),
            "pcmpgt" => (bits(1).cast_signed() > bits(2).cast_signed()).into(),
            "pmov" => bits(1) >> (8 * width - 1),
            "pmovm2" => (self.read(1, 0, 8) >> lane & 1).wrapping_neg(),
            "pmovzxb" => self.read(1, lane, 1),
            "broadcast" => self.read(1, 0, *width),
            "perm" => {
                let index = bits(1) as usize % (64 / width);
                self.read(2, index, *width)
            }
            _ => self.arithmetic(lane),
        }
    }

    fn arithmetic(&mut self, lane: usize) -> u64 {
        let Trap { instruction, name, width } = self.trap;
        macro_rules! of_type {
            ($T:ident) => {{
                let mut x = |operand| $T::from_bits(self.read(operand, lane, *width) as _);
                let result = match (&name[..], instruction.immediate8()) {
                    ("cmp", 0) => return (x(1) == x(2)).into(),
                    ("cmp", 1) => return (x(1) < x(2)).into(),
                    ("cmp", 2) => return (x(1) <= x(2)).into(),
                    ("cmp", 4) => return (x(1) != x(2)).into(),
                    ("rndscale", 0) => x(1).round_ties_even(),
                    ("rndscale", 1) => x(1).floor(),
                    ("rndscale", 2) => x(1).ceil(),
                    ("rndscale", 3) => x(1).trunc(),
                    ("add", _) => x(1) + x(2),
                    ("sub", _) => x(1) - x(2),
                    ("mul", _) => x(1) * x(2),
                    ("div", _) => x(1) / x(2),
                    ("sqrt", _) => x(1).sqrt(),
                    ("min", _) if x(1) < x(2) => x(1),
                    ("max", _) if x(1) > x(2) => x(1),
                    ("min" | "max", _) => x(2),
                    ("fmadd132", _) => x(0).mul_add(x(2), x(1)),
                    ("fmadd213", _) => x(1).mul_add(x(0), x(2)),
                    ("fmadd231", _) => x(1).mul_add(x(2), x(0)),
                    _ => panic!("{:?} is not emulated", instruction.code()),
                };
                result.to_bits().into()
            }};
        }
        if *width == 4 { of_type!(f32) } else { of_type!(f64) }
    }
}
