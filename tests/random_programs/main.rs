//! Draws random tensor programs under random stacks of transforms, and checks that ways of running them agree.
//!
//! `cargo test --test random_programs -- FIRST_SEED COUNT [FLAGS]` runs any seeds, and `--help` lists the flags.
//! A program that differs is shrunk and printed. Programs run in child processes, so a crash or a hang counts as a
//! difference. [`checks`] lists what is compared.
//!
//! Programs are of floats, complex numbers or integers. A third of them are *hostile*: their data has zeros of both
//! signs, ties, infinities and NaN, and these must come out in the same places. For half of them the compiler's
//! thresholds are shrunk, so that a few hundred elements take the paths of large arrays.
//!
//! `GRADSTACK_BACKEND` chooses the back end of eager loops and of inner `jit`s. In a release build,
//! `GRADSTACK_PRINT=none` turns the compiler's verifiers on.

mod checks;
mod compare;
mod data;
mod draw;
mod driver;
mod options;
mod program;
mod run;
mod shrink;
mod transforms;
mod worker;

use std::process::ExitCode;

use clap::Parser;

use options::{NAME, Options};

fn main() -> ExitCode {
    let options = Options::parse();
    if options.worker {
        worker::serve(&options);
    } else if options.libtest.list {
        if !options.seeds().is_empty() {
            println!("{NAME}: test");
        }
    } else if !driver::run(&options) {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
