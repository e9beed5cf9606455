//! What the checks of one program share.

use gradstack::{Error, audit::Audit};

use crate::compare::{Rigour, Verdict, attempt, outcome};
use crate::data::Tensors;
use crate::program::Program;
use crate::transforms::Map;

/// A program with its arguments, and the results that eager code gives at the real thresholds.
pub struct Trial<'a> {
    pub program: &'a Program,
    pub weight: f64,
    pub f: Map,
    pub xs: Tensors,
    pub expected: Tensors,
    /// The program's thresholds. They hold only for what is being checked, and never for its reference.
    pub audit: Audit,
    /// `f` for use under `audit`. It shares no compiled code with `f` unless the thresholds are the same.
    pub audited: Map,
}

impl Trial<'_> {
    /// Compares results with those of eager code.
    pub fn against_eager(&self, actual: &Tensors, rigour: Rigour) -> Verdict {
        self.program.compare(actual, &self.expected, &|f, xs| f(xs), rigour)
    }

    /// Runs `g` at the program's thresholds.
    pub fn attempt<T>(&self, g: impl FnOnce() -> T) -> Result<T, String> {
        attempt(|| self.audit.run(g))
    }

    /// Whether `g` raises an error of this kind at the program's thresholds.
    pub fn raises(&self, error: &Error, g: &dyn Fn() -> Tensors) -> Verdict {
        match outcome(|| self.audit.run(g))? {
            Err(other) if other.kind() == error.kind() => Ok(true),
            other => Err(format!("gave {:?} in place of {error}", other.map(drop).map_err(|error| error.to_string()))),
        }
    }

    pub fn is_light(&self) -> bool {
        self.weight < 3e5
    }

    /// Whether the seed leaves this remainder, by which a check takes a share of the programs.
    pub fn has_turn(&self, turn: u64, of: u64) -> bool {
        self.program.seed % of == turn
    }
}
