{
    mod launch {
        include!("mpirun.rs");
    }
    if !launch::is_a_rank() {
        let status = launch::mpirun(2, launch::YIELDING).status().expect("mpirun is installed");
        std::process::exit(i32::from(!status.success()));
    }
}
