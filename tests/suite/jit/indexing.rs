//! Gathers, scatters, searches, running sums, casts and integers, fused.

use gradstack::{ErrorKind, prelude::*};

use super::{check, normal};
use crate::common::assert_raises;

const DTYPES: [DType; 4] = [DType::F64, DType::F32, DType::I64, DType::Bool];

/// Small whole numbers, with many ties.
fn whole(seed: u64, shape: &[usize], dtype: DType) -> Tensor {
    (normal(seed, shape, DType::F64) * 2.0).round().to_dtype(dtype)
}

fn indices(shape: &[usize], size: usize) -> Tensor {
    (normal(9, shape, DType::F64) * 1e3).to_dtype(DType::I64).remainder(size as i64)
}

#[track_caller]
fn assert_fused(plan: &str) {
    assert!(!plan.contains("eager"), "{plan}");
}

#[test]
fn gathers_and_scatters_of_each_dtype_by_elements_and_by_rows() {
    for (dtype, (size, len, width)) in
        DTYPES.into_iter().flat_map(|dtype| [(dtype, (50, 37, 3)), (dtype, (19, 9, 43)), (dtype, (1, 20, 2))])
    {
        let inputs = [whole(1, &[size, width], dtype), whole(2, &[len, width], dtype), indices(&[len, width], size)];
        assert_fused(&check(&inputs, &|inputs| {
            let [x, source, index] = inputs else { unreachable!() };
            let rows = index.select(1, 0);
            let mut results = vec![
                x.gather(0, index),
                x.index_select(0, &rows),
                x.t().index_select(1, &rows),
                x.scatter(0, index, source),
            ];
            if dtype != DType::Bool {
                results.extend([x.scatter_add(0, index, source), x.index_add(0, &rows, source)]);
            }
            results
        }));
    }
}

#[test]
fn an_index_out_of_range_is_an_error_in_any_lane() {
    for (at, bad) in [(0, -1), (7, 40), (36, i64::MIN), (20, 1 << 61)] {
        let (x, mut index) = (normal(1, &[40], DType::F64), indices(&[37], 40));
        index.view_mut().at(at).assign(bad);
        assert_raises(ErrorKind::Index, &["index_select"], || {
            jit(|x: &Tensor, i: &Tensor| x.index_select(0, i)).call(&x, &index)
        });
        let add = |x: &Tensor, i: &Tensor| x.index_add(0, i, &x.narrow(0, 0, 37));
        assert_raises(ErrorKind::Index, &["index_add"], || jit(add).call(&x, &index));
    }
}

#[test]
fn tasks_add_to_copies_of_their_own() {
    let inputs = [normal(1, &[60_000], DType::F64), indices(&[60_000], 100)];
    let plan = check(&inputs, &|x| vec![x[0].narrow(0, 0, 100).index_add(0, &x[1], &x[0].exp())]);
    assert!(plan.contains(" tasks: exp, scatter") && plan.contains("partial results"), "{plan}");
}

#[test]
fn a_long_f32_scatter_does_not_stall() {
    let count = |ones: &Tensor, index: &Tensor| Tensor::full([20], 16_777_216_f32).index_add(0, index, ones).at(3);
    let (ones, index) = (Tensor::ones([2000], DType::F32), Tensor::full([2000], 3_i64));
    assert_eq!(jit(count).call(&ones, &index), Tensor::scalar(16_779_216_f32));
}

#[test]
fn a_gather_fuses_through_a_reshape() {
    let plan = check(&[normal(1, &[90, 3], DType::F64), indices(&[200, 4], 90)], &|x| {
        let corners = x[0].index_select(0, &x[1].flatten(0, 1)).reshape([-1, 4, 3]);
        vec![(corners.select(1, 0) * corners.select(1, 3)).sum_dim(1)]
    });
    assert_eq!(super::kernels(&plan), 1, "{plan}");
}

#[test]
fn extremes_running_sums_and_searches() {
    for (dtype, size) in DTYPES[..3].iter().flat_map(|&dtype| [1, 5, 17, 100].map(|size| (dtype, size))) {
        let mut x = whole(1, &[11, size], dtype);
        if dtype != DType::I64 {
            x.slice_mut(s![3, size / 2..]).assign(f64::NAN);
        }
        assert_fused(&check(&[x.sort(1, false).0, x], &|x| {
            let along = |dim: usize| {
                [
                    x[1].argmax_dim(dim),
                    x[1].argmin_dim(dim),
                    x[1].gt(0).argmax_dim(dim),
                    x[1].cumsum(dim),
                    x[1].sum_dim(dim),
                    x[1].amax_dim(dim),
                    x[1].amin_dim(dim),
                ]
            };
            let rest = [x[1].sign().cumprod(1), x[0].searchsorted(&x[1], false), x[0].searchsorted(&x[1], true)];
            [&along(0)[..], &along(1), &rest].concat()
        }));
    }
}

#[test]
fn casts_and_integers_give_eager_codes_very_numbers() {
    let floats = tensor![0.0, -0.9, 1.5, -2.5, 1e15, 3e15, -1e19, 1e300, f64::NAN, f64::INFINITY, 16_777_217.0];
    let integers = tensor![0_i64, -1, 7, 1 << 51, -(1 << 51) - 1, (1 << 53) + 1, i64::MAX, i64::MIN, 1 << 32, -3, 5];
    let f = |x: &Tensor, n: &Tensor| {
        let single = x.to_dtype(DType::F32);
        let back =
            [x.to_dtype(DType::I64), single.to_dtype(DType::I64), single.to_dtype(DType::F64).to_dtype(DType::I64)];
        [back.to_vec(), vec![n.to_dtype(DType::F64), n * n.flip(0), n.abs(), n.sign(), -n, n.relu(), n.remainder(7)]]
            .concat()
    };
    for &backend in gradstack::Backend::available() {
        assert_eq!(jit(f).backend(backend).call(&floats, &integers), f(&floats, &integers), "on {backend}");
    }
}

#[test]
fn an_outer_sum_is_computed_again_rather_than_stored() {
    let plan = check(&[normal(1, &[300], DType::F64), normal(2, &[200], DType::F64)], &|x| {
        vec![(x[0].unsqueeze(1) + &x[1]).argmax_dim(1)]
    });
    assert!(super::scratch_bytes(&plan) < 300 * 200, "{plan}");
}
