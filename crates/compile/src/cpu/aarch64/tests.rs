//! The encoder against `objdump`, on any processor. On ARM also the calling convention, and long jumps.

use super::assembler::pointer_register;
use super::encode::Direction::{Load, Store};
use super::encode::*;

/// Each form of instruction, with fields at their limits, and what it should mean. Jumps show their targets.
fn forms() -> Vec<(u32, String)> {
    let (a, b, c) = (General(30), General(17), General(3));
    let memory = |direction, data, offset| transfer(direction, data, b, offset).unwrap();
    let mut forms: Vec<(u32, String)> = [
        (jump((1 << 27) - 4).unwrap(), "b 0x7fffffc"),
        (jump(-4).unwrap(), "b 0x0"),
        (call(-8).unwrap(), "bl 0x0"),
        (jump_if(Condition::Equal, -12).unwrap(), "b.eq 0x0"),
        (jump_if(Condition::Equal.opposite(), (1 << 20) - 4).unwrap(), "b.ne 0x10000c"),
        (jump_if(Condition::NotBelow, 0).unwrap(), "b.cs 0x14"),
        (jump_if(Condition::NotBelow.opposite(), 8).unwrap(), "b.cc 0x20"),
        (call_address(b), "blr x17"),
        (RETURN, "ret"),
        (add_number(a, STACK, 0).unwrap(), "mov x30, sp"),
        (add_number(a, b, 0xFFF).unwrap(), "add x30, x17, #0xfff"),
        (add_number(a, b, -0xFF_F000).unwrap(), "sub x30, x17, #0xfff, lsl #12"),
        (add(a, b, c), "add x30, x17, x3"),
        (multiply_add(a, b, c, General(28)), "madd x30, x17, x3, x28"),
        (decrement(b), "subs x17, x17, #0x1"),
        (compare(a, b, 0), "cmp x30, x17"),
        (compare(ZERO, b, 48), "cmp xzr, x17, lsl #48"),
        (memory(Load, Data::Word(a), 32_760), "ldr x30, [x17, #32760]"),
        (memory(Store, Data::Word(a), -256), "stur x30, [x17, #-256]"),
        (memory(Load, Data::Byte(a), 4095), "ldrb w30, [x17, #4095]"),
        (memory(Load, Data::Byte(a), -1), "ldurb w30, [x17, #-1]"),
        (memory(Load, Data::Start(31, 1), 7), "ldr b31, [x17, #7]"),
        (memory(Store, Data::Start(31, 2), 255), "stur h31, [x17, #255]"),
        (memory(Store, Data::Start(31, 4), 12), "str s31, [x17, #12]"),
        (memory(Load, Data::Start(31, 8), 4), "ldur d31, [x17, #4]"),
        (memory(Load, Data::Start(31, 16), 65_520), "ldr q31, [x17, #65520]"),
        (memory(Store, Data::Start(31, 16), 8), "stur q31, [x17, #8]"),
        (memory(Load, Data::Hint, 4096), "prfm pldl1keep, [x17, #4096]"),
        (memory(Load, Data::Hint, -4), "prfum pldl1keep, [x17, #-4]"),
        (transfer_lane(Load, 31, 1, 3, b), "ld1 {v31.b}[3], [x17]"),
        (transfer_lane(Store, 31, 4, 1, b), "st1 {v31.s}[1], [x17]"),
        (transfer_lane(Load, 31, 4, 2, b), "ld1 {v31.s}[2], [x17]"),
        (transfer_lane(Store, 31, 8, 1, b), "st1 {v31.d}[1], [x17]"),
        (stack_pair(Store, Bank::Generals, 29), "stp x29, x30, [sp, #-16]!"),
        (stack_pair(Load, Bank::Generals, 29), "ldp x29, x30, [sp], #16"),
        (stack_pair(Store, Bank::LowHalves, 8), "stp d8, d9, [sp, #-16]!"),
        (stack_pair(Load, Bank::LowHalves, 14), "ldp d14, d15, [sp], #16"),
        (stack_pair(Store, Bank::Vectors, 0), "stp q0, q1, [sp, #-32]!"),
        (stack_pair(Load, Bank::Vectors, 30), "ldp q30, q31, [sp], #32"),
        (FMLA_BY_FIRST.binary(false, 1, 18, 31), "fmla v1.4s, v18.4s, v31.s[0]"),
        (FMLA_BY_FIRST.binary(true, 1, 18, 31), "fmla v1.2d, v18.2d, v31.d[0]"),
        (DUP_FIRST.unary(false, 1, 18), "dup v1.4s, v18.s[0]"),
        (DUP_FIRST.unary(true, 1, 18), "dup v1.2d, v18.d[0]"),
        (UMULL.binary(true, 1, 18, 31), "umull v1.2d, v18.2s, v31.2s"),
        (EXT_HALF.binary(true, 1, 18, 31), "ext v1.16b, v18.16b, v31.16b, #8"),
        (NOT.unary(true, 1, 18), "mvn v1.16b, v18.16b"),
        (REV64.unary(false, 1, 18), "rev64 v1.4s, v18.4s"),
        (FCVTL.unary(true, 1, 18), "fcvtl v1.2d, v18.2s"),
        (FCVTN.unary(true, 1, 18), "fcvtn v1.2s, v18.2d"),
        (shift_left(4, 1, 18, 0), "shl v1.4s, v18.4s, #0"),
        (shift_left(8, 1, 18, 63), "shl v1.2d, v18.2d, #63"),
        (shift_right(4, 1, 18, 31), "ushr v1.4s, v18.4s, #31"),
        (shift_right(8, 1, 18, 1), "ushr v1.2d, v18.2d, #1"),
        (widen(1, 1, 18), "uxtl v1.8h, v18.8b"),
        (widen(2, 1, 18), "uxtl v1.4s, v18.4h"),
        (widen(4, 1, 18), "uxtl v1.2d, v18.2s"),
        (narrow(1, 1, 18), "xtn v1.8b, v18.8h"),
        (narrow(2, 1, 18), "xtn v1.4h, v18.4s"),
        (narrow(4, 1, 18), "xtn v1.2s, v18.2d"),
        (extract(a, 31, 0), "mov x30, v31.d[0]"),
        (extract(a, 31, 1), "mov x30, v31.d[1]"),
    ]
    .map(|(bits, text)| (bits, text.into()))
    .into();

    let numbers = [0x7654_0000_0123_FFFF, -0x1_0000_0008].into_iter().flat_map(|number| set(b, number));
    let texts = [
        "mov x17, #0xffff",
        "movk x17, #0x123, lsl #16",
        "movk x17, #0x7654, lsl #48",
        "mov x17, #0xfffffffffffffff8",
        "movk x17, #0xfffe, lsl #32",
    ];
    forms.extend(numbers.zip(texts.map(String::from)));

    macro_rules! named {
        ($($name:ident)*) => { [$(($name, stringify!($name).to_lowercase())),*] };
    }
    for (operation, name) in named!(AND ORR EOR BSL BIT BIF) {
        forms.push((operation.binary(true, 1, 18, 31), format!("{name} v1.16b, v18.16b, v31.16b")));
    }
    for (is_wide, lanes) in [(false, "4s"), (true, "2d")] {
        for (operation, name) in named!(FADD FSUB FMUL FDIV FMLA FCMEQ FCMGE FCMGT ADD SUB CMEQ CMGT) {
            forms.push((operation.binary(is_wide, 1, 18, 31), format!("{name} v1.{lanes}, v18.{lanes}, v31.{lanes}")));
        }
        for (operation, name) in named!(FSQRT FRINTN FRINTM FRINTP FRINTZ NEG) {
            forms.push((operation.unary(is_wide, 1, 18), format!("{name} v1.{lanes}, v18.{lanes}")));
        }
    }
    forms
}

