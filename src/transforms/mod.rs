//! The transforms, the types that they return, and the traits of their options.
//!
//! Each flattens trees, pushes a level, calls the function, and unwraps.

mod batch_dims;
mod checkpoint;
mod chunks;
mod from_graphs;
mod func;
mod functionalize;
mod grad;
mod hvp;
mod jacobian;
mod jit;
mod laplacian;
mod linear;
pub(crate) mod sealed;
mod taylor;
mod trace;
mod vmap;
mod wrt;

pub use batch_dims::BatchDims;
pub use checkpoint::{Checkpoint, checkpoint};
pub use from_graphs::GraphFunction;
pub use func::{Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8, Func};
pub use functionalize::{Functionalize, functionalize, functionalize_mut};
pub use grad::{Grad, GradAndValue, Loss, grad, grad_and_value};
pub use hvp::hvp;
pub use jacobian::{Hessian, Jacfwd, Jacrev, hessian, jacfwd, jacrev};
pub use jit::{Jit, jit};
pub use laplacian::{Laplacian, ValueGradientLaplacian, laplacian};
pub use linear::{Linear, jvp, linearize, vjp};
pub use taylor::taylor;
pub use trace::{Trace, trace};
pub use vmap::{Vmap, vmap};
pub use wrt::{All, Arg, Wrt};

pub(crate) use func::transform;
