//! When hooks fire in a backward pass, and the callbacks that run at its end.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use crate::error::{Site, raise};
use crate::rules::Accumulator;
use crate::tensor::{GradientHook, Gradients, Stage, Tensor};

/// The hooks on a tape.
#[derive(Default)]
pub(super) struct Hooks {
    attached: Vec<Attached>,
    /// By slot. The gradients of a stage are complete when that of its last slot is.
    triggers: BTreeMap<usize, Vec<(usize, Stage)>>,
}

struct Attached {
    hook: GradientHook,
    /// Of the inputs and the outputs.
    slots: Vec<Option<usize>>,
    /// The operands after those.
    context: Vec<Tensor>,
    site: Site,
}

/// For each hook whose outputs have had their turn in this pass, their gradients.
pub(super) type Pending = BTreeMap<usize, Gradients>;

impl Hooks {
    pub fn is_empty(&self) -> bool {
        self.attached.is_empty()
    }

    pub fn attach(&mut self, hook: &GradientHook, slots: &[Option<usize>], operands: &[Tensor]) {
        let slots = slots[..hook.inputs + hook.outputs].to_vec();
        let (inputs, outputs) = slots.split_at(hook.inputs);
        let [last_input, last_output] = [inputs, outputs].map(|slots| slots.iter().copied().max().flatten());
        let inputs = last_input.map_or((last_output, Stage::NoInputs), |slot| (Some(slot), Stage::Inputs));
        for (slot, stage) in [(last_output, Stage::Outputs), inputs] {
            self.triggers.entry(slot.unwrap_or(usize::MAX)).or_default().push((self.attached.len(), stage));
        }
        let context = operands[slots.len()..].into();
        self.attached.push(Attached { hook: hook.clone(), slots, context, site: Site::here() });
    }

    /// Runs the hooks that were waiting for the gradient of `slot`.
    #[inline]
    pub fn fire(&self, slot: usize, sums: &mut [Accumulator], pending: &mut Pending) {
        let Some(triggers) = self.triggers.get(&slot) else { return };
        // Chosen first, so that a hook which another removes still has this turn.
        let active: Vec<_> = triggers.iter().filter(|(at, _)| self.attached[*at].hook.is_active()).collect();
        for &(at, stage) in active {
            if let Some(gradients) = self.attached[at].run(stage, sums, pending.remove(&at)) {
                pending.extend((stage == Stage::Outputs).then_some((at, gradients)));
            }
        }
    }
}

impl Attached {
    /// Gives the edited gradients, unless the pass has missed this stage's tensors or bypassed the outputs.
    fn run(&self, stage: Stage, sums: &mut [Accumulator], earlier: Option<Gradients>) -> Option<Gradients> {
        let (is_last, inputs) = (stage != Stage::Outputs, self.hook.inputs);
        let turn = if is_last { 0..inputs } else { inputs..self.slots.len() };
        let is_reached = self.slots[turn.clone()].iter().flatten().any(|&slot| !sums[slot].is_zero());
        let is_bypassed = is_last && self.hook.outputs > 0 && earlier.is_none();
        if is_bypassed || !(is_reached || stage == Stage::NoInputs) {
            return None;
        }
        let _site = Site { backward: true, ..self.site }.enter();
        let mut seen = earlier.unwrap_or_else(|| vec![None; self.slots.len()]);
        let mut totals = vec![None; self.slots.len()];
        for at in turn.clone() {
            totals[at] = self.slots[at].and_then(|slot| sums[slot].0.take());
            seen[at] = totals[at].clone().map(Tensor::into_value);
        }
        let edited = (self.hook.edit)(stage, seen.clone(), &self.context);
        for at in turn {
            // A hook that only looks must not change the gradient, so what was absent stays so.
            let is_same = seen[at].as_ref().map(Tensor::address) == edited[at].as_ref().map(Tensor::address);
            let total = if is_same { totals[at].take() } else { edited[at].clone().map(Tensor::into_derivative) };
            if let (Some(slot), Some(total)) = (self.slots[at], total) {
                sums[slot] = Accumulator(Some(total));
            }
        }
        Some(edited)
    }
}

type Queue = VecDeque<Box<dyn FnOnce()>>;

thread_local! {
    /// A queue for each backward pass that is running, innermost last.
    static QUEUES: RefCell<Vec<Queue>> = const { RefCell::new(Vec::new()) };
}

/// Runs one backward pass of a user's transform, and then the callbacks that it queued.
pub(crate) fn backward_pass<T>(pass: impl FnOnce() -> T) -> T {
    abstract_evaluation(|| {
        let result = pass();
        while let Some(callback) = QUEUES.with_borrow_mut(|queues| queues.last_mut()?.pop_front()) {
            callback();
        }
        result
    })
}

/// Runs a backward pass, and drops the callbacks that it leaves queued.
pub(crate) fn abstract_evaluation<T>(pass: impl FnOnce() -> T) -> T {
    struct Close;
    impl Drop for Close {
        fn drop(&mut self) {
            drop(QUEUES.with_borrow_mut(Vec::pop));
        }
    }
    QUEUES.with_borrow_mut(|queues| queues.push(Queue::new()));
    let _close = Close;
    pass()
}

/// From a hook or a custom `backward`, has `callback` run when the backward pass ends.
///
/// Callbacks run in order, including those that a callback queues. Under `jit` they run while the
/// function is traced, like hooks, so what must happen on every call goes in a [`callback`](crate::callback).
///
/// # Panics
/// If no backward pass is running.
#[track_caller]
pub fn queue_callback(callback: impl FnOnce() + 'static) {
    let queued = QUEUES.with_borrow_mut(|queues| queues.last_mut().map(|queue| queue.push_back(Box::new(callback))));
    if queued.is_none() {
        raise!(Transform, "queue_callback: no backward pass is running; call it from a hook or a custom `backward`");
    }
}
