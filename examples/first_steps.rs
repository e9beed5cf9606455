//! Per-sample gradients of a line's squared error, compiled.

use gradstack::prelude::*;

#[derive(Tree)]
struct Line {
    w: Tensor,
    b: Tensor,
}

/// The loss of one example.
fn loss(line: &Line, x: &Tensor, y: &Tensor) -> Tensor {
    (line.w.dot(x) + &line.b - y).square()
}

fn main() {
    let line = Line { w: tensor![1.0, 2.0], b: Tensor::scalar(0.5) };
    let (xs, ys) = (tensor![[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], tensor![1.0, 1.0, 1.0]);

    let per_sample = jit(vmap(grad(loss)).in_dims((None, 0, 0)));
    let grads: Line = per_sample.call(&line, &xs, &ys);
    assert_eq!(grads.b, tensor![1.0, 3.0, 5.0]);
    println!("{}", grads.w);
}

#[test]
fn runs() {
    main();
}
