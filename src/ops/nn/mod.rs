//! The operations of neural networks.

mod convolution;
mod layers;
mod losses;
mod transposed;

pub use convolution::{Conv, Pool};
pub use layers::Attention;
pub use losses::{BinaryCrossEntropy, CrossEntropy};
