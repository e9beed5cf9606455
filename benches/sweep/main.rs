//! gradstack's side of the sweep: `sweep DIRECTORY SECONDS` answers the jobs on standard input, as side.py does.

mod operations;
mod structures;

use gradstack::{io::read_npy, prelude::*};
use std::{path::Path, time::Instant};

/// A function of a list of tensors, which gives another.
type Flat = Box<dyn Fn(&[Tensor]) -> Vec<Tensor>>;

const MOST_SAMPLES: usize = 2000;
const CHECKED_ELEMENTS: usize = 4096;

fn is_continuous(x: &Tensor) -> bool {
    !matches!(x.dtype(), DType::I64 | DType::Bool)
}

fn is_complex(x: &Tensor) -> bool {
    matches!(x.dtype(), DType::C64 | DType::C128)
}

/// The gradient of half the squared norm of the results.
fn gradient(f: &dyn Fn(&[Tensor]) -> Vec<Tensor>, x: &Vec<Tensor>) -> Vec<Tensor> {
    let term = |y: &Tensor| if is_complex(y) { (y * y.detach().conj()).real().sum() } else { (y * y.detach()).sum() };
    grad(|x: &Vec<Tensor>| f(x).iter().filter(|y| is_continuous(y)).map(term).sum::<Tensor>()).call(x)
}

fn mapped(f: &dyn Fn(&[Tensor]) -> Vec<Tensor>, x: &Vec<Tensor>) -> Vec<Tensor> {
    vmap(|x: &Vec<Tensor>| f(x)).call(x)
}

type Transform = fn(&dyn Fn(&[Tensor]) -> Vec<Tensor>, &Vec<Tensor>) -> Vec<Tensor>;

/// `transform` of `f`, in which the operands that are not chosen are constants.
fn by_chosen(transform: Transform, f: Flat, chosen: Vec<usize>) -> Flat {
    Box::new(move |operands| {
        let of_chosen = |values: &[Tensor]| {
            let mut all = operands.to_vec();
            chosen.iter().zip(values).for_each(|(&at, value)| all[at] = value.clone());
            f(&all)
        };
        transform(&of_chosen, &chosen.iter().map(|&at| operands[at].clone()).collect())
    })
}

/// A mean over evenly spaced elements, which weighs them by their place.
fn checksum(y: &Tensor) -> f64 {
    let flat = y.reshape([-1]);
    let sample = flat.slice(s![..;((flat.shape()[0] / CHECKED_ELEMENTS) | 1) as isize]);
    let terms = sample.to_dtype(if is_complex(y) { DType::C128 } else { DType::F64 }).abs().log1p().to_vec::<f64>();
    let weighted = terms.iter().enumerate().filter(|(_, x)| x.is_finite()).map(|(at, x)| x * (1 + at % 7) as f64);
    weighted.sum::<f64>() / terms.len() as f64
}

/// Times calls for `seconds`, or up to five times that to have three of them.
fn median_time(call: &dyn Fn() -> Vec<Tensor>, seconds: f64) -> f64 {
    let (mut samples, mut spent) = (Vec::new(), 0.0);
    while samples.len() < MOST_SAMPLES && spent < seconds * if samples.len() < 3 { 5.0 } else { 1.0 } {
        let start = Instant::now();
        drop(call());
        let time = start.elapsed().as_secs_f64();
        samples.push(time);
        spent += time;
    }
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

fn answer(job: &str, directory: &Path, seconds: f64) -> String {
    let [interface, variant, name, parameters, operands] = job.split('\t').collect::<Vec<_>>()[..] else {
        panic!("a job has five fields: {job}");
    };
    let (mut marks, mut inputs) = (Vec::new(), Vec::new());
    for (mark, file) in operands.split(' ').filter_map(|operand| operand.split_once(':')) {
        let array = read_npy(directory.join(file)).expect("the input should be readable");
        for leaf in if mark.contains('@') { array.unbind(0) } else { vec![array] } {
            // A copy, so that each input has a buffer of its own, aligned as any result is.
            inputs.push(&leaf * true);
            marks.push(mark);
        }
    }
    let parameters = parameters.split_whitespace().map(|p| p.parse().expect("a parameter is a whole number"));
    let Some(mut f) = operations::find(name, parameters.collect(), &inputs, directory) else {
        return format!("failed\tno operation is named {name}");
    };

    let places = |keep: &dyn Fn(usize) -> bool| (0..inputs.len()).filter(|&at| keep(at)).collect::<Vec<_>>();
    let transposed = places(&|at| marks[at].contains('\''));
    if !transposed.is_empty() {
        f = by_chosen(|f, x| f(&x.map_leaves(Tensor::t)), f, transposed);
    }
    if variant.contains("grad") {
        f = by_chosen(gradient, f, places(&|at| !marks[at].contains('=') && is_continuous(&inputs[at])));
    }
    if variant.contains("vmap") {
        f = by_chosen(mapped, f, places(&|at| !marks[at].contains(['=', '&'])));
    }
    let compiled = jit(|x: &Vec<Tensor>| f(x));
    let call = || if interface == "jit" { compiled.call(&inputs) } else { f(&inputs) };

    let outputs = call();
    if interface == "jit" && std::env::var_os("SWEEP_PROFILE").is_some() {
        eprintln!("{job}\n{}", compiled.profile(&(inputs.clone(),)));
    }
    let elements: usize = outputs.iter().map(|y| y.shape().iter().product::<usize>()).sum();
    let total: f64 = outputs.iter().map(checksum).sum();
    drop(outputs);
    format!("{}\t{elements}\t{total}", median_time(&call, seconds))
}

fn main() {
    let args: Vec<String> = std::env::args().filter(|arg| arg != "--bench").collect();
    let [_, directory, seconds] = &args[..] else { return println!("sweep.py runs this benchmark") };
    let seconds = seconds.parse().expect("SECONDS is a number");
    for job in std::io::stdin().lines() {
        let job = job.expect("the jobs should be readable");
        let line = catch(|| answer(&job, Path::new(directory), seconds));
        println!("{}", line.unwrap_or_else(|error| format!("failed\t{:?}", error.to_string())));
    }
}
