//! The code so far, the general registers, and the calling convention.
//!
//! Linux, macOS and Windows agree on what matters here. A function keeps `x19` to `x29` and the low halves of
//! `v8` to `v15`, and the stack aligned to 16 bytes. `x29` points to a frame record, and `x18` is the system's.

use super::encode::{self, Bank, Condition, Data, Direction, General, STACK};
use crate::cpu::emit::{Address, LINE, Pending, Pool, RESERVED, Vector, WORD, host_call};
use crate::eager;

pub const VECTOR_BYTES: usize = 16;
/// The register that sequences of instructions may use for themselves. It is the last, and never allocated.
pub const TEMPORARY: Vector = 31;

const WORKSPACE: General = General(0);
const OUTCOME: General = General(0);
const CONSTANTS: General = General(1);
/// The innermost loop's counter.
pub const COUNTER: General = General(2);
/// The addresses that the indices in two lanes chose.
pub const CHOSEN: [General; 2] = [General(13), General(14)];
/// The pointer of a stream that has no register of its own.
const BASE: General = General(15);
/// An address or a number that does not fit the next instruction.
pub const FAR: General = General(16);
/// Data on its way.
pub const DATA: General = General(17);
const FRAME: General = General(29);

/// Of each bank, the first and last of an even number of registers.
type Saved = [(Bank, u32, u32); 2];
const CALLEE_SAVED: Saved = [(Bank::Generals, 19, 28), (Bank::LowHalves, 8, 15)];
/// Whole vectors, since a function need not keep the high half of any.
const CALLER_SAVED: Saved = [(Bank::Generals, 0, 13), (Bank::Vectors, 0, 31)];

/// The position of the way out for an entry that is stopped.
pub const STOP: usize = 0;
const INSTRUCTION: usize = size_of::<u32>();

/// The first streams have their pointers in registers, and the others in the workspace.
pub fn pointer_register(stream: usize) -> Option<General> {
    (3..=12).chain(19..=28).nth(stream).map(General)
}

/// A register's address plus an offset of any size.
#[derive(Clone, Copy)]
pub struct Memory(pub General, pub isize);

pub fn slot(offset: usize) -> Memory {
    Memory(WORKSPACE, offset as isize)
}

pub struct Assembler {
    pub code: Vec<u8>,
    pub pool: Pool,
    pub is_wide: bool,
    /// Whether every jump of this entry reached its target.
    pub is_sound: bool,
    /// Where in the workspace the pointers of this nest's streams are.
    pub pointers: usize,
    /// As bits, the vector registers that stand for their first lane in all lanes, but hold it only there so far.
    /// A product's tile multiplies by that lane, and so never spreads it.
    pub unspread: u32,
    /// Code that all entries share: the way out, and the call of an eager kernel.
    exit: usize,
    call: usize,
}

impl Assembler {
    pub fn new() -> Self {
        let mut this = Self {
            code: vec![],
            pool: Pool::default(),
            is_wide: false,
            is_sound: true,
            pointers: RESERVED,
            unspread: 0,
            exit: 0,
            call: 0,
        };
        this.set(OUTCOME, 1);
        this.exit = this.code.len();
        this.close_frame(CALLEE_SAVED);

        this.call = this.code.len();
        this.open_frame(CALLER_SAVED);
        this.set(FAR, call_eager_kernel as *const () as isize);
        this.put(encode::call_address(FAR));
        this.close_frame(CALLER_SAVED);
        this
    }

    pub fn put(&mut self, instruction: u32) {
        self.code.extend(instruction.to_le_bytes());
    }

    fn open_frame(&mut self, saved: Saved) {
        self.put(encode::stack_pair(Direction::Store, Bank::Generals, FRAME.0));
        self.put(encode::add_number(FRAME, STACK, 0).expect("0 fits"));
        for (bank, first) in pairs(saved) {
            self.put(encode::stack_pair(Direction::Store, bank, first));
        }
    }

    fn close_frame(&mut self, saved: Saved) {
        for (bank, first) in pairs(saved).rev() {
            self.put(encode::stack_pair(Direction::Load, bank, first));
        }
        self.put(encode::stack_pair(Direction::Load, Bank::Generals, FRAME.0));
        self.put(encode::RETURN);
    }

    pub fn prologue(&mut self) {
        self.open_frame(CALLEE_SAVED);
    }

    pub fn epilogue(&mut self) {
        self.set(OUTCOME, 0);
        self.jump(self.exit);
    }

    fn distance_to(&self, target: usize) -> isize {
        target as isize - self.code.len() as isize
    }

    fn reached(&mut self, jump: Option<u32>) -> u32 {
        self.is_sound &= jump.is_some();
        jump.unwrap_or_default()
    }

