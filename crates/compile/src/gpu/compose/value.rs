//! A view of a program under construction, with the operations of a tensor, so that methods read like formulas.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Sub};
use std::rc::Rc;

use crate::eager::Array;
use crate::error::Result;
use crate::import::{Bound, Builder, RegionCall};
use crate::ir::{Binary, Comparison, Cumulative, DType, Dims, Primitive, Reduction, Scalar, Type, Unary, View, sizes};
use crate::program::{Access, Args, Axis, RegionKind, Role};

/// Operands have one rank, or none, and broadcast.
#[derive(Clone)]
pub struct Value {
    builder: Rc<RefCell<Builder>>,
    pub view: Access,
}

/// Adds what `write` makes of some views to a program.
pub fn write_with(
    builder: &mut Builder,
    args: &[Access],
    write: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
) -> Result<Vec<Access>> {
    let shared = Rc::new(RefCell::new(builder.nested()));
    std::mem::swap(builder, &mut shared.borrow_mut());
    let results = write(args.iter().map(|view| Value { builder: shared.clone(), view: view.clone() }).collect());
    std::mem::swap(builder, &mut shared.borrow_mut());
    Ok(results?.into_iter().map(|result| result.view).collect())
}

type Method<'a> = &'a dyn Fn(&[Value]) -> Result<Vec<Value>>;

/// What a method gives, unless it has been written for these operands already.
pub fn once(builder: &mut Builder, primitive: &Primitive, args: &[Access], method: Method) -> Result<Vec<Access>> {
    let key = (builder.scope, primitive.clone(), Args::from(args));
    if let Some(results) = builder.composed.get(&key) {
        return Ok(results.clone());
    }
    let results = write_with(builder, args, |args| method(&args))?;
    builder.composed.insert(key, results.clone());
    Ok(results)
}

fn array<const N: usize>(mut values: impl Iterator<Item = Value>) -> [Value; N] {
    std::array::from_fn(|_| values.next().expect("there is a value for each place"))
}

/// Runs `step` on the carries and on each entry of the stacks. It gives the last carries, and the other results of the
/// steps, stacked. Those have the types of `entries`.
pub fn scan<const C: usize, const S: usize, const E: usize>(
    carries: [Value; C],
    stacks: [Value; S],
    entries: [&Value; E],
    step: impl FnOnce([Value; C], [Value; S]) -> ([Value; C], [Value; E]),
) -> Result<([Value; C], [Value; E])> {
    let length = stacks[0].size(0);
    if length == 1 {
        let (carries, entries) = step(carries, stacks.map(|stack| stack.at(0, 0)));
        return Ok((carries, entries.map(|entry| entry.unsqueeze(0))));
    }
    let types: Vec<Type> = carries.iter().chain(entries).map(|x| Type::new(x.dtype(), sizes(&x.shape()))).collect();
    let shapes = carries.each_ref().map(Value::shape);
    let results = stacks[0].build(|outer| {
        let mut call = RegionCall::new(outer, RegionKind::Scan { length, reverse: false });
        let roles = carries.iter().map(|x| (x, Role::Carry)).chain(stacks.iter().map(|x| (x, Role::Stacked)));
        let passed: Vec<_> = roles.map(|(x, role)| call.pass(&x.view, role)).collect();
        let mut body = call.body();
        let inputs = call.inputs(&mut body, &passed)?;
        let inputs = call.inside(&mut body, inputs)?;
        let outputs = write_with(&mut body.builder, &inputs, |inputs| {
            let mut inputs = inputs.into_iter();
            let (next, entries) = step(array(&mut inputs), array(&mut inputs));
            Ok(next.iter().zip(&shapes).map(|(carry, shape)| carry.expand(shape)).chain(entries).collect())
        })?;
        call.finish(body, outputs.into_iter().map(Bound::Inner).collect())?;
        call.results(0, &types)
    })?;
    let mut results = results.into_iter().map(|view| stacks[0].with(view));
    Ok((array(&mut results), array(&mut results)))
}

/// What only looks at the same elements in another way.
impl Value {
    pub fn build<T>(&self, add: impl FnOnce(&mut Builder) -> T) -> T {
        add(&mut self.builder.borrow_mut())
    }

    /// Another view of the same program.
    pub fn with(&self, view: Access) -> Self {
        Self { builder: self.builder.clone(), view }
    }

    pub fn made(&self, add: impl FnOnce(&mut Builder) -> Access) -> Self {
        self.with(self.build(add))
    }

    pub fn dtype(&self) -> DType {
        self.builder.borrow().program.dtype(&self.view)
    }

    pub fn shape(&self) -> Dims {
        self.view.shape()
    }

    pub fn size(&self, dim: usize) -> usize {
        self.view.axes[dim].size
    }

    pub fn last(&self) -> usize {
        self.view.axes.len() - 1
    }

    pub fn expand(&self, shape: &[usize]) -> Self {
        self.with(self.view.expand(shape))
    }

    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        self.with(self.view.narrow(dim, start, len))
    }

    /// One entry along a dimension, without it.
    pub fn at(&self, dim: usize, entry: usize) -> Self {
        let mut view = self.view.narrow(dim, entry, 1);
        view.axes.remove(dim);
        self.with(view)
    }

    pub fn unsqueeze(&self, dim: usize) -> Self {
        let mut view = self.view.clone();
        view.axes.insert(dim, Axis::broadcast(1));
        self.with(view)
    }

    pub fn moved(&self, from: usize, to: usize) -> Self {
        self.with(self.view.with_axis_moved(from, to))
    }

    pub fn flip(&self, dim: usize) -> Self {
        let (mut view, axis) = (self.view.clone(), self.view.axes[dim]);
        view.advance(axis, axis.size - 1);
        view.axes[dim] = axis.strided(axis.size, -1);
        self.with(view)
    }

    /// With these sizes in place of its last `count` dimensions.
    pub fn reshape_last(&self, count: usize, last: &[usize]) -> Self {
        let shape = [&self.shape()[..self.view.axes.len() - count], last].concat();
        self.made(|builder| builder.view(&self.view, &View::Reshape(sizes(&shape).into())))
    }
}

