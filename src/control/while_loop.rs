//! Loops whose length depends on the data.
//!
//! Reverse mode is one more operation of the same kind, which reruns the loop and keeps the growing store
//! of carries inside itself. So each rule here transforms a loop together with its way back, if it has one.

use super::bodies::{
    accumulate, applied, fill, front, guard, require_predicate, require_same_carry, share_captures, spread, unmasked,
};
use super::compiled::{LEAST_COMPILED_STEPS, run_compiled};
use super::flags::{present, settle};
use super::{Construct, Optional, operation};
use crate::error::{Site, raise};
use crate::function::Generator;
use crate::graph::{Control, Graph, While};
use crate::interpreters::Body;
use crate::ir::Size;
use crate::tensor::{Batch, Reversed, Tensor, types_of};
use crate::tree::{self, Tree};

/// Applies `step` to a state for as long as `go_on` gives true.
///
/// Both closures are traced once, and may capture any tensor in scope. Under `vmap` each example stops
/// when it is done. Forward mode, reverse mode and forward over reverse work with no bound on the
/// length; reverse over reverse raises `MissingRule`.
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
type WayBack<'a, C, A> = Option<(&'a A, &'a dyn Fn(&C, &A) -> A)>;

/// Without a way back, this gives the last carry. With one it gives the adjoints, beside the first carry.
#[track_caller]
fn run<C: Tree, A: Tree>(
    init: &C,
    test: &dyn Fn(&C) -> Tensor,
    step: &dyn Fn(&C) -> C,
    back: WayBack<C, A>,
) -> (C, Option<A>) {
    let (site, carries) = (Site::here(), init.leaves());
    let test = Body::trace(types_of(&carries), &mut |carry| {
        let (goes_on, _site) = (test(&tree::with_leaves(init, carry)), site.enter());
        require_predicate("while_loop", &goes_on);
        vec![goes_on]
    });
    let step = Body::trace(types_of(&carries), &mut |carry| {
        let (next, _site) = (step(&tree::with_leaves(init, carry)), site.enter());
        require_same_carry("while_loop", init, &next);
        next.leaves()
    });
    let step = step.with_hooks_hoisted();
    let _site = site.enter();
    let Some((adjoints, back)) = back else {
        return (tree::with_leaves(init, bind_while(carries, vec![], vec![test, step])), None);
    };
    let back = Body::trace(types_of(&[carries.clone(), adjoints.leaves()].concat()), &mut |mut args| {
        back(&tree::with_leaves(init, front(&mut args, carries.len())), &tree::with_leaves(adjoints, args)).leaves()
    });
    let results = bind_while(carries.clone(), adjoints.leaves(), vec![test, step, back]);
    (tree::with_leaves(init, carries), Some(tree::with_leaves(adjoints, results)))
}

