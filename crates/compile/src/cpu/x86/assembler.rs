//! The code so far, the general registers, and the calling conventions.

use iced_x86::Register::{
    self, EAX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, XMM0, YMM0, ZMM0,
};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand};

use super::codes::{self, Codes};
use crate::cpu::emit::host_call::{self, ARGUMENTS, CALLEE, LANE_COUNT, RESULT};
use crate::cpu::emit::{Address, Assembled, LINE, Pending, Pool, RESERVED, Vector};
use crate::eager;

const WORKSPACE: Register = RDI;
const CONSTANTS: Register = RSI;
/// The innermost loop's counter.
pub const COUNTER: Register = RCX;
/// The pointers of the first streams. The others stay in the workspace, and pass through `RAX`, as an address
/// that an index chose does. `R11` holds data on its way.
pub const POINTERS: [Register; 10] = [RDX, RBX, RBP, R8, R9, R10, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// With both lists and two return addresses on it, the stack is aligned to 16 bytes for a call.
const CALLER_SAVED: [Register; 8] = [RCX, RDX, RSI, RDI, R8, R9, R10, R11];
/// The position of the way out for an entry that is stopped.
pub const STOP: usize = 0;
/// How many mask registers remember a comparison: `k2` to `k7`. `k1` is for the instruction at hand.
pub const REMEMBERED_MASKS: usize = 6;

// Offsets in the reserved part of the workspace.

/// Where a vector's indices are while it is taken apart or put together, and where that is done. Offsets this
/// small make instructions short.
pub const INDICES: usize = 0;
pub const LANES: usize = LINE;
/// The vector registers, during a call.
const SAVED: usize = 6 * LINE;
const _: () = assert!(LANES < ARGUMENTS[0] && LANE_COUNT < SAVED && SAVED + 32 * LINE <= RESERVED);

pub struct Assembler {
    encoder: Encoder,
    pub position: usize,
    pub is_avx512: bool,
    pub is_wide: bool,
    /// Whether every instruction of this entry had an encoding.
    pub is_sound: bool,
    /// Where in the workspace the pointers of this nest's streams are.
    pub pointers: usize,
    /// For each mask register from `k2` on, a vector register that holds the same mask, and the next to reuse.
    pub masks: [Option<Vector>; REMEMBERED_MASKS],
    pub next_mask: usize,
    pool: Pool,
    /// Code that all entries share: the way out, and the call of an eager kernel.
    exit: usize,
    call: usize,
}

pub fn slot(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(WORKSPACE, offset as i64)
}

pub fn shifted(memory: MemoryOperand, bytes: isize) -> MemoryOperand {
    MemoryOperand { displacement: memory.displacement + bytes as i64, displ_size: 1, ..memory }
}

impl Assembler {
    pub fn new(is_avx512: bool) -> Self {
        let mut this = Self {
            encoder: Encoder::new(64),
            position: STOP,
            is_avx512,
            is_wide: false,
            is_sound: true,
            pointers: RESERVED,
            masks: [None; REMEMBERED_MASKS],
            next_mask: 0,
            pool: Pool::default(),
            exit: 0,
            call: 0,
        };
        this.put(Instruction::with2(Code::Mov_r32_imm32, EAX, 1));
        this.exit = this.position;
        this.bare(Code::VEX_Vzeroupper);
        this.pop(&CALLEE_SAVED);
        this.bare(Code::Retnq);

        this.call = this.position;
        this.push(&CALLER_SAVED);
        let saved = |register: Vector| SAVED + register * LINE;
        for register in 0..=this.temporary() {
            this.spill(saved(register), register);
        }
        this.bare(Code::VEX_Vzeroupper);
        this.put(Instruction::with2(Code::Mov_r64_imm64, RAX, call_eager_kernel as *const () as u64));
        this.put(Instruction::with1(Code::Call_rm64, RAX));
        this.pop(&CALLER_SAVED);
        for register in 0..=this.temporary() {
            this.reload(register, saved(register));
        }
        this.bare(Code::Retnq);
        this
    }

    pub fn assembled(&mut self) -> Assembled {
        Assembled { code: self.encoder.take_buffer(), pool: std::mem::take(&mut self.pool) }
    }

    /// The register that sequences of instructions may use for themselves. It is the last, and never allocated.
    pub fn temporary(&self) -> Vector {
        if self.is_avx512 { 31 } else { 15 }
    }

    pub fn vector(&self, number: Vector) -> Register {
        (if self.is_avx512 { ZMM0 } else { YMM0 }) + number as u32
    }

    pub fn low_half(&self, number: Vector) -> Register {
        (if self.is_avx512 { YMM0 } else { XMM0 }) + number as u32
    }

    pub fn code(&self, codes: Codes) -> Code {
        codes[2 * usize::from(self.is_avx512) + usize::from(self.is_wide)]
    }

    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        if let Ok(instruction) = &instruction {
            self.forget_mask_in(instruction.op0_register());
        }
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, self.position as u64)) {
            Ok(length) => self.position += length,
            Err(_) => {
                // A failed encoding may leave some of its bytes behind.
                self.edit(|_| {});
                self.is_sound = false;
            }
        }
    }

    fn forget_mask_in(&mut self, written: Register) {
        // The three sizes of the 32 vector registers are numbered in a row.
        if let Some(number) = (written as usize).checked_sub(XMM0 as usize).filter(|&number| number < 3 * 32) {
            for mask in &mut self.masks {
                mask.take_if(|vector| *vector == number % 32);
            }
        }
    }

    pub fn forget_masks(&mut self) {
        self.masks = [None; REMEMBERED_MASKS];
    }

    fn edit(&mut self, change: impl FnOnce(&mut [u8])) {
        let mut code = self.encoder.take_buffer();
        change(&mut code);
        self.position = code.len();
        self.encoder.set_buffer(code);
    }

    fn bare(&mut self, code: Code) {
        self.put(Ok(Instruction::with(code)));
    }

    pub fn jump(&mut self, code: Code, target: usize) {
        self.put(Instruction::with_branch(code, target as u64));
    }

    /// The jump must have a distance of 32 bits.
    pub fn jump_to_later(&mut self, code: Code) -> Pending {
        self.jump(code, self.position);
        Pending(self.position)
    }

    pub fn patch(&mut self, Pending(end): Pending) {
        let distance = (self.position - end) as u32;
        self.edit(|code| code[end - 4..end].copy_from_slice(&distance.to_le_bytes()));
        self.forget_masks();
    }

    fn push(&mut self, registers: &[Register]) {
        for &register in registers {
            self.put(Instruction::with1(Code::Push_r64, register));
        }
    }

    fn pop(&mut self, registers: &[Register]) {
        for &register in registers.iter().rev() {
            self.put(Instruction::with1(Code::Pop_r64, register));
        }
    }

    pub fn prologue(&mut self) {
        // Where indirect branches are tracked, one may land only on this. Elsewhere it does nothing.
        self.bare(Code::Endbr64);
        self.push(&CALLEE_SAVED);
    }

    pub fn epilogue(&mut self) {
        self.put(Instruction::with2(Code::Mov_r32_imm32, EAX, 0));
        self.jump(Code::Jmp_rel32_64, self.exit);
    }

    pub fn immediate(&mut self, value: isize) -> i32 {
        self.is_sound &= i32::try_from(value).is_ok();
        value as i32
    }

    /// Loads an address from a word of the workspace, and adds to it.
    pub fn load_address(&mut self, to: Register, word: usize, offset: isize) {
        self.put(Instruction::with2(Code::Mov_r64_rm64, to, slot(word)));
        if offset != 0 {
            let offset = self.immediate(offset);
            self.put(Instruction::with2(Code::Add_rm64_imm32, to, offset));
        }
    }

    pub fn pointer_slot(&self, stream: usize) -> MemoryOperand {
        slot(self.pointers + 8 * stream)
    }

    /// That of a stream is valid until the next such is asked for.
    pub fn memory(&mut self, address: Address) -> MemoryOperand {
        match address {
            Address::Workspace(offset) => slot(offset),
            Address::Constant(at) => MemoryOperand::with_base_displ(CONSTANTS, (at * LINE) as i64),
            Address::Chosen(offset) => MemoryOperand::with_base_displ(RAX, offset as i64),
            Address::Stream(stream, offset) => {
                let base = POINTERS.get(stream).copied().unwrap_or_else(|| {
                    self.put(Instruction::with2(Code::Mov_r64_rm64, RAX, self.pointer_slot(stream)));
                    RAX
                });
                MemoryOperand::with_base_displ(base, offset as i64)
            }
        }
    }

    pub fn intern(&mut self, bits: &dyn Fn(usize) -> u64) -> Address {
        self.pool.constant(self.is_wide, bits)
    }

    pub fn spill(&mut self, offset: usize, from: Vector) {
        self.put(Instruction::with2(self.code(codes::STORE), slot(offset), self.vector(from)));
    }

    fn reload(&mut self, to: Vector, offset: usize) {
        self.put(Instruction::with2(self.code(codes::LOAD), self.vector(to), slot(offset)));
    }

    pub fn call_eager(&mut self, kernel: eager::Kernel, to: Vector, args: [Vector; 2], count: usize) {
        let callee = self.pool.callee(kernel);
        for (offset, arg) in ARGUMENTS.into_iter().zip(args) {
            self.spill(offset, arg);
        }
        self.put(Instruction::with2(Code::Mov_r64_imm64, R11, callee as u64));
        self.put(Instruction::with2(Code::Mov_rm64_r64, slot(CALLEE), R11));
        self.put(Instruction::with2(Code::Mov_rm64_imm32, slot(LANE_COUNT), count as i32));
        self.jump(Code::Call_rel32_64, self.call);
        self.forget_masks();
        self.reload(to, RESULT);
    }
}

/// # Safety
/// As for `host_call::run`.
unsafe extern "sysv64" fn call_eager_kernel(workspace: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe { host_call::run(workspace) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::emit::Isa;

    #[test]
    fn every_entry_starts_with_endbr64() {
        let mut assembler = Assembler::new(false);
        let entries = [(); 2].map(|()| (assembler.enter(), assembler.leave()));
        let code = assembler.finish().code;
        assert!(entries.iter().all(|&(at, is_sound)| is_sound && code[at..].starts_with(&[0xf3, 0x0f, 0x1e, 0xfa])));
    }
}
