//! Loops whose length depends on the data.
//!
//! Reverse mode is one more operation of the same kind, which reruns the loop and keeps the growing store
//! of carries inside itself. So each rule here transforms a loop together with its backward pass, if it has one.

use std::borrow::Cow;
use std::sync::Arc;

use super::bodies::{
    accumulate, fill, front, guard, next_carry, require_predicate, share_captures, spread, with_settled_precision,
};
use super::compiled::run_compiled;
use super::flags::{fixed_point, present};
use super::masked::Writes;
use super::prune::without_dead_code;
use super::unchanged::Unchanged;
use super::{Backward, Construct, Forward, History, Optional, operation};
use crate::error::Site;
use crate::executable::min_compiled_steps;
use crate::function::Generator;
use crate::graph::{Control, Graph, While, chosen, either};
use crate::interpreters::Body;
use crate::ir::Size;
use crate::tensor::{Batch, Tensor, types_of};
use crate::tree::{self, Tree};

/// Applies `step` to a state for as long as `go_on` gives true.
///
/// Both closures are traced once, and may capture any tensor in scope. Under `vmap` each example stops
/// when it is done. Both modes work to any order, with no bound on the length.
///
/// ```
/// use gradstack::prelude::*;
///
/// let first_power_past_ten = |x: &Tensor| while_loop(x, |y| y.lt(10.0), |y| y * x);
/// assert_eq!(vmap(grad(first_power_past_ten)).call(&tensor![2.0, 3.0]), tensor![32.0, 27.0]);
/// ```
///
/// # Panics
/// Unless `go_on` gives a scalar `bool`, and `step` keeps the state's structure, shapes and dtypes.
#[track_caller]
pub fn while_loop<C: Tree>(init: &C, go_on: impl Fn(&C) -> Tensor, step: impl Fn(&C) -> C) -> C {
    run::<C, ()>(init, &go_on, &step, None).0
}

/// The adjoints at the end of the loop, and one step back for them, given the carry that the step started from.
type BackwardPass<'a, C, A> = Option<(&'a A, &'a dyn Fn(&C, &A) -> A)>;

/// Without a backward pass, this gives the last carry. With one it gives the adjoints, beside the first carry.
#[track_caller]
fn run<C: Tree, A: Tree>(
    init: &C,
    test: &dyn Fn(&C) -> Tensor,
    step: &dyn Fn(&C) -> C,
    back: BackwardPass<C, A>,
) -> (C, Option<A>) {
    let init = &with_settled_precision(init, &[], &|carry, _| step(carry));
    let (site, carries) = (Site::here(), init.leaves());
    let test = |carry| test(&tree::with_leaves(init, carry));
    let step = |carry| {
        let (next, _site) = (step(&tree::with_leaves(init, carry)), site.enter());
        next_carry("while_loop", init, &next).leaves()
    };
    let Some((adjoints, back)) = back else {
        return (tree::with_leaves(init, run_on_leaves(carries, &test, &step, None)), None);
    };
    let back = |carry, later| back(&tree::with_leaves(init, carry), &tree::with_leaves(adjoints, later)).leaves();
    let results = run_on_leaves(carries.clone(), &test, &step, Some((adjoints.leaves(), &back)));
    (tree::with_leaves(init, carries), Some(tree::with_leaves(adjoints, results)))
}

type StepBack<'a> = &'a dyn Fn(Vec<Tensor>, Vec<Tensor>) -> Vec<Tensor>;

/// The part of `run` that is compiled once, and not for each type of carry.
#[track_caller]
fn run_on_leaves(
    carries: Vec<Tensor>,
    test: &dyn Fn(Vec<Tensor>) -> Tensor,
    step: &dyn Fn(Vec<Tensor>) -> Vec<Tensor>,
    back: Option<(Vec<Tensor>, StepBack)>,
) -> Vec<Tensor> {
    let site = Site::here();
    let test = Body::trace(types_of(&carries), &mut |carry| {
        let (goes_on, _site) = (test(carry), site.enter());
        require_predicate("while_loop", &goes_on);
        vec![goes_on]
    });
    let step = Body::trace(types_of(&carries), &mut |carry| step(carry)).with_hooks_hoisted().with_views_hoisted();
    let _site = site.enter();
    let Some((adjoints, back)) = back else { return bind_while(carries, vec![], vec![test, step]) };
    let types = types_of(&[&carries[..], &adjoints].concat());
    let back = Body::trace(types, &mut |mut args| back(front(&mut args, carries.len()), args));
    bind_while(carries, adjoints, vec![test, step, back])
}

