//! Reverse mode through compiled code: one program for the forward pass, and one for the backward pass.
//!
//! Between them go the residuals. Only what is costly to compute is kept. The backward pass computes the rest again,
//! inside its own fused loops, which is cheaper than a trip through memory.

use std::sync::Arc;

use super::compiled::{Compiled, placed, trace};
use crate::control::present;
use crate::graph::{Graph, Node, Var, chosen};
use crate::interpreters::{self, Body};
use crate::ir::{Primitive, Type};
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{ModeStack, Op, PullBack, Pullback, Reversed, TakeSum, Tensor};

/// A result is costly if each of its elements sums at least this many terms.
const COSTLY_TERMS: usize = 8;

pub(super) struct Reverse {
    /// `primals -> (results.., kept..)`.
    forward: Arc<Compiled>,
    /// Which results have a derivative.
    tracked: Vec<bool>,
    /// `(primals.., kept.., a cotangent for each tracked result..) -> a cotangent for each reached primal..`.
    backward: Graph,
    reached: Vec<bool>,
    /// Which of the primals and the kept values the backward pass reads.
    read: Vec<bool>,
    /// The function and its tracked primals, if it has several results and a user's rule, which can tell a missing
    /// cotangent from zeros. Where one is missing, the backward pass is traced anew from the primals.
    retraced: Option<(Arc<Graph>, Vec<bool>)>,
    /// By which cotangents are given, and whether the answer is for the user.
    specialised: LruCache<(Vec<bool>, bool), Arc<BackwardPass>, 16>,
}

/// `(what is read.., the given cotangents..) -> a cotangent for each reached primal..`.
struct BackwardPass {
    compiled: Arc<Compiled>,
    reached: Vec<bool>,
}

impl Reverse {
    /// `None` if a rule captures a tensor of a running transform, or if the backward pass might repeat an effect. Also if it
    /// would need a journal, which serves one call at a time.
    pub fn of(function: &Compiled, tracked_primals: &[bool]) -> Option<Self> {
        if function.graph.needs_journal() {
            return None;
        }
        let (graph, mut found) = (&function.graph, None);
        let mut forward = trace(graph.input_types().cloned().collect(), &mut |primals| {
            let (results, tape) = interpreters::vjp(primals, tracked_primals, &mut |args| graph.replay(args));
            let (tracked, mut reached) = (tape.tracked_outputs(), vec![]);
            let Body { graph: linear, captures: residuals } =
                Body::trace(chosen(graph.output_types().cloned(), &tracked).collect(), &mut |given| {
                    let cotangents = tape.pull_back(placed(given, &tracked));
                    reached = present(&cotangents);
                    cotangents.into_iter().flatten().collect()
                });
            let (linear, read) = linear.pruned_among_first(residuals.len());
            found = Some((tracked, reached, linear));
            results.into_iter().chain(chosen(residuals, &read)).collect()
        });
        let (tracked, reached, linear) = found?;
        let residuals = forward.outputs.split_off(tracked.len());
        let again = forward.recomputing(residuals);
        forward.outputs.extend(&again.inputs[forward.inputs.len()..]);

        let cotangent_types = linear.input_types().skip(again.outputs.len());
        let backward = trace(again.input_types().chain(cotangent_types).cloned().collect(), &mut |mut values| {
            let cotangents = values.split_off(again.inputs.len());
            linear.replay([again.replay(values), cotangents].concat())
        });
        let may_miss_one = tracked.iter().filter(|&&is_tracked| is_tracked).count() > 1;
        let is_retraced = may_miss_one && graph.ops().any(Op::has_user_rules);
        if is_retraced && function.effects.must_run() {
            return None;
        }
        let retraced = is_retraced.then(|| (graph.clone(), tracked_primals.to_vec()));
        let (backward, read) = backward.pruned_among_first(again.inputs.len());
        let forward = function.beside(forward).filter(|_| backward.is_compilable())?;
        Some(Self { forward, tracked, backward, reached, read, retraced, specialised: LruCache::new() })
    }

    pub fn run(self: Arc<Self>, primals: Vec<Tensor>) -> Reversed {
        let mut results = self.forward.call(primals.clone());
        let kept = results.split_off(self.tracked.len());
        let residuals = chosen(primals.iter().cloned().chain(kept), &self.read).collect();
        let primals = if self.retraced.is_some() { primals } else { vec![] };
        Reversed {
            results,
            tracked: self.tracked.clone(),
            pullback: Box::new(Pending { reverse: self, residuals, primals, as_values: false }),
        }
    }

    /// The backward pass from the `given` cotangents alone, with a flag for each tracked result.
    fn backward_pass(&self, given: &[bool], as_values: bool) -> BackwardPass {
        let backward = &self.backward;
        let (residuals, cotangents) = backward.inputs.split_at(backward.inputs.len() - given.len());
        // Other processes may have been given what this one was not.
        let collectives = backward.nodes.iter().filter(|node| node.op.effects().is_collective());
        let received = collectives.flat_map(|node| node.results.iter().copied());
        let varies = backward.dependents_of(chosen(cotangents.iter().copied(), given).chain(received));
        let is_of_any = backward.dependents_of(cotangents.iter().copied());
        let is_given_to: Vec<_> = backward.outputs.iter().map(|&var| varies[var] || !is_of_any[var]).collect();
        let types = |vars: &[Var]| vars.iter().map(|&var| backward.types[var].clone()).collect::<Vec<Type>>();
        let inputs = types(residuals).into_iter().chain(chosen(types(cotangents), given));
        let graph = trace(inputs.collect(), &mut |mut args| {
            let cotangents = placed(args.split_off(residuals.len()), given).into_iter().zip(types(cotangents));
            args.extend(cotangents.map(|(cotangent, ty)| cotangent.unwrap_or_else(|| Tensor::absent_of(ty.by_ref()))));
            let found = chosen(backward.replay(args), &is_given_to);
            found.map(|cotangent| if as_values { cotangent.into_value() } else { cotangent }).collect()
        });
        let mut is_given_to = is_given_to.into_iter();
        let reached = self.reached.iter().map(|&reached| reached && is_given_to.next() == Some(true)).collect();
        BackwardPass { compiled: self.forward.beside(graph).expect("it captures no more than `backward`"), reached }
    }

