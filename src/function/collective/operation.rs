//! A call of a collective, as an operation with a rule for each interpreter.

use std::sync::Arc;

use super::definition::{Collective, Derivative};
use super::message::Message;
use crate::error::{OrRaise, Result, Site, ensure, error, require};
use crate::function::rules::{Derivatives, Resize};
use crate::graph::chosen;
use crate::interpreters;
use crate::ir::{Effects, Size, Type, Types, known};
use crate::tensor::{Batch, HigherOrder, Op, Pullback, Repr, Reversed, Tensor, types_of};
use crate::tree::{self, Tree};

/// Runs a collective on all leaves of a tree at once. The [module](super) has an example.
///
/// A complex leaf goes as two, its real and its imaginary part.
///
/// # Panics
/// If a leaf lacks the collective's [`blocks`](Collective::blocks), or with the error that its `exchange` returns.
#[track_caller]
pub fn apply<T: Tree>(collective: impl Collective, input: &T) -> T {
    let operation = Exchange { collective: Arc::new(collective), of_derivatives: false };
    let leaves = input.leaves();
    let parts = operation.bind(Tensor::split_complex(&leaves));
    tree::with_leaves(input, Tensor::join_complex(parts, leaves.iter().map(Tensor::dtype)))
}

#[derive(Clone)]
struct Exchange {
    collective: Arc<dyn Collective>,
    /// Whether the operands are tangents or cotangents.
    of_derivatives: bool,
}

impl Exchange {
    #[track_caller]
    fn bind(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        // Below a `vmap` the shapes are no longer the user's, so a misfit must be caught here.
        self.result_types(&args).or_raise();
        Op::higher_order(Arc::new(self.clone())).bind(args)
    }

    fn result_types(&self, args: &[Tensor]) -> Result<Types> {
        let [taken, given] = self.collective.blocks();
        let result_type = |(at, arg): (usize, &Tensor)| {
            let (name, ty) = (self.name(), arg.ty());
            if let Some(count) = taken {
                let fits = ty.shape.first().is_some_and(|&size| size == count);
                ensure!(fits, Shape, "{name}: leaf {at} is {ty}, but needs a first dimension of {count} blocks");
            }
            let block = ty.shape[usize::from(taken.is_some())..].iter().copied();
            Ok(Type { dtype: ty.dtype, shape: given.map(Size::from).into_iter().chain(block).collect() })
        };
        args.iter().enumerate().map(result_type).collect()
    }

    fn run(&self, args: &[Tensor], types: &[Type]) -> Result<Vec<Tensor>> {
        let message = |(arg, ty): (&Tensor, &Type)| {
            let shape = known(&ty.shape).ok_or_else(|| error!(Escaped, "a dynamic size was used outside its trace"))?;
            Message::new(arg, shape, self.of_derivatives)
        };
        let mut messages = args.iter().zip(types).map(message).collect::<Result<Vec<_>>>()?;
        self.collective.exchange(&mut messages)?;
        messages.into_iter().map(Message::into_result).collect()
    }
}

/// Which leaves of a call have a derivative: its floats, since all processes agree on that.
#[derive(Clone)]
struct Floats(Vec<bool>);

impl Floats {
    /// `None` if there are none.
    fn of(leaves: &[Tensor]) -> Option<Self> {
        let flags: Vec<_> = leaves.iter().map(|leaf| leaf.dtype().is_float()).collect();
        flags.contains(&true).then_some(Self(flags))
    }

    fn among<T>(&self, leaves: Vec<T>) -> Vec<T> {
        chosen(leaves, &self.0).collect()
    }

    /// A derivative for each leaf, from one for each float.
    fn spread(&self, derivatives: Derivatives) -> Derivatives {
        let mut derivatives = derivatives.into_iter();
        self.0.iter().map(|&is_float| if is_float { derivatives.next().flatten() } else { None }).collect()
    }
}

