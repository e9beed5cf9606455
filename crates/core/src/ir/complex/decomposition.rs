//! Short programs of real primitives, and the notation in which they are written.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use smallvec::{SmallVec, smallvec};

use crate::error::Result;
use crate::ir::dtype::DType;
use crate::ir::element::Scalar;
use crate::ir::infer::{Type, TypeRef, Types};
use crate::ir::primitive::{Binary, Comparison, Primitive, Unary};

/// From the parts of a primitive's operands to those of its results. Values are numbered as they are defined.
#[derive(Default)]
pub struct Decomposition {
    types: Vec<Type>,
    steps: Vec<Step>,
    outputs: SmallVec<[usize; 2]>,
}

struct Step {
    primitive: Primitive,
    operands: SmallVec<[usize; 3]>,
    results: usize,
}

impl Decomposition {
    /// `apply` runs one primitive, whose results have the given types. It is handed a value at its last use.
    pub fn follow<V: Clone, R: IntoIterator<Item = V>>(
        &self,
        inputs: impl IntoIterator<Item = V>,
        mut apply: impl FnMut(&Primitive, SmallVec<[V; 3]>, &[Type]) -> Result<R>,
    ) -> Result<SmallVec<[V; 3]>> {
        let mut uses: SmallVec<[usize; 16]> = smallvec![0; self.types.len()];
        for &id in self.steps.iter().flat_map(|step| &step.operands).chain(&self.outputs) {
            uses[id] += 1;
        }
        let mut read = |values: &mut [Option<V>], ids: &[usize]| {
            let read_one = |&id: &usize| {
                uses[id] -= 1;
                if uses[id] == 0 { values[id].take() } else { values[id].clone() }.expect("it was defined earlier")
            };
            ids.iter().map(read_one).collect()
        };
        let mut values = Vec::with_capacity(self.types.len());
        values.extend(inputs.into_iter().map(Some));
        for Step { primitive, operands, results } in &self.steps {
            let types = &self.types[values.len()..][..*results];
            let results = apply(primitive, read(&mut values, operands), types)?;
            values.extend(results.into_iter().map(Some));
        }
        Ok(read(&mut values, &self.outputs))
    }
}

pub(super) struct Writer {
    /// The dtype of the parts, and so of plain numbers in a formula.
    pub float: DType,
    pub decomposition: RefCell<Decomposition>,
}

/// A value of a decomposition that is being written: a part, or a mask or index beside the parts.
#[derive(Clone, Copy)]
pub(super) struct Real<'a> {
    pub writer: &'a Writer,
    id: usize,
}

pub(super) type Reals<'a> = SmallVec<[Real<'a>; 2]>;

impl Writer {
    /// All inputs come before the first step.
    pub fn input(&self, ty: Type) -> Real<'_> {
        let types = &mut self.decomposition.borrow_mut().types;
        types.push(ty);
        Real { writer: self, id: types.len() - 1 }
    }

    pub fn apply_all(&self, primitive: Primitive, args: &[Real]) -> Reals<'_> {
        let Decomposition { types, steps, .. } = &mut *self.decomposition.borrow_mut();
        let results: Types = {
            let operands: SmallVec<[TypeRef; 3]> = args.iter().map(|arg| types[arg.id].by_ref()).collect();
            primitive.infer(&operands).expect("the parts fit where the whole did")
        };
        let first = types.len();
        steps.push(Step { primitive, operands: args.iter().map(|arg| arg.id).collect(), results: results.len() });
        types.extend(results);
        (first..types.len()).map(|id| Real { writer: self, id }).collect()
    }

    pub fn apply(&self, primitive: Primitive, args: &[Real]) -> Real<'_> {
        self.apply_all(primitive, args)[0]
    }

    pub fn finish(&self, outputs: &[Real]) -> Decomposition {
        Decomposition { outputs: outputs.iter().map(|output| output.id).collect(), ..self.decomposition.take() }
    }
}

/// A value, or a plain number.
pub(super) trait Term<'a> {
    fn written(self, writer: &'a Writer) -> Real<'a>;
}

impl<'a> Term<'a> for Real<'a> {
    fn written(self, _: &'a Writer) -> Self {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn written(self, writer: &'a Writer) -> Real<'a> {
        writer.apply(Primitive::Full(Scalar::F64(self).cast(writer.float), smallvec![]), &[])
    }
}

macro_rules! unary_methods {
    ($($name:ident $function:ident),*) => {$(
        pub fn $name(self) -> Self {
            self.writer.apply(Primitive::Unary(Unary::$function), &[self])
        }
    )*};
}

macro_rules! binary_methods {
    ($($name:ident $Kind:ident $function:expr),*) => {$(
        pub fn $name(self, other: impl Term<'a>) -> Self {
            self.writer.apply(Primitive::$Kind($function), &[self, other.written(self.writer)])
        }
    )*};
}

impl<'a> Real<'a> {
    unary_methods!(abs Abs, sqrt Sqrt, exp Exp, exp2 Exp2, expm1 Expm1, log Log, log1p Log1p, floor_pow2 FloorPow2);
    unary_methods!(square Square, sin Sin, cos Cos, tan Tan, sinh Sinh, cosh Cosh, asinh Asinh);
    binary_methods!(max Binary Binary::Maximum, min Binary Binary::Minimum);
    binary_methods!(hypot Binary Binary::Hypot, atan2 Binary Binary::Atan2);
    binary_methods!(equals Compare Comparison::Eq, is_below Compare Comparison::Lt);

    pub fn ty(self) -> Type {
        self.writer.decomposition.borrow().types[self.id].clone()
    }

    pub fn binary(self, function: Binary, other: impl Term<'a>) -> Self {
        self.writer.apply(Primitive::Binary(function), &[self, other.written(self.writer)])
    }

    pub fn if_else(self, then: impl Term<'a>, otherwise: impl Term<'a>) -> Self {
        self.writer.apply(Primitive::Select, &[self, then.written(self.writer), otherwise.written(self.writer)])
    }

    /// `numerator` over this.
    pub fn dividing(self, numerator: f64) -> Self {
        numerator.written(self.writer) / self
    }

    /// Brought into `-bound..=bound`.
    pub fn within(self, bound: f64) -> Self {
        self.max(-bound).min(bound)
    }

    /// Negated where `other` is negative or -0.
    pub fn times_sign_of(self, other: Self) -> Self {
        (other + other.dividing(1.0)).is_below(0.0).if_else(-self, self)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $function:ident),*) => {$(
        impl<'a, T: Term<'a>> $Trait<T> for Real<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$function, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.writer.apply(Primitive::Unary(Unary::Neg), &[self])
    }
}