/// `bodies` are the test, the step and perhaps the backward pass.
fn bind_while(init: Vec<Tensor>, adjoints: Vec<Tensor>, bodies: Vec<Body>) -> Vec<Tensor> {
    if bodies.iter().any(|body| Generator::draws_of(&body.graph) != 0) {
        return bind_seeded(init, adjoints, &bodies);
    }
    let (captures, mut graphs) = share_captures(bodies);
    let unchanged = Unchanged::take_from(&mut graphs[1], captures.len(), &init);
    let mut operands = [captures, init, adjoints].concat();
    unchanged.move_to_captures(&mut operands);
    for graph in &mut graphs {
        unchanged.move_to_captures(&mut graph.inputs);
    }
    let graphs: Vec<_> = graphs.into_iter().map(Arc::new).collect();
    let (test, step, back) = (graphs[0].clone(), graphs[1].clone(), graphs.get(2).cloned());
    let gives_carries = back.is_none();
    let results = operation(Control::While(While { test, step, back, captures: unchanged.captures() })).bind(operands);
    if gives_carries { unchanged.restore(results) } else { results }
}

/// Carries a counter too. Each body of each step has a stretch of the stream to itself.
fn bind_seeded(init: Vec<Tensor>, adjoints: Vec<Tensor>, bodies: &[Body]) -> Vec<Tensor> {
    let Generator { seed, counter } = Generator::reserve(Size::ONE).fork();
    let draws_before =
        |at: usize| bodies[..at].iter().fold(Size::ZERO, |sum, body| sum + Generator::draws_of(&body.graph));
    let seeded = bodies.iter().enumerate().map(|(at, body)| {
        let inputs =
            std::iter::once(counter.ty().owned()).chain(body.graph.input_types().skip(body.captures.len()).cloned());
        Body::trace(inputs.collect(), &mut |mut args| {
            let counter = args.remove(0);
            let results =
                Generator { seed: seed.clone(), counter: &counter + draws_before(at) }.supply(|| body.call(args));
            let is_step = at == 1;
            is_step.then(|| counter + draws_before(bodies.len())).into_iter().chain(results).collect()
        })
    });
    let gives_carries = bodies.len() == 2;
    bind_while([vec![counter.clone()], init].concat(), adjoints, seeded.collect()).split_off(gives_carries.into())
}

impl While {
    /// Splits what goes with the operands into captures, carries and adjoints.
    fn parts<T>(&self, mut operands: Vec<T>) -> (Vec<T>, Vec<T>, Vec<T>) {
        (front(&mut operands, self.captures), front(&mut operands, self.step.outputs.len()), operands)
    }

    /// How many operands the test and the step take.
    fn state(&self) -> usize {
        self.step.inputs.len()
    }

    /// Finds the fixed point of the flags of the carries, and then those of the adjoints.
    fn fixed_point(&self, operands: &mut [bool], through: impl Fn(&Graph, &[bool]) -> Vec<bool>) {
        let (state, all) = (self.state(), operands.len());
        fixed_point(&mut operands[..state], self.captures..state, 0, |flags| through(&self.step, flags));
        if let Some(back) = &self.back {
            fixed_point(operands, state..all, 0, |flags| through(back, flags));
        }
    }

    /// The same loop over other state. `back` is used if this loop has a backward pass.
    fn rebuilt<C: Tree, A: Tree>(
        &self,
        (init, adjoints): (&C, &A),
        test: &dyn Fn(&C) -> Tensor,
        step: &dyn Fn(&C) -> C,
        back: &dyn Fn(&Graph, &C, &A) -> A,
    ) -> (C, Option<A>) {
        match &self.back {
            Some(body) => run(init, test, step, Some((adjoints, &|carry, adjoints| back(body, carry, adjoints)))),
            None => run(init, test, step, None),
        }
    }