    pub fn jump(&mut self, target: usize) {
        let jump = self.reached(encode::jump(self.distance_to(target)));
        self.put(jump);
    }

    /// A jump with a condition reaches only a megabyte. Beyond that, one skips over a jump without.
    pub fn jump_if(&mut self, condition: Condition, target: usize) {
        if let Some(near) = encode::jump_if(condition, self.distance_to(target)) {
            return self.put(near);
        }
        self.skip_next_if(condition.opposite());
        self.jump(target);
    }

    fn skip_next_if(&mut self, condition: Condition) {
        self.jump_if(condition, self.code.len() + 2 * INSTRUCTION);
    }

    pub fn jump_to_later(&mut self, condition: Option<Condition>) -> Pending {
        if let Some(condition) = condition {
            self.skip_next_if(condition.opposite());
        }
        let position = self.code.len();
        self.jump(position);
        Pending(position)
    }

    pub fn patch(&mut self, Pending(position): Pending) {
        let jump = self.reached(encode::jump(-self.distance_to(position)));
        self.code[position..][..INSTRUCTION].copy_from_slice(&jump.to_le_bytes());
    }

    pub fn set(&mut self, to: General, value: isize) {
        for instruction in encode::set(to, value as i64) {
            self.put(instruction);
        }
    }

    /// `from` is not `FAR`.
    pub fn add(&mut self, to: General, from: General, number: isize) {
        let low = number % 0x1000;
        let in_two = encode::add_number(to, from, number - low).zip(encode::add_number(to, to, low));
        match (encode::add_number(to, from, number), in_two) {
            _ if (to, number) == (from, 0) => {}
            (Some(only), _) => self.put(only),
            (None, Some((first, second))) => {
                self.put(first);
                self.put(second);
            }
            (None, None) => {
                self.set(FAR, number);
                self.put(encode::add(to, from, FAR));
            }
        }
    }

    pub fn transfer(&mut self, direction: Direction, data: Data, Memory(base, offset): Memory) {
        let instruction = encode::transfer(direction, data, base, offset).unwrap_or_else(|| {
            let near = if offset % data.size() as isize == 0 { offset & 0xFFF } else { 0 };
            self.add(FAR, base, offset - near);
            encode::transfer(direction, data, FAR, near).expect("an aligned offset of 12 bits fits")
        });
        self.put(instruction);
    }

    /// Loads an address from a word of the workspace, and adds to it.
    pub fn load_address(&mut self, to: General, word: usize, offset: isize) {
        self.transfer(Direction::Load, Data::Word(to), slot(word));
        self.add(to, to, offset);
    }

    pub fn store_word(&mut self, word: usize, from: General) {
        self.transfer(Direction::Store, Data::Word(from), slot(word));
    }

    pub fn pointer_word(&self, stream: usize) -> usize {
        self.pointers + WORD * stream
    }

    /// It is valid until the next is asked for.
    pub fn pointer(&mut self, stream: usize) -> General {
        pointer_register(stream).unwrap_or_else(|| {
            self.load_address(BASE, self.pointer_word(stream), 0);
            BASE
        })
    }

    /// That of a stream is valid until the next such is asked for.
    pub fn memory(&mut self, address: Address) -> Memory {
        match address {
            Address::Workspace(offset) => slot(offset),
            Address::Constant(at) => Memory(CONSTANTS, (at * LINE) as isize),
            Address::Chosen(offset) => Memory(CHOSEN[0], offset),
            Address::Stream(stream, offset) => Memory(self.pointer(stream), offset),
        }
    }

    /// Runs an eager kernel on registers that are spread, and gives the address of its result.
    pub fn call_eager(&mut self, kernel: eager::Kernel, args: [Vector; 2], count: usize) -> Address {
        for (offset, arg) in host_call::ARGUMENTS.into_iter().zip(args) {
            self.transfer(Direction::Store, Data::Start(arg, VECTOR_BYTES), slot(offset));
        }
        for (word, value) in [(host_call::CALLEE, self.pool.callee(kernel)), (host_call::LANE_COUNT, count)] {
            self.set(DATA, value as isize);
            self.store_word(word, DATA);
        }
        let call = self.reached(encode::call(self.distance_to(self.call)));
        self.put(call);
        Address::Workspace(host_call::RESULT)
    }
}

fn pairs(saved: Saved) -> impl DoubleEndedIterator<Item = (Bank, u32)> {
    saved.into_iter().flat_map(|(bank, first, last)| (first..last).step_by(2).map(move |number| (bank, number)))
}

/// # Safety
/// As for `host_call::run`.
unsafe extern "C" fn call_eager_kernel(workspace: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe { host_call::run(workspace) }
}
