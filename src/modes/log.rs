//! The operation logger.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Mode;
use crate::error::Result;
use crate::tensor::{Op, Tensor, lock};

/// Writes down each operation with the types of its operands and results. Clones share one log.
///
/// ```
/// # use gradstack::{modes::{OpLog, with_mode}, prelude::*};
/// let (log, x) = (OpLog::default(), tensor![1.0, 2.0]);
/// with_mode(log.clone(), || vmap(Tensor::sin).call(&x));
/// assert_eq!(log.lines(), ["sin(f64[2]) -> f64[2]"]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct OpLog(Arc<Mutex<Vec<String>>>);

impl OpLog {
    /// A line for each operation so far.
    pub fn lines(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}

impl Mode for OpLog {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let types = |tensors: &[Tensor]| tensors.iter().map(|x| x.ty().to_string()).collect::<Vec<_>>().join(", ");
        let results = op.apply(args);
        let outcome = results.as_deref().map_or_else(|_| "error".into(), types);
        lock(&self.0).push(format!("{op}({}) -> {outcome}", types(args)));
        results
    }
}

impl fmt::Display for OpLog {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}
