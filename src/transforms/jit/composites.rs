//! When eager code runs a composite operation compiled, and the code that it keeps for that.
//!
//! A large call is compiled at once. A small one is compiled when enough like it have run to repay that, but only if it
//! then gives the same bits. So a result depends on its operands alone, and never on what ran before.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::Arc;

use gradstack_compile::audit::Audit;
use gradstack_compile::coverage::Event;
use rustc_hash::{FxHashMap, FxHasher};

use super::compiled::{Compiled, trace};
use crate::error::Site;
use crate::graph::{Graph, Node};
use crate::ir::{Binary, Combine, Primitive, Reduction};
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{Composite, Cost, Formula, Level, ModeStack, RunCompiled, Tensor, Tensors};

/// Besides its loop, a primitive takes as long as it would for so many more elements.
const OVERHEAD: usize = 2048;
/// A thread forgets what it has run once that has so many signatures.
const MAX_COUNTED: usize = 4096;

static KEPT: LruCache<u64, Arc<Kept>, 256, { 64 << 20 }> = LruCache::new();

/// How a thread has run the small calls of one signature.
#[derive(Clone, Copy)]
enum History {
    /// One primitive after another, for this much work.
    Eagerly(usize),
    Compiled,
    /// Compiled code could round otherwise.
    NeverCompiled,
}

thread_local!(static HISTORIES: RefCell<FxHashMap<u64, History>> = RefCell::default());

/// A formula, traced for the types of some operands.
struct Kept {
    formula: Box<dyn Formula>,
    /// The line that errors blame.
    location: &'static Location<'static>,
    audit: Audit,
    weak_operands: Vec<bool>,
    weak_results: Vec<bool>,
    compiled: Arc<Compiled>,
}

impl Footprint for Kept {
    fn add_to(&self, tally: &mut Tally) {
        self.compiled.add_to(tally);
    }
}

impl RunCompiled for Composite<'_> {
    fn run_compiled(&self) -> Option<Tensors> {
        let work = self.work()?;
        let is_large = work >= Audit::current().min_compiled_work();
        // A compiled backward pass adds up its cotangents in another order.
        let is_worth_counting = || {
            self.cost.weight > Cost::PRIMITIVE.weight
                && !self.operands.iter().any(|operand| operand.is_differentiated())
        };
        if !(is_large || is_worth_counting()) || !ModeStack::is_empty() || Level::any(|level| level.records()) {
            return None;
        }
        let signature = self.signature();
        let kept = if is_large {
            Event::LargeComposite.count();
            self.find(signature).unwrap_or_else(|| keep(signature, self.traced()))
        } else {
            self.kept_if_frequent(signature, work)?
        };
        let results = kept.compiled.call(self.operands.iter().map(|&operand| operand.clone().strong()).collect());
        Some(results.into_iter().zip(&kept.weak_results).map(|(result, &is_weak)| result.weak_if(is_weak)).collect())
    }
}

fn keep(signature: u64, traced: Kept) -> Arc<Kept> {
    let kept = Arc::new(traced);
    KEPT.insert(signature, kept.clone());
    kept
}

