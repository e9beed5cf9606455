//! Programs at sizes where one waits for the answer.

pub mod fields;
pub mod learning;
pub mod networks;
pub mod physics;
pub mod statistics;

use gradstack::prelude::*;

use crate::programs::{Named, named};

/// The entries whose names start with `prefix`, without that prefix.
fn under(prefix: &str, entries: &Named) -> Named {
    entries.iter().filter_map(|(key, x)| Some((key.strip_prefix(prefix)?.to_owned(), x.clone()))).collect()
}

/// The value of `loss`, and its gradient by each of the inputs that are not `data`.
fn gradients(input: &Named, data: &[&str], loss: impl Fn(&Named) -> Tensor) -> Named {
    let mut params = input.clone();
    params.retain(|name, _| !data.contains(&name.as_str()));
    let (grads, value) = grad_and_value(loss).call(&params);
    grads.into_iter().map(|(name, g)| (format!("grad_{name}"), g)).chain(named([("loss", value)])).collect()
}
