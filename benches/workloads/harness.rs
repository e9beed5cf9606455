//! Loading, checking and timing one workload.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use gradstack::{Device, Profile, prelude::*};
use serde_json::{Value, json};

use crate::inner_jit::{self, Call};
use crate::programs::Named;

const TIMED_FOR: Duration = Duration::from_millis(500);
const MIN_RUNS: usize = 3;
/// The program that draws its own random numbers, whose outputs agree with JAX's only as statistics do.
const SAMPLED: &str = "path_greeks";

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

type Prepare = dyn Fn(Peer, Vec<Tensor>) -> Option<Call>;
/// Gives the profile if asked for it, and otherwise the plan.
type Describe = dyn Fn(Vec<Tensor>, bool) -> String;

/// A function from a list of inputs to a list of outputs, in each way to run it.
struct Forms {
    prepare: Box<Prepare>,
    describe: Box<Describe>,
}

/// The names of its inputs and of its outputs, in order.
type Names = [Vec<String>; 2];

pub struct Workload {
    pub name: &'static str,
    /// Without these, it takes and gives all that its file holds.
    names: Option<Names>,
    forms: Box<dyn Fn(&Names) -> Forms>,
}

/// `pack` makes the function's argument from the inputs, and `unpack` lists its outputs.
fn forms<X: Tree + 'static, Y: Tree + 'static>(
    name: &'static str,
    function: fn(&X) -> Y,
    pack: impl Fn(Vec<Tensor>) -> X + Clone + 'static,
    unpack: impl Fn(Y) -> Vec<Tensor> + Clone + 'static,
) -> Forms {
    let pack_too = pack.clone();
    let prepare = move |peer, inputs: Vec<Tensor>| -> Option<Call> {
        let (argument, unpack) = (pack(inputs.clone()), unpack.clone());
        match peer {
            Peer::Eager => Some(Box::new(move || unpack(function(&argument)))),
            Peer::Jit => {
                let compiled = jit(function);
                Some(Box::new(move || unpack(compiled.call(&argument))))
            }
            Peer::InnerJit => inner_jit::below_outermost(name, inputs),
            Peer::InnermostJit => inner_jit::innermost(name, inputs),
        }
    };
    let describe = move |inputs, wants_profile| {
        let (compiled, arguments) = (jit(function), (pack_too(inputs),));
        let profiles = (0..if wants_profile { 2 * MIN_RUNS } else { 0 }).map(|_| compiled.profile(&arguments));
        profiles.min_by_key(Profile::total).map_or_else(|| compiled.plan(&arguments), |profile| profile.to_string())
    };
    Forms { prepare: Box::new(prepare), describe: Box::new(describe) }
}

impl Workload {
    /// `inputs` and `outputs` name the function's tensors in order, with spaces between.
    pub fn new<const I: usize, const O: usize>(
        name: &'static str,
        inputs: &'static str,
        outputs: &'static str,
        function: fn(&[Tensor; I]) -> [Tensor; O],
    ) -> Self {
        let names: Names = [inputs, outputs].map(|names| names.split(' ').map(String::from).collect());
        assert_eq!(names.each_ref().map(Vec::len), [I, O], "{name}");
        let pack = |inputs: Vec<Tensor>| std::array::from_fn(|at| inputs[at].clone());
        Self { name, names: Some(names), forms: Box::new(move |_| forms(name, function, pack, Vec::from)) }
    }

    pub fn program(name: &'static str, function: fn(&Named) -> Named) -> Self {
        let forms = move |names: &Names| {
            let [inputs, outputs] = names.clone();
            let pack = move |tensors| inputs.iter().cloned().zip(tensors).collect();
            forms(name, function, pack, move |named: Named| outputs.iter().map(|name| named[name].clone()).collect())
        };
        Self { name, names: None, forms: Box::new(forms) }
    }

    /// The names, the inputs on a device, and the reference outputs.
    fn load(&self, folder: &Path, device: Device) -> Outcome<(Names, Vec<Tensor>, Vec<Tensor>)> {
        let file = gradstack::io::read_safetensors(folder.join(format!("{}.safetensors", self.name)))?;
        let all = |prefix| file.keys().filter_map(|key| key.strip_prefix(prefix)).map(String::from).collect();
        let names = self.names.clone().unwrap_or_else(|| ["in.", "out."].map(all));
        let read = |prefix: &str, names: &[String]| {
            let read =
                |name| file.get(&format!("{prefix}.{name}")).cloned().ok_or(format!("the file has no {prefix}.{name}"));
            names.iter().map(read).collect::<Result<Vec<_>, _>>()
        };
        let (inputs, references) = (read("in", &names[0])?, read("out", &names[1])?);
        Ok((names, catch(|| inputs.to_device(device))?, references))
    }

    pub fn describe(&self, folder: &Path, device: Device, wants_profile: bool) -> Outcome<String> {
        let (names, inputs, _) = self.load(folder, device)?;
        Ok(((self.forms)(&names).describe)(inputs, wants_profile))
    }

    pub fn measure(&self, peer: Peer, folder: &Path, device: Device) -> Outcome<Value> {
        let (names, inputs, references) = self.load(folder, device)?;

        let start = Instant::now();
        let call = ((self.forms)(&names).prepare)(peer, inputs).ok_or("the workload has no such form")?;
        let call: Call = Box::new(move || {
            let outputs = call();
            device.synchronize();
            outputs
        });
        let outputs = catch(&call)?;
        let first_call = start.elapsed();
        for ((name, output), reference) in names[1].iter().zip(outputs).zip(references) {
            check(&output, &reference, self.name == SAMPLED).map_err(|fault| format!("{name} {fault}"))?;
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

fn check(output: &Tensor, reference: &Tensor, is_sampled: bool) -> Result<(), String> {
    let [found, expected] = [output, reference].map(|x| format!("{}{:?}", x.dtype(), x.shape()));
    if found != expected {
        return Err(format!("is {found}, not {expected}"));
    }
    let tolerance = match reference.dtype() {
        _ if is_sampled => 0.02,
        DType::F32 => 1e-4,
        _ => 1e-9,
    };
    let [output, reference] = [output, reference].map(|x| x.to_dtype(DType::F64).to_vec::<f64>());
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
    while times.len() < MIN_RUNS || start.elapsed() < TIMED_FOR {
        let before = Instant::now();
        drop(black_box(call()));
        times.push(before.elapsed());
    }
    times.sort();
    times
}
