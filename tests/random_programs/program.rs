//! What a program is: steps on numbered values, some with bodies of their own, under a stack of transforms.

use std::fmt;
use std::sync::Arc;

use gradstack::prelude::*;

use crate::data::{Tensors, count, numbers};

pub type Operation = Arc<dyn Fn(&[Tensor]) -> Tensor + Send + Sync>;

/// A transform around a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wrap {
    Checkpoint,
    /// With what the body reads as its arguments, or captured.
    Jit,
    CapturingJit,
    Custom,
    Callback,
    /// The gradient of the sum, and the slope along the argument itself.
    Grad,
    Jvp,
}

#[derive(Clone)]
pub enum Kind {
    /// With whether it may round differently from one way of running it to another.
    Op(Operation, bool),
    Switch(Vec<Body>),
    /// With whether it is reversed.
    Scan(Body, bool),
    /// With a bound on its steps, and whether the data may stop it earlier.
    While(Body, usize, bool),
    /// With its chunk size.
    Vmap(Body, Option<usize>),
    Wrapped(Body, Wrap),
}

#[derive(Clone)]
pub struct Step {
    pub text: String,
    pub args: Vec<usize>,
    pub outs: Vec<usize>,
    pub kind: Kind,
}

#[derive(Clone, Default)]
pub struct Body {
    pub params: Vec<usize>,
    pub steps: Vec<Step>,
    pub results: Vec<usize>,
}

/// A transform around the whole program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Grad,
    Jvp,
    Vmap(usize),
    Jacobian,
    Checkpoint,
    Functionalize,
    Jit,
}

/// What a program is mostly made of.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Flavour {
    General,
    /// Branches and loops over a long batch of small examples.
    Shards,
    /// Nested loops over plain arrays, whose dimensions and numbers of steps coincide.
    Loops,
    Stencil,
    /// Stencils on arrays that are large enough for threads and for sums in chunks.
    Grids,
    Products,
    Matrices,
    Small,
    Large,
    /// Layers, attention, stencils and recurrences, which are cut into blocks.
    Chains,
}

#[derive(Clone)]
pub struct Program {
    pub seed: u64,
    pub flavour: Flavour,
    pub dtype: DType,
    pub is_hostile: bool,
    /// The seed by which the compiler's thresholds are shrunk, if they are.
    pub thresholds: Option<u64>,
    /// Every value, as it was when it was drawn.
    pub samples: Tensors,
    pub inputs: Vec<usize>,
    pub constants: Vec<(usize, &'static str)>,
    pub main: Body,
    /// Innermost first, each with a seed for its settings.
    pub layers: Vec<(Layer, u64)>,
}

impl Body {
    /// The values from outside that it reads.
    pub fn captures(&self) -> Vec<usize> {
        let inner = |step: &Step| step.bodies().iter().flat_map(Body::captures).chain(step.args.clone()).collect();
        let mut read = self.steps.iter().map(inner).chain([self.results.clone()]).collect::<Vec<Vec<_>>>().concat();
        read.retain(|id| !self.params.contains(id) && self.steps.iter().all(|step| !step.outs.contains(id)));
        read.sort();
        read.dedup();
        read
    }

    pub fn has(&self, test: &dyn Fn(&Step) -> bool) -> bool {
        self.steps.iter().any(|step| test(step) || step.bodies().iter().any(|body| body.has(test)))
    }

    pub fn wraps(&self, wrap: Wrap) -> bool {
        self.has(&|step| matches!(step.kind, Kind::Wrapped(_, how) if how == wrap))
    }

    /// Drops the steps that no result needs, and marks the values that are read.
    pub fn prune(&mut self, live: &mut [bool]) {
        self.results.iter().for_each(|&id| live[id] = true);
        self.steps.reverse();
        self.steps.retain_mut(|step| {
            let is_live = step.outs.iter().any(|&id| live[id]);
            if is_live {
                step.args.iter().for_each(|&id| live[id] = true);
                step.bodies_mut().iter_mut().for_each(|body| body.prune(live));
            }
            is_live
        });
        self.steps.reverse();
    }

