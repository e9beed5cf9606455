//! Loops of a known length.

use std::sync::Arc;

use super::bodies::{fill, front, next_carry, spread, with_settled_precision};
use super::compiled::run_compiled;
use super::flags::{fixed_point, present};
use super::history::Kept;
use super::prune::without_dead_code;
use super::steps::{Count, Steps};
use super::unchanged::Unchanged;
use super::while_loop::while_loop;
use super::{Backward, Construct, Forward, History, Optional, operation};
use crate::error::{Site, raise, require};
use crate::executable::min_compiled_steps;
use crate::function::Generator;
use crate::graph::{Control, Scan, Var, chosen, either};
use crate::interpreters::{Body, Flat, Template};
use crate::ir::{DType, Size};
use crate::tensor::{Batch, Tensor, types_of};
use crate::tree::{self, Tree};

/// Carries a state along dimension 0 of `xs`, and gives the last state and each step's output, stacked.
///
/// `step` is traced once, and may capture any tensor in scope. Reverse mode runs each step again,
/// and keeps only what that reads of the step's carry.
///
/// ```
/// use gradstack::prelude::*;
///
/// let (total, partial) = scan(&Tensor::scalar(0.0), &tensor![1.0, 2.0, 3.0], |sum, x| (sum + x, sum + x));
/// assert_eq!((total, partial), (Tensor::scalar(6.0), tensor![1.0, 3.0, 6.0]));
/// ```
///
/// # Panics
/// If `xs` has no leaf or its leaves differ in length, or if a step changes the carry's structure,
/// shapes or dtypes.
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(init: &C, xs: &X, step: impl Fn(&C, &X) -> (C, Y)) -> (C, Y) {
    Course { name: "scan", length: common_length(xs), reverse: false }.run(init, xs, &step)
}

/// As [`scan`], from the last entry of `xs` to the first. Output `i` still belongs to entry `i`.
///
/// ```
/// # use gradstack::{prelude::*, scan_reverse};
/// let (_, to_come) = scan_reverse(&Tensor::scalar(0.0), &tensor![1.0, 2.0, 3.0], |sum, x| (sum + x, sum + x));
/// assert_eq!(to_come, tensor![6.0, 5.0, 3.0]);
/// ```
#[track_caller]
pub fn scan_reverse<C: Tree, X: Tree, Y: Tree>(init: &C, xs: &X, step: impl Fn(&C, &X) -> (C, Y)) -> (C, Y) {
    Course { name: "scan", length: common_length(xs), reverse: true }.run(init, xs, &step)
}

/// Applies `step` to a state `steps` times. It also gets the step's number, as a scalar `i64` from 0.
///
/// `steps` is a `usize`, or a scalar `i64` tensor. That may be traced or differ by example, and makes it a
/// [`while_loop`].
///
/// ```
/// # use gradstack::prelude::*;
/// let factorial = for_loop(4, &Tensor::scalar(1_i64), |i, product| product * (i + 1));
/// assert_eq!(factorial.item::<i64>(), 24);
///
/// let power_of_two = |n: &Tensor| for_loop(n, &Tensor::scalar(1_i64), |_, power| power * 2);
/// assert_eq!(vmap(power_of_two).call(&tensor![0, 3]), tensor![1, 8]);
/// ```
///
/// # Panics
/// If a step changes the state's structure, shapes or dtypes.
#[track_caller]
pub fn for_loop<C: Tree>(steps: impl Steps, init: &C, step: impl Fn(&Tensor, &C) -> C) -> C {
    match steps.count() {
        Count::Known(length) => {
            let course = Course { name: "for_loop", length, reverse: false };
            course.run(init, &Tensor::iota(length), &|state, i| (step(i, state), ())).0
        }
        Count::Computed(count) => {
            let ty = count.ty();
            require!(ty.dtype == DType::I64, DType, "for_loop: the number of steps is {ty}, not i64");
            require!(
                ty.shape.is_empty(),
                Shape,
                "for_loop: the number of steps is {ty}; for one in each example, use `vmap`"
            );
            let start = (Tensor::scalar(0_i64), init.rebuild(&mut Tensor::clone));
            while_loop(&start, |(i, _)| i.lt(&count), |(i, state)| (i + 1, step(i, state))).1
        }
    }
}

