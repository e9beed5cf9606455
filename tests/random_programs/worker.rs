//! Taking one seed from its program to a report, under a watch for hangs.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, panic, process, thread};

use serde::{Deserialize, Serialize};

use crate::checks::{Difference, Runner, Tally, check};
use crate::compare::attempt;
use crate::draw::draw;
use crate::options::Options;
use crate::program::Program;
use crate::shrink::shrink;

/// The exit status of a process whose program hung.
pub const HUNG: i32 = 3;
/// What begins a line of a child's output that holds a `Report`.
pub const REPORT: &str = "@report ";

/// What became of one seed.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub failure: Option<String>,
    pub tally: Tally,
    /// How often each rewrite and kind of schedule fired, if that was asked for.
    pub coverage: BTreeMap<String, u64>,
}

/// Answers each seed on standard input with a report.
pub fn serve(options: &Options) {
    let worker = Worker::new(options);
    for line in io::stdin().lines().map_while(Result::ok) {
        let report = worker.report(line.parse().expect("a line holds a seed"));
        println!("{REPORT}{}", serde_json::to_string(&report).unwrap());
    }
}

pub struct Worker<'a> {
    options: &'a Options,
    /// Takes the time within which the next message must come.
    watchdog: Sender<Duration>,
}

impl<'a> Worker<'a> {
    pub fn new(options: &'a Options) -> Self {
        if !options.show {
            panic::set_hook(Box::new(|_| {}));
        }
        let (watchdog, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut patience = Duration::MAX;
            loop {
                match messages.recv_timeout(patience) {
                    Ok(next) => patience = next,
                    Err(RecvTimeoutError::Timeout) => process::exit(HUNG),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self { options, watchdog }
    }

    pub fn report(&self, seed: u64) -> Report {
        let coverage = || if self.options.coverage { gradstack::audit::coverage() } else { vec![] };
        let is_in_reach = |(name, _): &(&str, u64)| name.starts_with("gpu:") == self.options.device.is_some();
        let coverage = || coverage().into_iter().filter(is_in_reach);
        let (mut tally, before) = (Tally::default(), BTreeMap::from_iter(coverage()));
        self.restart_watch();
        let failure = attempt(|| self.failure(seed, &mut tally)).unwrap_or_else(|why| Some(format!("a check {why}")));
        self.watchdog.send(Duration::MAX).unwrap();
        let since = |(name, count): (&str, u64)| (name.to_string(), count - before.get(name).unwrap_or(&0));
        Report { failure, tally, coverage: coverage().map(since).collect() }
    }

    fn restart_watch(&self) {
        self.watchdog.send(Duration::from_secs(self.options.patience)).unwrap();
    }

    fn failure(&self, seed: u64, tally: &mut Tally) -> Option<String> {
        let options = self.options;
        let program = match tally.time("(drawing)", || attempt(|| draw(seed, options))) {
            Ok(program) => program,
            Err(why) => return Some(format!("while it was drawn, an operation {why}")),
        };
        if options.show {
            print!("seed {seed}:\n{program}");
        }
        let only = options.only.as_deref().unwrap_or("");
        let difference = check(&program, &mut Runner { options, only, evaluate: options.evaluate, tally }).err()?;
        let is_known = options.known.iter().any(|text| difference.why.contains(text));
        // `scales` has a program of its own.
        if options.brief || is_known || difference.check == "scales" {
            return Some(headline(&program, &difference));
        }
        Some(tally.time("(shrinking)", || self.explain(program, difference)))
    }

    /// Shrinks a program, and asks the plain evaluator which pass of the compiler is at fault.
    fn explain(&self, program: Program, difference: Difference) -> String {
        let (options, only) = (self.options, &difference.check.clone());
        let recheck = |program: &Program, evaluate| {
            self.restart_watch();
            let runner = &mut Runner { options, only, evaluate, tally: &mut Tally::default() };
            attempt(|| check(program, runner).err()).ok()?
        };
        let (program, difference) = shrink(program, difference, |other| recheck(other, options.evaluate));
        let evaluated = recheck(&program, true).filter(|evaluated| evaluated.why != difference.why);
        let blame = evaluated.map(|evaluated| format!("  with the evaluator: {}\n", evaluated.why)).unwrap_or_default();
        if options.again {
            eprintln!("== the shrunk program of seed {}", program.seed);
            recheck(&program, options.evaluate);
        }
        format!("{}\n{blame}{program}", headline(&program, &difference))
    }
}

fn headline(program: &Program, Difference { check, why }: &Difference) -> String {
    let thresholds = if program.thresholds.is_some() { "shrunk" } else { "real" };
    format!("{check}: {why} ({}, {thresholds} thresholds)", program.kind_of_data())
}
