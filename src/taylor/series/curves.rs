//! The derivatives of one operation's results, from its jvp rule alone.
//!
//! Along a curve, the rule is a differential equation: y' = rule(x, y, x'). So derivative k of y is derivative k - 1
//! of what the rule computes, which needs y only up to k - 1. The rule is run once, and each of its operations is
//! recorded as a step that is solved in the same way when it is first asked. A step that was recorded before is found
//! again, which closes the system: the rule of `sin` has `cos`, whose rule has the `sin` that it began with.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{compositions, leibniz, slopes};
use crate::control::present;
use crate::ir::{Primitive, Scalar, Unary};
use crate::taylor::level::{Expanded, Expansion};
use crate::taylor::linear::{Bilinear, Slope, constants, is_linear, total};
use crate::tensor::{Op, OpKind, Tensor, lock};

/// Derivatives, from the first on. `None` is one that is absent.
pub(crate) type Series = Vec<Option<Tensor>>;

/// Takes the series of operands, which have this order, through an operation that cannot go order by order.
pub(super) type AtOnce<'a> = &'a dyn Fn(usize, &Op, Vec<Tensor>, Vec<Option<Series>>) -> Vec<Option<Series>>;

/// Binds `op`, and gives the series of its results.
pub(super) fn solve(order: usize, op: &Op, (primals, series): Expanded<Series>, at_once: AtOnce) -> Expanded<Series> {
    let mut system = System::default();
    let prepared = |series| if goes_entry_by_entry(op) { series } else { present_from_the_start(series) };
    let operands = series.into_iter().map(|series| Some(system.add_variable(prepared(series?), None))).collect();
    let (results, curves) = system.record(op, primals, operands);
    let mut solver = Solver { system, order, at_once };
    let series = curves.into_iter().map(|curve| {
        let curve = curve?;
        Some((1..=order).map(|order| solver.derivative(curve, order)).collect())
    });
    (results, series.collect())
}

/// Whether the rule never asks which entries of a tangent are absent, but only passes them on.
fn goes_entry_by_entry(op: &Op) -> bool {
    op.primitive().is_some_and(|primitive| {
        matches!(primitive, Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Derivative(..))
            || Bilinear::of(primitive).is_some()
    })
}

/// The same series, with 0 for each absent entry that is present at a later order.
///
/// A rule that finds a tangent absent masks its result, and that mask is a constant of the curve: it holds for all
/// later orders too. So it must see an entry absent only if that stays so. Sums and products keep this property.
fn present_from_the_start(mut series: Series) -> Series {
    for at in (1..series.len()).rev() {
        let zeros = series[at].as_ref().map(Tensor::zeros_where_present);
        series[at - 1] = total([series[at - 1].take(), zeros]);
    }
    series
}

/// The derivative of some order of a variable, as a function of time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Curve {
    variable: usize,
    order: usize,
}

/// A first derivative: its value, and its curve unless it is constant.
type Velocity = (Tensor, Option<Curve>);

struct Variable {
    /// Those found so far.
    derivatives: Series,
    /// The step that it is a result of. An operand of the whole system has none.
    step: Option<usize>,
}

struct Step {
    op: Op,
    operands: Expanded<Curve>,
    results: Expanded<Curve>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Primitive(Primitive),
    Curve(Curve),
    Number(Scalar),
    /// Of a constant or an operation's code, which the step keeps alive.
    Address(usize),
}

#[derive(Default)]
struct System {
    variables: Vec<Variable>,
    steps: Vec<Arc<Step>>,
    /// Each step, by its operation and then its operands.
    known: FxHashMap<Vec<Key>, usize>,
    /// For each step whose rule has run, the first derivatives of its results. An absent one is left out.
    velocities: FxHashMap<usize, Vec<Option<Velocity>>>,
}

fn key(op: &Op, primals: &[Tensor], curves: &[Option<Curve>]) -> Vec<Key> {
    let operation = match &op.0 {
        OpKind::Primitive(primitive) => Key::Primitive(primitive.clone()),
        OpKind::HigherOrder(code) => Key::Address(Arc::as_ptr(code).addr()),
    };
    let constant = |primal: &Tensor| slopes::literal(primal).map_or(Key::Address(primal.address()), Key::Number);
    let operands = primals.iter().zip(curves).map(|(primal, curve)| curve.map_or_else(|| constant(primal), Key::Curve));
    std::iter::once(operation).chain(operands).collect()
}

impl System {
    fn add_variable(&mut self, derivatives: Series, step: Option<usize>) -> Curve {
        self.variables.push(Variable { derivatives, step });
        Curve { variable: self.variables.len() - 1, order: 0 }
    }

    fn record(&mut self, op: &Op, primals: Vec<Tensor>, curves: Vec<Option<Curve>>) -> Expanded<Curve> {
        let key = key(op, &primals, &curves);
        if let Some(&step) = self.known.get(&key) {
            return self.steps[step].results.clone();
        }
        if let Some(original) = self.negated_twice(op, &curves) {
            return original;
        }
        if op.primitive().is_some_and(|primitive| Slope::of(primitive, &primals, &present(&curves)).is_none()) {
            return constants(op, primals);
        }
        let (values, step) = (op.bind(primals.clone()), self.steps.len());
        let can_vary = |value: &Tensor| value.dtype().is_differentiable();
        let results = values.iter().map(|value| can_vary(value).then(|| self.add_variable(vec![], Some(step))));
        let results = (values.clone(), results.collect::<Vec<_>>());
        self.steps.push(Arc::new(Step { op: op.clone(), operands: (primals, curves), results: results.clone() }));
        self.known.insert(key, step);
        results
    }

