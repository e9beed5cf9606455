use gradstack::modes::{OpLog, with_mode};
use gradstack::{ErrorKind, Randomness, prelude::*, random};

#[test]
fn tensors_and_gradients() {
    // ANCHOR: tensors
    let m = tensor![[1.0, 2.0], [3.0, 4.0]];
    let v = Tensor::linspace(0.0, 1.0, 2);
    assert_eq!(&m * 2.0 + &v, tensor![[2.0, 5.0], [6.0, 9.0]]);
    assert_eq!(m.matmul(&v).to_string(), "[2, 4]");
    assert_eq!(m.slice(s![.., 0]).sum().item::<f64>(), 4.0);
    // ANCHOR_END: tensors

    // ANCHOR: grad
    let cube = |x: &Tensor| x.pow(3);
    let two = Tensor::scalar(2.0);
    assert_eq!(grad(cube).call(&two).item::<f64>(), 12.0);
    assert_eq!(grad(grad(grad(cube))).call(&two).item::<f64>(), 6.0);
    assert_eq!(vmap(grad(cube)).call(&tensor![1.0, 2.0, 3.0]), tensor![3.0, 12.0, 27.0]);
    // ANCHOR_END: grad

    // ANCHOR: options
    let f = |a: &Tensor, b: &Tensor| (a * b, Aux(a + b));
    let (by_b, sum) = grad(f).wrt(Arg::<1>).call(&two, &Tensor::scalar(5.0));
    assert_eq!((by_b.item::<f64>(), sum.item::<f64>()), (2.0, 7.0));
    // ANCHOR_END: options

    // ANCHOR: errors
    let error = catch(|| vmap(Tensor::dot).call(&m, &Tensor::ones([3, 2], DType::F64))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transform);
    assert!(error.to_string().starts_with("vmap: argument 1 has size 3 in dimension 0, but the batch has size 2"));
    // ANCHOR_END: errors
}

#[test]
fn random_numbers() {
    // ANCHOR: random
    let draw = |key: &random::Key| key.normal([], DType::F64);
    let keys = random::Key::new(7).split(100);
    assert_eq!(vmap(draw).call(&keys), vmap(draw).call(&keys));

    random::manual_seed(7);
    let noisy = |x: &Tensor| x + random::randn([], DType::F64);
    let ys = vmap(noisy).randomness(Randomness::Different).call(&tensor![0.0, 0.0]);
    assert_ne!(ys.at(0), ys.at(1));
    // ANCHOR_END: random
}

#[test]
fn jacobians() {
    // ANCHOR: jacobian
    let f = |x: &Tensor| Tensor::stack(&[x.at(0) * x.at(1), x.at(1).square()], 0);
    let x = tensor![2.0, 3.0];
    assert_eq!(jacrev(f).call(&x), tensor![[3.0, 2.0], [0.0, 6.0]]);
    assert_eq!(jacfwd(f).call(&x), tensor![[3.0, 2.0], [0.0, 6.0]]);
    // ANCHOR_END: jacobian

    // ANCHOR: products
    let e0 = tensor![1.0, 0.0];
    let (_, column) = jvp(f, &x, &e0);
    let (_, pullback) = vjp(f, &x);
    let (_, pushforward) = linearize(f, &x);
    assert_eq!(column, tensor![3.0, 0.0]);
    assert_eq!(pushforward.call(&e0), column);
    assert_eq!(pullback.call(&e0), tensor![3.0, 2.0]);
    // ANCHOR_END: products

    // ANCHOR: hessian
    let total = |x: &Tensor| f(x).sum();
    assert_eq!(hessian(total).call(&x), tensor![[0.0, 1.0], [1.0, 2.0]]);
    assert_eq!(hvp(total, &x, &e0), tensor![0.0, 1.0]);

    let laplacian = |x: &Tensor| hessian(total).call(x).trace();
    assert_eq!(vmap(laplacian).call(&tensor![[2.0, 3.0], [0.0, 1.0]]), tensor![2.0, 2.0]);
    // ANCHOR_END: hessian

    // ANCHOR: trees
    let layer = |w: &Tensor, x: &Tensor| (w.matmul(x), x.sum());
    let w = Tensor::ones([5, 2], DType::F64);
    let ((y_by_w, y_by_x), (sum_by_w, _)) = jacrev(layer).wrt(All).call(&w, &x);
    assert_eq!([y_by_w.shape(), y_by_x.shape(), sum_by_w.shape()], [&[5, 5, 2][..], &[5, 2], &[5, 2]]);
    // ANCHOR_END: trees
}

#[test]
fn writes() {
    // ANCHOR: write
    fn with_diagonal(x: &Tensor) -> Tensor {
        let mut out = Tensor::zeros([2, 2], DType::F64);
        out.view_mut().diagonal().assign(x);
        out
    }
    let xs = tensor![[1.0, 2.0], [3.0, 4.0]];
    assert_eq!(vmap(with_diagonal).call(&xs).at(1), tensor![[3.0, 0.0], [0.0, 4.0]]);
    // ANCHOR_END: write

    // ANCHOR: values
    let mut y = tensor![1.0, 2.0, 3.0];
    let before = y.clone();
    let tail = y.slice(s![1..]);
    y.slice_mut(s![..2]).add_(tail);
    y.masked_fill_(&y.gt(4.0), 0.0);
    assert_eq!((y, before), (tensor![3.0, 0.0, 3.0], tensor![1.0, 2.0, 3.0]));
    // ANCHOR_END: values

    // ANCHOR: functionalize
    let x = Tensor::fake([2], DType::F64);
    assert!(trace(with_diagonal).call(&x).ops().any(|op| op.is_mutation()));
    assert_eq!(
        trace(functionalize(with_diagonal)).call(&x).to_string(),
        "\
graph(x0: f64[2]):
    v0: f64[2, 2] = full{value=0.0}()
    v1: f64[2, 2] = update{path=[Diagonal], combine=Set}(v0, x0)
    return v1"
    );
    // ANCHOR_END: functionalize

    // ANCHOR: functionalize_mut
    let step = functionalize_mut(|state: &mut Tensor| *state *= 2.0);
    assert_eq!(vmap(step).call(&xs).0, 2.0 * xs);
    // ANCHOR_END: functionalize_mut
}

#[test]
fn down_the_stack() {
    // ANCHOR: stack
    let (w, xs) = (Tensor::scalar(2.0), tensor![1.0, 2.0, 3.0]);
    let f = |w: &Tensor, x: &Tensor| (w * x).sin();

    let log = OpLog::default();
    with_mode(log.clone(), || vmap(grad(f)).in_dims((None, 0)).call(&w, &xs));
    let forward = ["mul(f64[], f64[3]) -> f64[3]", "sin(f64[3]) -> f64[3]"];
    let backward = [
        "cos(f64[3]) -> f64[3]",
        "mul{derivatives=[0]}(f64[], f64[3]) -> f64[3]",
        "mul{derivatives=[0]}(f64[3], f64[3]) -> f64[3]",
        "as_value(f64[3]) -> f64[3]",
    ];
    assert_eq!(log.lines(), [&forward[..], &backward].concat());
    // ANCHOR_END: stack
}
