//! The start and the end of a rank.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::process::{ExitCode, Termination};

use gradstack::Error;
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator as _;

use crate::agreement::{self, Call};
use crate::communicator::Communicator;
use crate::cores;
use crate::session::{self, Group};

/// Starts MPI, runs `program` with the communicator of all ranks, and ends MPI. The [crate](crate) has an example.
///
/// If `program` panics on any rank, or returns an `Err` or another failure, the whole job ends with a failing status.
///
/// Ranks that may run on the same cores divide them among their threads, unless `RAYON_NUM_THREADS` is set. So call
/// this before any work on tensors, which would start a thread for every core.
///
/// # Panics
/// If this process has started MPI before.
pub fn run<T: Termination>(program: impl FnOnce(Communicator) -> T) {
    let (universe, threading) =
        mpi::initialize_with_threading(Threading::Funneled).expect("MPI starts only once in a process");
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        assert!(threading >= Threading::Funneled, "this build of MPI allows no other threads in a process");
        cores::take_share(&universe.world());
        // A duplicate, so that no message of the program's own can meet one of ours.
        let world = Group::new(universe.world().duplicate());
        if program(Communicator::new(world)).report() != ExitCode::SUCCESS {
            abort("has failed", 1);
        }
        let all_have_ended =
            world.with_handle(|world| agreement::among_all(world, &Call::new("the end of its program")));
        all_have_ended.unwrap_or_else(|error| error.raise());
    }));
    if let Err(payload) = outcome {
        // Under `catch`, an error unwinds without being printed.
        payload.downcast_ref::<Error>().inspect(|error| eprintln!("{error}"));
        abort("has panicked", 101);
    }
    session::free_all();
}

/// Ends all ranks. Ending MPI in the usual way would wait for them, while they wait for this one.
fn abort(what_happened: &str, status: i32) -> ! {
    let world = SimpleCommunicator::world();
    // The job must end even if nothing can be written.
    _ = std::io::stdout().flush();
    _ = writeln!(std::io::stderr(), "rank {} of {} {what_happened}, which ends the job", world.rank(), world.size());
    world.abort(status)
}
