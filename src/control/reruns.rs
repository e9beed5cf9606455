//! Readings for a whole function that runs again, as it does for each chunk of a Jacobian's directions.

use std::sync::{Arc, Mutex};

use super::readings::Recorder;
use crate::error::{lock, raise};
use crate::tensor::{Interpreter, Level, Op, Takes, Tensor, Tensors};

/// For each operation that ran the user's code, in program order, its readings.
pub(crate) type Readings = Vec<Vec<Tensor>>;

/// Runs of one function, of which the later ones see what its callbacks gave in the first.
#[derive(Default)]
pub(crate) struct Repeats {
    recorder: Recorder,
    first: Option<Readings>,
}

impl Repeats {
    pub fn run<T>(&mut self, f: impl FnOnce() -> T) -> T {
        if let Some(readings) = &self.first {
            return self.recorder.later_run(readings.clone(), f);
        }
        let (results, readings) = self.recorder.first_run(f);
        self.first = Some(readings);
        results
    }
}

impl Recorder {
    /// Runs `f`, and gives its readings too.
    pub fn first_run<T>(&self, f: impl FnOnce() -> T) -> (T, Readings) {
        let first =
            Rerun { recorder: self.clone(), run: Mutex::new(Run::First { readings: vec![], is_cleared: false }) };
        Level::scope(first, |_, first| {
            let result = f();
            let Run::First { readings, .. } = &mut *lock(&first.run) else { unreachable!("a run keeps its kind") };
            (result, std::mem::take(readings))
        })
    }

    /// Runs `f` again, with the readings of its first run in place of the user's code.
    pub fn later_run<T>(&self, readings: Readings, f: impl FnOnce() -> T) -> T {
        let later = Rerun { recorder: self.clone(), run: Mutex::new(Run::Later(readings.into_iter())) };
        Level::scope(later, |_, _| f())
    }
}

/// The level that takes each operation that may have readings.
struct Rerun {
    recorder: Recorder,
    run: Mutex<Run>,
}

enum Run {
    First { readings: Readings, is_cleared: bool },
    Later(std::vec::IntoIter<Vec<Tensor>>),
}

impl Interpreter for Rerun {
    fn name(&self) -> &'static str {
        "rerun"
    }

    fn sees_callbacks(&self) -> bool {
        true
    }

    fn takes(&self, op: &Op) -> Takes {
        let may_have_readings = op.construct().map_or_else(|| op.calls_back(), |control| control.has_readings());
        if may_have_readings { Takes::Yes } else { Takes::No }
    }

    fn process(&self, _: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        match &mut *lock(&self.run) {
            Run::First { readings, is_cleared } => {
                if !*is_cleared && op.construct().is_some_and(|control| control.needs_journal()) {
                    self.recorder.clear_journal();
                    *is_cleared = true;
                }
                let (results, own) = self.recorder.record_op(op, args.into_vec());
                readings.push(own);
                results.into()
            }
            Run::Later(readings) => {
                let Some(own) = readings.next() else {
                    raise!(Transform, "{} was called when a function ran again, but not the first time", op.name());
                };
                self.recorder.recall_op(op, args.into_vec(), own).into()
            }
        }
    }
}
