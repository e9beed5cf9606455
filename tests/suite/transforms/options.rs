use gradstack::{ErrorKind, Randomness, prelude::*, random};

use crate::common::assert_close;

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

#[test]
fn functions_take_eight_arguments_and_can_be_stored_and_lent() {
    type T = Tensor;
    let f = |a: &T, b: &T, c: &T, d: &T, e: &T, f: &T, g: &T, h: &T| [a, b, c, d, e, f, g].into_iter().sum::<T>() * h;
    let (x, xs) = (Tensor::scalar(2.0), tensor![1.0, 2.0]);
    let slopes = vmap(grad(f).wrt((Arg::<7>, Arg::<0>))).in_dims((None, None, None, None, None, None, 0, 0));
    assert_eq!(slopes.clone().call(&x, &x, &x, &x, &x, &x, &xs, &xs), (tensor![13.0, 14.0], xs.clone()));

    fn twice(f: impl Func<(T,), Output = T>, x: &T) -> T {
        let borrowed = grad(f.by_ref()).call(x);
        borrowed + grad(f).call(x)
    }
    let stored: Box<dyn Func<(T,), Output = T> + Send + Sync> = Box::new(grad(|x: &T| x.pow(3)));
    assert_eq!((stored.call(&x), twice(&*stored, &x)), (Tensor::scalar(12.0), Tensor::scalar(24.0)));
    assert_eq!(format!("{:.1e}", vmap(stored).call(&xs)), "[3.0e0, 1.2e1]");
    assert!(std::panic::catch_unwind(|| x.sin()).is_ok());
}

#[test]
fn batch_dimensions_follow_trees_as_deep_as_wanted() {
    let lines = Line { w: tensor![[1.0, 2.0], [3.0, 4.0]], b: Tensor::scalar(0.5) };
    let f = |line: &Line, scale: &usize| (line.w.sum() * *scale, Line { w: line.w.clone(), b: &line.b * 2.0 });
    let (sums, line) = vmap(f).in_dims(((1, None), None)).out_dims((0, (-1, None))).call(&lines, &10);
    assert_eq!([sums, line.w, line.b], [tensor![40.0, 60.0], lines.w, Tensor::scalar(1.0)]);
}

#[test]
fn jacobians_of_trees_agree_in_both_modes_and_in_chunks() {
    let f = |line: &Line, x: &Tensor| (Line { w: &line.w * x, b: line.b.exp() }, x.argmax(), Aux(x.sum()));
    let (line, x) = (Line { w: tensor![1.0, 2.0], b: Tensor::scalar(0.0) }, tensor![3.0, 4.0]);
    let (blocks, _, sum) = jacrev(f).wrt(All).call(&line, &x);
    assert_eq!([&blocks[0].0.w, &blocks[0].1, &sum], [&x.diag(), &line.w.diag(), &Tensor::scalar(7.0)]);
    for size in [1, 2, 9] {
        assert_eq!(jacrev(f).wrt(All).chunk_size(size).call(&line, &x).0.leaves(), blocks.leaves());
        assert_eq!(jacfwd(f).chunk_size(size).wrt(All).call(&line, &x).0.leaves(), blocks.leaves());
    }
    let (by, aux) = hessian(|a: &Tensor, b: &Tensor| ((a * b).sum(), Aux(b.clone()))).wrt(All).call(&x, &sum);
    assert_eq!([by.0.1, by.1.0, by.1.1, aux], [tensor![1.0, 1.0], tensor![1.0, 1.0], Tensor::scalar(0.0), sum]);
    assert_eq!(jacfwd(Tensor::sum).call(&Tensor::zeros([0], DType::F32)).shape(), [0]);
}
