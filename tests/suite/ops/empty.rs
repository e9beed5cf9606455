//! Every family of operations, on empty tensors of every layout.

use gradstack::prelude::*;
use gradstack::{Conv, Pool, Triangular};

use crate::common::assert_value;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Each operation, with its text.
macro_rules! operations {
    ($x:ident: $($operation:expr),* $(,)?) => {
        [$((stringify!($operation), (|$x| $operation) as fn(&Tensor) -> Tensor)),*]
    };
}

fn indices(x: &Tensor) -> Tensor {
    x.to_dtype(DType::I64)
}

/// Ones in the shape of `x`, but with two along the last dimension.
fn pairs(x: &Tensor) -> Tensor {
    Tensor::ones([&x.shape()[..x.ndim() - 1], &[2]].concat(), x.dtype())
}

/// Zeros of this shape: transposed, reversed, broadcast, cut from a tensor that has elements, and windows.
fn layouts(shape: &[usize]) -> [Tensor; 5] {
    let zeros =
        |size: fn(usize) -> usize| Tensor::zeros(shape.iter().map(|&len| size(len)).collect::<Vec<_>>(), DType::F64);
    let dense = |x: Tensor| Tensor::from_vec(x.to_vec::<f64>(), x.shape()).unwrap();
    let cut = (0..shape.len()).fold(dense(zeros(|len| len + 2)), |x, dim| x.narrow(dim, 1, shape[dim]));
    let plain = dense(zeros(|len| len));
    let windows = plain.unsqueeze(-1).unfold(-1, 1, 1).reshape(shape);
    [dense(plain.movedim(0, -1)).movedim(-1, 0), plain.flip(..), zeros(|_| 1).expand(shape), cut, windows]
}

#[test]
fn an_empty_tensor_gives_the_same_result_or_error_in_every_layout() {
    let operations = operations![x:
        x.sin(), x.pow(x), x.lgamma(), x.digamma(), x.sinc(), x.gelu(), x.lt(x).if_else(x, 1.0), x.to_dtype(DType::F32),
        indices(x).remainder(indices(x)), x.sum(), x.sum_dim(0), x.sum_dim(-1), x.prod_dim(-1), x.mean_dim(0),
        x.var_dim(-1, 1), x.amax_dim(0), x.amin_dim(-1), x.argmax_dim(0), x.argmin_dim(-1), x.isnan().any_dim(0),
        x.logsumexp_dim(-1), x.norm(), x.norm_p_dim(3.0, 0), x.cumsum(0), x.cumprod(-1), x.softmax(0),
        x.log_softmax(-1), x.sort(0, true).0, x.argsort(-1, false), x.topk(0, -1, true).0, x.topk(1, 0, false).1,
        x.searchsorted(x, false), x.searchsorted(&pairs(x), true), pairs(x).searchsorted(x, false),
        x.reshape([0]), x.flatten(0, -1), x.t(), x.diagonal(), x.diag_embed(), x.unfold(0, 0, 1), x.unfold(-1, 2, 1),
        Tensor::cat(&[x.clone(), pairs(x)], -1), Tensor::stack(&[x.clone(), x.clone()], 1), x.roll(1, 0),
        x.pad([1, 2], 3.0), x.tril(0), x.gather(0, &indices(x)), x.gather(-1, &indices(&pairs(x))),
        pairs(x).gather(-1, &indices(x)), x.scatter(0, &indices(x), x), pairs(x).scatter_add(-1, &indices(x), x),
        x.index_select(0, &tensor![0]), x.index_select(-1, &Tensor::arange(0..0)), indices(x).one_hot(2),
        x.matmul(&x.t()), x.t().matmul(x), x.dot(x), x.outer(x), x.kron(x), x.trace(), x.solve(x), x.inv(),
        x.t().matmul(x).solve_triangular(&x.t(), Triangular::upper()), x.det(), x.slogdet().1, x.cholesky(), x.qr().0,
        x.qr().1, x.svd().0, x.svd().2, x.eigh().1, x.matrix_exp(), x.pinv(), x.lstsq(x),
        x.conv1d(&Tensor::ones([2, 2, 1], DType::F64), None, Conv::default()), x.avg_pool2d(Pool::new([1, 1])),
        x.max_pool2d(Pool::new([2, 2]).padding([1, 1])), grad(|x: &Tensor| x.cumprod(-1).sort(0, true).0.sum()).call(x),
        { let mut y = x.clone(); y.view_mut().transpose(0, -1).add_(x.transpose(0, -1)); y },
    ];
    let shapes: [&[usize]; 8] = [&[0], &[0, 0], &[0, 2], &[2, 0], &[0, 2, 2], &[2, 0, 3], &[3, 2, 0], &[2, 0, 0]];
    for shape in shapes {
        let (plain, layouts) = (Tensor::from_vec(Vec::<f64>::new(), shape).unwrap(), layouts(shape));
        for (text, f) in operations {
            let outcome = |x| {
                catch(|| f(x))
                    .map(|y| (y.shape().to_vec(), format!("{:?}", y.to_dtype(DType::F64).to_vec::<f64>())))
                    .map_err(|error| error.kind())
            };
            let expected = outcome(&plain);
            layouts.iter().for_each(|x| assert_eq!(outcome(x), expected, "{text} of {shape:?}"));
        }
    }
}

