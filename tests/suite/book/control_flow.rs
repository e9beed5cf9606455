use gradstack::prelude::*;

use crate::common::assert_close;

#[test]
fn branches_and_loops() {
    // ANCHOR: cond
    let f = |x: &Tensor| cond(&x.gt(0.0), || x.sqrt(), || -x);
    assert_eq!(vmap(grad(f)).call(&tensor![4.0, -1.0]), tensor![0.25, -1.0]);
    // ANCHOR_END: cond

    // ANCHOR: scan
    let coefficients = tensor![1.0, 2.0, 3.0];
    let horner = |x: &Tensor| scan(&x.zeros_like(), &coefficients, |sum, c| (sum * x + c, ())).0;
    assert_eq!(vmap(grad(horner)).call(&tensor![0.0, 2.0]), tensor![2.0, 6.0]);
    // ANCHOR_END: scan

    // ANCHOR: while
    let newton_sqrt = |a: &Tensor| {
        let is_far = |x: &Tensor| (x.square() - a).abs().gt(1e-13 * a);
        while_loop(&(a + 1.0), is_far, |x| 0.5 * (x + a / x))
    };
    assert_close(&vmap(grad(newton_sqrt)).call(&tensor![4.0, 1e6]), &tensor![0.25, 0.0005]);
    // ANCHOR_END: while

    // ANCHOR: checkpoint
    let block = |x: &Tensor| (0..100).fold(x.clone(), |x, _| x.sin());
    let frugal = |x: &Tensor| (0..10).fold(x.clone(), |x, _| checkpoint(block).call(&x));
    let plain = |x: &Tensor| (0..10).fold(x.clone(), |x, _| block(&x));
    let x = Tensor::scalar(1.0);
    assert_close(&grad(frugal).call(&x), &grad(plain).call(&x));
    // ANCHOR_END: checkpoint
}
