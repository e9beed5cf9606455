//! The methods that users call, most of them composed from primitives.
