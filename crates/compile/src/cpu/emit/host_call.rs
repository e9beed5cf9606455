//! How emitted code calls an eager kernel: through these offsets in the reserved part of the workspace.

use super::isa::{LINE, WORD};
use crate::eager;

pub const ARGUMENTS: [usize; 2] = [2 * LINE, 3 * LINE];
pub const RESULT: usize = 4 * LINE;
/// The kernel's address.
pub const CALLEE: usize = 5 * LINE;
pub const LANE_COUNT: usize = CALLEE + WORD;

/// Runs the eager kernel that emitted code has asked for.
///
/// # Safety
/// The workspace holds the address of a living kernel, and as many lanes of its arguments as it says.
pub unsafe fn run(workspace: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let kernel = **workspace.add(CALLEE).cast::<*const eager::Kernel>();
        let [a, b] = ARGUMENTS.map(|offset| workspace.add(offset).cast_const());
        kernel.run(*workspace.add(LANE_COUNT).cast(), workspace.add(RESULT), [a, b, b]);
    }
}
