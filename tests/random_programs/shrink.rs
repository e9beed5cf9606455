//! Making a program that differs as small as it can be while it still differs alike.

use gradstack::prelude::*;

use crate::checks::Difference;
use crate::program::{Body, Layer, Program, Step};

const MAX_TRIES: usize = 400;

/// `check` runs the check that failed on another program.
pub fn shrink(
    mut program: Program,
    mut difference: Difference,
    check: impl Fn(&Program) -> Option<Difference>,
) -> (Program, Difference) {
    let mut tries = 0..MAX_TRIES;
    loop {
        let fails_alike = |other: Program| {
            let found = check(&other).filter(|found| found.is_like(&difference))?;
            Some((other, found))
        };
        match program.simpler().into_iter().take_while(|_| tries.next().is_some()).find_map(fails_alike) {
            Some(simpler) => (program, difference) = simpler,
            None => return (program, difference),
        }
    }
}

impl Program {
    /// Programs that are one change simpler.
    fn simpler(&self) -> Vec<Self> {
        let mut all = vec![];
        let mut add = |change: &dyn Fn(&mut Self)| {
            let mut program = self.clone();
            change(&mut program);
            all.push(program.pruned());
        };
        let results = &self.main.results;
        for at in 0..self.layers.len() {
            add(&|program| _ = program.layers.remove(at));
        }
        for at in (0..results.len()).filter(|_| results.len() > 1) {
            add(&|program| _ = program.main.results.remove(at));
        }
        for (at, &id) in results.iter().enumerate() {
            for earlier in self.main.steps.iter().map(|step| step.outs[0]).filter(|&other| other < id) {
                add(&|program| program.main.results[at] = earlier);
            }
        }
        for step in (0..self.samples.len()).rev().filter_map(|id| self.main.step_of(id)) {
            let id = step.outs[0];
            add(&|program| {
                program.main.remove(id);
                program.inputs.extend(&step.outs);
            });
            if let Some(arg) = self.argument_like_result(step) {
                add(&|program| {
                    program.main.remove(id);
                    program.main.rename(id, arg);
                });
            }
        }
        for (at, layer) in self.layers.iter().enumerate() {
            if let Layer::Vmap(batch @ 3..) = layer.0 {
                add(&|program| program.layers[at].0 = Layer::Vmap(batch / 2));
            }
        }
        all.retain(|program| !program.inputs.is_empty());
        all
    }

    /// An argument that can stand in for the step's only result.
    fn argument_like_result(&self, step: &Step) -> Option<usize> {
        let [out] = step.outs[..] else { return None };
        let is_like = |a: &Tensor, b: &Tensor| a.shape() == b.shape() && a.dtype() == b.dtype();
        step.args.iter().copied().find(|&arg| is_like(&self.samples[arg], &self.samples[out]))
    }
}

impl Body {
    /// The step, at any depth, whose first result this is.
    fn step_of(&self, id: usize) -> Option<&Step> {
        let inner = || self.steps.iter().flat_map(Step::bodies).find_map(|body| body.step_of(id));
        self.steps.iter().find(|step| step.outs[0] == id).or_else(inner)
    }

    fn remove(&mut self, id: usize) {
        self.steps.retain(|step| step.outs[0] != id);
        self.steps.iter_mut().flat_map(Step::bodies_mut).for_each(|body| body.remove(id));
    }

    fn rename(&mut self, old: usize, new: usize) {
        let rename = |ids: &mut Vec<usize>| ids.iter_mut().filter(|id| **id == old).for_each(|id| *id = new);
        rename(&mut self.results);
        for step in &mut self.steps {
            rename(&mut step.args);
            step.bodies_mut().iter_mut().for_each(|body| body.rename(old, new));
        }
    }
}
