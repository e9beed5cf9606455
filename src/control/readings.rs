//! A body that runs again must see what its callbacks gave the first time: its *readings*.
//!
//! So such a construct is split in two. The *recording* one calls the user's code, and gives the readings after its
//! results. The *recalling* one takes them as operands, and calls nothing. A custom function that holds a callback
//! is recorded whole, since its rules cannot be parted from its `forward`.

use std::sync::Arc;

use super::bodies::front;
use super::journal::Journal;
use super::operation;
use crate::error::OrRaise;
use crate::function::recalled;
use crate::graph::{Control, Graph, Node, While};
use crate::interpreters::{Flat, Purpose, trace};
use crate::ir::{DType, Effects, Type};
use crate::tensor::{Op, Tensor, bind_all};

/// A construct that stands for another, and takes some more operands than that.
pub(super) struct Variant {
    pub control: Control,
    /// Where the `added` operands go among the others.
    at: usize,
    added: Vec<Tensor>,
    /// How many results it gives before those of the other.
    pub leading_results: usize,
}

impl Variant {
    pub fn operands(&self, mut own: Vec<Tensor>) -> Vec<Tensor> {
        own.splice(self.at..self.at, self.added.iter().cloned());
        own
    }

    /// No added operand has a derivative.
    pub fn tracked(&self, mut own: Vec<bool>) -> Vec<bool> {
        own.splice(self.at..self.at, vec![false; self.added.len()]);
        own
    }

    /// Of what goes with its operands, that which goes with those of the other.
    pub fn without_added<T>(&self, mut all: Vec<T>) -> Vec<T> {
        all.drain(self.at..self.at + self.added.len());
        all
    }

    fn bind(&self, own: Vec<Tensor>) -> Vec<Tensor> {
        operation(self.control.clone()).bind(self.operands(own)).split_off(self.leading_results)
    }
}

/// Makes both forms of constructs, and of those inside them.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Journal);

impl Recorder {
    /// One for this construct alone. `None` if it has no readings.
    pub(super) fn of(control: &Control) -> Option<Self> {
        let recorder = control.has_readings().then(Self::default)?;
        if control.needs_journal() {
            recorder.clear_journal();
        }
        Some(recorder)
    }

    pub(super) fn clear_journal(&self) {
        self.0.clear();
    }

    pub(super) fn recording(&self, control: &Control, operands: &[Tensor]) -> Variant {
        if let Control::While(while_loop) = control {
            return self.recording_loop(while_loop, operands);
        }
        let (types, mut first) = (control.types_by_body(), 0);
        let recording = |body: &Graph| {
            Ok(traced(body.input_types().cloned(), &mut |args| {
                let (results, readings) = self.record(body, args);
                // A branch gives zeros for the readings of the other.
                let (before, after) = (&types[..first], &types[first + readings.len()..]);
                first += readings.len();
                let zeros = |types: &[Type]| types.iter().map(Type::by_ref).map(Tensor::zeros_of).collect();
                [results, zeros(before), readings, zeros(after)].concat()
            }))
        };
        let control = control.map_bodies(recording).or_raise();
        Variant { control, at: operands.len(), added: vec![], leading_results: 0 }
    }

    /// Takes the readings from the results of the `recording` form of `control`.
    pub(super) fn take_readings(control: &Control, recording: &Variant, results: &mut Vec<Tensor>) -> Vec<Tensor> {
        match control {
            Control::While(_) => recording.added.clone(),
            _ => results.split_off(results.len() - control.types_by_body().len()),
        }
    }

    /// For a construct with this many `operands`.
    pub(super) fn recalling(&self, control: &Control, operands: usize, readings: Vec<Tensor>) -> Variant {
        if let Control::While(while_loop) = control {
            return self.recalling_loop(while_loop, readings);
        }
        let (types, mut first) = (control.types_by_body(), 0);
        let recalling = |body: &Graph| {
            Ok(traced(body.input_types().chain(&types).cloned(), &mut |mut args| {
                let mut readings = args.split_off(body.inputs.len()).split_off(first);
                readings.truncate(body.reading_types().len());
                first += readings.len();
                self.recall(body, args, readings)
            }))
        };
        let control = control.map_bodies(recalling).or_raise();
        Variant { control, at: operands, added: readings, leading_results: 0 }
    }

    /// It captures a list for the steps, and one for the steps back if it has those.
    fn recording_loop(&self, While { test, step, back, captures }: &While, operands: &[Tensor]) -> Variant {
        let lists: Vec<_> = std::iter::once(step).chain(back).map(|_| self.0.open(operands)).collect();
        let writing = |body: &Graph, list: Option<usize>| {
            with_integers(body, *captures, lists.len(), &mut |lists, args| {
                let Some(list) = list else { return body.replay(args) };
                let (results, readings) = self.record(body, args);
                self.0.push(&lists[list], readings);
                results
            })
        };
        let (test, step) = (writing(test, None), writing(step, Some(0)));
        let back = back.as_ref().map(|back| writing(back, Some(1)));
        let control = Control::While(While { test, step, back, captures: captures + lists.len() });
        Variant { control, at: *captures, added: lists, leading_results: 0 }
    }

