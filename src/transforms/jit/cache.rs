//! The traces that a compiled function keeps, one for each signature, and why it had to make another.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::compiled::Compiled;
use crate::error::{Error, OrRaise, Result, Site, raise};
use crate::executable::Executable;
use crate::graph::Graph;
use crate::interpreters::{self, Flat, Purpose};
use crate::ir::{DeviceId, Type};
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{HookDependencies, Tensor, TracedDevice, Wrapping, lock, types_of};
use gradstack_compile::cpu::Backend;

/// How many signatures a function keeps compiled, and how many reasons it remembers.
const CAPACITY: usize = 64;
/// In bytes. A reason quotes static values, which may be of any size.
const MAX_REASON: usize = 1 << 16;
/// After this many compilations for nothing but a static value, the user is warned.
const PATIENCE: usize = 8;

/// The arguments of a call.
pub(super) struct Signature<'a> {
    /// With the inner tensors of wrappers in their place.
    pub leaves: &'a [Tensor],
    pub device: DeviceId,
    pub wrapping: &'a Wrapping,
    pub same_structure: &'a dyn Fn(&Entry) -> bool,
}

pub(super) struct Traced {
    graph: Arc<Graph>,
    /// Which leaves of the arguments were weak floats.
    weak: Vec<bool>,
    device: DeviceId,
    of_args: Wrapping,
    of_results: Wrapping,
    hooks: HookDependencies,
}

pub(super) struct Entry {
    pub trees: Box<dyn Any + Send + Sync>,
    tree_bytes: usize,
    traced: Traced,
    /// `None` if the graph depends on a running transform.
    compiled: Option<Arc<Compiled>>,
}

#[derive(Default)]
pub(super) struct Cache {
    entries: LruCache<(), Arc<Entry>, CAPACITY>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    reasons: Vec<String>,
    static_changes: usize,
}

impl Traced {
    pub fn of(&Signature { leaves, device, wrapping, .. }: &Signature, f: Flat) -> Self {
        let _device = TracedDevice::enter(device);
        let mut of_results = Wrapping::default();
        let run = &mut |leaves| {
            let results;
            (results, of_results) = Wrapping::split(f(wrapping.join(leaves)));
            results
        };
        let (graph, hooks) = HookDependencies::of(|| interpreters::trace(Purpose::Jit, types_of(leaves), run));
        Self {
            graph: Arc::new(graph),
            weak: leaves.iter().map(Tensor::is_weak).collect(),
            device,
            of_args: wrapping.clone(),
            of_results,
            hooks,
        }
    }
}

impl Entry {
    pub fn new(trees: Box<dyn Any + Send + Sync>, tree_bytes: usize, traced: Traced, backend: Option<Backend>) -> Self {
        let compiled = traced.graph.is_compilable().then(|| Compiled::new(traced.graph.clone(), backend));
        Self { trees, tree_bytes, traced, compiled }
    }

    fn has(&self, signature: &Signature) -> bool {
        self.traced.graph.input_types().map(Type::by_ref).eq(signature.leaves.iter().map(Tensor::ty))
            && self.traced.weak.iter().copied().eq(signature.leaves.iter().map(Tensor::is_weak))
            && self.traced.device == signature.device
            && self.traced.of_args == *signature.wrapping
            && (signature.same_structure)(self)
    }

    #[track_caller]
    pub fn executable(&self, leaves: &[Tensor]) -> Arc<Executable> {
        let Some(compiled) = &self.compiled else {
            raise!(Transform, "jit: the function has no plan, since it depends on a running transform");
        };
        compiled.executable(leaves).or_raise()
    }

    #[track_caller]
    pub fn run(&self, leaves: Vec<Tensor>) -> Vec<Tensor> {
        let Traced { graph, of_results, hooks, .. } = &self.traced;
        hooks.pass_on();
        of_results.join(match &self.compiled {
            Some(compiled) => compiled.call(leaves),
            None => graph.replay(leaves),
        })
    }
}

impl Footprint for Entry {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.tree_bytes);
        self.compiled.add_to(tally);
    }
}

impl Cache {
    pub fn reasons(&self) -> Vec<String> {
        lock(&self.history).reasons.clone()
    }

    pub fn find(&self, signature: &Signature) -> Option<Arc<Entry>> {
        self.entries.find(|(), entry| entry.has(signature)).filter(|entry| entry.traced.hooks.are_current())
    }

    /// Keeps a new trace, unless it holds tensors of a running transform, or another thread was quicker.
    /// `compare` gives the paths of the leaves, or else how the structure differs from an entry's.
    #[track_caller]
    pub fn insert(
        &self,
        entry: Entry,
        signature: &Signature,
        compare: &dyn Fn(&Entry) -> Result<Vec<String>>,
    ) -> Arc<Entry> {
        let entry = Arc::new(entry);
        if entry.compiled.is_none() {
            return entry;
        }
        // While this is held, no other thread inserts.
        let mut history = lock(&self.history);
        match (self.entries.find(|(), other| other.has(signature)), self.entries.latest()) {
            (Some(twin), _) if twin.traced.hooks.are_current() => return twin,
            (Some(_), _) => history.record("a hook was added or removed"),
            (None, Some(latest)) => match compare(&latest) {
                Ok(paths) => history.record(&changed_leaves(&latest.traced, &entry.traced, &paths)),
                Err(difference) => history.record_static(&difference),
            },
            (None, None) => {}
        }
        self.entries.replace((), entry.clone(), |(), other, ()| other.has(signature));
        entry
    }
}

fn changed_leaves(before: &Traced, now: &Traced, paths: &[String]) -> String {
    if before.device != now.device {
        return format!("the arguments were on {}, and are now on {}", before.device, now.device);
    }
    if before.of_args != Wrapping::default() || now.of_args != Wrapping::default() {
        let [old, new] = [before, now].map(|traced| traced.graph.input_types().collect::<Vec<_>>());
        return format!(
            "the wrapper tensors among the arguments differ: their leaves were {old:?}, and are now {new:?}"
        );
    }
    let [old, new] = [before, now].map(|traced| {
        let types = traced.graph.input_types().zip(&traced.weak);
        types.map(|(ty, &is_weak)| if is_weak { format!("a weak {ty}") } else { ty.to_string() })
    });
    let leaves = paths.iter().zip(old.zip(new));
    let changed = leaves.filter(|(_, (old, new))| old != new);
    changed.map(|(path, (old, new))| format!("{path} was {old}, and is now {new}")).collect::<Vec<_>>().join("; ")
}

impl History {
    fn record(&mut self, reason: &str) {
        if self.reasons.len() == CAPACITY {
            self.reasons.remove(0);
        }
        self.reasons.push(reason[..reason.floor_char_boundary(MAX_REASON)].into());
    }

    #[track_caller]
    fn record_static(&mut self, difference: &Error) {
        self.static_changes += 1;
        if self.static_changes == PATIENCE {
            let location = Site::here().location;
            eprintln!(
                "warning: jit has compiled the function called at {location} {PATIENCE} more times because a static \
                 argument changed ({difference}); pass a value that keeps changing as a tensor"
            );
        }
        self.record(&difference.to_string());
    }
}
