//! Choosing checks by name, and counting and timing them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::compare::Verdict;
use crate::options::Options;

/// The check that failed, and why.
pub struct Difference {
    pub check: String,
    pub why: String,
}

impl Difference {
    /// The first word of a reason is its kind, except where it is a number.
    pub fn is_like(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|difference| difference.why.split([' ', ':']).next());
        self.check == other.check && (self.check == "transpose" || own == others)
    }
}

/// For each check by name, how often it passed and how long it took.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally(pub BTreeMap<String, (u64, Duration)>);

impl Tally {
    pub fn add(&mut self, name: &str, passes: u64, time: Duration) {
        let entry = self.0.entry(name.into()).or_default();
        *entry = (entry.0 + passes, entry.1 + time);
    }

    /// Times work that is no check.
    pub fn time<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.add(name, 0, began.elapsed());
        result
    }
}

pub struct Runner<'a> {
    pub options: &'a Options,
    /// How the names of the checks to run begin.
    pub only: &'a str,
    /// Whether each pass of the compiler is held against the plain evaluator.
    pub evaluate: bool,
    pub tally: &'a mut Tally,
}

impl Runner<'_> {
    pub fn run(&mut self, name: &str, applies: bool, check: impl FnOnce() -> Verdict) -> Result<(), Difference> {
        let is_skipped = self.options.skip.iter().any(|skip| name.starts_with(skip));
        if !applies || is_skipped || !name.starts_with(self.only) {
            return Ok(());
        }
        let began = Instant::now();
        let verdict = check();
        self.tally.add(name, u64::from(verdict == Ok(true)), began.elapsed());
        verdict.map(drop).map_err(|why| Difference { check: name.into(), why })
    }
}
