//! Calls that MPI cannot match end the job, and a rank that is only slow does not.

use std::time::Duration;

use gradstack::prelude::*;

use crate::launch::{assert_ends_job, on_ranks};

#[test]
fn a_roll_that_meets_a_sum_ends_the_job() {
    assert_ends_job(2, 101, &["rank 0 has come to `roll` by 1, but rank 1 to `all_sum`"], |world| {
        _ = if world.rank() == 0 { world.roll(&tensor![1.0], 1) } else { world.all_sum(&tensor![1.0]) };
    });
}

#[test]
fn a_shift_that_meets_a_rank_that_has_ended_ends_the_job() {
    assert_ends_job(3, 101, &["`shift` by 1", "the end of its program"], |world| {
        if world.rank() == 1 {
            jit(|x: &Tensor| world.shift(x, 1)).call(&tensor![1.0]);
        }
    });
}

#[test]
fn shifts_in_opposite_directions_end_the_job() {
    assert_ends_job(2, 101, &["`shift` by 1", "`shift` by -1"], |world| {
        world.shift(&tensor![1.0], if world.rank() == 0 { 1 } else { -1 });
    });
}

/// Ranks 0 and 1 have agreed with their neighbours, and wait for data.
#[test]
fn a_circle_through_ranks_that_are_moving_data_ends_the_job() {
    assert_ends_job(4, 101, &["`shift` by -1", "`all_max`"], |world| {
        let x = Tensor::ones([1 << 16], DType::F64);
        _ = if world.rank() == 3 { world.all_max(&x) } else { world.with_largest_message(1 << 17).shift(&x, -1) };
    });
}

#[test]
fn sums_on_different_communicators_end_the_job() {
    assert_ends_job(2, 101, &["to `all_sum`, but rank 1 to `all_sum` on a split with the ranks [0, 1]"], |world| {
        [world, world.split(0)][world.rank()].barrier();
    });
}

/// No two of the ranks wait for each other.
#[test]
fn a_circle_through_three_communicators_ends_the_job() {
    assert_ends_job(3, 101, &["on a split with the ranks", "would wait for ever"], |world| {
        let without = [0, 1, 2].map(|rank| world.split(usize::from(world.rank() == rank)));
        without[(world.rank() + 1) % 3].barrier();
    });
}

#[test]
fn a_slow_rank_is_waited_for() {
    on_ranks(&[4], |world| {
        let (x, pair) = (Tensor::ones([1 << 16], DType::F64), world.split(world.rank() / 2));
        let calls: [&dyn Fn() -> Tensor; 4] =
            [&|| world.roll(&x, 1), &|| pair.all_max(&x), &|| world.all_mean(&x), &|| world.roll(&x, -1)];
        for slow in 0..world.size() {
            if world.rank() == slow {
                std::thread::sleep(Duration::from_millis(700));
            }
            calls.iter().cycle().skip(slow).take(calls.len()).for_each(|call| assert_eq!(call(), x));
        }
    });
}