    /// The forward pass of reverse mode, which gives the loop's own results.
    fn run_tracked(&self, primals: Vec<Tensor>, tracked: &[bool]) -> Vec<Tensor> {
        let (captures, init, adjoints) = self.parts(primals);
        let (last, adjoints) = self.rebuilt(
            (&init, &adjoints),
            &|carry| self.test.replay([&captures[..], carry].concat()).remove(0),
            &|carry| self.step.vjp([&captures[..], carry].concat(), &tracked[..self.state()]).0,
            &|back, carry, adjoints| back.vjp([&captures[..], carry, adjoints].concat(), tracked).0,
        );
        adjoints.unwrap_or(last)
    }

    /// The loop as a backward pass runs it again.
    fn quiet(&self) -> Self {
        let quiet = |body: &Arc<Graph>| match body.without_observers() {
            Cow::Borrowed(_) => body.clone(),
            Cow::Owned(body) => Arc::new(body),
        };
        Self { test: quiet(&self.test), step: quiet(&self.step), back: self.back.as_ref().map(quiet), ..*self }
    }

    /// Which captures and carries get a cotangent, when some have one `given` at each step.
    fn reached(&self, tracked: &[bool], given: &[bool]) -> Vec<bool> {
        let mut carries = given[self.captures..].to_vec();
        let all = 0..carries.len();
        let through_step = |carries: &[bool]| self.step.backward_pass(&tracked[..self.state()], carries, &[]).reached;
        either(&fixed_point(&mut carries, all, self.captures, through_step), given)
    }

    /// One step back for the cotangents of the `state`: the sums for the captures, and then those of the carries.
    fn step_back(&self, state: &[Tensor], tracked: &[bool], cotangents: &[Option<Tensor>]) -> Optional {
        let (sums, of_next) = cotangents.split_at(self.captures);
        let found = self.step.pull_back(state.into(), &tracked[..self.state()], of_next.into(), sums.into());
        fill(found, state, &present(cotangents))
    }

    /// The backward pass through a loop that has none of its own.
    fn pull_back(&self, primals: &[Tensor], tracked: &[bool], cotangents: Optional, sums: Optional) -> Optional {
        let given = [sums, cotangents].concat();
        let reached = self.reached(tracked, &present(&given));
        let (captures, init, _) = self.parts(primals.into());
        let with = |carry: &Vec<Tensor>| [&captures[..], carry].concat();
        let test = |carry: &_| self.test.replay(with(carry)).remove(0);
        let step = |carry: &_| self.step.vjp(with(carry), tracked).0;
        let back = |carry: &_, of_state: &Optional| self.step_back(&with(carry), tracked, of_state);
        run(&init, &test, &step, Some((&fill(given, primals, &reached), &back))).1.expect("there is a backward pass")
    }