    fn write(&self, f: &mut fmt::Formatter, samples: &Tensors, indent: usize) -> fmt::Result {
        for step in &self.steps {
            let shapes: Vec<_> = step.outs.iter().map(|&id| samples[id].shape()).collect();
            let text = step.text.split_whitespace().collect::<Vec<_>>().join(" ");
            writeln!(f, "{:indent$}{:?} = {text} of {:?}: {shapes:?}", "", step.outs, step.args)?;
            for body in step.bodies() {
                writeln!(f, "{:indent$}  taking {:?}", "", body.params)?;
                body.write(f, samples, indent + 4)?;
            }
        }
        writeln!(f, "{:indent$}giving {:?}", "", self.results)
    }
}

impl Step {
    pub fn bodies(&self) -> &[Body] {
        match &self.kind {
            Kind::Op(..) => &[],
            Kind::Switch(bodies) => bodies,
            Kind::Scan(body, _) | Kind::While(body, ..) | Kind::Vmap(body, _) | Kind::Wrapped(body, _) => {
                std::slice::from_ref(body)
            }
        }
    }

    pub fn bodies_mut(&mut self) -> &mut [Body] {
        match &mut self.kind {
            Kind::Op(..) => &mut [],
            Kind::Switch(bodies) => bodies,
            Kind::Scan(body, _) | Kind::While(body, ..) | Kind::Vmap(body, _) | Kind::Wrapped(body, _) => {
                std::slice::from_mut(body)
            }
        }
    }
}

impl Program {
    pub fn pruned(mut self) -> Self {
        let mut live = vec![false; self.samples.len()];
        self.main.prune(&mut live);
        self.constants.retain(|&(id, _)| live[id]);
        self.inputs.retain(|&id| live[id]);
        self
    }

    /// A rough count of its operations, by which the costliest checks are spared the costliest programs.
    pub fn weight(&self) -> f64 {
        fn of(body: &Body, samples: &Tensors, batch: f64) -> f64 {
            let of_step = |step: &Step| {
                let times = match &step.kind {
                    Kind::While(_, most, _) => *most,
                    Kind::Scan(..) => samples[*step.args.last().unwrap()].shape()[0],
                    Kind::Wrapped(_, Wrap::Grad | Wrap::Jvp | Wrap::Custom) => 3,
                    _ => 1,
                };
                let size = step.args.iter().chain(&step.outs).map(|&id| count(samples[id].shape())).max().unwrap_or(0);
                let inner: f64 = step.bodies().iter().map(|body| of(body, samples, batch)).sum();
                500.0 + size as f64 * batch + times as f64 * inner
            };
            body.steps.iter().map(of_step).sum()
        }
        let factor = |(layer, _): &(Layer, u64)| match layer {
            Layer::Vmap(batch) => (*batch as f64, 1.0),
            Layer::Jacobian => (12.0, 4.0),
            Layer::Grad | Layer::Jvp => (1.0, 4.0),
            _ => (1.0, 1.0),
        };
        let (batch, times) = self.layers.iter().map(factor).fold((1.0, 1.0), |(a, b), (c, d)| (a * c, b * d));
        of(&self.main, &self.samples, batch) * times * if self.dtype.is_complex() { 5.0 } else { 1.0 }
    }

    pub fn is_single(&self) -> bool {
        self.dtype.to_real() == DType::F32
    }

    pub fn kind_of_data(&self) -> String {
        format!("{} {:?}", if self.is_hostile { "hostile" } else { "ordinary" }, self.dtype)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let thresholds =
            self.thresholds.map_or("real thresholds".into(), |seed| format!("thresholds shrunk by {seed}"));
        writeln!(f, "  {:?}, {}, {thresholds}, innermost first: {:?}", self.flavour, self.kind_of_data(), self.layers)?;
        for (id, name) in self.inputs.iter().map(|&id| (id, "input")).chain(self.constants.iter().copied()) {
            let x = &self.samples[id];
            let data = if count(x.shape()) <= 6 { format!(" {:?}", numbers(x)) } else { String::new() };
            writeln!(f, "  [{id}] = {name}: {:?}{:?}{data}", x.dtype(), x.shape())?;
        }
        self.main.write(f, &self.samples, 2)
    }
}
