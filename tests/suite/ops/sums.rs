//! Sums of many terms.

use gradstack::prelude::*;

#[test]
fn long_f32_sums_do_not_stall_along_any_dimension() {
    let ones = Tensor::from_vec(vec![1.0_f32; 1 << 26], [1 << 25, 2]).unwrap();
    assert_eq!(ones.mean_dim(0).to_vec::<f32>(), [1.0, 1.0]);
}

#[test]
fn long_f32_reductions_do_not_stall() {
    let tenths = Tensor::full([1 << 21, 2], 0.1_f32) * tensor![1.0_f32, 1.0];
    let signs = Tensor::arange(0..1 << 21).remainder(2).unsqueeze(1) * 2 - 1;
    let count = f64::from(1 << 21);
    let cases = [
        (tenths.mean_dim(0), 0.1),
        (tenths.norm_dim(0), 0.1 * count.sqrt()),
        ((&tenths * signs).std_dim(0, 0), 0.1),
        (tenths.cumsum(0).at(-1), 0.1 * count),
        (tenths.t().matmul(&tenths).at(0), 0.01 * count),
    ];
    for (result, expected) in cases {
        assert!((result.at(0).item::<f64>() / expected - 1.0).abs() < 1e-5, "{result} is not {expected}");
    }
}

#[test]
fn an_f32_total_does_not_stall() {
    // Beside 2²⁴, each 1 alone would be rounded away.
    let large = (1 << 24) as f32;
    for (rows, columns) in [(1, 1), (3, 40), (5000, 1), (2000, 20)] {
        let (base, index) = (Tensor::full([rows, columns], large), Tensor::zeros([100], DType::I64));
        for index in [Tensor::from_vec(vec![0_i64; 100], [100]).unwrap(), index] {
            let total = base.index_add(0, &index, &Tensor::ones([100, columns], DType::F32));
            assert_eq!(total.at(0), Tensor::full([columns], large + 100.0));
            assert!(total.slice(s![1..]) == base.slice(s![1..]));
        }
    }
}

#[test]
fn wide_rows_are_added_where_the_index_says() {
    let (index, source) = (Tensor::arange(0..200).remainder(4), Tensor::arange(0..200 * 300).reshape([200, 300]));
    let expected = source.reshape([50, 4, 300]).sum_dim(0);
    assert!(expected.zeros_like().index_add(0, &index, &source) == expected);
    assert!(expected.t().zeros_like().index_add(1, &index, &source.t()) == expected.t());
}

#[test]
fn narrow_columns_add_up() {
    for (rows, columns) in [(256_i64, 2), (1001, 3), (17_000, 5), (9, 128)] {
        let sums = Tensor::arange(0..rows * columns).reshape([rows as usize, columns as usize]).sum_dim(0);
        assert_eq!(sums, Tensor::arange(0..columns) * rows + rows * (rows - 1) / 2 * columns);
    }
}
