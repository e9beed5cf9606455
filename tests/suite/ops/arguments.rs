//! What the conformance corpus leaves out: promotion, constructors, slices, further operations, dynamic
//! sizes and the wording of errors.

use std::f64::consts::PI;

use gradstack::ErrorKind::{self, Dim, Index, Shape, Value};
use gradstack::ndarray::{Array, NewAxis};
use gradstack::prelude::*;
use gradstack::{Conv, Pool};

use crate::common::{assert_close, assert_curvature, assert_raises};

type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

#[test]
fn operands_promote_from_bool_to_i64_to_a_float() {
    use DType::{Bool, F32, F64, I64};
    let [mask, count, single, double] = [Bool, I64, F32, F64].map(|dtype| Tensor::ones([2], dtype));
    let results = [
        (&mask + &mask, Bool),
        (&mask + 1, I64),
        (&mask * 0.5, F64),
        (&mask * &single, F32),
        (&count + &mask, I64),
        (&count * 0.5_f32, F64),
        (&count / &count, F64),
        (&count / &single, F32),
        (count.sqrt(), F64),
        (count.round(), I64),
        (mask.sum(), I64),
        (2.0 * &single + single.size(0), F32),
        (&single + Tensor::symbolic_zero(), F32),
        (Tensor::symbolic_zero() * &count, I64),
        (mask.if_else(1, 0), I64),
        (mask.if_else(1.0, 0), F64),
        (mask.if_else(&single, 0.0), F32),
    ];
    for (at, (result, dtype)) in results.into_iter().enumerate() {
        assert_eq!(result.dtype(), dtype, "result {at}");
    }
    assert_eq!(tensor![i64::MAX] + 1, tensor![i64::MIN]);
    assert_eq!(count.gt(0.5), mask);
    assert_raises(ErrorKind::DType, &["add", "f32[2]", "f64[2]", "to_dtype"], || &single + &double);
}

#[test]
fn slices_agree_with_ndarray() {
    let array = Array::from_iter(0..12_i64).into_shape_with_order((4, 3)).unwrap();
    let x = Tensor::from(array.clone());
    for (start, end) in (-4..=4).flat_map(|start| (-4..=4).map(move |end| (start, end))) {
        for step in [-3, -2, -1, 1, 2, 5] {
            let cuts = s![NewAxis, start..end;step, NewAxis, -1];
            assert_eq!(x.slice(cuts), Tensor::from(array.slice(cuts).to_owned()));
        }
    }
}

#[test]
fn constructors_take_any_layout_and_range() {
    let array = Array::from_iter(0..6_i64).into_shape_with_order((3, 2)).unwrap();
    assert_eq!(Tensor::from(array.clone().reversed_axes()), tensor![[0, 2, 4], [1, 3, 5]]);
    let complex = |x: i64| gradstack::num_complex::Complex64::new(x as f64, -1.0);
    let strided = array.mapv(complex).slice_move(gradstack::ndarray::s![..;-2, 1]);
    assert_eq!(Tensor::from(strided), tensor![complex(5), complex(1)]);
    assert_eq!(Tensor::from(array.slice_move(s![1..2, ..])), tensor![[2, 3]]);
    assert_eq!(Tensor::from_vec(vec![1.0; 5], [2, -1]).unwrap_err().kind(), Shape);
    assert_eq!(Tensor::linspace(0.0, 10.0, 11), Tensor::arange(0..11).to_dtype(DType::F64));
    assert_eq!(Tensor::linspace(-f64::MAX, f64::MAX, 3), tensor![-f64::MAX, 0.0, f64::MAX]);
    assert_eq!(Tensor::linspace(0.1, 0.7, 7).slice(s![..;6]), tensor![0.1, 0.7]);
    assert_eq!(Tensor::linspace(2.0, 3.0, 1), tensor![2.0]);
}

