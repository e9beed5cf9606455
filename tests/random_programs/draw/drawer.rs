//! What every family of operations draws with: sizes, operands, and the adding of a step.

use std::cell::Cell;
use std::sync::Arc;

use gradstack::prelude::*;

use crate::data::{Rng, Tensors, count, half, largest, numbers, re, tame, whole};
use crate::program::{Flavour, Kind, Operation, Program, Step};

/// What an operation sees of its operands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lens {
    Own,
    Masks,
    Integers,
    Reals,
    OtherWidth,
}

/// A program while it is being drawn.
pub struct Drawer {
    pub rng: Rng,
    pub program: Program,
    /// The values that the body being drawn can read, and the counters of its loops with their bounds.
    pub scope: Vec<usize>,
    pub counters: Vec<(usize, usize)>,
    pub steps: Vec<Step>,
    /// The most elements that a value may have, and the most steps that a loop may still take.
    pub room: usize,
    pub patience: usize,
    pub depth: usize,
    pub lens: Lens,
    /// Whether eager code must not reach the compiler, through an inner `jit` or a long loop.
    pub is_uncompiled: bool,
    /// Whether dimensions are short, as shrunk thresholds allow.
    pub is_miniature: bool,
}

/// Adds a step that applies an expression to some values, and gives its result if the shapes allow it.
macro_rules! op {
    ($drawer:ident, $rounds:expr, [$($arg:ident),*] $(, $setting:ident)* => $body:expr) => {{
        let settings: Vec<String> = vec![$(format!(" {}={:?}", stringify!($setting), $setting)),*];
        let text = format!("{}{} with {}", stringify!($body), settings.concat(), stringify!($($arg),*));
        $drawer.op(text, vec![$($arg),*], $rounds, std::sync::Arc::new(move |args: &[Tensor]| {
            let [$($arg),*] = args else { unreachable!() };
            $body
        }))
    }};
}
pub(super) use op;

/// Whether an operation rounds alike however it is run.
pub const EXACT: bool = false;
pub const ROUNDS: bool = true;

/// `f` on what the lens shows, with a result of the first operand's dtype.
fn through(lens: Lens, f: Operation) -> Operation {
    Arc::new(move |args| {
        let dtype = args[0].dtype();
        let other = match dtype {
            DType::F32 => DType::F64,
            DType::C64 => DType::C128,
            _ => dtype,
        };
        let seen = |x: &Tensor| match lens {
            _ if x.dtype() != dtype => x.clone(),
            Lens::Own => x.clone(),
            Lens::Masks => half(x),
            Lens::Integers => whole(x),
            Lens::Reals => re(x),
            Lens::OtherWidth => x.to_dtype(other),
        };
        let y = f(&args.iter().map(seen).collect::<Tensors>());
        match y.dtype() {
            DType::I64 if dtype != DType::I64 => (y.remainder(17) - 8).to_dtype(dtype) * 0.125,
            own if own.is_complex() && !dtype.is_complex() => (y.real() + y.imag() * 0.5).to_dtype(dtype),
            _ => y.to_dtype(dtype),
        }
    })
}

impl Drawer {
    pub fn shape_of(&self, id: usize) -> Vec<usize> {
        self.program.samples[id].shape().to_vec()
    }

    pub fn is_integer(&self) -> bool {
        self.program.dtype == DType::I64
    }

    /// The size that dimensions and numbers of steps share in `Flavour::Loops`.
    pub fn common_size(&self) -> usize {
        let sizes = if self.is_miniature { [4, 5, 8, 9, 9, 12, 16, 17] } else { [9, 16, 17, 17, 18, 25, 32, 33] };
        Rng::of(self.program.seed, 1).pick(&sizes)
    }

