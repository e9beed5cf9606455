//! Branches, loops and checkpoints, each with a rule for every interpreter.
//!
//! A body is traced once, and what it captures becomes operands. A rule builds the same construct again
//! around the transformed body, so a graph's size does not grow with the number of steps.

mod bodies;
mod checkpoint;
mod compiled;
mod cond;
mod dispatch;
mod flags;
mod history;
mod journal;
mod masked;
mod prune;
mod readings;
mod reruns;
mod scan;
mod steps;
mod switch;
mod unchanged;
mod while_loop;

pub use cond::cond;
pub use scan::{for_loop, scan, scan_reverse};
pub use steps::Steps;
pub use switch::switch;
pub use while_loop::while_loop;

pub(crate) use checkpoint::checkpointed;
pub(crate) use flags::{fixed_point, present};
pub(crate) use readings::Recorder;
pub(crate) use reruns::{Readings, Repeats};

use std::sync::Arc;

use crate::function::loaded_function;
use crate::graph::Control;
use crate::tensor::{Batch, Op, Tensor};

/// A tangent or cotangent for each tensor. `None` is a zero.
type Optional = Vec<Option<Tensor>>;

/// The operation that `control` describes. A call gets no derivative rules, since data holds none.
pub(crate) fn operation(control: Control) -> Op {
    match control {
        Control::Call { name, forward } => loaded_function(name, forward),
        control => Op::higher_order(Arc::new(ControlOp(control))),
    }
}

/// Any `Control` but a call.
struct ControlOp(Control);

/// The rules of one construct.
trait Construct {
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor>;
    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional);
    fn forward(&self, primals: &[Tensor], tracked: Vec<bool>) -> Forward;
    fn backward(&self, primals: Vec<Tensor>, tracked: Vec<bool>, history: History) -> Backward;
    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>);
}

/// Takes the cotangents of the results to those of the operands, and adds them to the sums of the first operands.
type Backward = Box<dyn Fn(Optional, Optional) -> Optional + Send + Sync>;

/// The forward pass of reverse mode.
struct Forward {
    results: Vec<Tensor>,
    /// Which results have a derivative.
    tracked: Vec<bool>,
    history: History,
}

/// What a scan kept of its steps. The other constructs keep nothing but their operands.
#[derive(Default)]
struct History {
    /// Whether small parts of the carries stand in for them.
    has_parts: bool,
    /// For each carry and each part, its values at all steps if it was kept.
    values: Optional,
}