#[test]
fn interp_is_linear_in_each_piece_and_level_outside() {
    let (xp, fp) = (tensor![0.0, 1.0, 3.0], tensor![2.0, 4.0, 0.0]);
    let x = tensor![f64::NEG_INFINITY, 0.0, 0.5, 1.0, 3.0, 9.0];
    assert_eq!(x.interp(&xp, &fp), tensor![2.0, 2.0, 3.0, 4.0, 0.0, 0.0]);
    let total = |x: &Tensor, xp: &Tensor, fp: &Tensor| x.interp(xp, fp).sum();
    let (by_x, by_xp, by_fp) = grad(total).wrt(All).call(&x, &xp, &fp);
    assert_close(&by_x, &tensor![0.0, 2.0, 2.0, -2.0, -2.0, 0.0]);
    assert_close(&by_xp, &tensor![-3.0, 1.0, 2.0]);
    assert_close(&by_fp, &tensor![2.5, 1.5, 2.0]);

    let (step, heights) = (tensor![0.0, 1.0, 1.0], tensor![0.0, 1.0, 5.0]);
    assert_eq!(tensor![1.0, 2.0].interp(&step, &heights), tensor![5.0, 5.0]);
    assert!(grad(total).wrt(All).call(&tensor![1.0, 2.0], &step, &heights).ravel().isfinite().all().item::<bool>());
    assert_eq!(tensor![[-1, 0, 1]].interp(&tensor![0], &tensor![7.0_f32]), Tensor::full([1, 3], 7.0_f32));
    assert!(tensor![f64::NAN].interp(&xp, &fp).isnan().item::<bool>());
}

#[test]
fn sinc_is_smooth_through_zero() {
    for x in [0.0, 1e-200, 1e-9] {
        assert_curvature(Tensor::sinc, x, -PI * PI / 3.0);
    }
    assert_close(&grad(Tensor::sinc).call(&Tensor::scalar(1.0)), &Tensor::scalar(-1.0));
}

#[test]
fn diag_diff_and_meshgrid_have_their_transposes_as_gradients() {
    let (x, weights) = (tensor![1.0, 2.0], tensor![[1.0, 2.0], [3.0, 4.0]]);
    let slopes = |f: Op| grad(|x: &Tensor| (f(x) * &weights).sum()).call(&x);
    assert_eq!(slopes(&Tensor::diag), tensor![1.0, 4.0]);
    assert_eq!(slopes(&|x| x.diff(0)), tensor![-10.0, 10.0]);
    assert_eq!(slopes(&|x| Tensor::meshgrid(&[x.clone(), x.clone()]).remove(1)), tensor![4.0, 6.0]);
    assert_eq!(tensor![1.0].diff(0).diff(0).shape(), [0]);
}

#[test]
fn einsum_orders_a_chain_so_that_no_matrix_product_is_formed() {
    for matrices in [2, 5, 9] {
        let letters: Vec<char> = ('a'..='z').take(matrices + 1).collect();
        let terms: Vec<String> = letters.windows(2).map(String::from_iter).collect();
        let equation = format!("{},{}", terms.join(","), letters[matrices]);
        let chain = |a: &Tensor, x: &Tensor| einsum(&equation, &[vec![a; matrices], vec![x]].concat());

        let (a, x) = (tensor![[1, 1], [1, 0]], tensor![1, 0]);
        assert_eq!(chain(&a, &x), (0..matrices).fold(x.clone(), |x, _| a.matmul(&x)));
        let graph = trace(chain).call(&Tensor::fake([100, 100], DType::F64), &Tensor::fake([100], DType::F64));
        assert_eq!(graph.ops().filter(|op| op.name() == "contract").count(), matrices);
        let products =
            graph.to_string().lines().filter(|line| line.contains("contract") && line.contains("[100, 100]")).count();
        assert_eq!(products, 0, "{graph}");
    }
}