    /// The backward pass through a loop whose own backward pass is `back`.
    ///
    /// Such a loop takes `x[k + 1] = step(c, x[k])` from the first step to the last, and then gives `a[0]`, where
    /// `a[k] = back(c, x[k], a[k + 1])`. With two steps, `a[0] = back(c, x[0], back(c, x[1], a[2]))`. So a cotangent of
    /// `a[0]` reaches `a[1]` and then `a[2]`: it goes forwards, as one more carry beside `x`. On its way each `back` gives
    /// cotangents to `c` and to its `x[k]`, and those go backwards through the steps as usual, beside `a` itself.
    fn pull_back_twice(&self, back: &Graph, primals: &[Tensor], tracked: &[bool], cotangents: Optional) -> Optional {
        // Which adjoints ever get a cotangent, and which captures and carries do.
        let (state, mut carried) = (self.state(), present(&cotangents));
        let all = 0..carried.len();
        let by_back = fixed_point(&mut carried, all, state, |given| back.backward_pass(tracked, given, &[]).reached);
        let reached = self.reached(tracked, &by_back[..state]);

        let (captures, init, last_adjoints) = self.parts(primals.into());
        // From the cotangent of `a[k]` to those of `c`, `x[k]` and `a[k + 1]`.
        let through_back = |carry: &[Tensor], adjoints: &[Tensor], of_adjoints: &Optional| {
            back.pull_back([&captures, carry, adjoints].concat(), tracked, of_adjoints.clone(), vec![])
        };

        // `x[k]`, and the cotangent of `a[k]`.
        type Forwards = (Vec<Tensor>, Optional);
        let test = |(carry, _): &Forwards| self.test.replay([&captures[..], carry].concat()).remove(0);
        let step = |(carry, of_adjoints): &Forwards| {
            let next = self.step.vjp([&captures[..], carry].concat(), &tracked[..state]).0;
            // The rest of the loop gives this step's adjoints. That is dead code where `back` is linear in them.
            let adjoints = self.run_tracked([&captures[..], &next, &last_adjoints].concat(), tracked);
            let of_next_adjoints = through_back(carry, &adjoints, of_adjoints).split_off(state);
            (next, fill(of_next_adjoints, &last_adjoints, &carried))
        };

        // `a[k + 1]`, and the cotangents of `c` and `x[k + 1]`.
        type Backwards = (Vec<Tensor>, Optional);
        let step_back = |(carry, of_adjoints): &Forwards, (adjoints, of_state): &Backwards| {
            let operands = [&captures[..], carry, adjoints].concat();
            let by_step = self.step_back(&operands[..state], tracked, of_state);
            let earlier_adjoints = back.vjp(operands, tracked).0;
            (earlier_adjoints, accumulate(by_step, through_back(carry, adjoints, of_adjoints)))
        };

        let start: Forwards = (init, fill(cotangents, &last_adjoints, &carried));
        let end: Backwards = (last_adjoints.clone(), fill(vec![None; state], primals, &reached));
        let (_, of_state) = run(&start, &test, &step, Some((&end, &step_back))).1.expect("there is a backward pass");
        let (_, of_last_adjoints) = while_loop(&start, test, step);
        [of_state, of_last_adjoints].concat()
    }

    /// Examples stop at different times. The loop also carries which of them go on; the others keep their state.
    fn vmap_until_all_stop(&self, batch: &Batch, args: Vec<Tensor>, given: &[bool]) -> Vec<Tensor> {
        let batched: Vec<_> = (0..args.len()).map(|at| given[at] || at >= self.captures).collect();
        let (captures, init, adjoints) = self.parts(spread(batch, args, given, &batched));
        let all = vec![true; batched.len() + 1];

        // The old values are the last of the state. The test's is not, but it is too small for writes.
        let advance = |body: &Graph, goes_on: &Tensor, state: &[Tensor], old: &[Tensor]| -> Vec<Tensor> {
            let is_own =
                |at: usize, writes: &Writes| writes.are_any() && writes.input + old.len() == body.inputs.len() + at;
            let writes: Vec<_> =
                (0..old.len()).map(|at| Writes::of(body, at).filter(|writes| is_own(at, writes))).collect();
            let (body, active) = (body.giving_writes(writes.iter().map(Option::as_ref)), batch.restricted_to(goes_on));
            let (args, batched) = guard(&active, &body, &[&captures, state].concat(), &batched);
            let mut given = body.vmap(&active, args, &batched, &vec![true; body.outputs.len()]);
            let next = |(writes, old): (&Option<Writes>, &Tensor)| match writes {
                Some(writes) => writes.make(batch, goes_on, old.clone(), &mut given),
                None => goes_on.by_example(&given.remove(0), old),
            };
            writes.iter().zip(old).map(next).collect()
        };
        let first = self.test.vmap(batch, [&captures[..], &init].concat(), &batched[..self.state()], &all).remove(0);
        let ((_, last), adjoints) = self.rebuilt(
            (&(first, init), &adjoints),
            &|(goes_on, _)| batch.restricted_to(goes_on).any_active(),
            &|(goes_on, carry)| {
                let next = advance(&self.step, goes_on, carry, carry);
                (advance(&self.test, goes_on, &next, std::slice::from_ref(goes_on)).remove(0), next)
            },
            &|back, (goes_on, carry), adjoints| advance(back, goes_on, &[&carry[..], adjoints].concat(), adjoints),
        );
        adjoints.unwrap_or(last)
    }
}