#[track_caller]
fn common_length<X: Tree>(xs: &X) -> Size {
    let (leaves, name) = (xs.leaves(), |at: usize| format!("xs {}", tree::paths(xs)[at]).trim_end().to_owned());
    let Some(first) = leaves.first() else { raise!(Transform, "scan: xs has no tensor, so no length; use `for_loop`") };
    for (at, leaf) in leaves.iter().enumerate() {
        require!(leaf.ndim() > 0, Shape, "scan: {} is {}, which has no dimension to go along", name(at), leaf.ty());
        let (found, expected) = (leaf.size(0), first.size(0));
        require!(found == expected, Shape, "scan: {} has length {found}, but {} has {expected}", name(at), name(0));
    }
    first.size(0)
}

#[derive(Clone, Copy)]
struct Course {
    name: &'static str,
    length: Size,
    reverse: bool,
}

impl Course {
    #[track_caller]
    fn run<C: Tree, X: Tree, Y: Tree>(self, init: &C, xs: &X, step: &dyn Fn(&C, &X) -> (C, Y)) -> (C, Y) {
        let entries: Vec<_> = xs.leaves().iter().map(|x| x.example_ty().owned()).collect();
        let init = &with_settled_precision(init, &entries, &|carry, x| step(carry, &tree::with_leaves(xs, x)).0);
        let (site, carries, output) = (Site::here(), init.leaves(), Template::new());
        let count = carries.len();
        let results = self.bind(carries, xs.leaves(), &mut |mut args| {
            let (next, y) = step(&tree::with_leaves(init, front(&mut args, count)), &tree::with_leaves(xs, args));
            let _site = site.enter();
            output.flatten(&(next_carry(self.name, init, &next), y))
        });
        output.fill(results)
    }

    #[track_caller]
    fn bind(self, init: Vec<Tensor>, xs: Vec<Tensor>, step: Flat) -> Vec<Tensor> {
        let entries = xs.iter().map(|x| x.example_ty().owned());
        let body = Body::trace(types_of(&init).into_iter().chain(entries).collect(), step)
            .with_hooks_hoisted()
            .with_views_hoisted();
        let _site = Site::here().enter();
        let draws = Generator::draws_of(&body.graph);
        if draws != 0 {
            let Generator { seed, counter } = Generator::reserve(draws * self.length);
            let mut results = self.bind([vec![counter], init].concat(), xs, &mut |mut args| {
                let counter = args.remove(0);
                [vec![&counter + draws], Generator { seed: seed.clone(), counter }.supply(|| body.call(args))].concat()
            });
            return results.split_off(1);
        }
        let Body { mut graph, captures } = body;
        let (unchanged, shared) =
            (Unchanged::take_from(&mut graph, captures.len(), &init), captures.len() + init.len());
        let mut operands = [captures, init, xs].concat();
        unchanged.move_to_captures(&mut operands);
        unchanged.move_to_captures(&mut graph.inputs);
        let (captures, carries) = (unchanged.captures(), shared - unchanged.captures());
        let scan = Scan { body: Arc::new(graph), length: self.length, captures, carries, reverse: self.reverse };
        unchanged.restore(operation(Control::Scan(scan)).bind(operands))
    }
}

impl Scan {
    fn course(&self) -> Course {
        Course { name: "scan", length: self.length, reverse: self.reverse }
    }

    /// Splits what goes with the operands into captures, carries and xs.
    fn parts<T>(&self, mut operands: Vec<T>) -> (Vec<T>, Vec<T>, Vec<T>) {
        (front(&mut operands, self.captures), front(&mut operands, self.carries), operands)
    }

