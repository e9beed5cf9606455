//! The instructions that are emitted, each as its 32 bits. A test holds every form against `objdump`.
//!
//! Sizes are in bytes. A function that gives an `Option` gives `None` if its number does not fit.

use crate::cpu::emit::Vector;

/// One of the registers `x0` to `x30`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct General(pub u32);

/// Number 31 is one or the other, depending on the instruction.
pub const STACK: General = General(31);
pub const ZERO: General = General(31);

/// A bit field of `width` bits, if the number fits it with its sign.
fn signed(number: isize, width: u32) -> Option<u32> {
    let limit = 1 << (width - 1);
    (-limit..limit).contains(&number).then_some(number as u32 & ((1 << width) - 1))
}

fn with_generals(bits: u32, to: General, a: General, b: General) -> u32 {
    bits | b.0 << 16 | a.0 << 5 | to.0
}

fn with_vectors(bits: u32, to: Vector, a: Vector, b: Vector) -> u32 {
    bits | (b << 16 | a << 5 | to) as u32
}

// Jumps, by a distance in bytes from the jump itself.

#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0,
    Unequal = 1,
    /// These two compare without sign.
    NotBelow = 2,
    Below = 3,
}

impl Condition {
    pub fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::NotBelow => Self::Below,
            Self::Below => Self::NotBelow,
        }
    }
}

pub const RETURN: u32 = 0xD65F_03C0;

pub fn jump(distance: isize) -> Option<u32> {
    Some(0x1400_0000 | signed(distance / 4, 26)?)
}

pub fn jump_if(condition: Condition, distance: isize) -> Option<u32> {
    Some(0x5400_0000 | signed(distance / 4, 19)? << 5 | condition as u32)
}

pub fn call(distance: isize) -> Option<u32> {
    Some(0x9400_0000 | signed(distance / 4, 26)?)
}

pub fn call_address(address: General) -> u32 {
    0xD63F_0000 | address.0 << 5
}

// General registers.

/// Sets a register, 16 bits at a time.
pub fn set(to: General, value: i64) -> impl Iterator<Item = u32> {
    let (movz, movn, movk) = (0xD280_0000, 0x9280_0000, 0xF280_0000);
    let (first, background) = if value < 0 { (movn, 0xFFFF) } else { (movz, 0) };
    let part = move |at: u32| u32::from((value >> (16 * at)) as u16);
    let others = (1..4).filter(move |&at| part(at) != background).map(move |at| movk | at << 21 | part(at) << 5);
    [first | (part(0) ^ background) << 5].into_iter().chain(others).map(move |bits| bits | to.0)
}

/// The number's magnitude must have 12 bits, or 12 bits above as many zeros.
pub fn add_number(to: General, from: General, number: isize) -> Option<u32> {
    let field = match number.unsigned_abs() {
        low @ ..0x1000 => low,
        high if high & !0xFF_F000 == 0 => 0x1000 | high >> 12,
        _ => return None,
    };
    Some(if number < 0 { 0xD100_0000 } else { 0x9100_0000 } | (field as u32) << 10 | from.0 << 5 | to.0)
}

pub fn add(to: General, a: General, b: General) -> u32 {
    with_generals(0x8B00_0000, to, a, b)
}

/// `a * b + addend`.
pub fn multiply_add(to: General, a: General, b: General, addend: General) -> u32 {
    with_generals(0x9B00_0000 | addend.0 << 10, to, a, b)
}

/// Subtracts 1, and compares the result with 0.
pub fn decrement(register: General) -> u32 {
    0xF100_0400 | register.0 << 5 | register.0
}

/// Compares `a` with `b << shift`.
pub fn compare(a: General, b: General, shift: usize) -> u32 {
    with_generals(0xEB00_0000 | (shift as u32) << 10, ZERO, a, b)
}

// Memory.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Store = 0,
    Load = 1 << 22,
}

/// What a load or store moves.
#[derive(Clone, Copy)]
pub enum Data {
    Word(General),
    Byte(General),
    /// This many bytes at the start of a vector: 1, 2, 4, 8 or 16. A load clears the others.
    Start(Vector, usize),
    /// Nothing: loading it asks for a cache line.
    Hint,
}

impl Data {
    pub fn size(self) -> usize {
        match self {
            Self::Word(_) | Self::Hint => 8,
            Self::Byte(_) => 1,
            Self::Start(_, size) => size,
        }
    }
}

/// The offset must be within 256 bytes, or else a multiple of the size, from 0 to 4,095 times.
pub fn transfer(direction: Direction, data: Data, base: General, offset: isize) -> Option<u32> {
    let bits = match data {
        Data::Word(register) => 0xF800_0000 | direction as u32 | register.0,
        Data::Byte(register) => 0x3800_0000 | direction as u32 | register.0,
        Data::Start(vector, 16) => 0x3C80_0000 | direction as u32 | vector as u32,
        Data::Start(vector, size) => 0x3C00_0000 | size.ilog2() << 30 | direction as u32 | vector as u32,
        Data::Hint => 0xF880_0000,
    };
    let size = data.size() as isize;
    let is_scaled = offset % size == 0 && (0..0x1000).contains(&(offset / size));
    let field = if is_scaled { 1 << 24 | ((offset / size) as u32) << 10 } else { signed(offset, 9)? << 12 };
    Some(bits | field | base.0 << 5)
}

/// Moves one lane of 1, 4 or 8 bytes, and leaves the others as they are.
pub fn transfer_lane(direction: Direction, vector: Vector, size: usize, lane: usize, address: General) -> u32 {
    let bits = match size {
        1 => 0x0D00_0000,
        4 => 0x0D00_8000,
        _ => 0x0D00_8400,
    };
    let byte = (lane * size) as u32;
    bits | direction as u32 | (byte / 8) << 30 | (byte % 8) << 10 | address.0 << 5 | vector as u32
}

