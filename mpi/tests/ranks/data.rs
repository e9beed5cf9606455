//! Trees, dtypes, layouts and sizes.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack_mpi::Communicator;

use crate::common::{EVERY_SIZE, assert_close, normal};
use crate::derivatives::CASES;
use crate::launch::{CORES, on_ranks};

#[derive(Tree, Debug, PartialEq)]
struct Mixed {
    weights: Vec<Tensor>,
    single: Tensor,
    steps: Tensor,
    mask: Tensor,
    name: String,
}

fn mixed(rank: usize) -> Mixed {
    Mixed {
        weights: vec![Tensor::scalar(rank as f64), Tensor::zeros([0, 3], DType::F64), Tensor::full([2, 2], 0.5)],
        single: tensor![1.0_f32, rank as f32],
        steps: Tensor::scalar((1_i64 << 60) + rank as i64),
        mask: tensor![rank == 0, false],
        name: "mixed".into(),
    }
}

fn any_tree_travels_in_a_message_for_each_dtype(world: Communicator) {
    let (own, all) = (mixed(world.rank()), (0..world.size()).map(|rank| mixed(rank).leaves()).collect::<Vec<_>>());
    let stacked = |at: usize| Tensor::stack(&all.iter().map(|leaves| leaves[at].clone()).collect::<Vec<_>>(), 0);
    let stacked: Vec<_> = (0..all[0].len()).map(stacked).collect();
    let each = |f: &dyn Fn(&Tensor) -> Tensor| stacked.iter().map(f).collect::<Vec<_>>();

    let before = world.messages();
    let gathered = world.all_gather(&own);
    assert_eq!((gathered.leaves(), world.messages() - before), (stacked.clone(), 4));
    assert_eq!(world.all_sum(&own).leaves(), each(&|x| x.sum_dim(0)));
    assert_eq!(world.all_max(&own).leaves(), each(&|x| x.amax_dim(0)));
    assert_eq!(world.all_mean(&own).single, stacked[3].mean_dim(0));
    assert_eq!(jit(|own: &Mixed| world.broadcast(own, 0)).call(&own), mixed(0));
    assert_eq!(world.roll(&own, -1), mixed((world.rank() + 1) % world.size()));
    assert_eq!(world.shift(&own, isize::MIN), own.map_leaves(Tensor::zeros_like));
    assert_eq!(world.all_to_all(&gathered).leaves(), each(&|x| x.at(world.rank()).expand(x.shape())));
    assert_eq!(world.reduce_scatter(&gathered).mask, own.mask.to_dtype(DType::I64) * world.size());

    // Only the floats have derivatives, and only what is batched is sent as a batch.
    let loss = |x: &Tensor| world.all_sum(&(own.steps.clone(), x.clone(), own.single.clone())).1.sum();
    assert_eq!(vmap(grad(loss)).call(&tensor![1.0, 2.0]), Tensor::full([2], world.size() as f64));
    world.barrier();
}

/// The operands are not row-major, and a prime number of entries ends in a part of a message.
fn long_leaves_are_cut(world: Communicator) {
    for (length, largest) in [(37, 100), (5, 0), (9001, 70_000), (9001, usize::MAX)] {
        let all = normal(0, &[length, world.size(), world.size()]).permute([2, 1, 0]);
        for case in &CASES {
            let found = (case.on_ranks)(world.with_largest_message(largest), &all.at(world.rank()));
            assert_close(case.name, &found, &(case.alone)(&all).at(world.rank()));
        }
    }
}

fn complex_numbers_travel_as_their_parts(world: Communicator) {
    let (x, size) = (tensor![1.0, 2.0], world.size());
    let summed = |x: &Tensor| world.all_sum(&Tensor::complex(x, &x.square()));
    assert_eq!(jit(summed).call(&x).imag(), x.square() * size);
    assert_eq!(grad(|x: &Tensor| summed(x).imag().sum()).call(&x), 2.0 * &x * size);
    assert!(catch(|| world.all_max(&Tensor::complex(&x, &x))).is_err());
}