impl Composite<'_> {
    /// An estimate of what compiled code would save. `None` if it cannot take the operands, or would store the repeats
    /// of a large broadcast.
    fn work(&self) -> Option<usize> {
        let mut elements = self.cost.elements;
        for operand in self.operands {
            let layout = operand.layers().last()?.on_host()?.parts()[0].layout();
            if operand.is_symbolic_zero() || (layout.count() > OVERHEAD && layout.may_overlap()) {
                return None;
            }
            elements = elements.max(layout.count());
        }
        Some(elements.saturating_add(OVERHEAD).saturating_mul(self.cost.weight))
    }

    fn signature(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (self.formula.fingerprint(), std::ptr::from_ref(Site::here().location)).hash(&mut hasher);
        for operand in self.operands {
            (operand.dtype(), operand.sizes(), operand.is_weak()).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn find(&self, signature: u64) -> Option<Arc<Kept>> {
        let operands = || self.operands.iter();
        KEPT.find(|&known, kept| {
            known == signature
                && kept.formula.equals(self.formula)
                && (kept.location, kept.audit) == (Site::here().location, Audit::current())
                && kept.compiled.graph.input_types().map(|ty| ty.by_ref()).eq(operands().map(|x| x.ty()))
                && kept.weak_operands.iter().copied().eq(operands().map(|x| x.is_weak()))
        })
    }

    /// Code that was evicted has to be earned again, so a program with too many signatures does not compile at each call.
    fn kept_if_frequent(&self, signature: u64, work: usize) -> Option<Arc<Kept>> {
        let (history, kept) = match HISTORIES.with_borrow(|all| all.get(&signature).copied()) {
            Some(History::NeverCompiled) => return None,
            Some(History::Compiled) if let Some(kept) = self.find(signature) => return Some(kept),
            None | Some(History::Compiled) => (History::Eagerly(work), None),
            Some(History::Eagerly(before)) if before + work < Audit::current().min_compiled_work() => {
                (History::Eagerly(before + work), None)
            }
            Some(History::Eagerly(_)) => match self.find(signature).map_or_else(|| Err(self.traced()), Ok) {
                Ok(kept) if kept.compiled.graph.keeps_its_bits() => (History::Compiled, Some(kept)),
                Err(traced) if traced.compiled.graph.keeps_its_bits() => {
                    Event::FrequentComposite.count();
                    (History::Compiled, Some(keep(signature, traced)))
                }
                _ => (History::NeverCompiled, None),
            },
        };
        HISTORIES.with_borrow_mut(|all| {
            if all.len() == MAX_COUNTED {
                all.clear();
            }
            all.insert(signature, history);
        });
        kept
    }

    fn traced(&self) -> Kept {
        let weak_operands: Vec<bool> = self.operands.iter().map(|operand| operand.is_weak()).collect();
        let mut weak_results = vec![];
        let graph = trace(self.operands.iter().map(|operand| operand.ty().owned()).collect(), &mut |args| {
            let args: Vec<Tensor> =
                args.into_iter().zip(&weak_operands).map(|(x, &is_weak)| x.weak_if(is_weak)).collect();
            let results = self.formula.apply(&args.iter().collect::<Vec<_>>());
            weak_results = results.iter().map(Tensor::is_weak).collect();
            results.into_iter().map(Tensor::strong).collect()
        });
        let (location, audit, compiled) = (Site::here().location, Audit::current(), Compiled::new(graph.into(), None));
        Kept { formula: self.formula.boxed(), location, audit, weak_operands, weak_results, compiled }
    }
}

impl Graph {
    /// Whether compiled code rounds it exactly as eager code does. That may add in another order, take a constant power
    /// by another formula, or write out a factorisation.
    fn keeps_its_bits(&self) -> bool {
        let keeps = |node: &Node| {
            let Some(primitive) = node.op.primitive() else {
                return node
                    .op
                    .control()
                    .is_some_and(|control| control.bodies().all(|(_, body)| body.keeps_its_bits()));
            };
            let may_round_otherwise = match primitive {
                Primitive::Binary(Binary::Pow) => self.element_count(node.operands[1]) == Some(1),
                Primitive::Binary(Binary::TanhSlope) | Primitive::Derivative(_, 2..) => true,
                Primitive::Reduce(Reduction::Sum | Reduction::Prod, _) | Primitive::Cumulative(..) => true,
                Primitive::Update { combine, .. } | Primitive::Scatter { combine, .. } => *combine == Combine::Add,
                Primitive::Contract(_) | Primitive::StrongContract(..) | Primitive::Linalg(_) => true,
                _ => false,
            };
            !(may_round_otherwise && self.types[node.results[0]].dtype.is_differentiable())
        };
        self.nodes.iter().all(keeps)
    }
}
