//! A custom function made from a forward graph and a backward graph.

use std::sync::Arc;

use crate::control::{Readings, Recorder};
use crate::error::{OrRaise, Result, ensure};
use crate::function::{Context, Function, Generator, Setup};
use crate::graph::Graph;
use crate::interpreters;
use crate::tensor::Tensor;

/// A custom function made from two graphs. It works in both modes, to any order, and under `vmap`.
///
/// The forward graph gives the outputs and then the values to save. The backward graph takes a cotangent
/// for each output and then those values, and gives a gradient for each input.
///
/// ```
/// use gradstack::{GraphFunction, prelude::*};
///
/// let x = Tensor::scalar(3.0);
/// let forward = trace(|x: &Tensor| (x.square(), 2.0 * x)).call(&x);
/// let backward = trace(|g: &Tensor, slope: &Tensor| g * slope).call(&x, &x);
/// let square = GraphFunction::new(forward, backward, 1)?;
/// let f = |x: &Tensor| square.apply(std::slice::from_ref(x)).remove(0);
/// assert_eq!(grad(grad(f)).call(&x), Tensor::scalar(2.0));
/// # Ok::<(), gradstack::Error>(())
/// ```
#[derive(Clone)]
pub struct GraphFunction {
    graphs: Arc<[Graph; 2]>,
    outputs: usize,
    non_differentiable: Vec<usize>,
}

impl GraphFunction {
    /// The first `outputs` results of `forward` are the function's.
    ///
    /// # Errors
    /// If `backward` does not take all results of `forward`, or does not give one for each of its inputs.
    pub fn new(forward: Graph, backward: Graph, outputs: usize) -> Result<Self> {
        let (takes, gives) = (forward.inputs.len(), forward.outputs.len());
        ensure!(outputs <= gives, Shape, "GraphFunction: forward gives {gives} values, fewer than {outputs} outputs");
        let found = (backward.inputs.len(), backward.outputs.len());
        ensure!(
            found == (gives, takes),
            Shape,
            "GraphFunction: backward must take {gives} values and give {takes}, but takes {} and gives {}",
            found.0,
            found.1
        );
        Ok(Self { graphs: Arc::new([forward, backward]), outputs, non_differentiable: vec![] })
    }

    /// No derivative flows through these outputs. Their cotangents are zeros.
    #[must_use]
    pub fn non_differentiable(self, outputs: &[usize]) -> Self {
        Self { non_differentiable: outputs.into(), ..self }
    }

    /// Calls the function.
    ///
    /// # Panics
    /// If the inputs do not fit the forward graph.
    #[track_caller]
    pub fn apply(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let (mut results, _) = FromGraphs(self.clone(), Recorder::default()).apply(&inputs.to_vec());
        results.truncate(self.outputs);
        results
    }
}

/// The saved values are outputs too, so that a second derivative can follow them back to the inputs.
/// No rule was given for them: theirs is that of the forward graph. That runs again for it, so its readings are outputs
/// as well.
struct FromGraphs(GraphFunction, Recorder);

impl FromGraphs {
    /// The values that the backward graph takes. One that is an input or an output is taken from there.
    fn saved_values(&self, inputs: &[Tensor], results: &[Tensor]) -> Vec<Tensor> {
        (self.0.outputs..results.len())
            .map(|at| self.known_as(at, inputs, results).unwrap_or(&results[at]).clone())
            .collect()
    }

    fn known_as<'a>(&self, at: usize, inputs: &'a [Tensor], results: &'a [Tensor]) -> Option<&'a Tensor> {
        let forward = &self.0.graphs[0];
        let mut known = forward.inputs.iter().zip(inputs).chain(forward.outputs[..self.0.outputs].iter().zip(results));
        known.find(|(var, _)| **var == forward.outputs[at]).map(|(_, value)| value)
    }
}

impl Function for FromGraphs {
    type Input = Vec<Tensor>;
    type Output = (Vec<Tensor>, Readings);
    type Saved = (Vec<Tensor>, Self::Output);
    const GENERATE_VMAP_RULE: bool = true;
    const TRANSPOSE_MISSING_RULE: bool = true;

    fn forward(&self, inputs: &Vec<Tensor>) -> Result<Self::Output> {
        let (results, readings) = self.1.first_run(|| self.0.graphs[0].run(inputs));
        Ok((results?, readings))
    }

    fn setup_context(&self, setup: &mut Setup, inputs: &Vec<Tensor>, output: &Self::Output) -> Self::Saved {
        let (results, readings) = output;
        setup.set_materialize_grads(false);
        let repeats = (self.0.outputs..results.len()).filter(|&at| self.known_as(at, inputs, results).is_some());
        let constants = repeats.chain((results.len()..).take(readings.iter().map(Vec::len).sum()));
        for at in self.0.non_differentiable.iter().copied().chain(constants) {
            setup.mark_non_differentiable(at);
        }
        (inputs.clone(), output.clone())
    }

    fn backward(&self, ctx: &Context<Self::Saved>, (grads, _): &Self::Output) -> Result<Vec<Tensor>> {
        let ([forward, backward], (inputs, (results, readings))) = (&*self.0.graphs, ctx.saved());
        let (of_outputs, of_saved) = grads.split_at(self.0.outputs);
        let cotangents =
            of_outputs.iter().zip(results).map(|(g, y)| if g.is_symbolic_zero() { y.zeros_like() } else { g.clone() });
        let by_rule = backward.run(&cotangents.chain(self.saved_values(inputs, results)).collect::<Vec<_>>())?;
        if of_saved.iter().all(Tensor::is_symbolic_zero) {
            return Ok(by_rule);
        }
        let repeats_itself = Generator::draws_of(forward) == 0;
        ensure!(repeats_itself, MissingRule, "a forward graph that draws random numbers has only a first gradient");
        let (_, tape) = interpreters::vjp(inputs.clone(), &vec![true; inputs.len()], &mut |inputs| {
            self.1.later_run(readings.clone(), || forward.run(&inputs)).or_raise().split_off(self.0.outputs)
        });
        let by_saved = tape.pull_back_once(
            of_saved.iter().map(|g| (!g.is_symbolic_zero()).then(|| g.clone().into_derivative())).collect(),
        );
        let total = by_rule.into_iter().zip(by_saved).zip(inputs).map(|((by_rule, by_saved), input)| match by_saved {
            Some(by_saved) => by_rule.sum_to_size(input.sizes()) + by_saved,
            None => by_rule,
        });
        Ok(total.collect())
    }
}