    /// Splits what goes with the results into carries and ys.
    fn halves<T>(&self, mut results: Vec<T>) -> (Vec<T>, Vec<T>) {
        (front(&mut results, self.carries), results)
    }

    fn fixed_point(&self, operands: &mut [bool], step: impl Fn(&[bool]) -> Vec<bool>) -> Vec<bool> {
        fixed_point(operands, self.captures..self.captures + self.carries, 0, step)
    }

    /// The results, and the history: for each carry and each part, its values at all steps if it is `kept`.
    fn run_keeping(&self, primals: &[Tensor], tracked: &[bool], kept: &Kept) -> (Vec<Tensor>, Optional) {
        let (body, (captures, init, xs)) = (self.body_keeping(kept), self.parts(primals.into()));
        let (last, ys) = self
            .course()
            .run(&init, &xs, &|carry, x| self.halves(body.vjp([&captures[..], carry, x].concat(), tracked).0));
        let mut results = [last, ys].concat();
        let mut values = results.split_off(self.body.outputs.len()).into_iter();
        (results, kept.flags.iter().map(|is_kept| is_kept.then(|| values.next()).flatten()).collect())
    }
}

/// A scan that has gone forward under reverse mode.
struct Recorded {
    scan: Scan,
    primals: Vec<Tensor>,
    tracked: Vec<bool>,
    parts: Vec<Var>,
    history: Optional,
}

impl Recorded {
    /// The history that the backward pass from these results reads. What was not foreseen is computed again.
    fn history_for(&self, results: &[bool]) -> Optional {
        let Self { scan, primals, tracked, parts, history } = self;
        let read = scan.read_by_backward_pass(tracked, results, parts.clone());
        let is_kept = chosen(history, &read.flags).all(Option::is_some);
        if is_kept { history.clone() } else { scan.run_keeping(primals, tracked, &read).1 }
    }

    /// The same loop backwards. It carries the cotangents of the carries, and the sums for the captures.
    fn pull_back(&self, cotangents: Optional, sums: Optional) -> Optional {
        let Self { scan, primals, tracked, parts, .. } = self;
        let mut given = present(&cotangents);
        let reached = fixed_point(&mut given, 0..scan.carries, scan.captures, |given| {
            scan.body.backward_pass(tracked, given, parts).reached
        });
        let ((captures, init, xs), reached) = (scan.parts(primals.clone()), scan.parts(reached));
        let (history, summed) = (self.history_for(&given), either(&reached.0, &present(&sums)));
        let (of_last, of_ys) = scan.halves(cotangents);

        let step = |(sums, of_next): &(Optional, Optional), (values, x, of_y): &(Optional, Vec<Tensor>, Optional)| {
            let (of_carries, of_parts) = values.split_at(scan.carries);
            // Only dead code reads a carry that was not kept.
            let or_fake =
                |(value, like): (&Option<Tensor>, &Tensor)| value.clone().unwrap_or(Tensor::of_type(like.ty().owned()));
            let carry: Vec<_> = of_carries.iter().zip(&init).map(or_fake).collect();
            let recalled = parts.iter().zip(of_parts).filter_map(|(&var, value)| Some((var, value.clone()?)));
            let (operands, cotangents) = ([&captures[..], &carry, x].concat(), [&of_next[..], of_y].concat());
            let found = scan.body.pull_back_recalling(
                &recalled.collect::<Vec<_>>(),
                operands,
                tracked,
                cotangents,
                sums.clone(),
            );
            let (sums, of_carry, of_x) = scan.parts(found);
            ((fill(sums, &captures, &summed), fill(of_carry, &carry, &reached.1)), fill(of_x, x, &reached.2))
        };
        let ((of_captures, of_init), of_xs) = without_dead_code(|| {
            let start = (fill(sums, &captures, &summed), fill(of_last, &init, &reached.1));
            Course { reverse: !scan.reverse, ..scan.course() }.run(&start, &(history, xs, of_ys), &step)
        });
        [of_captures, of_init, of_xs].concat()
    }
}

