//! A GPU gives the CPU's results and errors, and the same bits each time.

use gradstack::{Device, Error, prelude::*};

use super::compiled::require;
use super::runner::{Difference, Runner};
use super::trial::Trial;
use crate::compare::Rigour;
use crate::data::{Tensors, bits};

pub fn check(trial: &Trial, device: Device, runner: &mut Runner) -> Result<(), Difference> {
    let xs = trial.xs.to_device(device);
    // A device has another algorithm for Fourier transforms, and for all else the CPU's NaN and ∞.
    let rigour = if trial.program.loose_rigour() == Rigour::WhereFinite { Rigour::WhereFinite } else { Rigour::Places };
    runner.run("device, jit", true, || {
        let compiled = jit(|xs: &Tensors| (trial.audited)(xs));
        let first = trial.attempt(|| compiled.call(&xs))?;
        require(first.iter().all(|y| y.device() == device), "a result is on another device")?;
        trial.against_eager(&first, rigour)?;
        let (second, plan) = trial.attempt(|| (compiled.call(&xs), compiled.plan(&(xs.clone(),))))?;
        require(bits(&second) == bits(&first) || plan.contains("atomic"), "two calls gave different bits")?;
        require(bits(&xs) == bits(&trial.xs), "the arguments were changed").map(|()| true)
    })?;
    // Each operation is a kernel to compile, so few programs can have this.
    runner.run("device, eager", trial.has_turn(7, 100) && trial.is_light(), || {
        trial.against_eager(&trial.attempt(|| (trial.audited)(&xs))?, rigour)
    })
}

pub fn check_errors(trial: &Trial, error: &Error, device: Device, runner: &mut Runner) -> Result<(), Difference> {
    let compiled = jit(|xs: &Tensors| (trial.audited)(xs));
    runner.run("device, errors", true, || trial.raises(error, &|| compiled.call(&trial.xs.to_device(device))))
}