#[test]
fn an_empty_table_puts_every_value_first() {
    let table = Tensor::zeros([0, 2], DType::F64).t();
    assert_eq!(table.searchsorted(&tensor![[1.0], [2.0]], false), tensor![[0], [0]]);
}

#[test]
fn an_empty_batch_gives_an_empty_result() {
    let empty = Tensor::zeros([0, 2, 3], DType::F64);
    assert_eq!(vmap(|x: &Tensor| x.reshape([-1])).call(&empty).shape(), [0, 6]);
    assert_eq!(vmap(grad(|x: &Tensor| x.sin().sum())).call(&empty).shape(), [0, 2, 3]);
}

#[test]
fn too_few_elements_give_nan_and_no_error() {
    let none = Tensor::zeros([0], DType::F64);
    for f in [&Tensor::mean as Op, &|x| x.var(0), &|x| x.std(0)] {
        assert_value(f, &none, &[NAN]);
    }
    assert_value(&|x| x.std(1), &tensor![1.0], &[NAN]);
    assert_value(&|x| x.var(3), &tensor![1.0, 2.0], &[INF]);
    assert_value(&Tensor::norm, &none, &[0.0]);
    assert_value(&|x| x.norm_p(3.0), &none, &[0.0]);
}

#[test]
fn an_empty_batch_passes_through_every_family() {
    let weight = Tensor::ones([1, 1, 2, 2], DType::F64);
    let operations: [Op; 14] = [
        &|x| x.softmax(0),
        &|x| x.logsumexp(),
        &|x| x.std(1),
        &|x| x.norm_p(3.0),
        &|x| x.sort(0, false).0,
        &|x| x.flatten(0, 1).roll(1, 0).diff(0),
        &|x| x.pad([1, 1], 0.0).repeat([2, 1]),
        &|x| einsum("ij,jk,kk->i", &[x, x, x]),
        &|x| x.unsqueeze(0).conv2d(&weight, None, Conv::default()),
        &|x| x.inv().det(),
        &|x| x.svd().0,
        &|x| x.pinv(),
        &|x| x.matrix_exp(),
        &|x| x.cross_entropy(&tensor![0, 1, 2]),
    ];
    let empty = Tensor::zeros([0, 3, 3], DType::F64);
    for f in operations {
        assert_eq!(vmap(f).call(&empty).shape()[1..], *f(&Tensor::eye(3, DType::F64)).shape());
        assert_eq!(vmap(grad(|x: &Tensor| f(x).sum())).call(&empty).shape(), [0, 3, 3]);
    }
}

#[test]
fn the_spread_of_no_elements_is_nan_along_a_dynamic_size_too() {
    let reductions: [fn(&Tensor) -> Tensor; 11] = [
        |x| x.var(0),
        |x| x.std(1),
        |x| x.mean(),
        |x| x.cov(0),
        |x| x.norm(),
        |x| x.norm_p(3.0),
        |x| x.norm_p(-1.0),
        |x| x.logsumexp(),
        |x| x.softmax(0),
        |x| x.log_softmax(0),
        |x| x.unsqueeze(0).expand((2, x.size(0))).var_dim(1, 1),
    ];
    for f in reductions {
        let graph = trace(f).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]);
        for x in [Tensor::zeros([0], DType::F64), tensor![-1.0, -2.0, -4.0]] {
            let found = graph.run(std::slice::from_ref(&x)).unwrap().remove(0);
            assert_eq!(format!("{found:.9}"), format!("{:.9}", f(&x)));
        }
    }
    assert!(Tensor::zeros([0], DType::F64).var(0).item::<f64>().is_nan());
}

#[test]
fn the_slope_of_the_variance_of_no_elements_is_nan_along_a_dynamic_size_too() {
    let slope = |x: &Tensor| jvp(|x: &Tensor| x.var(0), x, x).1;
    let (graph, empty) = (trace(slope).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]), Tensor::zeros([0], DType::F64));
    assert!(slope(&empty).item::<f64>().is_nan());
    assert!(graph.run(&[empty]).unwrap()[0].item::<f64>().is_nan());
    assert_eq!(graph.run(&[tensor![1.0, 3.0]]).unwrap(), [Tensor::scalar(2.0)]);
}