    /// As `backward_pass`, but from the primals, so that each rule sees which cotangents are missing.
    fn way_there_and_back(
        &self,
        (graph, tracked): &(Arc<Graph>, Vec<bool>),
        given: &[bool],
        as_values: bool,
    ) -> BackwardPass {
        let cotangent_types = chosen(chosen(graph.output_types(), &self.tracked), given);
        let mut given = given.iter();
        let given: Vec<_> = self.tracked.iter().map(|&is_tracked| is_tracked && given.next() == Some(&true)).collect();
        let mut reached = vec![];
        let whole = trace(graph.input_types().chain(cotangent_types).cloned().collect(), &mut |mut primals| {
            let cotangents = placed(primals.split_off(tracked.len()), &given);
            let (_, tape) = interpreters::vjp(primals, tracked, &mut |args| graph.replay(args));
            let found = if as_values { tape.into_gradients(cotangents) } else { tape.pull_back_once(cotangents) };
            reached = present(&found);
            found.into_iter().flatten().collect()
        });
        BackwardPass { compiled: self.forward.beside(whole).expect("it captures no more than `backward`"), reached }
    }
}

impl Footprint for Reverse {
    fn add_to(&self, tally: &mut Tally) {
        self.forward.add_to(tally);
        self.backward.add_to(tally);
        self.specialised.add_to(tally);
    }
}

impl Footprint for BackwardPass {
    fn add_to(&self, tally: &mut Tally) {
        self.compiled.add_to(tally);
    }
}

/// One call's backward pass.
#[derive(Clone)]
struct Pending {
    reverse: Arc<Reverse>,
    residuals: Vec<Tensor>,
    /// Kept only if the backward pass may be traced anew.
    primals: Vec<Tensor>,
    as_values: bool,
}

impl PullBack for Pending {
    fn pull_back(&self, cotangents: Vec<Option<Tensor>>, _: TakeSum) -> Vec<Option<Tensor>> {
        let &Self { ref reverse, ref residuals, ref primals, as_values } = self;
        let given: Vec<_> = chosen(present(&cotangents), &reverse.tracked).collect();
        let retraced = reverse.retraced.as_ref().filter(|_| given.contains(&false));
        let backward_pass = reverse.specialised.get_or_insert_with((given.clone(), as_values), || {
            let _modes = ModeStack::suspend(usize::MAX);
            Arc::new(match retraced {
                Some(function) => reverse.way_there_and_back(function, &given, as_values),
                None => reverse.backward_pass(&given, as_values),
            })
        });
        let start = if retraced.is_some() { primals } else { residuals };
        let args = start.iter().cloned().chain(cotangents.into_iter().flatten());
        placed(backward_pass.compiled.call(args.collect()), &backward_pass.reached)
    }

    fn giving_values(&self) -> Option<Pullback> {
        Some(Box::new(Self { as_values: true, ..self.clone() }))
    }
}

impl Graph {
    /// The graph that gives the `wanted` variables from this one's inputs, and then from the costly values on the way.
    fn recomputing(&self, wanted: Vec<Var>) -> Self {
        let mut needed = self.marking(wanted.iter().copied());
        let (mut nodes, mut kept) = (vec![], vec![]);
        for node in self.nodes.iter().rev() {
            let results: Vec<_> = node.results.iter().copied().filter(|&var| needed[var]).collect();
            if self.is_costly(node) {
                kept.extend(results);
            } else if !results.is_empty() {
                for &var in &node.operands {
                    needed[var] = true;
                }
                nodes.push(node.clone());
            }
        }
        nodes.reverse();
        let (types, constants) = (self.types.clone(), self.constants.clone());
        Self { types, inputs: [&self.inputs[..], &kept].concat(), constants, nodes, outputs: wanted, ..Self::default() }
    }

    /// Whether the node's results are kept. Those of the user's code and of a draw always are.
    fn is_costly(&self, node: &Node) -> bool {
        let Some(primitive) = node.op.primitive().filter(|_| node.op.effects().is_empty()) else { return true };
        let count = |var: Var| self.element_count(var).unwrap_or(usize::MAX);
        match primitive {
            Primitive::Contract(labels) | Primitive::StrongContract(labels, _) => {
                let sizes = labels.lhs.iter().zip(&self.types[node.operands[0]].shape);
                let summed = sizes.filter(|(label, _)| !labels.out.contains(label)).filter_map(|(_, size)| size.get());
                summed.fold(1, usize::saturating_mul) >= COSTLY_TERMS
            }
            Primitive::Reduce(..) => count(node.operands[0]) / COSTLY_TERMS >= count(node.results[0]),
            Primitive::Linalg(_)
            | Primitive::Fourier(..)
            | Primitive::Cumulative(..)
            | Primitive::Recurrence(_)
            | Primitive::StrongRecurrence(_)
            | Primitive::Argsort { .. }
            | Primitive::ArgSelect { .. }
            | Primitive::CumulativeArg { .. }
            | Primitive::SegmentExtreme { .. }
            | Primitive::SearchSorted { .. } => true,
            _ => false,
        }
    }
}