/// `.ci/cross` checks that the listing is what `objdump` prints for these bits.
#[test]
fn each_form_of_instruction_means_what_objdump_says() {
    let listing = include_str!("listing.txt");
    let lines: Vec<_> = forms().iter().map(|(bits, text)| format!("{bits:08x} {text}")).collect();
    assert!(listing.lines().eq(&lines), "the encoder gives\n{}\n", lines.join("\n"));
}

#[test]
fn a_number_that_does_not_fit_has_no_encoding() {
    let x = General(0);
    assert_eq!([jump(1 << 27), call(-(1 << 27) - 4), jump_if(Condition::Equal, 1 << 20)], [None; 3]);
    assert_eq!([0x1001, -0x1001, 1 << 24].map(|number| add_number(x, x, number)), [None; 3]);
    assert_eq!([-257, 264, 65_536].map(|offset| transfer(Load, Data::Start(0, 16), x, offset)), [None; 3]);
}

#[test]
fn no_pointer_takes_the_systems_register_or_the_frames() {
    assert!((0..32).filter_map(pointer_register).all(|General(number)| number != 18 && number < 29));
}

#[cfg(target_arch = "aarch64")]
mod running {
    use super::super::Assembler;
    use crate::cpu::emit::{Assembled, Isa, LINE, Line, Operand, Pages, RESERVED, WORD};

