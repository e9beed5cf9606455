//! Handing seeds to child processes, and summing up their reports.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::checks::Tally;
use crate::options::Options;
use crate::worker::{HUNG, REPORT, Report, Worker};

/// `--times` names the programs that take longer.
const SLOW: Duration = Duration::from_secs(1);

/// Runs the seeds, and tells whether all is well.
pub fn run(options: &Options) -> bool {
    let (start, seeds, summary) = (Instant::now(), Mutex::new(options.seeds()), Mutex::new(Summary::default()));
    let has_time = || options.seconds.is_none_or(|limit| start.elapsed().as_secs() < limit);
    let next_seed = || seeds.lock().unwrap().next().filter(|_| has_time());
    let take_seeds = |report: &mut dyn FnMut(u64) -> Report| {
        while let Some(seed) = next_seed() {
            let report = report(seed);
            summary.lock().unwrap().add(seed, report, options);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    match options.jobs.unwrap_or(cores) {
        0 => {
            let worker = Worker::new(options);
            take_seeds(&mut |seed| worker.report(seed));
        }
        jobs => thread::scope(|scope| {
            for _ in 0..jobs {
                let mut job = Job { child: None, threads: (cores / jobs).max(1) };
                scope.spawn(move || take_seeds(&mut |seed| job.report(seed)));
            }
        }),
    }
    summary.into_inner().unwrap().print(options)
}

/// A child process that takes one seed after another, and is replaced if it dies.
struct Job {
    child: Option<Child>,
    /// Its share of the cores. More threads would spin while other jobs wait.
    threads: usize,
}

impl Job {
    fn report(&mut self, seed: u64) -> Report {
        let mut child = self.child.take().unwrap_or_else(|| self.start());
        if let Some(report) = ask(&mut child, seed) {
            self.child = Some(child);
            return report;
        }
        let status = child.wait().unwrap();
        let what = if status.code() == Some(HUNG) { "hung".into() } else { format!("died of {status}") };
        Report { failure: Some(format!("the process {what}")), ..Report::default() }
    }

    fn start(&self) -> Child {
        // A binary for another processor does not start by itself.
        let mut words = env::var_os("GRADSTACK_EMULATOR").into_iter().chain([env::current_exe().unwrap().into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("--worker").args(env::args_os().skip(1));
        if env::var_os("RAYON_NUM_THREADS").is_none() {
            command.env("RAYON_NUM_THREADS", self.threads.to_string());
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a child process starts")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Waiting closes the child's input, at which it ends.
        if let Some(child) = &mut self.child {
            _ = child.wait();
        }
    }
}

/// The child's report, unless it dies first. What else it prints is passed on.
fn ask(child: &mut Child, seed: u64) -> Option<Report> {
    child.stdin.as_mut()?.write_all(format!("{seed}\n").as_bytes()).ok()?;
    // A child prints nothing after its report, so nothing is lost with the buffer.
    for line in BufReader::new(child.stdout.as_mut()?).lines() {
        let line = line.ok()?;
        match line.strip_prefix(REPORT) {
            Some(report) => return serde_json::from_str(report).ok(),
            None => println!("{line}"),
        }
    }
    None
}

#[derive(Default)]
struct Summary {
    passed: u64,
    failed: u64,
    /// How many of those that passed were too costly for every check, or of the wrong kind.
    unchecked: u64,
    tally: Tally,
    coverage: BTreeMap<String, u64>,
}

impl Summary {
    fn add(&mut self, seed: u64, Report { failure, tally: Tally(checks), coverage }: Report, options: &Options) {
        if let Some(failure) = failure {
            println!("seed {seed}: {}", failure.trim_end());
            self.failed += 1;
        } else {
            self.passed += 1;
            self.unchecked += u64::from(checks.values().all(|&(passes, _)| passes == 0));
        }
        let time: Duration = checks.values().map(|&(_, time)| time).sum();
        if options.times
            && time > SLOW
            && let Some((name, (_, longest))) = checks.iter().max_by_key(|(_, (_, time))| *time)
        {
            println!("seed {seed} took {time:.1?}, of which {name} took {longest:.1?}");
        }
        checks.into_iter().for_each(|(name, (passes, time))| self.tally.add(&name, passes, time));
        coverage.into_iter().for_each(|(name, count)| *self.coverage.entry(name).or_default() += count);
    }

    /// Tells whether all is well.
    fn print(&self, options: &Options) -> bool {
        if options.times {
            self.print_times();
        }
        let passes = self.tally.0.iter().filter(|(_, (passes, _))| *passes > 0);
        let passes: Vec<String> = passes.map(|(name, (passes, _))| format!("{name} {passes}")).collect();
        if !passes.is_empty() {
            println!("checks passed: {}", passes.join(", "));
        }
        if self.unchecked > 0 {
            println!("no check applied to {} of the programs", self.unchecked);
        }
        self.coverage.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
        let idle: Vec<&str> = self.coverage.iter().filter(|(_, count)| **count == 0).map(|(name, _)| &**name).collect();
        if !idle.is_empty() {
            println!("never fired: {}", idle.join(", "));
        }
        println!("{} passed, {} failed", self.passed, self.failed);
        self.failed == 0 && idle.is_empty()
    }

    fn print_times(&self) {
        let mut times: Vec<_> = self.tally.0.iter().map(|(name, &(_, time))| (time, name)).collect();
        times.sort();
        let total: f64 = times.iter().map(|(time, _)| time.as_secs_f64()).sum();
        for (time, name) in times.into_iter().rev() {
            println!("{:>9.2} s {:>5.1}%  {name}", time.as_secs_f64(), 100.0 * time.as_secs_f64() / total);
        }
        println!("{total:>9.2} s in all, {:.1} ms a program", 1e3 * total / (self.passed + self.failed).max(1) as f64);
    }
}
