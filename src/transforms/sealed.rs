//! The supertrait that keeps other crates from implementing the transforms' helper traits.

pub trait Sealed<Args = ()> {}
