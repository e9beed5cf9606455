//! Tests that run on several ranks. Each starts its own binary again under `mpirun`, for that test alone.

mod mpirun;

use std::process::Termination;
use std::sync::{Mutex, PoisonError};

use gradstack_mpi::Communicator;
pub use mpirun::CORES;
use mpirun::{YIELDING, is_a_rank, mpirun};

const HAS_PASSED: &str = "this rank has passed";

/// Runs the calling test's `program` on each of these numbers of ranks.
pub fn on_ranks(counts: &[usize], program: impl FnOnce(Communicator)) {
    if is_a_rank() {
        gradstack_mpi::run(program);
        return println!("{HAS_PASSED}");
    }
    for &ranks in counts {
        let (status, output) = launch(ranks, &[]);
        assert!(status == Some(0) && output.matches(HAS_PASSED).count() == ranks, "on {ranks} ranks:\n{output}");
    }
}

/// Runs the calling test's `program`, which must end the job with this status, and with each of `parts` in its output.
pub fn assert_ends_job<T: Termination>(ranks: usize, status: i32, parts: &[&str], program: fn(Communicator) -> T) {
    assert_ends_job_with(&[], ranks, status, parts, program);
}

/// As `assert_ends_job`, with these variables in the environment.
pub fn assert_ends_job_with<T: Termination>(
    variables: &[(&str, &str)],
    ranks: usize,
    status: i32,
    parts: &[&str],
    program: fn(Communicator) -> T,
) {
    if is_a_rank() {
        return gradstack_mpi::run(program);
    }
    let (found, output) = launch(ranks, variables);
    assert!(found == Some(status) && parts.iter().all(|part| output.contains(part)), "status {found:?}:\n{output}");
}

fn launch(ranks: usize, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    static ONE_JOB_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_JOB_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let thread = std::thread::current();
    let test = thread.name().expect("a test's thread has its name");
    let mut command = mpirun(ranks, YIELDING);
    command.args([test, "--exact", "--nocapture"]).env_remove("RAYON_NUM_THREADS").envs(variables.iter().copied());
    let output = command.output().expect("mpirun is installed");
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}