    /// Runs an entry that ends with a requirement. Gives its result and the first word of its workspace, which starts
    /// as 0. Checks that it kept the caller's registers.
    fn run(holds: bool, body: impl FnOnce(&mut Assembler)) -> (u32, u64) {
        let mut isa = Assembler::new();
        let position = isa.enter();
        isa.start_nest(true, RESERVED + WORD);
        body(&mut isa);
        let mask = isa.constant(&|_| if holds { u64::MAX } else { 0 });
        isa.copy(0, Operand::Memory(mask));
        isa.require(0, 2);
        assert!(isa.leave());
        let Assembled { code, pool } = isa.finish();
        let (pages, constants) = (Pages::new(&code).unwrap(), Vec::from_iter(pool.constants));

        let mut workspace = vec![Line::default(); RESERVED / LINE + 8];
        let mut kept: [u64; 18] = std::array::from_fn(|at| at as u64 + 1);
        let (before, mut x0) = (kept, workspace.as_mut_ptr() as usize);
        // SAFETY: the entry touches only its workspace and its constants. `x19` can be no operand, so it is saved here.
        unsafe {
            std::arch::asm!(
                "str x19, [sp, #-16]!", "mov x19, x3", "blr x2", "mov x3, x19", "ldr x19, [sp], #16",
                inout("x0") x0, in("x1") constants.as_ptr(), in("x2") pages.enter(position),
                inout("x3") kept[0], inout("x20") kept[1], inout("x21") kept[2], inout("x22") kept[3],
                inout("x23") kept[4], inout("x24") kept[5], inout("x25") kept[6], inout("x26") kept[7],
                inout("x27") kept[8], inout("x28") kept[9], inout("d8") kept[10], inout("d9") kept[11],
                inout("d10") kept[12], inout("d11") kept[13], inout("d12") kept[14], inout("d13") kept[15],
                inout("d14") kept[16], inout("d15") kept[17],
                clobber_abi("C"),
            );
        }
        assert_eq!(kept, before);
        (x0 as u32, workspace[RESERVED / LINE].0[0])
    }

    #[test]
    fn an_entry_keeps_its_callers_registers_however_it_ends() {
        let overwrite_all = |isa: &mut Assembler| {
            let ones = isa.constant(&|_| u64::MAX);
            for vector in 0..isa.registers() {
                isa.copy(vector, Operand::Memory(ones));
            }
            for stream in 0..32 {
                isa.set_pointer(stream, RESERVED, -1);
            }
        };
        assert_eq!([true, false].map(|holds| run(holds, overwrite_all)), [(0, 0), (1, 0)]);
    }

    #[test]
    fn jumps_reach_across_more_than_a_megabyte() {
        const NOTHING: u32 = 0xD503_201F;
        const STEP: isize = 0x12_3456_789A;
        let long_loop = |isa: &mut Assembler| {
            isa.set_counter(None, 3);
            let top = isa.label();
            isa.set_word(RESERVED, RESERVED, STEP);
            isa.code.extend(NOTHING.to_le_bytes().repeat(300_000));
            isa.count_down(None, top);
        };
        assert_eq!([true, false].map(|holds| run(holds, long_loop)), [(0, 3 * STEP as u64), (1, 3 * STEP as u64)]);
    }
}
