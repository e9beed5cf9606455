//! From a user's [`Function`] over trees to rules over flat leaves, checking all that it returns.

use std::sync::Arc;

use super::call;
use super::rules::{Derivatives, Resize, Rules, Saved};
use super::vmapify::vmapify;
use super::{Context, Function, NoRule, Setup, Typed, VmapInfo};
use crate::error::{OrRaise, Result, Site, catch, ensure, error, require, short_type_name};
use crate::interpreters::{self, Template};
use crate::ir::{Size, Type, View};
use crate::tensor::{Batch, Tensor, types_of};
use crate::tree::{self, Tree};

struct State<S> {
    saved: S,
    setup: Arc<Setup>,
    inputs: Vec<Type>,
    outputs: Vec<Type>,
}

impl<F: Function> Typed<F> {
    #[track_caller]
    pub(super) fn apply(function: F, input: &F::Input) -> F::Output {
        let name = short_type_name::<F>();
        let rules = Arc::new(Self { function, name, input: tree::skeleton(input), output: Template::new() });
        let outputs = call::apply(rules.clone(), input.leaves());
        rules.output.fill(outputs)
    }

    /// Runs one of the user's methods, and checks on what it gave. An error names the function and the rule.
    fn run<T>(&self, rule: &str, method: impl FnOnce() -> Result<T>) -> T {
        let outcome = {
            let _own_lines = Site::leave();
            catch(method)
        };
        outcome.flatten().map_err(|error| error.within(format_args!("{}::{rule}", self.name))).or_raise()
    }

    /// `None` if the function has no such rule.
    fn try_backward(&self, saved: &Saved, grads: Derivatives) -> Result<Option<Derivatives>> {
        let state: &State<F::Saved> = saved.state();
        let grad = self.output.fill(state.setup.spelled_out(grads, &state.outputs));
        let Some(input) = if_present(self.function.backward(&state.context(saved), &grad))? else {
            return Ok(None);
        };
        fit_each(&self.input, &input, &state.inputs, &state.setup.needs_input_grad, fit_gradient).map(Some)
    }

    fn try_jvp(&self, saved: &Saved, tangents: Derivatives) -> Result<Option<Derivatives>> {
        let state: &State<F::Saved> = saved.state();
        let tangent = tree::with_leaves(&self.input, state.setup.spelled_out(tangents, &state.inputs));
        let Some(output) = if_present(self.function.jvp(&state.context(saved), &tangent))? else {
            return Ok(None);
        };
        fit_each(self.output.get(), &output, &state.outputs, &saved.differentiable, fit_tangent).map(Some)
    }

    /// A rule's result, or else, if that is allowed, the transpose of the other rule.
    fn or_transposed(
        found: Option<Derivatives>,
        transposed: impl FnOnce() -> Option<Derivatives>,
    ) -> Result<Derivatives> {
        found.or_else(|| F::TRANSPOSE_MISSING_RULE.then(transposed)?).ok_or_else(|| {
            error!(MissingRule, "the rule is missing; write it, or write the other and set `TRANSPOSE_MISSING_RULE`")
        })
    }

    /// The user's own batching rule. `None` if there is none.
    fn try_vmap(&self, batch: &Batch, inputs: &[Tensor], batched: &[bool]) -> Result<Option<(Vec<Tensor>, Vec<bool>)>> {
        let info = VmapInfo { batch_size: batch.size.get().unwrap_or_default(), randomness: batch.randomness };
        let input = tree::with_leaves(&self.input, inputs.to_vec());
        let Some((output, out_dims)) = if_present(self.function.vmap(&info, &in_dims(batched), &input))? else {
            return Ok(None);
        };
        ensure!(!F::GENERATE_VMAP_RULE, Transform, "it has both this rule and `GENERATE_VMAP_RULE`; keep one");
        ensure!(
            batch.size.get().is_some(),
            Transform,
            "a hand-written rule needs a known batch size, not {}",
            batch.size
        );
        batches_in_front(self.output.flatten(&output), &out_dims, batch.size).map(Some)
    }
}

