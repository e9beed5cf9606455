//! Linear algebra.

mod complex;
mod dense;
mod factored;
mod least_squares;

pub use dense::Triangular;
