//! Shards cut only a batch: never a dimension that an inner loop or an eager kernel makes. Their results keep their
//! places when one of them goes unread.

use gradstack::prelude::*;

use super::{assert_everywhere, vector};

#[test]
fn a_loop_adds_up_running_sums() {
    let total = |rows: &Tensor| scan(&rows.at(0).zeros_like(), rows, |sum, row| (sum + row.cumsum(0), ())).0;
    // A loop of 64 steps is compiled even without `jit`.
    for steps in [64, 2] {
        let expected = vector(32, |at| steps as f64 * (at + 1.0));
        assert_everywhere(total, &Tensor::ones([steps, 32], DType::F64), &expected);
    }
}

#[test]
fn a_loop_around_a_scan_has_the_right_gradient_by_what_is_scanned() {
    for rounds in [64, 3] {
        let filtered =
            |u: &Tensor| for_loop(rounds, &Tensor::scalar(0.0), |_, s| scan(s, u, |s, u| (s * 0.9 + u, ())).0);
        let echoes: f64 = (0..rounds).map(|round| 0.9_f64.powi(32 * round as i32)).sum();
        let expected = vector(32, |at| 0.9_f64.powf(31.0 - at) * echoes);
        assert_everywhere(|u| grad(filtered).call(u), &Tensor::ones([32], DType::F64), &expected);
    }
}

#[test]
fn a_loop_adds_up_spectra() {
    // Each frame is one impulse, whose spectrum has the power 1 in every bin.
    let power = |frames: &Tensor| {
        scan(&Tensor::zeros([33], DType::F64), frames, |sum, frame| (sum + frame.rfft(0).abs().square(), ())).0
    };
    assert_everywhere(power, &Tensor::eye(64, DType::F64), &Tensor::full([33], 64.0));
}

#[test]
fn a_loop_adds_up_matrix_products() {
    let total = |xs: &Tensor| scan(&xs.at(0).zeros_like(), xs, |sum, x| (sum + x.matmul(x), ())).0;
    for order in [40, 260] {
        let expected = Tensor::full([order, order], 2.0 * order as f64);
        assert_everywhere(total, &Tensor::ones([2, order, order], DType::F64), &expected);
    }
}

#[test]
fn a_result_that_nested_branches_drop_does_not_stand_in_for_another() {
    let second = |x: &Tensor| {
        let (a, b) = for_loop(3, &(x.clone(), x.clone()), |_, (a, b)| (a + 1.0, b * 2.0));
        let signed = || cond(&x.at(1).gt(0.0), || (a.clone(), b.clone()), || (-&a, -&b));
        cond(&x.at(0).gt(0.0), signed, || (x.clone(), x.clone())).1
    };
    assert_everywhere(second, &Tensor::ones([32], DType::F64), &Tensor::full([32], 8.0));
}

#[test]
fn a_dropped_result_is_not_written_over_the_memory_of_a_smaller_one() {
    let flipped = |x: &Tensor| {
        let (values, mask) = for_loop(5, &(x.clone(), x.lt(0.0)), |_, (values, mask)| (values + mask, !mask));
        let inner = || cond(&x.at(1).gt(0.0), || (values.clone(), mask.clone()), || (-&values, !&mask));
        cond(&x.at(0).gt(0.0), inner, || (x.clone(), x.lt(0.0))).1.to_dtype(DType::F64).sum()
    };
    assert_everywhere(flipped, &Tensor::ones([600], DType::F64), &Tensor::scalar(600.0));
}

#[test]
fn a_total_that_a_loop_scales_is_not_scaled_shard_by_shard() {
    // Every order of adding gives the total 0 exactly, though the shards' shares of it would overflow.
    let grown =
        |x: &Tensor| for_loop(2, &(x.clone(), Tensor::scalar(0.0)), |_, (x, s)| (x * 2.0, (s + x.sum()) * 1e200)).1;
    assert_everywhere(grown, &vector(64, |at| if at < 32.0 { 1.0 } else { -1.0 }), &Tensor::scalar(0.0));
}

#[test]
fn an_example_that_takes_no_branch_cannot_fail_after_a_long_eager_loop_in_it() {
    let table = tensor![5.0, 7.0];
    // The counter is a valid index only once the loop has ended.
    let counted = |x: &Tensor| while_loop(&(x * 100.0), |left| left.gt(1.0), |left| left - 1.0).to_dtype(DType::I64);
    let entry = |x: &Tensor| table.index_select(0, &counted(x).unsqueeze(0)).at(0);
    let looked_up = vmap(|x: &Tensor| cond(&x.gt(0.0), || entry(x), || x.clone()));
    let xs = vector(200, |at| if at < 3.0 { 1.0 } else { -1.0 });
    assert_everywhere(|xs| looked_up.call(xs), &xs, &xs.gt(0.0).if_else(7.0, &xs));
}
