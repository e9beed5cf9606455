//! Indexing by tensors, soft failures, `switch` and `associative_scan`: what the conformance corpus does not try.

use gradstack::random::Key;
use gradstack::{Attention, Conv, ErrorKind, Graph, Result, associative_scan, check, prelude::*, switch};

use crate::common::{assert_close, assert_raises};

#[test]
fn a_table_of_indices_reads_like_numpy() {
    let (nodes, edges) = (tensor![[0.0, 0.0], [3.0, 4.0], [3.0, 0.0]], tensor![[0_i64, 1], [1, -1]]);
    let length = |nodes: &Tensor| nodes.index(&[&edges]).diff(1).norm_dim(-1).sum();
    assert_close(&jit(grad(length)).call(&nodes), &tensor![[-0.6, -0.8], [0.6, 1.8], [0.0, -1.0]]);
    assert_eq!(catch(|| nodes.index(&[&tensor![3_i64]])).unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn a_failed_factorisation_is_data_that_a_sampler_can_reject() {
    let log_det = |rho: &Tensor| {
        let (factor, info) = (Tensor::eye(2, DType::F64) + rho * tensor![[0.0, 1.0], [1.0, 0.0]]).cholesky_ex();
        info.equal(0).if_else(2.0 * factor.diagonal().log().sum(), f64::NEG_INFINITY)
    };
    let (slopes, values) = jit(vmap(grad_and_value(log_det))).call(&tensor![0.5, 2.0]);
    assert_close(&values, &tensor![0.75_f64.ln(), f64::NEG_INFINITY]);
    assert_close(&slopes, &tensor![-4.0 / 3.0, 0.0]);
}

#[test]
fn an_index_error_names_the_index_as_written_and_its_dimension() {
    let x = Tensor::zeros([2, 3], DType::F64);
    assert_eq!(tensor![10, 20, 30].at(tensor![[2], [-3]]), tensor![[30], [10]]);
    let pick = |i: &Tensor, j: &Tensor| x.index(&[i, j]);
    // Flattened, this pair would be in range.
    let (i, j) = (tensor![1], tensor![-4]);
    assert_raises(ErrorKind::Index, &["index -4", "dimension 1, of size 3"], || pick(&i, &j));
    assert_raises(ErrorKind::Index, &["index -4"], || jit(pick).call(&i, &j));
    assert_raises(ErrorKind::DType, &["a mask is no index"], || x.at(tensor![true, false]));
    assert_raises(ErrorKind::Index, &["index -3"], || x.dynamic_slice(&[&Tensor::scalar(-3)], [1]));
}

#[test]
fn integer_division_and_bits_are_exact_over_the_whole_range() {
    let drawn = Key::new(1).integers([12], i64::MIN / 2..i64::MAX / 2).to_vec::<i64>();
    let shrunk = drawn.iter().zip((0..).step_by(5)).map(|(number, places)| number >> places | 1);
    let numbers: Vec<_> =
        [i64::MIN, i64::MIN + 1, i64::MAX, i64::MAX - 1, -1, 1, 2, -3].into_iter().chain(shrunk).collect();
    let all = Tensor::from_vec(numbers.clone(), [numbers.len()]).unwrap();
    let table = |f: fn(i64, i64) -> i64| -> Vec<_> {
        numbers.iter().flat_map(|&a| numbers.iter().map(move |&b| f(a, b))).collect()
    };
    let floor = |a: i64, b: i64| (i128::from(a) * i128::from(b.signum())).div_euclid(i128::from(b).abs()) as i64;
    let expected = [table(floor), table(|a, b| a & b), table(|a, b| a | b), table(|a, b| a ^ b)];
    let f = |a: &Tensor, b: &Tensor| [a.floor_divide(b), a.bitwise_and(b), a.bitwise_or(b), a.bitwise_xor(b)];
    for found in [f(&all.unsqueeze(1), &all), jit(f).call(&all.unsqueeze(1), &all)] {
        assert_eq!(found.map(|x| x.to_vec::<i64>()), expected);
    }
}

#[test]
fn ties_infinities_and_dropped_rows_have_the_documented_slopes() -> Result<()> {
    let (x, ids) = (tensor![0.1, 0.1, 0.1, f64::NAN, f64::INFINITY, 2.0], tensor![0, 0, 0, -1, 1, 1]);
    assert_eq!(x.segment_max(&ids, 2), tensor![0.1, f64::INFINITY]);
    let slopes = grad(|x: &Tensor| x.segment_max(&ids, 2).sum() * 3.0).call(&x);
    assert_eq!(slopes, tensor![1.0, 1.0, 1.0, 0.0, 3.0, 0.0]);

    let tails = tensor![f64::NEG_INFINITY, 1.0, f64::INFINITY].quantile(tensor![0.0, 0.25, 0.5, 1.0]);
    assert_eq!(tails, tensor![f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, f64::INFINITY]);
    assert!(x.narrow(0, 0, 3).quantile(tensor![-0.1, 1.1]).isnan().all().item::<bool>());
    check(|x: &Tensor, q: &Tensor| x.quantile(q)).order(2).call(&tensor![3.0, -1.0, 0.5], &tensor![0.2, 0.9])
}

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
fn info_names_the_first_bad_pivot_at_every_size() {
    for order in [1, 3, 20, 130] {
        let with =
            |entry: f64| Tensor::ones([order], DType::F64).index_put(&[&Tensor::scalar(order as i64 / 2)], entry);
        let batch = Tensor::stack(&[4.0, 0.0, -1.0, f64::NAN].map(with), 0).diag_embed();
        let at = order as i64 / 2 + 1;
        let f = |a: &Tensor| (a.cholesky_ex(), a.inv_ex());
        for ((factors, definite), (inverses, regular)) in [f(&batch), jit(f).call(&batch)] {
            assert_eq!((definite, regular), (tensor![0, at, at, 1], tensor![0, at, 0, 1]));
            assert_close(&factors.at(0), &with(2.0).diag_embed());
            assert_close(&inverses.at(2), &batch.at(2));
            assert!((factors.slice(s![1..]).isnan().all() & inverses.at(1).isnan().all()).item::<bool>());
        }
    }
}

#[test]
fn a_masked_failure_leaves_no_nan_at_any_order_and_an_unmasked_one_does() {
    type Soft = fn(&Tensor, &Tensor) -> (Tensor, Tensor);
    let cases: [Soft; 3] = [
        |a, b| {
            let (factor, info) = a.cholesky_ex();
            (b.cholesky_solve(&factor), info)
        },
        |a, b| a.solve_ex(b),
        |a, b| {
            let (inverse, info) = a.inv_ex();
            (inverse.matmul(b), info)
        },
    ];
    let (good, bad, shared) = (tensor![[2.0, 1.0], [1.0, 3.0]], tensor![[1.0, 1.0], [1.0, 1.0]], tensor![1.0, 2.0]);
    let batch = Tensor::stack(&[good.clone(), bad.clone()], 0);
    let alone = |b: &Tensor| (&good * b.at(1)).solve(b).square().sum();
    for soft in cases {
        let example = |a: &Tensor, b: &Tensor| {
            let (x, info) = soft(&(a * b.at(1) * 2.0), &(b * 2.0));
            info.equal(0).if_else(x.square().sum(), 0.0)
        };
        let total = |b: &Tensor| vmap(example).in_dims((0, None)).call(&batch, b).sum();
        assert_close(&jit(grad(total)).call(&shared), &grad(alone).call(&shared));
        assert_close(&hessian(total).call(&shared), &hessian(alone).call(&shared));
        assert_close(&jacrev(grad(total)).call(&shared), &hessian(alone).call(&shared));
        assert!(grad(|a: &Tensor| soft(a, &shared).0.sum()).call(&bad).isnan().all().item::<bool>());
    }
}

#[test]
fn a_long_tridiagonal_system_is_the_dense_one_and_a_singular_one_is_refused() {
    let [lower, diagonal, upper, rhs] = Key::new(5).fork().map(|key| key.normal([70], DType::F64));
    let dense = diagonal.diag_embed()
        + lower.slice(s![1..]).diag_embed_at(-1, 0, 1)
        + upper.slice(s![..-1]).diag_embed_at(1, 0, 1);
    let unread = |band: &Tensor, at: i64| band.index_put(&[&Tensor::scalar(at)], f64::NAN);
    assert_close(
        &Tensor::solve_tridiagonal(&unread(&lower, 0), &diagonal, &unread(&upper, -1), &rhs),
        &dense.solve(&rhs),
    );
    let ones = tensor![1.0, 1.0];
    assert_raises(ErrorKind::Linalg, &["singular"], || Tensor::solve_tridiagonal(&ones, &ones, &ones, &ones));
}

#[test]
fn switch_runs_only_the_branch_that_is_named() -> Result<()> {
    let f = |x: &Tensor, kind: &Tensor| {
        switch(kind, &[&|| x.sqrt(), &|| x.pow(3), &|| x.reshape([1, 1]).inv().sum(), &|| -x, &|| x.exp()])
    };
    let (xs, kinds) = (tensor![4.0, 0.0, 2.0, -1.0, 0.0], Tensor::arange(0..5));
    assert_close(&jit(vmap(grad(f))).call(&xs, &kinds), &tensor![0.25, 0.0, -0.25, -1.0, 1.0]);
    check(|x: &Tensor| vmap(f).call(x, &kinds)).order(2).call(&(xs.abs() + 1.0))?;
    for kind in [-1, 5].map(Tensor::scalar) {
        assert_raises(ErrorKind::Index, &["out of range"], || f(&xs.at(0), &kind));
        assert_raises(ErrorKind::Index, &["out of range"], || jit(f).call(&xs.at(0), &kind));
    }
    assert_raises(ErrorKind::Shape, &["branch 2"], || {
        switch(&kinds.at(0), &[&|| xs.at(0), &|| xs.at(1), &|| xs.clone()])
    });
    Ok(())
}

#[test]
fn an_associative_scan_keeps_the_order_at_every_length() -> Result<()> {
    let products = |xs: &Tensor| associative_scan(xs, |earlier, later| later.matmul(earlier));
    let graph = trace(products).dynamic(0, 0, "n").call(&Tensor::fake([4, 2, 2], DType::F64));
    let loaded = Graph::from_bytes(&graph.to_bytes()?)?;
    for length in [0, 1, 2, 3, 6, 7, 16] {
        let xs = Key::new(length).normal([length, 2, 2], DType::F64);
        let (_, expected) = scan(&Tensor::eye(2, DType::F64), &xs, |total, x| (x.matmul(total), x.matmul(total)));
        assert_close(&products(&xs), &expected);
        assert_close(&jit(products).call(&xs), &expected);
        assert_close(&loaded.run(&[xs])?[0], &expected);
    }
    assert_raises(ErrorKind::Shape, &["`combine` must keep"], || {
        associative_scan(&tensor![[1.0], [2.0]], |a, b| a.dot(b))
    });
    check(products).order(2).call(&Key::new(0).normal([5, 2, 2], DType::F64))
}

#[test]
fn operations_along_a_dynamic_size_are_saved() -> Result<()> {
    let f = |x: &Tensor| {
        let ids = x.to_dtype(DType::I64);
        let solution = Tensor::solve_tridiagonal(x, &(x + 9.0), x, x);
        let picks = [x.at(tensor![-1]), x.take_wrapped(0, &ids), x.pad_reflect([1, 2]), x.nonzero(3, -1) * 1.0];
        let totals = [x.median(), x.cummax(0).0, x.logcumsumexp(0), x.segment_max(&ids, 2), x.trapezoid(0.5, 0)];
        [&picks[..], &totals, &[solution]].concat()
    };
    let graph = trace(f).dynamic(0, 0, "n").call(&Tensor::fake([7], DType::F64));
    let x = tensor![1.5, 0.0, 3.0, 0.5];
    let found = Graph::from_bytes(&graph.to_bytes()?)?.run(std::slice::from_ref(&x))?;
    found.iter().zip(&f(&x)).for_each(|(found, expected)| assert_close(found, expected));
    Ok(())
}