    pub fn size(&mut self) -> usize {
        match (self.rng.below(40), self.program.flavour) {
            (0, Flavour::General | Flavour::Small) => 0,
            (0..3, _) => 1,
            (3..10, Flavour::Loops) => 3,
            (_, Flavour::Loops) => self.common_size(),
            (_, Flavour::Small) | (3..30, Flavour::Shards) => self.rng.pick(&[2, 2, 3, 3, 4, 5]),
            (6.., Flavour::Stencil | Flavour::Grids) if self.is_miniature => {
                self.rng.pick(&[4, 5, 6, 7, 8, 9, 10, 12, 16, 17, 18, 24, 25, 33, 65, 130])
            }
            (6.., Flavour::Stencil) => self.rng.pick(&[16, 17, 18, 23, 24, 25, 31, 33, 64, 65, 511, 512, 513, 1030]),
            (6.., Flavour::Grids) => self.rng.pick(&[17, 20, 24, 33, 40, 64, 65, 130, 600, 1025, 3000, 9001]),
            (3..16, _) => self.rng.pick(&[2, 3, 3, 4, 5]),
            (16..22, Flavour::Large) if self.is_miniature => self.rng.pick(&[32, 33, 64, 65, 129, 257]),
            _ if self.is_miniature => self.rng.pick(&[6, 7, 8, 8, 9, 9, 12, 13, 16, 17, 17, 24, 33]),
            (16..22, Flavour::Large) => {
                self.rng.pick(&[256, 257, 300, 513, 1000, 1024, 1025, 4096, 4099, 20_011, 70_001])
            }
            _ => self.rng.pick(&[7, 8, 9, 12, 13, 16, 17, 17, 20, 24, 25, 32, 33, 64, 65, 70, 129, 257]),
        }
    }