/// What makes new elements.
impl Value {
    /// A number of its dtype.
    pub fn number(&self, value: f64) -> Self {
        let value = Scalar::F64(value).cast(self.dtype());
        self.made(|builder| builder.full(value, &[]))
    }

    /// Numbers that are known now.
    pub fn table(&self, values: &[Scalar], dtype: DType, shape: &[usize]) -> Result<Self> {
        let array = Array::from_scalars(values, dtype, shape);
        self.build(|builder| builder.constant(&array)).map(|view| self.with(view))
    }

    /// 0, 1, 2 and so on.
    pub fn arange(&self, count: usize) -> Self {
        self.made(|builder| builder.positions(DType::I64, &[count], 0))
    }

    /// The index of each element along a dimension. The other dimensions have size 1.
    pub fn positions(&self, dim: usize) -> Self {
        let shape: Dims = (0..=self.last()).map(|at| if at == dim { self.size(dim) } else { 1 }).collect();
        self.made(|builder| builder.positions(DType::I64, &shape, dim))
    }

    fn broadcast<const N: usize>(values: [&Self; N]) -> [Access; N] {
        let rank = values.iter().map(|value| value.view.axes.len()).max().unwrap_or(0);
        let size = |dim: usize| values.iter().filter_map(|value| Some(value.view.axes.get(dim)?.size)).max();
        let shape: Dims = (0..rank).filter_map(size).collect();
        values.map(|value| value.view.expand(&shape))
    }

    pub fn unary(&self, function: Unary) -> Self {
        self.made(|builder| builder.unary(function, &self.view))
    }

    pub fn binary(&self, function: Binary, other: &Self) -> Self {
        let [a, b] = Self::broadcast([self, other]);
        self.made(|builder| builder.binary(function, &a, &b))
    }

    fn compare(&self, comparison: Comparison, other: &Self) -> Self {
        let [a, b] = Self::broadcast([self, other]);
        self.made(|builder| builder.compare(comparison, &a, &b))
    }

    pub fn lt(&self, other: &Self) -> Self {
        self.compare(Comparison::Lt, other)
    }

    pub fn le(&self, other: &Self) -> Self {
        self.compare(Comparison::Le, other)
    }

    pub fn equal(&self, other: &Self) -> Self {
        self.compare(Comparison::Eq, other)
    }

    pub fn is_zero(&self) -> Self {
        self.equal(&self.number(0.0))
    }

    pub fn is_nan(&self) -> Self {
        self.compare(Comparison::Ne, self)
    }

    pub fn if_else(&self, then: &Self, otherwise: &Self) -> Self {
        let [mask, then, otherwise] = Self::broadcast([self, then, otherwise]);
        self.made(|builder| builder.select(&mask, &then, &otherwise))
    }

    pub fn cast(&self, dtype: DType) -> Self {
        self.made(|builder| builder.cast(&self.view, dtype))
    }

    /// In the dtype in which the target takes long chains of operations.
    pub fn widened(&self) -> Self {
        let dtype = self.dtype();
        self.cast(if dtype.is_float() { self.build(|builder| builder.target.accumulator(dtype)) } else { dtype })
    }

    pub fn cat(parts: &[Self], dim: usize) -> Self {
        let views: Vec<Access> = parts.iter().map(|part| part.view.clone()).collect();
        parts[0].made(|builder| builder.cat(&views, dim))
    }

    /// With so many repeats of a number in front along the last dimension, and behind.
    pub fn pad(&self, [before, after]: [usize; 2], value: f64) -> Self {
        if before + after == 0 {
            return self.clone();
        }
        let margin = |len: usize| self.number(value).expand(&[&self.shape()[..self.last()], &[len]].concat());
        Self::cat(&[margin(before), self.clone(), margin(after)], self.last())
    }

    /// The entries at an index along a dimension, which must be in range.
    pub fn gather(&self, dim: usize, index: &Self) -> Self {
        let mut shape = self.shape();
        shape[dim] = index.view.axes.get(dim).map_or(1, |axis| axis.size);
        if self.size(dim) == 1 {
            return self.expand(&shape);
        }
        self.made(|builder| builder.gathered(&self.view, &index.view.expand(&shape), dim))
    }

    /// The result keeps the dimension, with size 1.
    pub fn reduce(&self, reduction: Reduction, dim: usize) -> Self {
        let reduced = self.made(|builder| match reduction {
            Reduction::ArgMax => builder.first_extreme(Reduction::Max, &self.view, dim),
            _ => builder.reduce(reduction, &self.view, &[dim]),
        });
        reduced.unsqueeze(dim)
    }

    pub fn running_in_order(&self, kind: Cumulative, dim: usize) -> Result<Self> {
        if self.size(dim) == 1 {
            return Ok(self.clone());
        }
        self.build(|builder| builder.running_in_order(kind, &self.view, dim, false)).map(|view| self.with(view))
    }

    /// Deoptimises the run unless this mask is true, even if nothing else is used.
    pub fn require(&self) {
        self.build(|builder| {
            let checked = builder.assume(&self.view, &self.view);
            builder.pin(&checked);
        });
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $function:ident),*) => {$(
        impl $Trait<&Value> for &Value {
            type Output = Value;

            fn $method(self, other: &Value) -> Value {
                self.binary(Binary::$function, other)
            }
        }

        impl $Trait for Value {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$function, &other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Not for Value {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
