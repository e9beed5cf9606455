//! Typed functions as C. What is no operator there becomes a function, with the formula that the CPU uses.

use std::fmt::Write;

use super::text::Definitions;
use crate::ir::{Binary, Category, Comparison, DType, Scalar, Unary};
use crate::kernel::{Function, Reg, Typed};
use crate::opcodes::{Inst, Opcode, Rounding, Tape, expand};
use crate::program::{Elementwise, Fold};

/// The type of a register.
pub fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I64 => "i64",
        DType::F32 => "float",
        DType::F64 => "double",
        _ => unreachable!("no kernel has a register of {dtype}"),
    }
}

/// The type of an element in memory.
pub fn element_type(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "u8" } else { c_type(dtype) }
}

pub fn literal(value: Scalar) -> String {
    match value {
        Scalar::Bool(truth) => truth.to_string(),
        Scalar::I64(number) if number != i64::MIN => format!("(i64){number}"),
        Scalar::I64(_) => format!("(i64){:#x}", value.to_bits()),
        Scalar::F32(number) if number.is_normal() || number == 0.0 => format!("{number:e}f"),
        Scalar::F64(number) if number.is_normal() || number == 0.0 => format!("{number:e}"),
        _ => format!("F{}({:#x})", 8 * value.dtype().size_in_bytes(), value.to_bits()),
    }
}

fn comparison_sign(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Eq => "==",
        Comparison::Ne => "!=",
        Comparison::Lt => "<",
        Comparison::Le => "<=",
    }
}

/// Two values of a fold, joined.
pub fn joined(fold: Fold, dtype: DType, [a, b]: [&str; 2], definitions: &mut Definitions) -> String {
    let function =
        if fold == Fold::Least { Function::Least } else { Function::Map(Elementwise::Binary(fold.binary())) };
    applied(Typed { function, dtype }, [a, b, a], definitions)
}

/// The expression of a function's value. The arguments bind as tightly as names do.
pub fn applied(typed: Typed, args @ [a, b, c]: [&str; 3], definitions: &mut Definitions) -> String {
    let function = match typed.function {
        Function::MulAdd => return format!("fma({a}, {b}, {c})"),
        Function::Least => return format!("{a} < {b} ? {a} : {b}"),
        Function::Map(function) => function,
    };
    let sign = |function| match function {
        Binary::Add => Some("+"),
        Binary::Sub => Some("-"),
        Binary::Mul => Some("*"),
        Binary::Div => Some("/"),
        Binary::And | Binary::BitAnd => Some("&"),
        Binary::Or => Some("|"),
        Binary::Xor => Some("^"),
        _ => None,
    };
    match (function, typed.dtype.category()) {
        (Elementwise::Select, _) => format!("{a} ? {b} : {c}"),
        (Elementwise::Compare(comparison), _) => format!("{a} {} {b}", comparison_sign(comparison)),
        (Elementwise::Cast(to), _) if to.is_float() => format!("({}){a}", c_type(to)),
        (Elementwise::Unary(Unary::Not), _) => format!("!{a}"),
        (Elementwise::Unary(Unary::Neg), Category::Float) => format!("-{a}"),
        (Elementwise::Unary(Unary::Abs), Category::Float) => format!("fabs({a})"),
        (Elementwise::Binary(Binary::ShiftRight), _) => format!("(i64)((u64){a} >> ({b} & 63))"),
        // Only arithmetic without a sign may wrap.
        (Elementwise::Binary(function), Category::Integer) if let Some(sign) = sign(function) => {
            format!("(i64)((u64){a} {sign} (u64){b})")
        }
        (Elementwise::Binary(function), _) if let Some(sign) = sign(function) => format!("{a} {sign} {b}"),
        _ => {
            let order =
                if let Elementwise::Derivative(_, order) = function { format!("_{order}") } else { String::new() };
            let name = format!("{}{order}_{}", function.name(), typed.dtype);
            definitions.entry(name.clone()).or_insert_with(|| definition(&name, typed, function));
            format!("{name}({})", args[..typed.function.arity()].join(", "))
        }
    }
}