    /// It captures the lists and the number of steps, and its first carry counts the steps. That number is all that
    /// the readings of the test have decided.
    fn recalling_loop(&self, While { test, step, back, captures }: &While, lists: Vec<Tensor>) -> Variant {
        let added = [&lists[..], &[self.0.length(&lists[0]), Tensor::scalar(0_i64)]].concat();
        let count = added.len();
        let reading = |body: &Graph, list: &Tensor, position: &Tensor, args| {
            self.recall(body, args, self.0.get(list, position, body.reading_types()))
        };
        let test = with_integers(test, *captures, count, &mut |added, args| match test.has_readings() {
            true => vec![added[count - 1].lt(&added[count - 2])],
            false => self.recall(test, args, vec![]),
        });
        let step = with_integers(step, *captures, count, &mut |added, args| {
            let at = &added[count - 1];
            [vec![at + 1], reading(step, &added[0], at, args)].concat()
        });
        let back = back.as_ref().map(|back| {
            with_integers(back, *captures, count, &mut |added, args| {
                let (steps, at) = (&added[count - 2], &added[count - 1]);
                reading(back, &added[1], &(steps - at - 1), args)
            })
        });
        let leading_results = usize::from(back.is_none());
        let control = Control::While(While { test, step, back, captures: captures + count - 1 });
        Variant { control, at: *captures, added, leading_results }
    }

    /// The results of a body, and its readings.
    fn record(&self, body: &Graph, args: Vec<Tensor>) -> (Vec<Tensor>, Vec<Tensor>) {
        let mut readings = vec![];
        let results = body.replay_with(args, |node, args| {
            if !node.has_readings() {
                return bind_all(&node.op, args);
            }
            let (results, own) = self.record_op(&node.op, args.into_vec());
            readings.extend(own);
            results.into()
        });
        (results, readings)
    }

    fn recall(&self, body: &Graph, args: Vec<Tensor>, mut readings: Vec<Tensor>) -> Vec<Tensor> {
        body.without_observers().replay_with(args, |node, args| {
            if !node.has_readings() {
                return bind_all(&node.op, args);
            }
            let own = front(&mut readings, body.reading_types_of(node).len());
            self.recall_op(&node.op, args.into_vec(), own).into()
        })
    }

    /// The results of an operation that has readings, and those.
    pub(super) fn record_op(&self, op: &Op, args: Vec<Tensor>) -> (Vec<Tensor>, Vec<Tensor>) {
        let Some(control) = op.construct() else {
            let results = op.bind(args);
            let readings = results.iter().map(Tensor::detach).collect();
            return (results, readings);
        };
        let recording = self.recording(control, &args);
        let mut results = recording.bind(args);
        let readings = Self::take_readings(control, &recording, &mut results);
        (results, readings)
    }

    pub(super) fn recall_op(&self, op: &Op, args: Vec<Tensor>, readings: Vec<Tensor>) -> Vec<Tensor> {
        match op.construct() {
            Some(control) => self.recalling(control, args.len(), readings).bind(args),
            None => recalled(op, args, readings),
        }
    }
}

fn traced(inputs: impl Iterator<Item = Type>, f: Flat) -> Graph {
    trace(Purpose::Body, inputs.collect(), f)
}

fn integer() -> Type {
    Type::new(DType::I64, &[])
}

type WithIntegers<'a> = &'a mut dyn FnMut(&[Tensor], Vec<Tensor>) -> Vec<Tensor>;

/// Traces `f` on the inputs of `body`, with `count` scalars put in among them. It gets those apart.
fn with_integers(body: &Graph, at: usize, count: usize, f: WithIntegers) -> Arc<Graph> {
    let mut types: Vec<_> = body.input_types().cloned().collect();
    types.splice(at..at, vec![integer(); count]);
    Arc::new(traced(types.into_iter(), &mut |mut args| {
        let integers: Vec<_> = args.drain(at..at + count).collect();
        f(&integers, args)
    }))
}

impl Op {
    /// Whether it runs the user's code, and this process alone can decide not to run it again.
    pub(super) fn calls_back(&self) -> bool {
        let effects = self.effects();
        effects.contains(Effects::ORDERED) && !effects.is_collective()
    }
}

impl Node {
    fn has_readings(&self) -> bool {
        self.op.construct().map_or_else(|| !self.results.is_empty() && self.op.calls_back(), Control::has_readings)
    }
}

impl Graph {
    fn has_readings(&self) -> bool {
        self.nodes.iter().any(Node::has_readings)
    }

    /// Whether reverse mode through it keeps readings outside of tensors.
    pub(crate) fn needs_journal(&self) -> bool {
        self.nodes.iter().filter_map(|node| node.op.construct()).any(Control::needs_journal)
    }

    fn reading_types(&self) -> Vec<Type> {
        self.nodes.iter().filter(|node| node.has_readings()).flat_map(|node| self.reading_types_of(node)).collect()
    }

    fn reading_types_of(&self, node: &Node) -> Vec<Type> {
        match node.op.construct() {
            None => node.results.iter().map(|&var| self.types[var].clone()).collect(),
            Some(Control::While(While { back, .. })) => vec![integer(); 1 + usize::from(back.is_some())],
            Some(Control::Scan(scan)) => scan.body.reading_types().iter().map(|ty| scan.stacked(ty)).collect(),
            Some(control) => control.types_by_body(),
        }
    }
}

impl Control {
    pub(super) fn has_readings(&self) -> bool {
        self.bodies().any(|(_, body)| body.has_readings())
    }

    pub(super) fn needs_journal(&self) -> bool {
        match self {
            Self::While(_) => self.has_readings(),
            _ => self.bodies().any(|(_, body)| body.needs_journal()),
        }
    }

    /// The types of the readings of one run of each body.
    fn types_by_body(&self) -> Vec<Type> {
        self.bodies().flat_map(|(_, body)| body.reading_types()).collect()
    }
}
