use crate::common::assert_close;
use gradstack::{ErrorKind, Randomness, prelude::*, random};

#[derive(Tree)]
struct Line {
    w: Tensor,
    b: Tensor,
}

fn loss(line: &Line, x: &Tensor, y: &Tensor) -> Tensor {
    (line.w.dot(x) + &line.b - y).square()
}

#[test]
fn per_sample_gradients() {
    let line = Line { w: tensor![1.0, 2.0], b: Tensor::scalar(0.5) };
    let xs = tensor![[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]];
    let ys = tensor![1.0, 1.0, 1.0];

    let grads = vmap(grad(loss)).in_dims((None, 0, 0)).call(&line, &xs, &ys);

    assert_close(&grads.w, &tensor![[1.0, 0.0], [0.0, 3.0], [5.0, 5.0]]);
    assert_close(&grads.b, &tensor![1.0, 3.0, 5.0]);
}

#[test]
fn transforms_nest_in_any_order() {
    let xs = Tensor::linspace(0.0, 1.0, 5);
    assert_close(&vmap(grad(grad(Tensor::sin))).call(&xs), &-xs.sin());
    assert_close(&grad(|x: &Tensor| vmap(Tensor::sin).call(x).sum()).call(&xs), &xs.cos());
    assert_close(&jvp(vmap(grad(Tensor::sin)), &xs, &xs).1, &(-xs.sin() * &xs));
}

#[test]
fn levels_are_not_confused() {
    let outer = |x: &Tensor| x * grad(|y: &Tensor| x + y).call(&Tensor::scalar(1.0));
    assert_eq!(grad(outer).call(&Tensor::scalar(1.0)).item::<f64>(), 1.0);
}

#[test]
fn jacobians_hessians_and_pullbacks() {
    let f = |x: &Tensor| Tensor::stack(&[x.at(0) * x.at(1), x.at(1).square()], 0);
    let x = tensor![2.0, 3.0];
    let jacobian = tensor![[3.0, 2.0], [0.0, 6.0]];
    assert_close(&jacrev(f).call(&x), &jacobian);
    assert_close(&jacfwd(f).call(&x), &jacobian);

    let (_, pullback) = vjp(f, &x);
    assert_close(&vmap(pullback).call(&Tensor::eye(2, DType::F64)), &jacobian);

    let (with_value, value) = jacfwd(|x: &Tensor| (f(x), Aux(f(x)))).call(&x);
    assert_close(&with_value, &jacobian);
    assert_close(&value, &tensor![6.0, 9.0]);

    let total = |x: &Tensor| f(x).sum();
    assert_close(&hessian(total).call(&x), &tensor![[0.0, 1.0], [1.0, 2.0]]);
    assert_close(&hvp(total, &x, &tensor![1.0, 1.0]), &tensor![1.0, 3.0]);
}

#[test]
fn choosing_arguments_and_returning_more() {
    let f = |a: &Tensor, b: &Tensor| (a * b, Aux(a + b));
    let (a, b) = (Tensor::scalar(2.0), Tensor::scalar(5.0));
    let (by_b, sum) = grad(f).wrt(Arg::<1>).call(&a, &b);
    assert_eq!((by_b.item::<f64>(), sum.item::<f64>()), (2.0, 7.0));
    let ((by_a, _), (product, _)) = grad_and_value(f).wrt(All).call(&a, &b);
    assert_eq!((by_a.item::<f64>(), product.item::<f64>()), (5.0, 10.0));
}

#[test]
fn batch_dimensions_go_anywhere() {
    let m = tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let scaled = vmap(|column: &Tensor, k: &Tensor| column * k).in_dims((-1, 0)).out_dims(1);
    let result = scaled.chunk_size(2).call(&m, &tensor![1.0, 10.0, 100.0]);
    assert_close(&result, &tensor![[1.0, 20.0, 300.0], [4.0, 50.0, 600.0]]);
}

#[test]
fn dtypes_never_change_a_value_silently() {
    assert_close(&(Tensor::arange(0..3) * 0.5), &tensor![0.0, 0.5, 1.0]);
    assert_eq!((tensor![1.0_f32] * 0.5).dtype(), DType::F32);
    assert_eq!(catch(|| tensor![1.0_f32] * tensor![0.5]).unwrap_err().kind(), ErrorKind::DType);
}

#[test]
fn randomness_must_be_chosen() {
    let noisy = |x: &Tensor| x + random::randn(x.shape(), x.dtype());
    let xs = Tensor::zeros([2], DType::F64);
    assert_eq!(catch(|| vmap(noisy).call(&xs)).unwrap_err().kind(), ErrorKind::Transform);
    let same = vmap(noisy).randomness(Randomness::Same).call(&xs).to_vec::<f64>();
    let different = vmap(noisy).randomness(Randomness::Different).call(&xs).to_vec::<f64>();
    assert!(same[0] == same[1] && different[0] != different[1]);
}

#[test]
fn an_error_names_the_users_line_and_shapes() {
    let w = Tensor::ones([4, 2], DType::F64);
    let (line, f) = (line!(), |x: &Tensor| x.matmul(&w).sum());
    let error = catch(|| vmap(grad(f)).call(&Tensor::ones([7, 3], DType::F64))).unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_eq!(error.location().map(|at| (at.file(), at.line())), Some((file!(), line)));
    let message = error.to_string();
    assert!(["matmul", "[3]", "[4, 2]"].iter().all(|part| message.contains(part)), "{message}");
    assert_eq!(grad(Tensor::square).call(&Tensor::scalar(3.0)).item::<f64>(), 6.0);
}
