//! Contractions. Strides decide what a label is, so a broadcast batch becomes rows of one large product.

mod batched;
mod matmul;
mod small;
mod strong;
mod sums;

pub(super) use strong::strong_contract;
pub(super) use sums::contract;
