//! How many threads a rank takes.

use std::num::NonZero;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives as _};

/// Sizes the global pool of threads. All ranks call it.
pub fn take_share(world: &SimpleCommunicator) {
    let usable = std::thread::available_parallelism().map_or(1, NonZero::get);
    let own: Vec<_> = match core_affinity::get_core_ids() {
        Some(cores) => cores.iter().map(|core| core.id).collect(),
        None => (0..usable).collect(),
    };
    let threads = share(usable, &ranks_on_each(&own, &world.split_shared(0)));
    if std::env::var_os("RAYON_NUM_THREADS").is_some() {
        return;
    }
    let has_started = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global().is_err();
    if has_started && rayon::current_num_threads() > threads {
        eprintln!(
            "warning: rank {} has {} threads, but its share of the cores is {threads}; call `gradstack_mpi::run` \
             before any work on tensors, or set RAYON_NUM_THREADS",
            world.rank(),
            rayon::current_num_threads()
        );
    }
}

/// For each of this rank's cores, how many ranks of the host may run on it.
fn ranks_on_each(own: &[usize], host: &SimpleCommunicator) -> Vec<u32> {
    let (own_last, mut last) = (own.iter().max().map_or(0, |&core| core as i64), 0_i64);
    host.all_reduce_into(&own_last, &mut last, SystemOperation::max());
    let is_own: Vec<u32> = (0..=last as usize).map(|core| own.contains(&core).into()).collect();
    let mut ranks = vec![0_u32; is_own.len()];
    host.all_reduce_into(&is_own[..], &mut ranks[..], SystemOperation::sum());
    own.iter().map(|&core| ranks[core]).collect()
}

/// Each core is divided equally among its ranks. A quota may make fewer `usable` than there are.
fn share(usable: usize, ranks_on_each: &[u32]) -> usize {
    let parts: f64 = ranks_on_each.iter().map(|&ranks| 1.0 / f64::from(ranks)).sum();
    let cores = parts * usable as f64 / ranks_on_each.len() as f64;
    // Six sixths must not round down to nothing.
    ((cores + 1e-6) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn a_rank_takes_its_part_of_each_core() {
        assert_eq!(share(8, &[1; 8]), 8, "bound to cores of its own");
        assert_eq!(share(48, &[6; 48]), 8, "unbound");
        assert_eq!(share(4, &[1, 1, 2, 2]), 3, "partly shared");
        assert_eq!(share(2, &[4; 2]), 1, "more ranks than cores");
        assert_eq!(share(8, &[2; 64]), 4, "under a quota");
    }
}
