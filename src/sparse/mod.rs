//! Sparse matrices, and derivatives whose sparsity is found from the program.
//!
//! [`sparse_jacobian`] and [`sparse_hessian`] give a [`Matrix`], whose [`solve`](Matrix::solve) is the rest of
//! Newton's method:
//!
//! ```
//! use gradstack::{prelude::*, sparse_jacobian};
//!
//! let residual = |u: &Tensor| u.pow(3) + 3.0 * u - u.roll(1, 0) - 3.0;
//! let newton = jit(|u: &Tensor| u - sparse_jacobian(residual).call(u).solve(&residual(u)));
//! let u = (0..8).fold(Tensor::zeros([1000], DType::F64), |u, _| newton.call(&u));
//! assert!((u - 1.0).abs().amax().item::<f64>() < 1e-12);
//! ```

mod arithmetic;
mod colouring;
mod compression;
mod derivative;
mod detect;
mod matrix;
mod memory;
mod outline;
mod pattern;
mod plan;
mod solve;
mod transforms;

pub use faer;
pub use matrix::Matrix;
pub use transforms::{SparseHessian, SparseJacobian, sparse_hessian, sparse_jacobian};
