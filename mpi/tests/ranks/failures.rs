//! Errors name their cause, and a failing rank leaves none waiting.

use gradstack::ErrorKind;
use gradstack::prelude::*;

use crate::common::assert_raises;
use crate::derivatives::CASES;
use crate::launch::{assert_ends_job, assert_ends_job_with, on_ranks};

#[test]
fn ranks_that_disagree_get_an_error_that_names_both() {
    on_ranks(&[3], |world| {
        let is_odd = world.rank() == 2;
        let longer = Tensor::ones([3, if is_odd { 5 } else { 4 }], DType::F64);
        let narrower = Tensor::ones([3], if is_odd { DType::F32 } else { DType::F64 });
        let of_shapes = ["leaf 1", "f64[3, 4]", "f64[3, 5] on rank 2"];
        let pair = (Tensor::ones([3], DType::I64), longer.clone());
        assert_raises(ErrorKind::Shape, &of_shapes, || world.all_gather(&pair));
        assert_raises(ErrorKind::Shape, &of_shapes, || world.roll(&pair, 1));
        assert_raises(ErrorKind::Shape, &of_shapes, || {
            jit(|pair: &(Tensor, Tensor)| world.all_to_all(pair)).call(&pair)
        });
        assert_raises(ErrorKind::DType, &["all_sum", "f64[3] on rank 0", "f32[3] on rank 2"], || {
            world.all_sum(&narrower)
        });
        for case in CASES.iter().filter(|case| !case.name.starts_with("shift")) {
            assert_eq!(catch(|| (case.on_ranks)(world, &longer)).unwrap_err().kind(), ErrorKind::Shape);
        }

        // Rank 0 is no neighbour of rank 2, and is not left waiting.
        assert_eq!(catch(|| world.shift(&longer, -1)).ok(), (world.rank() == 0).then(|| longer.clone()));

        let x = Tensor::scalar(1.0);
        let leaves = vec![x.clone(); if is_odd { 3 } else { 2 }];
        assert_raises(ErrorKind::Shape, &["rank 0 has 2 leaves", "rank 2 has 3"], || world.all_sum(&leaves));
        assert_raises(ErrorKind::Value, &["root 0", "root 1"], || world.broadcast(&x, is_odd.into()));
        assert_raises(ErrorKind::Value, &["all_sum", "all_max"], || {
            if is_odd { world.all_max(&x) } else { world.all_sum(&x) }
        });

        assert_raises(ErrorKind::Index, &["root is 3", "3 ranks"], || world.broadcast(&x, 3));
        assert_raises(ErrorKind::Shape, &["f64[2]", "3 blocks"], || world.reduce_scatter(&tensor![1.0, 2.0]));
        assert_raises(ErrorKind::Value, &["color"], || world.split(usize::MAX));
        let splitting = |x: &Tensor| world.split(0).all_sum(x);
        assert_raises(ErrorKind::Transform, &["split outside"], || jit(splitting).call(&x));
        std::thread::scope(|scope| {
            scope.spawn(|| assert_raises(ErrorKind::Transform, &["on the thread"], || world.all_sum(&x)));
        });
        assert_eq!(world.all_sum(&x), Tensor::scalar(3.0));
    });
}

#[test]
fn a_panic_on_one_rank_ends_the_job() {
    assert_ends_job(3, 101, &["out of luck", "rank 1 of 3 has panicked"], |world| {
        assert!(world.rank() != 1, "out of luck");
        world.roll(&Tensor::scalar(1.0), 1);
    });
}

#[test]
fn an_error_on_one_rank_ends_the_job() {
    assert_ends_job(2, 1, &["no such file", "rank 0 of 2 has failed"], |world| {
        if world.rank() == 0 {
            return Err("no such file");
        }
        world.barrier();
        Ok(())
    });
}

#[test]
fn a_rank_that_leaves_early_ends_the_job() {
    assert_ends_job(2, 101, &["rank 0 has come to the end of its program, but rank 1 to `all_sum`"], |world| {
        if world.rank() == 1 {
            world.barrier();
        }
    });
}

#[test]
fn processes_that_mpi_has_not_joined_do_not_run_alone() {
    for variable in ["SLURM_STEP_NUM_TASKS", "PMI_SIZE"] {
        assert_ends_job_with(&[(variable, "4")], 1, 1, &[variable, "4 processes", "wrong launcher"], |_| ());
    }
}
