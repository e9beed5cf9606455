//! Every family of operations, on empty tensors of every layout.

use gradstack::prelude::*;
use gradstack::{Conv, Pool, Triangular};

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
