//! What a mask, a slice or a branch leaves out stays out of the derivatives of composed operations.

use gradstack::Attention;
use gradstack::prelude::*;

use crate::common::{
    assert_close, assert_curvature, assert_gives, assert_gradient, assert_right_or_loud, assert_slopes,
};

type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;
const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// This limits how the tests below may be met: a zero that arithmetic happened to give is no mask.
#[test]
fn a_computed_zero_times_an_infinite_slope_is_never_silently_zero() {
    let zero = Tensor::scalar(0.0);
    let functions: [fn(&Tensor) -> Tensor; 3] = [
        |x| x.sqrt().square(),
        |x| x.sqrt().reshape([1]).dot(&x.sqrt().reshape([1])),
        |x| Tensor::stack(&[x.log(), x.zeros_like()], 0).softmax(0).at(0),
    ];
    for f in functions {
        assert_right_or_loud(|| grad(f).call(&zero), 1.0);
        assert_right_or_loud(|| jacfwd(f).call(&zero), 1.0);
    }
}

#[test]
fn a_last_carry_that_is_dropped_contributes_nothing() {
    // The carries are 9, 2, 1 and then NaN, or a zero with an infinite slope.
    for last in [3.0, 1.0] {
        let f = |start: &Tensor| scan(start, &tensor![5.0, 1.0, last], |c, x| ((c - x).sqrt(), c.clone())).1.sum();
        assert_gradient(f, &Tensor::scalar(9.0), &Tensor::scalar(1.375));
    }
}

#[test]
fn an_attention_row_with_no_key_contributes_nothing_once_masked_out() {
    let allowed = tensor![[true, true], [false, false]];
    let attend = |q: &Tensor, v: &Tensor| {
        let scores = q.matmul(&tensor![[1.0, -1.0]]).masked_fill(&!&allowed, -INF);
        allowed.any_dim(Keep(1)).if_else(scores.softmax(1).matmul(v), 0.0).sum()
    };
    let (q, v) = (tensor![[0.0], [1.0]], tensor![[5.0], [1.0]]);
    assert_gradient(|q| attend(q, &v), &q, &tensor![[2.0], [0.0]]);
    assert_gradient(|v| attend(&q, v), &v, &tensor![[0.5], [0.5]]);
}

#[test]
fn a_masked_row_of_nan_features_stays_out_of_the_weights_gradient() {
    let (features, known) = (tensor![[1.0, 2.0], [NAN, 7.0], [3.0, -1.0]], tensor![true, false, true]);
    let loss = |w: &Tensor| known.if_else(features.matmul(w).square(), 0.0).sum();
    assert_gradient(loss, &tensor![1.0, 1.0], &tensor![18.0, 8.0]);
}

#[test]
fn an_entry_that_a_slice_an_index_or_topk_leaves_out_contributes_nothing() {
    let (x, expected) = (tensor![0.0, 2.0, 4.0], tensor![0.0, 0.5, 0.25]);
    assert_gradient(|x| x.log().slice(s![1..]).sum(), &x, &expected);
    assert_gradient(|x| x.log().gather(0, &tensor![2_i64, 1]).sum(), &x, &expected);
    assert_gradient(|x| x.log().topk(2, 0, true).0.sum(), &x, &expected);
}

#[test]
fn nan_padding_that_is_masked_after_a_scan_or_a_running_sum_contributes_nothing() {
    let (series, w) = (tensor![1.0, 2.0, 4.0, NAN, NAN], Tensor::scalar(3.0));
    let total = |states: Tensor| series.isnan().if_else(0.0, states).sum();
    assert_gradient(|w| total((w * &series).cumsum(0)), &w, &Tensor::scalar(11.0));

    // The states are 1, w + 2 and w² + 2w + 4.
    let filter = |w: &Tensor| scan(&Tensor::scalar(0.0), &series, |h, x| (w * h + x, w * h + x)).1;
    assert_gradient(|w| total(filter(w)), &w, &Tensor::scalar(9.0));
}

#[test]
fn an_infinite_slope_stays_in_its_own_entry_of_a_jacobian() {
    let f = |x: &Tensor| Tensor::stack(&[x.at(0).sqrt(), 3.0 * x.at(0) + x.at(1).square()], 0);
    let (x, expected) = (tensor![0.0, 2.0], tensor![[INF, 0.0], [3.0, 4.0]]);
    assert_eq!(jacrev(f).call(&x), expected);
    assert_eq!(jacfwd(f).call(&x), expected);
    assert_eq!(jit(jacrev(f)).call(&x), expected);
    assert_eq!(jit(jacfwd(f)).call(&x), expected);
}