impl Construct for Scan {
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let length = self.length.get().expect("a loop that runs has a known length");
        if length >= min_compiled_steps()
            && let Some(results) = run_compiled(operation(Control::Scan(self.clone())), &args)
        {
            return results;
        }
        let (captures, mut carry, xs) = self.parts(args);
        let mut outputs = vec![vec![]; self.body.outputs.len() - self.carries];
        for step in 0..length {
            let at = if self.reverse { length - 1 - step } else { step };
            let operands = captures.iter().cloned().chain(carry).chain(xs.iter().map(|x| x.at(at)));
            let (next, ys) = self.halves(self.body.replay(operands.collect()));
            for (output, y) in outputs.iter_mut().zip(ys) {
                output.push(y);
            }
            carry = next;
        }
        let stacked = outputs.into_iter().zip(self.body.output_types().skip(self.carries)).map(|(mut ys, ty)| {
            if self.reverse {
                ys.reverse();
            }
            if ys.is_empty() {
                Tensor::zeros_of(ty.by_ref()).into_batch(false, Size::ZERO)
            } else {
                Tensor::stack(&ys, 0)
            }
        });
        carry.into_iter().chain(stacked).collect()
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        let mut given = present(&tangents);
        let wanted = self.fixed_point(&mut given, |given| self.body.with_tangents(given));
        let (d_captures, d_init, d_xs) = self.parts(fill(tangents, &primals, &given));
        let (captures, init, xs) = self.parts(primals);
        let ((last, d_last), (ys, d_ys)) =
            self.course().run(&(init, d_init), &(xs, d_xs), &|(carry, d_carry), (x, d_x)| {
                let (operands, tangents) =
                    ([&captures[..], carry, x].concat(), [&d_captures[..], d_carry, d_x].concat());
                let (results, tangents) = self.body.jvp(operands, tangents, &wanted);
                let ((next, y), (d_next, d_y)) = (self.halves(results), self.halves(tangents));
                ((next, d_next), (y, d_y))
            });
        ([last, ys].concat(), [d_last, d_ys].concat())
    }

    fn forward(&self, primals: &[Tensor], mut tracked: Vec<bool>) -> Forward {
        let tracked_results = self.fixed_point(&mut tracked, |tracked| self.body.tracked_results(tracked));
        let kept = self.worth_keeping(&tracked, &tracked_results);
        let (results, values) = self.run_keeping(primals, &tracked, &kept);
        Forward { results, tracked: tracked_results, history: History { has_parts: !kept.parts.is_empty(), values } }
    }

    fn backward(&self, primals: Vec<Tensor>, mut tracked: Vec<bool>, history: History) -> Backward {
        self.fixed_point(&mut tracked, |tracked| self.body.tracked_results(tracked));
        let parts = if history.has_parts { self.small_parts() } else { vec![] };
        let recorded = Recorded { scan: self.clone(), primals, tracked, parts, history: history.values };
        Box::new(move |cotangents, sums| recorded.pull_back(cotangents, sums))
    }

    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, given: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let mut batched = given.clone();
        let wanted = self.fixed_point(&mut batched, |batched| self.body.batched_results(batch, batched));
        let (captures, init, xs) = self.parts(spread(batch, args, &given, &batched));
        // A loop goes along dimension 0, where the batch is too.
        let swap = |tensors: Vec<Tensor>, batched: &[bool]| -> Vec<Tensor> {
            tensors.into_iter().zip(batched).map(|(x, &batched)| if batched { x.transpose(0, 1) } else { x }).collect()
        };
        let xs = swap(xs, &batched[self.captures + self.carries..]);
        let (last, ys) = self.course().run(&init, &xs, &|carry, x| {
            self.halves(self.body.vmap(batch, [&captures[..], carry, x].concat(), &batched, &wanted))
        });
        ([last, swap(ys, &wanted[self.carries..])].concat(), wanted)
    }
}