    /// A shape of at least so many elements.
    pub fn shape(&mut self, least: usize) -> Vec<usize> {
        for _ in 0..2000 {
            let shape: Vec<usize> = (0..self.rng.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4])).map(|_| self.size()).collect();
            if count(&shape) >= least && shape.iter().map(|&n| n.max(1)).product::<usize>() <= self.room {
                return shape;
            }
        }
        vec![self.room]
    }

    pub fn value(&mut self, sample: Tensor) -> usize {
        self.program.samples.push(sample);
        self.program.samples.len() - 1
    }

    /// A new input or constant.
    pub fn fresh_of(&mut self, shape: &[usize], dtype: DType) -> Option<usize> {
        let is_hostile = self.program.is_hostile && dtype == self.program.dtype;
        let sample = (count(shape) <= self.room.max(80)).then(|| self.rng.tensor(shape, dtype, is_hostile))?;
        let id = self.value(sample);
        match self.rng.one_in(if shape.is_empty() { 10 } else { 4 }) && id > 0 {
            true => self.program.constants.push((id, "constant")),
            false => self.program.inputs.push(id),
        }
        Some(id)
    }

    /// Integers that `indices` can take. Some depend on a loop's counter, and some on the data.
    pub fn knob(&mut self, shape: &[usize]) -> Option<usize> {
        let k = self.fresh_of(shape, DType::I64)?;
        if !self.counters.is_empty() && self.rng.one_in(3) {
            let (i, _) = self.rng.pick(&self.counters);
            return op!(self, EXACT, [k, i] => k + i);
        }
        if self.lens == Lens::Own && self.rng.one_in(6) {
            let x = self.recent();
            return op!(self, EXACT, [k, x] => k + half(&x.reshape([-1]).at(0))).or(Some(k));
        }
        Some(k)
    }

    /// A value of this shape: an old one if there is any, or a new one.
    pub fn operand(&mut self, shape: &[usize]) -> Option<usize> {
        let (dtype, old) = (self.program.dtype, self.scope.iter().copied().filter(|&id| self.shape_of(id) == shape));
        let old: Vec<usize> = old.collect();
        let (name, sample) = match (self.rng.below(24), shape) {
            _ if count(shape) > self.room.max(80) => return None,
            (0, _) => ("zeros", Tensor::zeros(shape, dtype)),
            (1, _) => ("ones", Tensor::ones(shape, dtype)),
            (2..6, &[m, n]) if m == n => ("eye", Tensor::eye(n, dtype)),
            (8.., _) if !old.is_empty() => return Some(self.rng.pick(&old)),
            _ => return self.fresh_of(shape, dtype),
        };
        let id = self.value(sample);
        self.program.constants.push((id, name));
        Some(id)
    }

    /// A value that is likely to broadcast with this shape.
    pub fn partner(&mut self, shape: &[usize]) -> Option<usize> {
        let mut shape = shape.to_vec();
        match self.rng.below(8) {
            0 | 1 => shape.iter_mut().for_each(|n| *n = if self.rng.one_in(2) { 1 } else { *n }),
            2 => _ = shape.drain(..self.rng.below(shape.len() + 1)),
            3 => shape.iter_mut().for_each(|n| *n = if *n == 1 { self.size() } else { 1 }),
            4 => return Some(self.recent()),
            _ => {}
        }
        self.operand(&shape)
    }

    /// Mostly the last value.
    pub fn recent(&mut self) -> usize {
        let n = self.scope.len();
        self.scope[n - 1 - if self.rng.one_in(3) { self.rng.below(n) } else { 0 }]
    }

    /// Adds a step, unless it raises an error or its result is too large. Large entries are scaled down.
    pub fn op(&mut self, text: String, args: Vec<usize>, rounds: bool, f: Operation) -> Option<usize> {
        let samples: Tensors = args.iter().map(|&id| self.program.samples[id].clone()).collect();
        let fakes: Tensors = samples.iter().map(|x| Tensor::fake(x.shape(), x.dtype())).collect();
        let lens = std::mem::replace(&mut self.lens, Lens::Own);
        let text = if lens == Lens::Own { text } else { format!("as {lens:?}: {text}") };
        let (fits, f, raw) = (Cell::new(false), through(lens, f.clone()), f);
        let measure = |xs: &Tensors| {
            let y = f(xs);
            let size = y.shape().iter().map(|&n| n.max(1)).product::<usize>();
            fits.set(y.ndim() <= 5 && size <= (2 * self.room).max(80));
        };
        catch(|| trace(measure).call(&fakes)).ok()?;
        if self.is_integer() && lens == Lens::Own && catch(|| raw(&fakes).dtype().is_differentiable()).unwrap_or(true) {
            return None;
        }
        let sample = catch(|| fits.get().then(|| f(&samples))).ok()??;
        (self.program.is_hostile || numbers(&sample).iter().all(|x| x.is_finite())).then_some(())?;
        let most = if sample.dtype() == DType::I64 { 0.0 } else { largest(&sample) };
        let x = self.value(sample);
        self.steps.push(Step { text, args, outs: vec![x], kind: Kind::Op(f, rounds) });
        let scale = 0.5_f64.powi(most.log2() as i32);
        if most > 16.0 { op!(self, EXACT, [x], scale => x * scale) } else { Some(x) }
    }

    /// A value of this shape that is made from `x`.
    pub fn fitted(&mut self, x: usize, shape: &[usize]) -> usize {
        let (wanted, shape, n, have) = (shape, shape.to_vec(), count(shape), count(&self.shape_of(x)));
        match shape == self.shape_of(x) {
            true => Some(x),
            false if have >= n && !self.rng.one_in(4) => {
                op!(self, EXACT, [x], shape => x.reshape([have]).narrow(0, 0, n).reshape(&shape))
            }
            false if have < n && have > 1 && self.rng.one_in(2) => {
                op!(self, EXACT, [x], shape => x.reshape([have]).repeat([n.div_ceil(have)]).narrow(0, 0, n).reshape(&shape))
            }
            false => op!(self, ROUNDS, [x], shape => tame(&x.sum()).expand(&shape)),
        }
        .unwrap_or_else(|| {
            let zero = self.value(Tensor::zeros(wanted, self.program.dtype));
            self.program.constants.push((zero, "zeros"));
            zero
        })
    }
}
