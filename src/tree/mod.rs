//! Nestings of tensors.
