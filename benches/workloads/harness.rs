//! Loading, checking and timing one workload.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use gradstack::prelude::*;
use serde_json::{Value, json};

use crate::inner_jit::{self, Call};

const TIMED_FOR: Duration = Duration::from_millis(500);
const FEWEST_RUNS: usize = 3;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    #[value(name = "gradstack-eager")]
    Eager,
    #[value(name = "gradstack-jit")]
    Jit,
    /// `jit` inside the outermost transform, for the workloads that have such a form
    #[value(name = "gradstack-inner-jit")]
    InnerJit,
    /// `jit` inside all transforms, likewise
    #[value(name = "gradstack-innermost-jit")]
    InnermostJit,
}

impl Peer {
    pub const USUAL: &[Self] = &[Self::Eager, Self::Jit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "gradstack-eager",
            Self::Jit => "gradstack-jit",
            Self::InnerJit => "gradstack-inner-jit",
            Self::InnermostJit => "gradstack-innermost-jit",
        }
    }
}

pub struct Workload {
    pub name: &'static str,
    inputs: &'static str,
    outputs: &'static str,
    prepare: Box<dyn Fn(Peer, Vec<Tensor>) -> Option<Call>>,
}

impl Workload {
    /// `inputs` and `outputs` name the function's tensors in order, with spaces between.
    pub fn new<const I: usize, const O: usize>(
        name: &'static str,
        inputs: &'static str,
        outputs: &'static str,
        function: fn(&[Tensor; I]) -> [Tensor; O],
    ) -> Self {
        assert_eq!([inputs, outputs].map(|names| names.split(' ').count()), [I, O], "{name}");
        let prepare = move |peer, inputs: Vec<Tensor>| -> Option<Call> {
            let leaves = std::array::from_fn(|at| inputs[at].clone());
            match peer {
                Peer::Eager => Some(Box::new(move || function(&leaves).into())),
                Peer::Jit => {
                    let compiled = jit(function);
                    Some(Box::new(move || compiled.call(&leaves).into()))
                }
                Peer::InnerJit => inner_jit::below_outermost(name, inputs),
                Peer::InnermostJit => inner_jit::innermost(name, inputs),
            }
        };
        Self { name, inputs, outputs, prepare: Box::new(prepare) }
    }

    pub fn measure(&self, peer: Peer, folder: &Path) -> Outcome<Value> {
        let file = gradstack::io::read_safetensors(folder.join(format!("{}.safetensors", self.name)))?;
        let read = |prefix: &str, name: &str| {
            file.get(&format!("{prefix}.{name}")).cloned().ok_or_else(|| format!("the file has no {prefix}.{name}"))
        };
        let inputs = self.inputs.split(' ').map(|name| read("in", name)).collect::<Result<_, _>>()?;

        let start = Instant::now();
        let call = (self.prepare)(peer, inputs).ok_or("the workload has no such form")?;
        let outputs = catch(&call)?;
        let first_call = start.elapsed();
        for (name, output) in self.outputs.split(' ').zip(outputs) {
            check(&output, &read("out", name)?).map_err(|fault| format!("{name} {fault}"))?;
        }

        let times = time(&call);
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        Ok(json!({
            "first_call_s": first_call.as_secs_f64(),
            "median_s": median.as_secs_f64(),
            "min_s": times[0].as_secs_f64(),
            "runs": times.len(),
        }))
    }
}

fn check(output: &Tensor, reference: &Tensor) -> Result<(), String> {
    let [found, expected] = [output, reference].map(|x| format!("{}{:?}", x.dtype(), x.shape()));
    if found != expected {
        return Err(format!("is {found}, not {expected}"));
    }
    let tolerance = if reference.dtype() == DType::F32 { 1e-4 } else { 1e-9 };
    let (output, reference) = (output.to_vec::<f64>(), reference.to_vec::<f64>());
    let allowed = tolerance * reference.iter().fold(0.0, |largest, x| x.abs().max(largest));
    match output.iter().zip(&reference).find(|&(a, b)| (a - b).abs() > allowed || a.is_nan()) {
        Some((found, expected)) => Err(format!("has {found} where the reference has {expected}")),
        None => Ok(()),
    }
}

/// The times of single calls, in ascending order. Each includes freeing its outputs.
fn time(call: &Call) -> Vec<Duration> {
    call();
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < FEWEST_RUNS || start.elapsed() < TIMED_FOR {
        let before = Instant::now();
        drop(black_box(call()));
        times.push(before.elapsed());
    }
    times.sort();
    times
}
