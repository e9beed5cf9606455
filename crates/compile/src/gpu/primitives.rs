//! Eager operations on a GPU. A view only changes a layout, and any other primitive is compiled alone and kept.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::array::{DeviceArray, Part};
use super::device::Gpu;
use super::runnable::{Compiler, Runnable};
use crate::audit::Audit;
use crate::eager::Array;
use crate::error::Result;
use crate::import::{Builder, Speculation, pruned};
use crate::inspect::Inspector;
use crate::ir::{DType, DeviceId, Layout, Primitive, Type, View, sizes};
use crate::lru::{Footprint, LruCache, Tally};
use crate::plan::span;
use crate::program::{Access, Axis};
use crate::run::{Fits, Stop};

/// A view with gaps is packed on the device before it is read, if the gaps have more elements than this.
const MAX_READ_GAPS: usize = 1 << 16;

static COMPILED: LruCache<Key, Arc<Runnable>, 1024> = LruCache::new();

#[derive(Clone, PartialEq)]
struct Key {
    /// It tells most keys apart at once.
    hash: u64,
    device: DeviceId,
    audit: Audit,
    speculation: Speculation,
    work: Work,
    /// For each part of each operand, where its elements lie in the input.
    layouts: Vec<(DType, Layout)>,
}

#[derive(Clone, PartialEq, Hash)]
enum Work {
    /// With the types of its operands and of its results.
    Primitive(Primitive, Vec<Type>, Vec<Type>),
    /// Makes an operand row-major.
    Copy,
}

impl Footprint for Key {
    fn add_to(&self, _: &mut Tally) {}
}

impl Part {
    /// A plain input that has all its elements, and where they lie in that.
    fn as_input(&self) -> (Self, Layout) {
        if self.is_plain() || self.layout.count() == 0 {
            let layout = Layout::row_major(&self.layout.shape);
            let offset = if layout.count() == 0 { 0 } else { self.layout.offset };
            return (self.with_layout(Layout { offset, ..layout.clone() }), layout);
        }
        let elements = span(&self.layout);
        let offset = elements.start - elements.start % self.alignment();
        let line = Layout { offset, ..Layout::row_major(&[elements.end.abs_diff(offset)]) };
        (self.with_layout(line), Layout { offset: self.layout.offset - offset, ..self.layout.clone() })
    }

    /// The same values, row-major, in memory of their own.
    pub(super) fn copied(&self) -> Result<Self> {
        if self.layout.count() == 0 {
            return Ok(self.as_input().0);
        }
        Ok(self.memory.gpu.run(Work::Copy, &[self])?.remove(0))
    }

    fn view(&self, view: &View) -> Result<Self> {
        match self.layout.view(view)? {
            Some(layout) => Ok(self.with_layout(layout)),
            None => self.copied()?.view(view),
        }
    }

    fn download(&self) -> Result<Array> {
        if span(&self.layout).len() > 2 * self.layout.distinct_count() + MAX_READ_GAPS {
            return self.copied()?.download();
        }
        self.memory.gpu.read(self.memory.address(), self.dtype, &self.layout)
    }
}

impl DeviceArray {
    pub fn download(&self) -> Result<Array> {
        let parts = self.parts.iter().map(Part::download).collect::<Result<Vec<_>>>()?;
        Ok(Array::joined(parts, [self.dtype()].into_iter()).next().expect("it has its parts"))
    }
}

impl Gpu {
    /// Runs a primitive whose shape rule gave `results`.
    pub fn apply(
        &'static self,
        primitive: &Primitive,
        operands: &[DeviceArray],
        results: &[Type],
    ) -> Result<Vec<DeviceArray>> {
        let parts: Vec<&Part> = operands.iter().flat_map(|operand| &operand.parts).collect();
        let parts = match primitive {
            Primitive::Detach | Primitive::Active => return Ok(operands.to_vec()),
            Primitive::View(view) => parts.iter().map(|part| part.view(view)).collect(),
            Primitive::Copy(view) => parts.iter().map(|part| part.view(view)?.copied()).collect(),
            _ => {
                let types = operands.iter().map(|operand| Type::new(operand.dtype(), sizes(operand.shape())));
                self.run(Work::Primitive(primitive.clone(), types.collect(), results.to_vec()), &parts)
            }
        };
        Ok(DeviceArray::joined(parts?, results.iter().map(|ty| ty.dtype)))
    }

    /// Tries each speculation in turn, as a compiled function does. The last leaves what can fail to the host.
    fn run(&'static self, work: Work, operands: &[&Part]) -> Result<Vec<Part>> {
        let (inputs, layouts): (Vec<Part>, Vec<Layout>) = operands.iter().map(|operand| operand.as_input()).unzip();
        let layouts: Vec<(DType, Layout)> = inputs.iter().map(|input| input.dtype).zip(layouts).collect();
        let (hash, device, audit) = (FxBuildHasher.hash_one((&work, &layouts)), self.id(), Audit::current());
        let mut key = Key { hash, device, audit, speculation: Speculation::Numbers, work, layouts };
        for speculation in [Speculation::Numbers, Speculation::NoErrors, Speculation::Nothing] {
            key.speculation = speculation;
            let runnable = match COMPILED.get(&key) {
                Some(runnable) => runnable,
                None => {
                    let runnable = Arc::new(self.compile(&key, &inputs)?);
                    COMPILED.insert(key.clone(), runnable.clone());
                    runnable
                }
            };
            match runnable.run_on_parts(&inputs, &mut |_, _, _: &Fits| unreachable!("it has no effect"), None) {
                Ok(results) => return Ok(results),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Deopt | Stop::Again) => {}
            }
        }
        unreachable!("the last plan assumes nothing")
    }

    fn compile(&'static self, key: &Key, inputs: &[Part]) -> Result<Runnable> {
        let compiler = Compiler::new(self);
        let mut builder = compiler.builder(key.speculation);
        let operand =
            |(at, (input, (_, layout))): (usize, (&Part, &(DType, Layout)))| shown(&mut builder, at, input, layout);
        let args: Vec<Access> = inputs.iter().zip(&key.layouts).enumerate().map(operand).collect();
        let outputs = match &key.work {
            Work::Copy => vec![Access::whole(builder.program.push_copy(args[0].squeeze()).node, &args[0].shape())],
            Work::Primitive(primitive, operands, results) => {
                match operands.iter().chain(results).any(|ty| ty.dtype.is_complex()) {
                    true => builder.complex(primitive, operands, results, &args)?,
                    false => builder.primitive(primitive, &args, results[..].into())?,
                }
            }
        };
        let types: Vec<Type> = inputs.iter().map(|input| Type::new(input.dtype, sizes(&input.layout.shape))).collect();
        compiler.compile(pruned(builder.finish(outputs))?, &types, key.speculation, &mut Inspector::from_environment())
    }
}

/// Adds an input, and gives the view of it that has this layout.
fn shown(builder: &mut Builder, position: usize, input: &Part, layout: &Layout) -> Access {
    let mut view = builder.input(position, input.dtype, &input.layout.shape);
    if *layout != Layout::row_major(&input.layout.shape) {
        view.axes = layout.dims().map(|(size, stride)| Axis::new(size, 0, stride)).collect();
        view.start.fill(layout.offset.cast_unsigned());
    }
    view
}
