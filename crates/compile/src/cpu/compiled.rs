//! Nests and scripts that are ready to run, whichever back end they got.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::backend::Backend;
use super::emit::{Entry, Script, Unit, emit};
use super::interpret::Interpreted;
use crate::cpu::schedule::Nest;
use crate::eager::Address;
use crate::kernel::BufferId;

pub struct CompiledKernel {
    pub nest: Arc<Nest>,
    emitted: OnceLock<Entry>,
    interpreted: OnceLock<Interpreted>,
}

/// A script, if it could be emitted. Otherwise the plan takes its steps itself.
pub struct Native {
    script: Script,
    emitted: OnceLock<Entry>,
}

/// The kernels of one executable. Equal nests share their code.
#[derive(Default)]
pub struct Library(FxHashMap<Arc<Nest>, Arc<CompiledKernel>>);

impl Library {
    pub fn compiled(&mut self, nest: Nest) -> Arc<CompiledKernel> {
        let new = |nest: &Arc<Nest>| {
            Arc::new(CompiledKernel { nest: nest.clone(), emitted: OnceLock::new(), interpreted: OnceLock::new() })
        };
        self.0.entry(Arc::new(nest)).or_insert_with_key(new).clone()
    }
}

impl Backend {
    /// Emits code for these, each of which comes once, and tells which back end they got. One whose addresses
    /// do not fit an instruction is interpreted, as all are if executable memory is refused.
    pub(super) fn emit(self, kernels: &[&CompiledKernel], natives: &[&Native]) -> Self {
        let Some(mut isa) = self.assembler() else { return Self::Interpreter };
        let nests = kernels.iter().map(|compiled| (Unit::Nest(&compiled.nest), &compiled.emitted));
        let scripts = natives.iter().map(|native| (Unit::Script(&native.script), &native.emitted));
        let (units, slots): (Vec<_>, Vec<_>) = nests.chain(scripts).unzip();
        let Some(entries) = emit(&mut *isa, &units) else { return Self::Interpreter };
        for (slot, entry) in slots.into_iter().zip(entries) {
            if let Some(entry) = entry {
                _ = slot.set(entry);
            }
        }
        self
    }
}

impl CompiledKernel {
    /// Tells whether every requirement held, and every index was in range.
    ///
    /// # Safety
    /// There is a pointer for each stream, from which all its places can be reached throughout the loops.
    /// Nothing else uses what the nest writes, or writes what it reads.
    #[inline]
    pub unsafe fn run(&self, pointers: impl Iterator<Item = *mut u8>) -> bool {
        if let Some(entry) = self.emitted.get() {
            // SAFETY: the caller vouches for it.
            return unsafe { entry.run(pointers, |_| {}) };
        }
        let interpreted = self.interpreted.get_or_init(|| Interpreted::new(&self.nest));
        // SAFETY: the caller vouches for it.
        unsafe { interpreted.run(&self.nest, pointers.collect()) }
    }
}

impl From<Script> for Native {
    fn from(script: Script) -> Self {
        Self { script, emitted: OnceLock::new() }
    }
}

impl Native {
    /// As `CompiledKernel::run`, unless it was not emitted. It leaves the addresses as its moves do.
    ///
    /// # Safety
    /// As for `CompiledKernel::run`, for each of its nests at the addresses that it then has.
    #[inline]
    pub unsafe fn run(&self, addresses: &mut SecondaryMap<BufferId, Address<u8>>) -> Option<bool> {
        let entry = self.emitted.get()?;
        let (buffers, addresses) = (&self.script.buffers, std::cell::RefCell::new(addresses));
        let before = buffers.iter().map(|&buffer| addresses.borrow()[buffer].get());
        let keep = |after: &[*mut u8]| {
            let mut addresses = addresses.borrow_mut();
            for (&buffer, &address) in buffers.iter().zip(after) {
                addresses[buffer] = Address::new(address);
            }
        };
        // SAFETY: the caller vouches for it.
        Some(unsafe { entry.run(before, keep) })
    }
}