fn in_dims(batched: &[bool]) -> Vec<Option<usize>> {
    batched.iter().map(|&batched| batched.then_some(0)).collect()
}

fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if NoRule::caused(&error) => Ok(None),
        result => result.map(Some),
    }
}

impl<S: Tree> State<S> {
    fn context(&self, saved: &Saved) -> Context<S> {
        Context { saved: tree::with_leaves(&self.saved, saved.tensors.clone()), setup: self.setup.clone() }
    }
}

impl Setup {
    fn spelled_out(&self, derivatives: Derivatives, types: &[Type]) -> Vec<Tensor> {
        let absent = |ty: &Type| if self.materialize { Tensor::zeros_of(ty.by_ref()) } else { Tensor::symbolic_zero() };
        derivatives.into_iter().zip(types).map(|(t, ty)| t.map_or_else(|| absent(ty), Tensor::into_value)).collect()
    }
}

/// The leaves of what a rule returned, each made to `fit` the type of its primal, if it is `wanted`.
fn fit_each<T: Tree>(
    primal: &T,
    returned: &T,
    types: &[Type],
    wanted: &[bool],
    fit: fn(Tensor, &Type) -> Result<Tensor>,
) -> Result<Derivatives> {
    // Static values have no derivative, so they may differ; the places of the leaves may not.
    if !primal.same_structure(returned) && tree::paths(primal) != tree::paths(returned) {
        tree::check_structure(primal, returned).map_err(|error| error.within("its result has the wrong structure"))?;
    }
    fit_leaves(returned.leaves(), &|| tree::paths(primal), types, wanted, fit)
}

fn fit_leaves(
    leaves: Vec<Tensor>,
    paths: &dyn Fn() -> Vec<String>,
    types: &[Type],
    wanted: &[bool],
    fit: fn(Tensor, &Type) -> Result<Tensor>,
) -> Result<Derivatives> {
    let fitted = leaves.into_iter().enumerate().map(|(at, leaf)| {
        let is_present = wanted[at] && !leaf.is_symbolic_zero();
        let name = || format!("leaf {at} {}", paths()[at]).trim_end().to_owned();
        is_present.then(|| fit(leaf, &types[at]).map_err(|error| error.within(name()))).transpose()
    });
    fitted.collect()
}

fn differentiable_outputs(function: &str, outputs: &[Tensor], setup: &Setup) -> Vec<bool> {
    let mut differentiable: Vec<_> = outputs.iter().map(|output| output.dtype().is_differentiable()).collect();
    for &leaf in &setup.non_differentiable {
        let count = outputs.len();
        require!(leaf < count, Index, "{function}::setup_context marked output leaf {leaf}, but there are {count}");
        differentiable[leaf] = false;
    }
    differentiable
}

fn fit_gradient(gradient: Tensor, input: &Type) -> Result<Tensor> {
    let is_broadcast = View::Expand(gradient.sizes().into()).shape(&input.shape).is_ok();
    ensure!(is_broadcast, Shape, "the gradient is {}, which cannot be summed down to its input {input}", gradient.ty());
    Ok(gradient.to_dtype(input.dtype).sum_to_size(&input.shape).into_derivative())
}

fn fit_tangent(tangent: Tensor, output: &Type) -> Result<Tensor> {
    ensure!(*tangent.sizes() == *output.shape, Shape, "the tangent is {}, but its output is {output}", tangent.ty());
    Ok(tangent.to_dtype(output.dtype).into_derivative())
}

