//! The eigenvalues and eigenvectors of a general matrix.

mod balance;
mod iteration;
mod pairs;
mod schur;
mod slopes;

pub(super) use pairs::Eigenpairs;
pub(super) use slopes::{left_vectors, resolvent};
