//! Misusing a transform is an error at the user's line, after which the thread works as before.

use std::sync::OnceLock;

use gradstack::{ErrorKind, prelude::*};

use crate::common::assert_close;

#[track_caller]
fn refused<T>(kind: ErrorKind, parts: &[&str], f: impl FnOnce() -> T) {
    crate::common::assert_raises(kind, parts, f);
    assert_close(&vmap(grad(Tensor::square)).call(&tensor![1.0, 2.0]), &tensor![2.0, 4.0]);
}

#[derive(Tree)]
struct Model {
    weights: Vec<Tensor>,
    #[tree(frozen)]
    steps: Tensor,
}

#[test]
fn batches_that_do_not_fit() {
    let (two, three) = (tensor![1.0, 2.0], tensor![1.0, 2.0, 3.0]);
    let add = || vmap(|a: &Tensor, b: &Tensor| a + b);
    refused(ErrorKind::Transform, &["argument 1", "size 3", "size 2"], || add().call(&two, &three));
    refused(ErrorKind::Transform, &["in_dims", "3 entries", "2 parts"], || add().in_dims((0, 0, 0)).call(&two, &two));
    refused(ErrorKind::Transform, &["in_dims", "one tensor"], || add().in_dims((0, (0, 0))).call(&two, &two));
    refused(ErrorKind::Dim, &["argument 0", "no dimension 1"], || add().in_dims(1).call(&two, &two));
    refused(ErrorKind::Transform, &["nothing is mapped"], || add().in_dims(None).call(&two, &two));
    refused(ErrorKind::Transform, &["out_dims"], || add().out_dims(None).call(&two, &two));
    refused(ErrorKind::Dim, &["out_dims"], || add().out_dims(1).call(&two, &two));
    refused(ErrorKind::Value, &["chunk_size"], || add().chunk_size(0));
}

#[test]
fn derivatives_that_do_not_exist() {
    let x = tensor![1.0, 2.0];
    refused(ErrorKind::Transform, &["scalar", "f64[2]", "jacrev"], || grad(Tensor::sin).call(&x));
    refused(ErrorKind::DType, &["hessian", "i64"], || hessian(Tensor::argmax).call(&x));
    refused(ErrorKind::DType, &["i64"], || grad(Tensor::argmax).call(&x));
    refused(ErrorKind::Transform, &["twice"], || grad(Tensor::sum).wrt((Arg::<0>, Arg::<0>)).call(&x));

    let loss = |x: &Tensor, model: &Model| (x * &model.weights[0]).sum();
    let mut model = Model { weights: vec![x.clone()], steps: Tensor::scalar(3_i64) };
    assert_eq!(grad(loss).wrt(Arg::<1>).call(&x, &model).steps, Tensor::scalar(0_i64));
    model.weights.push(tensor![1_i64]);
    refused(ErrorKind::DType, &["argument 1, weights[1]", "frozen"], || grad(loss).wrt(Arg::<1>).call(&x, &model));
}

#[test]
fn directions_of_the_wrong_type() {
    let x = tensor![1.0, 2.0];
    refused(ErrorKind::Shape, &["tangent", "[2]", "[1]"], || jvp(Tensor::sin, &x, &tensor![1.0]));
    refused(ErrorKind::DType, &["tangent"], || jvp(Tensor::sin, &x, &x.to_dtype(DType::F32)));
    refused(ErrorKind::Shape, &["cotangent"], || vjp(Tensor::sum, &x).1.call(&x));
    refused(ErrorKind::Shape, &["tangent"], || linearize(Tensor::sum, &x).1.call(&x.sum()));
}

#[test]
fn reading_what_has_no_one_value() {
    let (x, read) = (tensor![1.0], |x: &Tensor| Tensor::scalar(x.item::<f64>()));
    refused(ErrorKind::Transform, &["vmap", "cond"], || vmap(read).call(&x));
    refused(ErrorKind::Transform, &["cond", "callback"], || trace(read).call(&x));
    refused(ErrorKind::Transform, &["detach"], || grad(|x: &Tensor| Tensor::scalar(x.to_vec::<f64>()[0])).call(&x));
    refused(ErrorKind::Transform, &["size(dim)"], || trace(|x: &Tensor| x.shape()[0]).dynamic(0, 0, "n").call(&x));
}

/// The argument that `transform` gave to a function which kept it.
fn leaked(transform: impl FnOnce(&dyn Func<(Tensor,), Output = Tensor>)) -> Tensor {
    let kept = OnceLock::new();
    transform(&|x: &Tensor| kept.get_or_init(|| x.clone()).sum());
    kept.into_inner().unwrap()
}

#[test]
fn tensors_that_outlive_their_transform() {
    let x = tensor![1.0, 2.0];
    for escaped in [leaked(|f| drop(vmap(f).call(&x))), leaked(|f| drop(trace(f).call(&x)))] {
        refused(ErrorKind::Escaped, &["had returned"], || escaped.sin());
        refused(ErrorKind::Escaped, &["had returned"], || escaped.to_vec::<f64>());
        refused(ErrorKind::Escaped, &["had returned"], || vmap(|x: &Tensor| x * &escaped).call(&x));
        refused(ErrorKind::Escaped, &["had returned"], || trace(|x: &Tensor| x * &escaped).call(&x));
    }
    assert_eq!(leaked(|f| drop(grad(f).call(&x))) * 2.0, &x * 2.0);
}

#[test]
fn another_thread_never_takes_a_tracked_tensor_for_a_constant() {
    let elsewhere = |x: &Tensor| std::thread::scope(|threads| threads.spawn(|| catch(|| x.sin())).join().unwrap());
    let f = |x: &Tensor| elsewhere(x).unwrap_or_else(|error| error.raise());
    refused(ErrorKind::Transform, &["another thread"], || grad(f).call(&Tensor::scalar(1.0)));
}

#[test]
fn branches_and_carries_that_differ() {
    let (x, yes) = (tensor![1.0, 2.0], Tensor::scalar(true));
    let model = |weight: Tensor| Model { weights: vec![weight], steps: Tensor::scalar(0_i64) };
    refused(ErrorKind::Shape, &["cond", "weights[0]"], || cond(&yes, || model(x.clone()), || model(x.sum())));
    refused(ErrorKind::Shape, &["cond"], || cond(&yes, || Some(x.clone()), || None));
    refused(ErrorKind::Shape, &["cond", "scalar"], || cond(&x.gt(0.0), || (), || ()));
    refused(ErrorKind::DType, &["while_loop", "bool"], || while_loop(&x, Tensor::sum, Tensor::sin));
    refused(ErrorKind::Shape, &["while_loop", "carry"], || while_loop(&x, |x| x.sum().gt(0.0), Tensor::sum));
    let narrowed = |_: &Tensor, before: &Model| model(before.weights[0].to_dtype(DType::F32));
    refused(ErrorKind::DType, &["for_loop", "weights[0]"], || for_loop(2, &model(x.clone()), narrowed));
    refused(ErrorKind::Shape, &["scan", "length 1"], || scan(&(), &(x.clone(), tensor![1.0]), |_, _| ((), ())));
    refused(ErrorKind::Transform, &["for_loop"], || scan(&x, &(), |x, _| (x.clone(), ())));
}

#[test]
fn an_operation_without_a_line_of_its_own_blames_the_call() {
    refused(ErrorKind::Linalg, &[], || vmap(Tensor::inv).call(&Tensor::zeros([1, 2, 2], DType::F64)));
}
