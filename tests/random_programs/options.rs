//! The command line, which also takes what `cargo test` hands to every test binary.

use std::ops::Range;

use clap::{Args, Parser, ValueEnum};
use gradstack::Device;

use crate::program::Flavour;

/// The name by which libtest's filters know the fixed seeds.
pub const NAME: &str = "random_programs";
const FIXED_SEEDS: Range<u64> = 0..300;

/// Checks that the ways of running random programs agree.
#[derive(Parser)]
#[command(name = NAME, override_usage = "cargo test --test random_programs -- [FIRST_SEED COUNT] [FLAGS]")]
pub struct Options {
    /// The first seed and the number of programs. Other words are filters of test names
    #[arg(value_name = "FIRST_SEED COUNT")]
    words: Vec<String>,

    /// Only programs of this flavour
    #[arg(long)]
    pub flavour: Option<Flavour>,
    /// Only ordinary data
    #[arg(long)]
    pub ordinary: bool,
    /// Only data with zeros, ties, infinities and NaN
    #[arg(long)]
    pub hostile: bool,
    /// Larger arrays and batches for every program, where one in ten at the real thresholds has them otherwise
    #[arg(long)]
    pub roomy: bool,
    /// No inner `jit`, no long loop and no shrunk threshold in eager code, so that it never meets the compiler
    #[arg(long)]
    pub uncompiled: bool,
    /// The compiler's thresholds
    #[arg(long, default_value = "mixed")]
    pub thresholds: Thresholds,
    /// Compares this device with the CPU, in place of all other checks
    #[arg(long, value_name = "NAME")]
    pub device: Option<Device>,

    /// Runs only the checks whose names begin so
    #[arg(long, value_name = "CHECK")]
    pub only: Option<String>,
    /// Skips the checks whose names begin so
    #[arg(long, value_name = "CHECK")]
    pub skip: Vec<String>,
    /// `jit` must keep the signs of zeros too
    #[arg(long)]
    pub signs: bool,
    /// Holds each pass of the compiler against the plain evaluator in every program, and not only in a report
    #[arg(long)]
    pub evaluate: bool,
    /// Prints how often each rewrite and kind of schedule fired, and fails if one never did
    #[arg(long)]
    pub coverage: bool,

    /// Shrinks no program, and prints none
    #[arg(long)]
    pub brief: bool,
    /// As --brief, for the differences whose message has one of these texts
    #[arg(long, value_name = "TEXT|TEXT", value_delimiter = '|')]
    pub known: Vec<String>,
    /// Prints each program and each panic
    #[arg(long)]
    pub show: bool,
    /// Prints the time that each check took in all, and the programs that were slow
    #[arg(long)]
    pub times: bool,
    /// Checks a shrunk program once more, after a line on standard error: for use with GRADSTACK_PRINT
    #[arg(long)]
    pub again: bool,

    /// Child processes at once, by default one for each core. With 0 the programs run in this process
    #[arg(long, value_name = "N")]
    pub jobs: Option<usize>,
    /// Starts no program after so long
    #[arg(long, value_name = "N")]
    pub seconds: Option<u64>,
    /// A program that takes so many seconds has hung
    #[arg(long, value_name = "N", default_value_t = 90)]
    pub patience: u64,

    /// Takes seeds from standard input, as a child process does.
    #[arg(long, hide = true)]
    pub worker: bool,
    #[command(flatten)]
    pub libtest: Libtest,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Thresholds {
    Real,
    /// Shrunk and varied by the seed, for programs that are mostly small
    Shrunk,
    /// Shrunk for half of the seeds
    Mixed,
}

// The flags of Rust's own test harness, so that `cargo test -- --nocapture` and the like work.
#[derive(Args)]
pub struct Libtest {
    #[arg(long, hide = true)]
    pub list: bool,
    #[arg(long, hide = true)]
    exact: bool,
    #[arg(long, hide = true, alias = "bench")]
    ignored: bool,
    #[arg(long = "nocapture", short = 'q', hide = true, action = clap::ArgAction::Count, aliases = WITHOUT_EFFECT)]
    _switches: u8,
    #[arg(long = "test-threads", short = 'Z', hide = true, aliases = ["color", "format", "logfile", "shuffle-seed"])]
    _settings: Vec<String>,
}

const WITHOUT_EFFECT: [&str; 7] =
    ["no-capture", "show-output", "quiet", "include-ignored", "test", "report-time", "shuffle"];

impl Options {
    /// The seeds that were given, or else the fixed ones unless a filter leaves them out.
    pub fn seeds(&self) -> Range<u64> {
        if let [first, count] = &self.words[..]
            && let (Ok(first), Ok(count)) = (first.parse::<u64>(), count.parse())
        {
            return first..first.saturating_add(count);
        }
        let matches = |filter: &String| if self.libtest.exact { filter == NAME } else { NAME.contains(filter) };
        let is_chosen = self.words.is_empty() || self.words.iter().any(matches);
        if is_chosen && !self.skip.iter().any(matches) && !self.libtest.ignored { FIXED_SEEDS } else { 0..0 }
    }
}
