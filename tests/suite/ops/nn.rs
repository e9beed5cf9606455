//! Convolutions and attention.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Attention, Conv};

use crate::common::assert_close;

#[test]
fn a_transposed_convolution_is_the_adjoint_and_a_float_mask_is_added() {
    let [a, b, c] = Key::new(2).fork();
    let options = Conv::default().stride([2, 1, 3]).padding([1, 0, 1]).dilation([1, 2, 1]).groups(2);
    let (x, weight) = (a.normal([4, 4, 4, 5], DType::F64), b.normal([6, 2, 3, 2, 2], DType::F64));
    let (y, pull) = vjp(|x: &Tensor| x.conv3d(&weight, None, options), &x);
    let y = c.normal(y.shape(), DType::F64);
    assert_close(&y.conv_transpose3d(&weight, None, options, [1, 0, 2]), &pull.call(&y));

    let (zeros, hidden) = (Tensor::zeros([2, 1], DType::F64), f64::NEG_INFINITY);
    let options = Attention::default().mask(&tensor![[0.0, 3_f64.ln()], [hidden, hidden]]);
    assert_close(&zeros.scaled_dot_product_attention(&zeros, &tensor![[4.0], [8.0]], options), &tensor![[7.0], [0.0]]);
}

#[test]
fn a_querys_cotangent_does_not_reach_the_values_that_are_hidden_from_it() {
    let (x, cotangent) = (Tensor::zeros([2, 1], DType::F64), tensor![[f64::NAN], [1.0]]);
    let slope =
        grad(|v: &Tensor| (x.scaled_dot_product_attention(&x, v, Attention::default().causal()) * &cotangent).sum());
    assert_eq!(slope.call(&x).at(1), tensor![0.5]);
    assert_eq!(jit(slope).call(&x).at(1), tensor![0.5]);
}