/// Applies a linear collective to derivatives of these types. One that this process lacks goes as absent entries.
fn send_derivatives(collective: Arc<dyn Collective>, derivatives: Derivatives, types: &[Type]) -> Derivatives {
    let args =
        derivatives.into_iter().zip(types).map(|(given, ty)| given.unwrap_or_else(|| Tensor::absent_of(ty.by_ref())));
    Exchange { collective, of_derivatives: true }.bind(args.collect()).into_iter().map(Some).collect()
}

fn constants(tensors: Vec<Tensor>) -> Vec<Tensor> {
    tensors.iter().map(Tensor::detach).collect()
}

impl HigherOrder for Exchange {
    fn name(&self) -> &str {
        self.collective.name()
    }

    fn effects(&self) -> Effects {
        let of_derivatives = if self.of_derivatives { Effects::SENDS_DERIVATIVES } else { Effects::empty() };
        Effects::ORDERED | Effects::COLLECTIVE | of_derivatives
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let types = self.result_types(&args).or_raise();
        if args.iter().any(|arg| matches!(arg.repr(), Repr::Fake(_))) {
            return types.into_iter().map(Tensor::of_type).collect();
        }
        let outcome = {
            let _own_lines = Site::leave();
            self.run(&args, &types)
        };
        outcome.map_err(|error| error.within(self.name())).or_raise()
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self.clone()), self.result_types(args).or_raise())
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Derivatives) -> (Vec<Tensor>, Derivatives) {
        let results = self.bind(primals.clone());
        let Some(floats) = Floats::of(&primals) else { return (results, vec![None; primals.len()]) };
        let (primals, tangents) = (floats.among(primals), floats.among(tangents));
        let tangents = match self.collective.rule().0 {
            Derivative::Linear { .. } => send_derivatives(self.collective.clone(), tangents, &types_of(&primals)),
            Derivative::Like(stand_in) => {
                let results = constants(floats.among(results.clone()));
                interpreters::jvp(primals, tangents, &mut |operands| stand_in(&operands, &results)).1
            }
        };
        (results, floats.spread(tangents))
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let results = self.bind(primals.clone());
        let Some(floats) = Floats::of(&primals) else {
            return Reversed { results, tracked, pullback: Box::new(|none: Derivatives| none) };
        };
        let (of_results, float_results) = (floats.0.clone(), floats.among(results.clone()));
        let pullback: Pullback = match self.collective.rule().0 {
            Derivative::Linear { transpose } => {
                let types = types_of(&float_results);
                Box::new(move |given| floats.spread(send_derivatives(transpose.clone(), floats.among(given), &types)))
            }
            Derivative::Like(stand_in) => {
                let (primals, tracked) = (floats.among(primals), floats.among(tracked));
                let results = constants(float_results);
                let (_, tape) = interpreters::vjp(primals, &tracked, &mut |operands| stand_in(&operands, &results));
                Box::new(move |given| floats.spread(tape.pull_back(floats.among(given))))
            }
        };
        Reversed { results, tracked: of_results, pullback }
    }

    /// A derivative that this process lacks, or has only once, may be a batch on another.
    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, given: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        require!(batch.active.is_none(), Transform, "{}: {}", self.name(), Effects::WHY_NOT_BY_EXAMPLE);
        let batched: Vec<_> = given.iter().map(|&is_given| is_given || self.of_derivatives).collect();
        let [taken, made] = self.collective.blocks().map(|blocks| usize::from(blocks.is_some()));
        let args = args.into_iter().enumerate().map(|(at, arg)| match batched[at] {
            true => arg.into_batch(given[at], batch.size).movedim(0, taken),
            false => arg,
        });
        let results = self.bind(args.collect()).into_iter().zip(&batched);
        (
            results.map(|(result, &is_batched)| if is_batched { result.movedim(made, 0) } else { result }).collect(),
            batched,
        )
    }

    fn functionalize(self: Arc<Self>, _: bool) -> Op {
        Op::higher_order(self)
    }

    fn resize(self: Arc<Self>, _: Resize) -> Result<Op> {
        Ok(Op::higher_order(self))
    }
}
