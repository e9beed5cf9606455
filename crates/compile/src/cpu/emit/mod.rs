//! Turns nests and scripts into machine code, for any instruction set that implements `Isa`.

mod block;
pub mod host_call;
mod isa;
mod nest;
mod pages;
mod registers;
mod script;

#[cfg(any(target_arch = "aarch64", test))]
pub use isa::WORD;
pub use isa::{
    Address, Assembled, Counter, Isa, LINE, Line, Operand, Overwritten, Pending, Pool, RESERVED, Span, Vector,
};
pub use pages::Pages;
pub use script::Script;

use std::cell::RefCell;
use std::sync::Arc;

use crate::cpu::schedule::Nest;
use crate::eager;
use isa::word;

thread_local!(static WORKSPACE: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) });

/// On x86-64 an entry follows the System V convention on every system. Around a call on Windows, Rust saves the
/// registers that only Windows expects to be kept: `rsi`, `rdi` and `xmm6` to `xmm15`.
#[cfg(target_arch = "x86_64")]
type Code = unsafe extern "sysv64" fn(*mut Line, *const Line) -> u32;
#[cfg(not(target_arch = "x86_64"))]
type Code = unsafe extern "C" fn(*mut Line, *const Line) -> u32;

/// What becomes one entry.
#[derive(Clone, Copy)]
pub enum Unit<'a> {
    /// It is given the start of each stream.
    Nest(&'a Nest),
    /// It is given the address of each of its buffers.
    Script(&'a Script),
}

struct Module {
    pages: Pages,
    constants: Vec<Line>,
    _callees: Vec<Arc<eager::Kernel>>,
}

pub struct Entry {
    module: Arc<Module>,
    position: usize,
    workspace_lines: usize,
}

/// An entry for each unit that has an encoding, unless executable memory is refused.
pub fn emit(isa: &mut dyn Isa, units: &[Unit]) -> Option<Vec<Option<Entry>>> {
    let mut emit_unit = |&unit: &Unit| {
        let position = isa.enter();
        let end = match unit {
            Unit::Nest(nest) => {
                let starts: Vec<_> = (0..nest.streams.len()).map(|stream| (word(stream), 0)).collect();
                nest::emit(isa, nest, &starts, word(0))
            }
            Unit::Script(script) => script::emit(isa, script),
        };
        isa.leave().then_some((position, end))
    };
    let entries: Vec<_> = units.iter().map(&mut emit_unit).collect();
    debug_assert!(!cfg!(test) || entries.iter().all(Option::is_some), "no test has addresses that are too far apart");
    let Assembled { code, pool: Pool { constants, callees } } = isa.finish();
    let constants = constants.into_iter().collect();
    let module = Arc::new(Module { pages: Pages::new(&code)?, constants, _callees: callees });
    let entry = |(position, end): (usize, usize)| Entry {
        module: module.clone(),
        position,
        workspace_lines: end.div_ceil(LINE),
    };
    Some(entries.into_iter().map(|found| found.map(entry)).collect())
}

impl Entry {
    /// Runs on these addresses, and shows `after` what has become of them. Tells whether it ran to its end.
    ///
    /// # Safety
    /// They are the addresses that its unit is given, and all that it reaches from them is valid. Nothing else
    /// uses what it writes, or writes what it reads.
    #[inline]
    pub unsafe fn run(&self, addresses: impl Iterator<Item = *mut u8>, after: impl FnOnce(&[*mut u8])) -> bool {
        WORKSPACE.with_borrow_mut(|lines| {
            if lines.len() < self.workspace_lines {
                lines.resize(self.workspace_lines, Line::default());
            }
            let start = lines.as_mut_ptr();
            // SAFETY: the workspace has room for each address. The code at the position was emitted with this
            // signature, for a processor like this one, and the caller vouches for what it touches.
            unsafe {
                let words = start.byte_add(RESERVED).cast::<*mut u8>();
                let count = addresses.enumerate().map(|(at, address)| words.add(at).write(address)).count();
                let code = std::mem::transmute::<*const u8, Code>(self.module.pages.enter(self.position));
                let has_ended = code(start, self.module.constants.as_ptr()) == 0;
                after(std::slice::from_raw_parts(words, count));
                has_ended
            }
        })
    }
}