#[test]
fn a_flat_stretch_has_slope_zero_in_forward_mode_whatever_follows_it() {
    assert_gradient(|x| x.relu().sqrt(), &Tensor::scalar(-2.0), &Tensor::scalar(0.0));
    let x = tensor![-2.0, 4.0];
    assert_close(&jvp(|x: &Tensor| x.relu().sqrt(), &x, &x.ones_like()).1, &tensor![0.0, 0.25]);
}

#[test]
fn what_a_mask_did_not_select_contributes_nothing() {
    let f = |x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 3.0 * x).sum();
    assert_close(&grad(f).call(&tensor![-9.0, 4.0]), &tensor![3.0, 0.25]);
    assert_curvature(f, -9.0, 0.0);

    let weighted = |x: &Tensor| x.gt(0.0).if_else(x.sqrt() * tensor![1.0, 3.0], 0.0).sum();
    assert_close(&grad(|xs: &Tensor| vmap(weighted).call(xs).sum()).call(&tensor![-9.0, 4.0]), &tensor![0.0, 1.0]);

    let unit = |x: &Tensor| {
        let length = x.square().sum().sqrt();
        length.gt(0.0).if_else(x / &length, 0.0).sum()
    };
    assert_close(&grad(unit).call(&tensor![0.0, 0.0]), &tensor![0.0, 0.0]);
}

#[test]
fn a_guard_is_enough() {
    let f = |x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 0.0).sum();
    assert_eq!(grad(f).call(&tensor![-1.0, 4.0]), tensor![0.0, 0.25]);

    // A product is no guard: 0 · NaN is NaN.
    let g = |x: &Tensor| (x.gt(0.0) * x.sqrt()).sum();
    assert_eq!(grad(g).call(&tensor![-1.0, 4.0]).isnan(), tensor![true, false]);
}

#[test]
fn whatever_masks_a_nan_keeps_it_out_of_the_gradient() {
    let x = tensor![[4.0, -1.0], [4.0, 4.0]];
    let written = |x: &Tensor| {
        let mut y = x.sqrt();
        y.masked_fill_(&x.lt(0.0), 0.0);
        y
    };
    let masking: [Op; 5] = [
        &|x| x.sqrt().tril(0),
        &|x| x.t().sqrt().triu(0),
        &|x| x.sqrt().masked_fill(&x.lt(0.0), 7.0),
        &|x| x.zeros_like().masked_fill(&x.gt(0.0), x.sqrt()),
        &written,
    ];
    for f in masking {
        assert_slopes(f, &x, &[0.25, 0.0, 0.25, 0.25]);
    }
}

#[test]
fn a_mask_reaches_back_through_composed_operations() {
    let x = tensor![[1.0, 2.0], [NAN, 0.0]];
    let row_wise: [Op; 9] = [
        &|x| x.norm_dim(1),
        &|x| x.norm_p_dim(3.0, 1),
        &|x| x.mean_dim(1),
        &|x| x.std_dim(1, 1),
        &|x| x.var_dim(1, 1),
        &|x| x.logsumexp_dim(1),
        &|x| x.softmax(1).select(1, 0),
        &|x| x.layer_norm([2], None, None, 1.0).select(1, 0),
        &|x| x.gelu().sum_dim(1),
    ];
    for f in row_wise {
        let first = grad(|x: &Tensor| f(x).sum()).call(&x.narrow(0, 0, 1)).to_vec::<f64>();
        assert_slopes(&|x| tensor![true, false].if_else(f(x), 0.0), &x, &[first[0], first[1], 0.0, 0.0]);
    }
}

#[test]
fn the_value_of_a_hidden_key_stays_out_of_attention() {
    // The two keys that are seen have equal scores, so the result is the mean of their values.
    let (query, keys, seen) = (tensor![[1.0]], tensor![[0.0], [0.0], [1.0]], tensor![true, true, false]);
    let attend = |query: &Tensor, values: &Tensor| {
        query.scaled_dot_product_attention(&keys, values, Attention::default().mask(&seen))
    };
    let values = tensor![[2.0], [4.0], [NAN]];
    assert_gives(|values| attend(&query, values), &values, &[3.0], 1e-12);
    let slopes = grad(|query: &Tensor, values: &Tensor| attend(query, values).sum()).wrt(All);
    assert_gives(|values| slopes.call(&query, values).ravel(), &values, &[0.0, 0.5, 0.5, 0.0], 1e-12);
    assert_gives(|values| jvp(|query: &Tensor| attend(query, values), &query, &query).1, &values, &[0.0], 0.0);

    // A later query sees what an earlier one does not. The values are shared by a batch.
    let level = Tensor::zeros([2, 3, 1], DType::F64);
    let causal = |values: &Tensor| level.scaled_dot_product_attention(&level, values, Attention::default().causal());
    assert_gives(causal, &tensor![[2.0], [4.0], [INF]], &[2.0, 3.0, INF, 2.0, 3.0, INF], 1e-12);
}