fn definition(name: &str, typed: Typed, function: Elementwise) -> String {
    let body = match (function, typed.dtype) {
        // As Rust's `as`: NaN is 0, and what is out of range is the nearest end.
        (Elementwise::Cast(_), _) => "const i64 most = 0x7fffffffffffffff;
            return a != a ? 0 : a >= (float)most ? most : a <= -(float)most ? -most - 1 : (i64)a;"
            .into(),
        (Elementwise::Binary(Binary::Remainder), DType::I64) => "const i64 rest = b == 0 || b == -1 ? 0 : a % b;
            return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;"
            .into(),
        (Elementwise::Binary(Binary::Pow), DType::I64) => "u64 power = b >= 0 || a == 1 || a == -1, square = a;
            for (u64 bits = b < 0 ? -(u64)b : (u64)b; bits != 0; bits >>= 1, square *= square) {
                if (bits & 1) power *= square;
            }
            return (i64)power;"
            .into(),
        _ => Formula::of(typed),
    };
    let parameters = ["a", "b"].map(|parameter| format!("{} {parameter}", c_type(typed.dtype)));
    format!(
        "FUNCTION {} {name}({}) {{\n{body}\n}}",
        c_type(typed.result()),
        parameters[..typed.function.arity()].join(", ")
    )
}

/// How a register of a formula is held. Opcodes do not tell them apart, but a C compiler does better if it knows.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Float,
    Bits,
    Mask,
    Constant(u64),
}

impl From<DType> for Held {
    fn from(dtype: DType) -> Self {
        match dtype.category() {
            Category::Bool => Self::Mask,
            Category::Integer => Self::Bits,
            Category::Float | Category::Complex => Self::Float,
        }
    }
}

struct Formula {
    /// The bits of a register.
    width: usize,
    held: Vec<Held>,
}

impl Formula {
    /// The statements of a function of `a`, and perhaps of `b`.
    fn of(typed: Typed) -> String {
        let tape = Tape { insts: Default::default(), is_wide: typed.dtype != DType::F32 };
        let parameter = |place| tape.push(Inst::Load { place, index: None, dtype: typed.dtype });
        let (a, b) = (parameter(0), parameter(typed.function.arity() as u32 - 1));
        let result = expand(typed, [a, b, a]).reg;

        let (mut formula, mut text) = (Self { width: if tape.is_wide { 64 } else { 32 }, held: vec![] }, String::new());
        for (reg, &inst) in tape.insts.borrow().iter().enumerate() {
            let (held, value) = match inst {
                Inst::Const(bits) => (Held::Constant(bits), None),
                Inst::Load { place, dtype, .. } => (dtype.into(), Some(["a", "b"][place as usize].to_string())),
                Inst::Apply(opcode, args) => {
                    let (held, value) = formula.applied(opcode, args);
                    (held, Some(value))
                }
                _ => unreachable!("a formula only computes"),
            };
            if let Some(value) = value {
                _ = writeln!(text, "const {} r{reg} = {value};", formula.type_of(held));
            }
            formula.held.push(held);
        }
        format!("{text}return {};", formula.read(result, typed.result().into()))
    }