/// `bodies` are the test, the step and perhaps the way back.
fn bind_while(init: Vec<Tensor>, adjoints: Vec<Tensor>, bodies: Vec<Body>) -> Vec<Tensor> {
    if bodies.iter().any(|body| Generator::draws_of(&body.graph) != 0) {
        return bind_seeded(init, adjoints, &bodies);
    }
    let (captures, graphs) = share_captures(bodies);
    let control = While {
        test: graphs[0].clone(),
        step: graphs[1].clone(),
        back: graphs.get(2).cloned(),
        captures: captures.len(),
    };
    operation(Control::While(control)).bind([captures, init, adjoints].concat())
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

    /// Settles the flags of the carries, and then those of the adjoints.
    fn settle(&self, operands: &mut [bool], through: impl Fn(&Graph, &[bool]) -> Vec<bool>) {
        let (state, all) = (self.state(), operands.len());
        settle(&mut operands[..state], self.captures..state, 0, |flags| through(&self.step, flags));
        if let Some(back) = &self.back {
            settle(operands, state..all, 0, |flags| through(back, flags));
        }
    }

    /// The same loop over other state. `back` is used if this loop has a way back.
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

    fn pull_back(&self, primals: &[Tensor], tracked: &[bool], cotangents: Optional) -> Optional {
        if self.back.is_some() {
            raise!(
                MissingRule,
                "while_loop has no reverse derivative of its reverse derivative; take the outer one in forward mode \
                 (`jacfwd`, `hessian`, `hvp`), or use `scan` or `implicit::root`"
            );
        }
        let mut given = present(&cotangents);
        let carries = 0..given.len();
        let reached =
            self.parts(settle(&mut given, carries, self.captures, |given| self.step.with_cotangents(tracked, given)));
        let (captures, init, _) = self.parts(primals.to_vec());
        let start = (fill(vec![None; self.captures], &captures, &reached.0), fill(cotangents, &init, &reached.1));

        let (test, step) = (self.test.without_observers(), self.step.without_observers());
        let with = |carry: &Vec<Tensor>| [&captures[..], carry].concat();
        let back = |carry: &Vec<Tensor>, (sums, of_next): &(Optional, Optional)| {
            let (of_captures, of_carry, _) =
                self.parts(applied(step.pull_back(with(carry), tracked, unmasked(of_next.clone()))));
            (accumulate(sums, of_captures), fill(of_carry, carry, &reached.1))
        };
        let (test, step) =
            (|carry: &_| test.replay(with(carry)).remove(0), |carry: &_| step.vjp(with(carry), tracked).0);
        let (of_captures, of_init) = run(&init, &test, &step, Some((&start, &back))).1.expect("there is a way back");
        [of_captures, of_init].concat()
    }

    /// Examples stop at different times. The loop also carries which of them go on; the others keep their state.
    fn vmap_until_all_stop(&self, batch: &Batch, args: Vec<Tensor>, given: &[bool]) -> Vec<Tensor> {
        let batched: Vec<_> = (0..args.len()).map(|at| given[at] || at >= self.captures).collect();
        let (captures, init, adjoints) = self.parts(spread(batch, args, given, &batched));
        let (captures_batched, all) = (&batched[..self.captures], vec![true; batched.len() + 1]);
        // Inside a body, no capture shows whether it is being differentiated.
        let differentiated: Vec<_> =
            captures.iter().zip(captures_batched).map(|(x, &batched)| batched || x.is_differentiated()).collect();
        let captures = spread(batch, captures, captures_batched, &differentiated);
        let batched = [&differentiated, &batched[self.captures..]].concat();

        let advance = |body: &Graph, goes_on: &Tensor, state: &[Tensor], old: &[Tensor]| -> Vec<Tensor> {
            let batch = batch.restricted_to(goes_on);
            let (args, batched) = guard(&batch, &[&captures, state].concat(), &batched);
            body.vmap(&batch, args, &batched, &all)
                .iter()
                .zip(old)
                .map(|(new, old)| goes_on.by_example(new, old))
                .collect()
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
        let mut history = vec![];
        for step in 0.. {
            // A loop that has gone on this long hands the rest of its work to compiled code.
            if step == LEAST_COMPILED_STEPS
                && let Some(results) =
                    run_compiled(operation(Control::While(self.clone())), &with([&carry[..], &adjoints].concat()))
            {
                *(if self.back.is_some() { &mut adjoints } else { &mut carry }) = results;
                break;
            }
            if !self.test.replay(with(carry.clone()))[0].item::<bool>() {
                break;
            }
            history.extend(self.back.as_ref().map(|_| carry.clone()));
            carry = self.step.replay(with(carry));
        }
        let Some(back) = &self.back else { return carry };
        history
            .into_iter()
            .rfold(adjoints, |adjoints, carry| back.replay(with(carry.into_iter().chain(adjoints).collect())))
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        let mut given = present(&tangents);
        self.settle(&mut given, Graph::with_tangents);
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

    fn vjp(&self, primals: Vec<Tensor>, mut tracked: Vec<bool>) -> Reversed {
        self.settle(&mut tracked, Graph::tracked_results);
        let ((captures, init, adjoints), flags) = (self.parts(primals.clone()), self.parts(tracked.clone()));
        let (last, adjoints) = self.rebuilt(
            (&init, &adjoints),
            &|carry| self.test.replay([&captures[..], carry].concat()).remove(0),
            &|carry| self.step.vjp([&captures[..], carry].concat(), &tracked).0,
            &|back, carry, adjoints| back.replay([&captures[..], carry, adjoints].concat()),
        );
        let (results, tracked_results) = adjoints.map_or((last, flags.1), |adjoints| (adjoints, flags.2));
        let this = self.clone();
        let pullback = Box::new(move |cotangents| unmasked(this.pull_back(&primals, &tracked, applied(cotangents))));
        Reversed { results, tracked: tracked_results, pullback }
    }

    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, given: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let mut batched = given.clone();
        self.settle(&mut batched, |body, batched| body.batched_results(batch, batched));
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