#[test]
fn a_graph_with_a_dynamic_size_agrees_with_its_function() {
    let weight = tensor![[[1.0, -1.0], [0.5, 2.0], [0.0, 1.0]]];
    let operations: [Op; 20] = [
        &|x| x.mean_dim(0),
        &|x| x.std(1) + x.var_dim(0, 1),
        &|x| x.norm_dim(0) + x.norm_p(3.0),
        &|x| x.log_softmax(0) + x.logsumexp(),
        &|x| x.layer_norm([3], None, None, 1e-3),
        &|x| x.reshape([-1]).diff(0),
        &|x| Tensor::cat(&[x.slice(s![1..]), x.slice(s![..-1;-1])], 0),
        &|x| x.at(-1) * x.size(0),
        &|x| x.roll(-1, 0).tril(0),
        &|x| x.pad([1, 0, 2, -1], 0.5).repeat([2, 1]),
        &|x| x.sort(0, true).0.cumprod(0),
        &|x| x.topk(2, 0, false).0,
        &|x| x.index_select(1, &tensor![2, 0]),
        &|x| x.cross_entropy(&x.argmax_dim(1)),
        &|x| x.select(1, 0).diag_embed_at(1, 0, 1).diagonal_at(1, 0, 1),
        &|x| einsum("ni,mi,mj->nj", &[x, x, x]),
        &|x| x.cross(&x.flip(1), 1).kron(x),
        &|x| (x.matmul(&x.t()) + x.select(1, 0).exp().diag()).cholesky().solve(x),
        &|x| x.matmul(&x.t()).matrix_exp().det(),
        &|x| x.t().conv1d(&weight, None, Conv::default().padding([1])),
    ];
    for f in operations {
        let both = |x: &Tensor| (f(x), grad(|x: &Tensor| f(x).square().sum()).call(x));
        let graph = trace(both).dynamic(0, 0, "n").call(&Tensor::fake([4, 3], DType::F64));
        for rows in [2, 5] {
            let x = Tensor::linspace(1.0, 9.0, rows * 3).square().sin().reshape([rows, 3]) * 0.5;
            assert_close(&graph.run(std::slice::from_ref(&x)).unwrap().ravel(), &both(&x).ravel());
        }
    }
}

#[test]
fn an_error_names_the_users_operation_and_shapes() {
    let x = Tensor::ones([2, 3], DType::F64);
    let misuses: [(ErrorKind, &str, Op); 17] = [
        (Shape, "matmul(f64[2, 3], f64[2, 3]): the left has 3 columns", &|x| x.matmul(x)),
        (Shape, "reshape(f64[2, 3]): only one size can be -1", &|x| x.reshape([-1, -1])),
        (Shape, "-2 is not a possible size", &|x| x.reshape([-2, 3])),
        (Shape, "too large", &|x| x.expand([1_usize << 40, 1 << 40, 2, 3])),
        (Shape, "not a possible size", &|x| x.pad([isize::MAX, 0], 0.0)),
        (Shape, "stack: tensor 0 is f64[2, 3], but tensor 1 is f64[3, 2]", &|x| Tensor::stack(&[x.clone(), x.t()], 0)),
        (Shape, "inv(f64[2, 3]): it takes a square matrix", &|x| x.inv()),
        (Shape, "lstsq(f64[2, 3], f64[3])", &|x| x.lstsq(&x.at(0))),
        (Shape, "`j` has the sizes 3 and 2", &|x| einsum("ij,jk", &[x, x])),
        (Dim, "mean_dim(f64[2, 3]): dimension 2 is out of range", &|x| x.mean_dim(2)),
        (Dim, "out of range", &|x| x.cumsum(usize::MAX)),
        (Index, "at(f64[2, 3]): index -3 is out of range for size 2", &|x| x.at(-3)),
        (Index, "slice(f64[2, 3])", &|x| x.slice(s![.., 1..4])),
        (Index, "cross_entropy(f64[2, 3], i64[2])", &|x| x.cross_entropy(&tensor![0, 3])),
        (Value, "cat: it needs at least one tensor", &|_| Tensor::cat(&[] as &[Tensor], 0)),
        (Value, "may only have letters", &|x| einsum("i?", &[x])),
        (Value, "max_pool2d(f64[1, 2, 3])", &|x| x.unsqueeze(0).max_pool2d(Pool::new([0, 1]))),
    ];
    for (kind, text, misuse) in misuses {
        assert_raises(kind, &[text], || misuse(&x));
        assert_raises(kind, &[text], || vmap(misuse).call(&x.expand([5, 2, 3])));
    }
}