    /// The x of -(-x). It closes rules such as that of `sigmoid`, which reads the function at -x.
    fn negated_twice(&self, op: &Op, curves: &[Option<Curve>]) -> Option<Expanded<Curve>> {
        let negates = |op: &Op| op.primitive() == Some(&Primitive::Unary(Unary::Neg));
        let &[Some(Curve { variable, order: 0 })] = curves else { return None };
        let inner = &self.steps[self.variables[variable].step?];
        (negates(op) && negates(&inner.op)).then(|| inner.operands.clone())
    }
}

/// The level under which a rule runs.
#[derive(Clone)]
struct Recorder(Arc<Mutex<System>>);

impl Expansion for Recorder {
    type Terms = Curve;
    const NAME: &'static str = "taylor";

    fn through(&self, op: &Op, primals: Vec<Tensor>, curves: Vec<Option<Curve>>) -> Expanded<Curve> {
        lock(&self.0).record(op, primals, curves)
    }
}

struct Solver<'a> {
    system: System,
    order: usize,
    at_once: AtOnce<'a>,
}

impl Solver<'_> {
    /// `order` is at least 1.
    fn derivative(&mut self, curve: Curve, order: usize) -> Option<Tensor> {
        let order = curve.order + order;
        loop {
            let Variable { derivatives, step } = &self.system.variables[curve.variable];
            if let Some(derivative) = derivatives.get(order - 1) {
                return derivative.clone();
            }
            self.advance(step.expect("no step asks for more than the operands have"), derivatives.len() + 1);
        }
    }

    fn series(&mut self, curve: Option<Curve>, order: usize) -> Option<Series> {
        curve.map(|curve| (1..=order).map(|order| self.derivative(curve, order)).collect())
    }

    /// Finds the next derivative, of this order, of each result of a step.
    fn advance(&mut self, at: usize, order: usize) {
        let step = self.system.steps[at].clone();
        let Step { op, operands: (primals, operands), results: (values, results) } = &*step;
        let varies = present(operands);
        let direct = op
            .primitive()
            .filter(|&it| is_linear(it, &varies) || Bilinear::of(it).is_some() || leibniz::is_resolvent(it));
        let found = if let Some(primitive) = direct {
            let slope = Slope::of(primitive, primals, &varies).expect("it has a derivative").with_results(values);
            let series: Vec<_> = operands.iter().map(|&curve| self.series(curve, order).unwrap_or_default()).collect();
            let earlier: Vec<_> =
                results.iter().map(|&curve| self.series(curve, order - 1).unwrap_or_default()).collect();
            match leibniz::is_resolvent(primitive) {
                true => leibniz::of_resolvent(&slope, primals, &series, &earlier),
                false => vec![leibniz::derivative(primitive, &slope, &series, &earlier[0])],
            }
        } else if op.construct().is_some() || compositions::of(op, primals, self.order).is_some() {
            let series = operands.iter().map(|&curve| self.series(curve, order)).collect();
            (self.at_once)(order, op, primals.clone(), series).into_iter().map(|series| series?.pop()?).collect()
        } else {
            let from_velocity = self.velocities(at).into_iter().map(|velocity| match velocity? {
                (value, _) if order == 1 => Some(value),
                (_, curve) => self.derivative(curve?, order - 1),
            });
            from_velocity.collect()
        };
        for (curve, derivative) in results.iter().zip(found) {
            if let Some(curve) = curve {
                self.system.variables[curve.variable].derivatives.push(derivative);
            }
        }
    }

    /// The first derivative of `curve`, unless it is known to be absent at all times.
    fn velocity(&mut self, curve: Curve, like: &Tensor) -> Option<Velocity> {
        let (value, next) = (self.derivative(curve, 1), Curve { order: curve.order + 1, ..curve });
        let Variable { derivatives, step } = &self.system.variables[curve.variable];
        if step.is_none() && derivatives[next.order..].iter().all(Option::is_none) {
            return Some((value?, None));
        }
        Some((value.unwrap_or_else(|| Tensor::absent_of(like.ty())), Some(next)))
    }

    /// Runs the rule of a step, the first time.
    fn velocities(&mut self, at: usize) -> Vec<Option<Velocity>> {
        if let Some(known) = self.system.velocities.get(&at) {
            return known.clone();
        }
        let step = self.system.steps[at].clone();
        let (mut values, mut curves) = step.operands.clone();
        let given: Vec<_> = curves.iter().zip(&values).map(|(&curve, like)| self.velocity(curve?, like)).collect();
        let (has_tangent, mut has_result) = (present(&given), vec![]);
        for (value, curve) in given.into_iter().flatten() {
            values.push(value);
            curves.push(curve);
        }

        let recorder = Recorder(Arc::new(Mutex::new(std::mem::take(&mut self.system))));
        let (values, curves) = recorder.run(values, curves, &mut |mut primals| {
            let tangents = placed(primals.split_off(has_tangent.len()), &has_tangent);
            let results = slopes::of(&step.op, primals, tangents, self.order);
            has_result = present(&results);
            results.into_iter().flatten().collect()
        });
        self.system = std::mem::take(&mut lock(&recorder.0));
        self.system.velocities.entry(at).or_insert(placed(values.into_iter().zip(curves), &has_result)).clone()
    }
}

/// The `entries` in the places whose flag is set.
fn placed<T>(entries: impl IntoIterator<Item = T>, flags: &[bool]) -> Vec<Option<T>> {
    let mut entries = entries.into_iter();
    flags.iter().map(|flag| flag.then(|| entries.next()).flatten()).collect()
}
