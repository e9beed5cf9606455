//! From a program to groups: nodes that run in one nest of loops, in the order in which they run.

mod epochs;
mod families;
mod groups;
mod place;
mod unroll;

pub use groups::{Group, Groups};
pub use place::place;

use super::program::Program;
use super::target::Target;

pub fn fuse(program: &Program, target: &dyn Target) -> Groups {
    let bodies = program.callees.iter().map(|callee| callee.bodies().iter().map(|body| fuse(body, target)).collect());
    Groups { bodies: bodies.collect(), ..place(program, target) }
}