/// Applies the transpose of the linear `rule`, whose `variables` among arguments of these types vary.
/// `None` if there is no such rule.
fn transpose(
    types: &[Type],
    variables: &[bool],
    rule: &dyn Fn(Derivatives) -> Result<Option<Derivatives>>,
    weights: Derivatives,
) -> Option<Derivatives> {
    let mut seeds = None;
    let (_, tape) =
        interpreters::vjp(types.iter().map(Type::by_ref).map(Tensor::zeros_of).collect(), variables, &mut |args| {
            let args = args.into_iter().zip(variables).map(|(arg, varies)| varies.then_some(arg));
            let Some(results) = rule(args.collect()).or_raise() else { return vec![] };
            let weighted =
                results.into_iter().zip(&weights).filter_map(|(y, weight)| Some((y?, Some(weight.clone()?))));
            let (results, weights) = weighted.unzip();
            seeds = Some(weights);
            results
        });
    Some(tape.pull_back_once(seeds?))
}

fn batches_in_front(outputs: Vec<Tensor>, out_dims: &[Option<usize>], size: Size) -> Result<(Vec<Tensor>, Vec<bool>)> {
    let count = outputs.len();
    ensure!(out_dims.len() == count, Transform, "it gave {} out_dims for {count} output leaves", out_dims.len());
    let moved = outputs.into_iter().zip(out_dims).enumerate().map(|(at, (output, &dim))| {
        let Some(dim) = dim else { return Ok((output, false)) };
        let ty = output.ty();
        ensure!(dim < output.ndim(), Dim, "out_dims has {dim} for leaf {at}, but that is {ty}");
        ensure!(
            ty.shape[dim] == size,
            Shape,
            "out_dims has {dim} for leaf {at}, which is {ty}, but the batch has size {size}"
        );
        Ok((output.movedim(dim, 0), true))
    });
    moved.collect()
}

impl<F: Function> Rules for Typed<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_collective(&self) -> bool {
        F::IS_COLLECTIVE
    }

    fn forward(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        self.run("forward", || {
            Ok(self.output.flatten(&self.function.forward(&tree::with_leaves(&self.input, inputs))?))
        })
    }

    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
        let mut setup = Setup { needs_input_grad: needs_grad.into(), non_differentiable: vec![], materialize: true };
        let (input, output) = (tree::with_leaves(&self.input, inputs.to_vec()), self.output.fill(outputs.to_vec()));
        let saved = self.run("setup_context", || Ok(self.function.setup_context(&mut setup, &input, &output)));

        let differentiable = differentiable_outputs(&self.name, outputs, &setup);
        let (inputs, outputs) = (types_of(inputs), types_of(outputs));
        let state = State { saved: tree::skeleton(&saved), setup: Arc::new(setup), inputs, outputs };
        Saved { tensors: saved.leaves(), state: Arc::new(state), differentiable }
    }

    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives {
        let State::<F::Saved> { inputs, setup, .. } = saved.state();
        let transposed = || transpose(inputs, &setup.needs_input_grad, &|t| self.try_jvp(saved, t), grads.clone());
        self.run("backward", || Self::or_transposed(self.try_backward(saved, grads.clone())?, transposed))
    }

    fn jvp(&self, saved: &Saved, tangents: Derivatives) -> Derivatives {
        let State::<F::Saved> { outputs, .. } = saved.state();
        let transposed =
            || transpose(outputs, &saved.differentiable, &|g| self.try_backward(saved, g), tangents.clone());
        self.run("jvp", || Self::or_transposed(self.try_jvp(saved, tangents.clone())?, transposed))
    }

    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        if !F::GENERATE_VMAP_RULE && !batched.contains(&true) {
            let outputs = call::apply(self, inputs);
            let batched = vec![false; outputs.len()];
            return (outputs, batched);
        }
        let by_hand = self.run("vmap", || {
            let by_hand = self.try_vmap(batch, &inputs, &batched)?;
            let has_rule = by_hand.is_some() || F::GENERATE_VMAP_RULE;
            ensure!(has_rule, MissingRule, "the rule is missing; write it, or set `GENERATE_VMAP_RULE`");
            Ok(by_hand)
        });
        by_hand.unwrap_or_else(|| vmapify(self, batch, inputs, batched))
    }

    fn resize(self: Arc<Self>, _: Resize) -> Result<Arc<dyn Rules>> {
        Ok(self)
    }
}