fn a_graph_with_a_dynamic_size_runs_at_any(world: Communicator) {
    let f = |x: &Tensor| world.all_gather(x).sum_dim(0);
    let graph = trace(f).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]);
    assert!(graph.to_string().contains("all_gather"), "{graph}");
    assert_eq!(graph.run(&[tensor![1.0, 2.0, 3.0]]).unwrap(), [tensor![1.0, 2.0, 3.0] * world.size()]);
}

fn ranks_share_the_cores(world: Communicator) {
    let cores: usize = std::env::var(CORES).unwrap().parse().unwrap();
    assert_eq!(rayon::current_num_threads(), (cores / world.size()).max(1));
}

#[test]
fn data_of_any_kind_arrives() {
    on_ranks(EVERY_SIZE, |world| {
        any_tree_travels_in_a_message_for_each_dtype(world);
        long_leaves_are_cut(world);
        a_graph_with_a_dynamic_size_runs_at_any(world);
        complex_numbers_travel_as_their_parts(world);
        ranks_share_the_cores(world);
    });
}

#[test]
fn a_count_beyond_i32_arrives() {
    on_ranks(&[2], |world| {
        let length = (1_usize << 31) + 5;
        let marks = [0, (1 << 31) - 1, length - 2];
        let mut own = vec![false; length];
        marks.iter().for_each(|&at| own[at + world.rank()] = true);
        let own = Tensor::from_vec(own, [length]).unwrap();
        let is_marked_by = |x: &Tensor, rank: usize| marks.iter().all(|&at| x.at(at + rank).item::<bool>());
        let other = world.roll(&own, 1);
        assert!(is_marked_by(&other, 1 - world.rank()) && !other.at(7).item::<bool>());
        drop(other);
        let both = world.all_gather(&own);
        assert!(is_marked_by(&both.at(0), 0) && is_marked_by(&both.at(1), 1) && !both.at(0).at(-1).item::<bool>());
    });
}

#[test]
fn each_rank_keeps_its_keys_in_sums_means_and_maxima() {
    on_ranks(&[2], |world| {
        let key = Key::new(7 + world.rank() as u64);
        let model = (tensor![1, 2], key.clone(), tensor![world.rank() as f64]);
        let mean = |model: &(Tensor, Key, Tensor)| world.all_mean(model);
        for found in [mean(&model), jit(mean).call(&model)] {
            assert_eq!((found.1.leaves(), found.2), (key.leaves(), tensor![0.5]));
        }
        for found in [world.all_sum(&model), world.all_max(&model), world.sum_to(&model, 0)] {
            assert_eq!(found.1.leaves(), key.leaves());
        }
        assert_eq!(world.all_sum(&model).0, tensor![2, 4]);
        let keys = key.map_leaves(|key| Tensor::stack(&[key.clone(), key.clone()], 0));
        assert_eq!(world.reduce_scatter(&keys).leaves(), key.leaves());
        assert_eq!(world.broadcast(&key, 1).leaves(), Key::new(8).leaves());
    });
}

#[test]
fn a_split_into_the_same_ranks_makes_no_new_communicator() {
    on_ranks(&[4], |world| {
        let rank = world.rank();
        let first = world.split(rank / 2);
        // Communicators are told apart by what `Debug` shows. The colors differ each time, but not the parts.
        for round in 0..50 {
            assert_eq!(format!("{:?}", world.split(round + rank / 2)), format!("{first:?}"));
        }
        // Ranks 0 and 1 have their part already, and the others do not.
        let mixed = world.split(rank.max(1));
        assert_eq!(mixed.all_sum(&tensor![rank as i64]), tensor![[1, 1, 2, 3][rank]]);
        assert_eq!(first.all_sum(&tensor![rank as i64]), tensor![[1, 1, 5, 5][rank]]);
    });
}