impl Construct for While {
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let (captures, mut carry, mut adjoints) = self.parts(args);
        let with = |state: Vec<Tensor>| captures.iter().cloned().chain(state).collect::<Vec<_>>();
        let back = self.back.as_ref().map(|back| back.pruned());
        let mut history: Vec<Vec<Tensor>> = vec![];
        let compiled_from = min_compiled_steps();
        for step in 0.. {
            // A loop that has gone on this long hands the rest of its work to compiled code.
            if step == compiled_from
                && let Some(results) =
                    run_compiled(operation(Control::While(self.clone())), &with([&carry[..], &adjoints].concat()))
            {
                *(if self.back.is_some() { &mut adjoints } else { &mut carry }) = results;
                break;
            }
            if !self.test.replay(with(carry.clone()))[0].item::<bool>() {
                break;
            }
            history.extend(back.as_ref().map(|(_, read)| chosen(&carry, &read[self.captures..]).cloned().collect()));
            carry = self.step.replay(with(carry));
        }
        let Some((back, read)) = back else { return carry };
        history.into_iter().rfold(adjoints, |adjoints, kept| {
            let operands = chosen(&captures, &read).cloned().chain(kept).chain(chosen(adjoints, &read[self.state()..]));
            back.replay(operands.collect())
        })
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        let mut given = present(&tangents);
        self.fixed_point(&mut given, Graph::with_tangents);
        let (d_captures, d_init, d_adjoints) = self.parts(fill(tangents, &primals, &given));
        let ((captures, init, adjoints), wanted) = (self.parts(primals), self.parts(given));
        let (last, adjoints) = self.rebuilt(
            (&(init, d_init), &(adjoints, d_adjoints)),
            &|(carry, _)| self.test.replay([&captures[..], carry].concat()).remove(0),
            &|(carry, d_carry)| {
                self.step.jvp([&captures[..], carry].concat(), [&d_captures[..], d_carry].concat(), &wanted.1)
            },
            &|back, (carry, d_carry), (adjoints, d_adjoints)| {
                back.jvp(
                    [&captures[..], carry, adjoints].concat(),
                    [&d_captures[..], d_carry, d_adjoints].concat(),
                    &wanted.2,
                )
            },
        );
        adjoints.unwrap_or(last)
    }

    fn forward(&self, primals: &[Tensor], mut tracked: Vec<bool>) -> Forward {
        self.fixed_point(&mut tracked, Graph::tracked_results);
        let results = self.run_tracked(primals.into(), &tracked);
        let tracked = tracked.split_off(tracked.len() - results.len());
        Forward { results, tracked, history: History::default() }
    }

    fn backward(&self, primals: Vec<Tensor>, mut tracked: Vec<bool>, _: History) -> Backward {
        self.fixed_point(&mut tracked, Graph::tracked_results);
        let this = self.quiet();
        Box::new(move |cotangents, sums| {
            without_dead_code(|| match &this.back {
                None => this.pull_back(&primals, &tracked, cotangents, sums),
                Some(back) => accumulate(this.pull_back_twice(back, &primals, &tracked, cotangents), sums),
            })
        })
    }

    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, given: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let mut batched = given.clone();
        self.fixed_point(&mut batched, |body, batched| body.batched_results(batch, batched));
        let state = &batched[..self.state()];
        if self.test.batched_results(batch, state)[0] {
            let results = self.vmap_until_all_stop(batch, args, &given);
            let batched = vec![true; results.len()];
            return (results, batched);
        }
        let ((captures, init, adjoints), wanted) =
            (self.parts(spread(batch, args, &given, &batched)), self.parts(batched.clone()));
        let (last, adjoints) = self.rebuilt(
            (&init, &adjoints),
            &|carry| self.test.vmap(batch, [&captures[..], carry].concat(), state, &[false]).remove(0),
            &|carry| self.step.vmap(batch, [&captures[..], carry].concat(), state, &wanted.1),
            &|back, carry, adjoints| back.vmap(batch, [&captures[..], carry, adjoints].concat(), &batched, &wanted.2),
        );
        adjoints.map_or((last, wanted.1), |adjoints| (adjoints, wanted.2))
    }
}
