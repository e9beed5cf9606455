//! Sorting, selection and extremes, at each length that has an algorithm of its own, against their definitions.

use std::cmp::Ordering;

use gradstack::{prelude::*, random::Key};

/// Rows that are spread out, full of ties and special values, all but equal, and sorted already.
fn rows(len: usize) -> Tensor {
    let x = Key::new(len as u64).normal([len], DType::F64);
    let tied = (&x * 2.0).round();
    let special = tied.equal(1.0).if_else(f64::NAN, tied.equal(-2.0).if_else(f64::NEG_INFINITY, &tied));
    let close = x.gt(2.0).if_else(-1e300, 1.0 + &x * 1e-14);
    Tensor::stack(&[x.exp().pow(9) * x.sign(), special, close, Tensor::linspace(0.0, 1.0, len)], 0)
}

/// NaN is the largest value, and ties keep their order.
fn stable_order(row: &Tensor, descending: bool) -> Vec<i64> {
    let values = row.to_vec::<f64>();
    let compare = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    let direction = if descending { Ordering::reverse } else { |order| order };
    let mut places: Vec<i64> = (0..values.len() as i64).collect();
    places.sort_by(|&a, &b| direction(compare(values[a as usize], values[b as usize])));
    places
}

#[test]
fn sorting_and_selection_give_the_stable_order() {
    for (len, descending) in [1, 7, 32, 33, 65, 700, 20_000].into_iter().flat_map(|len| [(len, false), (len, true)]) {
        let x = rows(len);
        let orders: Vec<i64> = x.unbind(0).iter().flat_map(|row| stable_order(row, descending)).collect();
        let orders = Tensor::from_vec(orders, [4, len]).unwrap();
        assert_eq!(x.argsort(1, descending), orders, "{len}");
        for k in [1, 3, 8, 9, len / 8, len / 2, len].into_iter().filter(|&k| k <= len) {
            assert_eq!(x.topk(k, 1, descending).1, orders.narrow(1, 0, k), "{k} of {len}");
            assert_eq!(x.t().topk(k, 0, descending).1, orders.narrow(1, 0, k).t(), "{k} of {len}");
        }
    }
}

#[test]
fn integers_are_sorted_across_their_whole_range() {
    let spread = Tensor::arange(0..9000) * 0x1234_5678_9ABC_DEF1_i64;
    let x = Tensor::cat(&[spread, tensor![i64::MAX, i64::MIN, i64::MAX - 1, 0]], 0);
    let mut expected = x.to_vec::<i64>();
    expected.sort_unstable();
    assert_eq!(x.sort(0, false).0.to_vec::<i64>(), expected);
    assert_eq!(x.topk(5, 0, false).0.to_vec::<i64>(), expected[..5]);
}

#[test]
fn a_quantile_is_that_of_the_sorted_row_and_its_slope_goes_to_the_first_of_a_tie() {
    for len in [5, 101, 5001] {
        let x = rows(len).nan_to_num(0.0, None, Some(-9.0));
        let middle = |x: &Tensor| x.sort(1, false).0.select(1, len / 2);
        assert_eq!(x.median_dim(1), middle(&x));
        assert_eq!(x.quantile_dim(0.25, 1), x.sort(1, false).0.select(1, len / 4));
        assert_eq!(grad(|x: &Tensor| x.median_dim(1).sum()).call(&x), grad(|x: &Tensor| middle(x).sum()).call(&x));
    }
}

#[test]
fn running_and_segment_extremes_are_the_extremes_of_their_parts() {
    let x = Key::new(1).normal([900, 80], DType::F32);
    let ids = Key::new(2).integers([900], -1..7);
    let of_segment = |id: i64| ids.equal(id).unsqueeze(1).if_else(&x, f64::INFINITY).amin_dim(0);
    assert_eq!(x.segment_min(&ids, 8), Tensor::stack(&(0..8).map(of_segment).collect::<Vec<_>>(), 0));
    for (dim, len) in [(0, 1), (0, 500), (1, 2), (1, 80)] {
        assert_eq!(x.cummax(dim).0.select(dim, len - 1), x.narrow(dim, 0, len).amax_dim(dim));
        assert_eq!(x.cummin(dim).1.select(dim, len - 1), x.narrow(dim, 0, len).argmin_dim(dim));
    }
}
