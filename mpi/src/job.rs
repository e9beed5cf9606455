//! The start and the end of a rank.

use std::panic::{self, AssertUnwindSafe};
use std::process::{ExitCode, Termination};

use gradstack::Error;
use mpi::Threading;
use mpi::traits::Communicator as _;

use crate::agreement::{self, Call};
use crate::communicator::Communicator;
use crate::session::{self, Group, abort};
use crate::{cores, watch};

/// Where launchers say how many processes they have started.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Starts MPI, runs `program` with the communicator of all ranks, and ends MPI. The [crate](crate) has an example.
///
/// If `program` panics on any rank, or returns an `Err` or another failure, the whole job ends with a failing status.
/// So it does if a launcher has started several processes, but MPI has not joined them.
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
        refuse_wrong_launcher(universe.world().size());
        cores::take_share(&universe.world());
        watch::start(&universe.world());
        let world = Group::of_all(&universe.world());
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
    watch::end();
    session::free_all();
}

/// Under a launcher that it does not understand, MPI makes each process rank 0 of a world of its own.
fn refuse_wrong_launcher(size: i32) {
    for variable in SIZE_VARIABLES {
        let started = std::env::var(variable).ok().and_then(|count| count.trim().parse::<usize>().ok());
        if let (1, Some(started @ 2..)) = (size, started) {
            eprintln!(
                "{variable} says that {started} processes were started, but MPI has left this one alone; use the \
                 `mpirun` of the MPI that the program was built with, or `srun --mpi=pmix`, or unset the variable if \
                 the processes are meant to be separate jobs"
            );
            abort("is under the wrong launcher", 1);
        }
    }
}