    fn type_of(&self, held: Held) -> &'static str {
        match (held, self.width) {
            (Held::Mask, _) => "bool",
            (Held::Float, 32) => "float",
            (Held::Float, _) => "double",
            (_, 32) => "u32",
            _ => "u64",
        }
    }

    fn read(&self, reg: Reg, wanted: Held) -> String {
        let width = self.width;
        let bits = match self.held[reg as usize] {
            held if held == wanted => return format!("r{reg}"),
            Held::Constant(bits) if wanted == Held::Mask => return (bits != 0).to_string(),
            Held::Constant(bits) => format!("(u{width}){bits:#x}"),
            Held::Float => format!("U{width}(r{reg})"),
            Held::Mask => format!("(0 - (u{width})r{reg})"),
            Held::Bits => format!("r{reg}"),
        };
        match wanted {
            Held::Float => format!("F{width}({bits})"),
            Held::Mask => format!("((i{width}){bits} < 0)"),
            _ => bits,
        }
    }

    fn are_masks(&self, regs: &[Reg]) -> bool {
        let all_ones = u64::MAX >> (64 - self.width);
        regs.iter()
            .all(|&reg| [Held::Mask, Held::Constant(0), Held::Constant(all_ones)].contains(&self.held[reg as usize]))
    }

    fn applied(&self, opcode: Opcode, args: [Reg; 3]) -> (Held, String) {
        let [[x, y, z], [i, j, _], [p, q, _]] =
            [Held::Float, Held::Bits, Held::Mask].map(|held| args.map(|reg| self.read(reg, held)));
        let bitwise = |sign: &str| match self.are_masks(&args[..2]) {
            true => (Held::Mask, format!("{p} {sign} {q}")),
            false => (Held::Bits, format!("{i} {sign} {j}")),
        };
        match opcode {
            Opcode::Add => (Held::Float, format!("{x} + {y}")),
            Opcode::Sub => (Held::Float, format!("{x} - {y}")),
            Opcode::Mul => (Held::Float, format!("{x} * {y}")),
            Opcode::Div => (Held::Float, format!("{x} / {y}")),
            Opcode::MulAdd => (Held::Float, format!("fma({x}, {y}, {z})")),
            Opcode::Sqrt => (Held::Float, format!("sqrt({x})")),
            Opcode::Round(Rounding::ToEven) => (Held::Float, format!("rint({x})")),
            Opcode::Round(Rounding::Down) => (Held::Float, format!("floor({x})")),
            Opcode::Round(Rounding::Up) => (Held::Float, format!("ceil({x})")),
            Opcode::Round(Rounding::ToZero) => (Held::Float, format!("trunc({x})")),
            Opcode::Min => (Held::Float, format!("{x} < {y} ? {x} : {y}")),
            Opcode::Max => (Held::Float, format!("{x} > {y} ? {x} : {y}")),
            Opcode::Compare(comparison) => (Held::Mask, format!("{x} {} {y}", comparison_sign(comparison))),
            Opcode::Select => {
                let has_float = args[1..].iter().any(|&reg| self.held[reg as usize] == Held::Float);
                let held = if self.are_masks(&args[1..]) {
                    Held::Mask
                } else if has_float {
                    Held::Float
                } else {
                    Held::Bits
                };
                (held, format!("{p} ? {} : {}", self.read(args[1], held), self.read(args[2], held)))
            }
            Opcode::And => bitwise("&"),
            Opcode::Or => bitwise("|"),
            Opcode::Xor => bitwise("^"),
            Opcode::AddBits => (Held::Bits, format!("{i} + {j}")),
            Opcode::SubBits => (Held::Bits, format!("{i} - {j}")),
            Opcode::MulHalves => (Held::Bits, format!("(u64)(u32){i} * (u32){j}")),
            Opcode::ShiftLeft(count) => (Held::Bits, format!("{i} << {count}")),
            Opcode::ShiftRight(count) => (Held::Bits, format!("{i} >> {count}")),
            Opcode::EqualIntegers => (Held::Mask, format!("{i} == {j}")),
            Opcode::GreaterInteger => (Held::Mask, format!("(i{0}){i} > (i{0}){j}", self.width)),
            // The rare arguments go to the device's own function, which for an angle or `lgamma` has the same name.
            Opcode::SlowPath(Elementwise::Binary(Binary::Remainder), _) => {
                let rest = format!("fmod({x}, {z})");
                let has_other_sign = format!("{rest} != 0 && ({rest} < 0) != ({z} < 0)");
                (Held::Float, format!("!{q} ? {z} : {has_other_sign} ? {rest} + {z} : {rest}"))
            }
            Opcode::SlowPath(function, _) => (Held::Float, format!("{q} ? {}({x}) : {z}", function.name())),
            Opcode::Call(function, _) => unreachable!("{function:?} runs on the host"),
        }
    }
}
