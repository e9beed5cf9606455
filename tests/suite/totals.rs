//! Sums of many terms into few places.

use gradstack::prelude::*;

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