/// The registers that go onto the stack in pairs, which keeps it aligned.
#[derive(Clone, Copy)]
pub enum Bank {
    Generals,
    LowHalves,
    Vectors,
}

/// Pushes or pops the register with this number and the next.
pub fn stack_pair(direction: Direction, bank: Bank, first: u32) -> u32 {
    let bits = match bank {
        Bank::Generals => 0xA800_0000,
        Bank::LowHalves => 0x6C00_0000,
        Bank::Vectors => 0xAC00_0000,
    };
    let (down_before, up_after) = (0x01BF_0000, 0x0081_0000);
    let step = if direction == Direction::Store { down_before } else { up_after };
    bits | step | direction as u32 | (first + 1) << 10 | STACK.0 << 5 | first
}

// Vectors.

/// An instruction on whole vectors, for lanes of 32 and of 64 bits.
#[derive(Clone, Copy)]
pub struct Operation([u32; 2]);

const fn by_lane(bits: u32) -> Operation {
    Operation([bits, bits | 1 << 22])
}

const fn for_any_lanes(bits: u32) -> Operation {
    Operation([bits; 2])
}

pub const FADD: Operation = by_lane(0x4E20_D400);
pub const FSUB: Operation = by_lane(0x4EA0_D400);
pub const FMUL: Operation = by_lane(0x6E20_DC00);
pub const FDIV: Operation = by_lane(0x6E20_FC00);
pub const FMLA: Operation = by_lane(0x4E20_CC00);
/// Takes the first lane of its second factor for all.
pub const FMLA_BY_FIRST: Operation = by_lane(0x4F80_1000);
pub const FCMEQ: Operation = by_lane(0x4E20_E400);
pub const FCMGE: Operation = by_lane(0x6E20_E400);
pub const FCMGT: Operation = by_lane(0x6EA0_E400);
pub const ADD: Operation = by_lane(0x4EA0_8400);
pub const SUB: Operation = by_lane(0x6EA0_8400);
pub const CMEQ: Operation = by_lane(0x6EA0_8C00);
pub const CMGT: Operation = by_lane(0x4EA0_3400);
pub const AND: Operation = for_any_lanes(0x4E20_1C00);
pub const ORR: Operation = for_any_lanes(0x4EA0_1C00);
pub const EOR: Operation = for_any_lanes(0x6E20_1C00);
/// `to = if to { a } else { b }`, bit by bit.
pub const BSL: Operation = for_any_lanes(0x6E60_1C00);
/// `if b { to = a }`, and `if !b { to = a }`.
pub const BIT: Operation = for_any_lanes(0x6EA0_1C00);
pub const BIF: Operation = for_any_lanes(0x6EE0_1C00);
/// Two lanes of 32 bits to their products of 64.
pub const UMULL: Operation = for_any_lanes(0x2EA0_C000);
/// The high half of `a`, and then the low half of `b`.
pub const EXT_HALF: Operation = for_any_lanes(0x6E00_4000);

pub const FSQRT: Operation = by_lane(0x6EA1_F800);
pub const FRINTN: Operation = by_lane(0x4E21_8800);
pub const FRINTM: Operation = by_lane(0x4E21_9800);
pub const FRINTP: Operation = by_lane(0x4EA1_8800);
pub const FRINTZ: Operation = by_lane(0x4EA1_9800);
pub const NEG: Operation = by_lane(0x6EA0_B800);
pub const NOT: Operation = for_any_lanes(0x6E20_5800);
/// Swaps neighbouring lanes of 32 bits.
pub const REV64: Operation = for_any_lanes(0x4EA0_0800);
/// Two `f32`s to `f64`s, and back.
pub const FCVTL: Operation = for_any_lanes(0x0E61_7800);
pub const FCVTN: Operation = for_any_lanes(0x0E61_6800);
/// Gives each lane the first.
pub const DUP_FIRST: Operation = Operation([0x4E04_0400, 0x4E08_0400]);

impl Operation {
    pub fn unary(self, is_wide: bool, to: Vector, from: Vector) -> u32 {
        self.binary(is_wide, to, from, 0)
    }

    pub fn binary(self, is_wide: bool, to: Vector, a: Vector, b: Vector) -> u32 {
        with_vectors(self.0[usize::from(is_wide)], to, a, b)
    }
}

/// The count is below the lane's bits.
pub fn shift_left(size: usize, to: Vector, from: Vector, count: u8) -> u32 {
    with_vectors(0x4F00_5400, to, from, 8 * size + usize::from(count))
}

/// The count is not 0.
pub fn shift_right(size: usize, to: Vector, from: Vector, count: u8) -> u32 {
    with_vectors(0x6F00_0400, to, from, 16 * size - usize::from(count))
}

/// Extends the integers of this size in the low half with zeros, to twice the size.
pub fn widen(size: usize, to: Vector, from: Vector) -> u32 {
    with_vectors(0x2F00_A400, to, from, 8 * size)
}

/// Cuts integers of twice this size down to it, into the low half.
pub fn narrow(size: usize, to: Vector, from: Vector) -> u32 {
    with_vectors(0x0E21_2800 | size.ilog2() << 22, to, from, 0)
}

/// Copies half 0 or 1 of a vector.
pub fn extract(to: General, from: Vector, half: usize) -> u32 {
    0x4E08_3C00 | (half << 20 | from << 5) as u32 | to.0
}
