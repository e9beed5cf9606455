/// Set in the processes that `mpirun` starts, to the number of cores that they share.
pub const CORES: &str = "GRADSTACK_MPI_TEST_CORES";

pub fn is_a_rank() -> bool {
    std::env::var_os(CORES).is_some()
}

/// The command that starts this program again on some ranks: under a time limit, on loopback and shared memory alone.
pub fn mpirun(ranks: usize, options: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new("mpirun");
    command.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "300"]);
    command.args(["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1"]);
    command.args(options).args(["-n", &ranks.to_string()]);
    command.arg(std::env::current_exe().expect("the program has a path"));
    command.env(CORES, std::thread::available_parallelism().map_or(1, usize::from).to_string());
    command.stdin(std::process::Stdio::null());
    command
}

/// A waiting rank spins, and there may be more ranks than cores.
pub const YIELDING: &[&str] = &["--mca", "mpi_yield_when_idle", "1", "--bind-to", "none"];
