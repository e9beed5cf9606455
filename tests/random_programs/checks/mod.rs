//! The checks, each of which compares two ways of running a program.
//!
//! | Check | Compares |
//! |---|---|
//! | `jit`, `errors` | Each back end with eager code; again on strided and special arguments; two calls, bit for bit |
//! | `threads` | Compiled code on 1 and 8 threads, bit for bit |
//! | `shrunk` | Eager code at shrunk thresholds, where its short loops are compiled, and at the real ones |
//! | `plain` | Eager code with Rust's own loops and branches in place of `vmap`, `scan`, inner `jit` and the rest |
//! | `saved`, `batch`, `resized` | Eager code with a saved graph; one with an open batch; one with an open size |
//! | `transpose`, `jacobians`, `differences` | `vjp` with `jvp`; `jacfwd` with `jacrev`; `jvp` with differences |
//! | `sparse`, `taylor`, `laplacian` | These with dense Jacobians and Hessians, and with nested `jvp`s |
//! | `device` | With `--device`: compiled and eager code there with eager code on the CPU; two calls, bit for bit |
//! | `scales` | Compiled products with eager ones, near the ends of the range of floats |

mod compiled;
mod derivatives;
mod device;
mod graphs;
mod runner;
mod scales;
mod trial;

use gradstack::{ErrorKind, audit::Audit};

use crate::compare::outcome;
use crate::data::bits;
use crate::program::{Layer, Program};
use crate::run::Way;
pub use runner::{Difference, Runner, Tally};
use trial::Trial;

/// Runs the checks that apply to a program, up to the first that fails.
pub fn check(program: &Program, runner: &mut Runner) -> Result<(), Difference> {
    let real = Audit { shrink: None, evaluate: runner.evaluate, ..Audit::default() };
    real.run(|| check_results(program, Audit { shrink: program.thresholds, ..real }, runner))?;
    let has_turn = program.seed % 16 == 5 && runner.options.device.is_none();
    runner.run("scales", has_turn, || scales::check(program.seed, program.thresholds))
}

fn check_results(program: &Program, audit: Audit, runner: &mut Runner) -> Result<(), Difference> {
    let weight = program.weight();
    if weight > 3e7 {
        return Ok(());
    }
    let (f, xs) = runner.tally.time("(building)", || program.build(program.way()));
    let audited = if audit.shrink.is_some() { program.build(program.way()).0 } else { f.clone() };
    let mut trial = Trial { program, weight, f, xs, expected: vec![], audit, audited };
    let before = bits(&trial.xs);
    let eager = runner.tally.time("(eager results)", || outcome(|| (trial.f)(&trial.xs)));
    match eager.map_err(|why| Difference { check: "eager".into(), why })? {
        Ok(expected) => trial.expected = expected,
        Err(error) if matches!(error.kind(), ErrorKind::Index | ErrorKind::Linalg) => {
            return match runner.options.device {
                Some(device) => device::check_errors(&trial, &error, device, runner),
                None => compiled::check_errors(&trial, &error, runner),
            };
        }
        Err(error) => return runner.run("eager", true, || Err(format!("raised {error}"))),
    }
    if let Some(device) = runner.options.device {
        return device::check(&trial, device, runner);
    }
    compiled::check(&trial, &before, runner)?;
    check_plain(&trial, runner)?;
    graphs::check(&trial, runner)?;
    derivatives::check(&trial, runner)
}

fn check_plain(trial: &Trial, runner: &mut Runner) -> Result<(), Difference> {
    let program = trial.program;
    let batches = program.layers.iter().map(|(layer, _)| if let Layer::Vmap(batch) = layer { *batch } else { 1 });
    let batch: usize = batches.product();
    runner.run("plain", (1..=130).contains(&batch) && trial.weight * batch as f64 <= 3e7, || {
        match outcome(|| program.build(Way { is_plain: true, ..program.way() }).0(&trial.xs))? {
            Ok(actual) => trial.against_eager(&actual, program.loose_rigour()),
            // Plain Rust cannot branch inside a loop of no steps, which is only traced.
            Err(error) if error.kind() == ErrorKind::Transform => Ok(false),
            Err(error) => Err(format!("raised {error}")),
        }
    })
}
