//! Taylor mode and the Laplacian, against closed forms and nested first derivatives.

use approx::relative_eq;
use gradstack::implicit::{self, Gmres};
use gradstack::num_complex::c64;
use gradstack::random::Key;
use gradstack::{Backend, Conv, ErrorKind, Graph, Triangular, callback, laplacian, prelude::*, taylor};
use quickcheck::TestResult;

use crate::common::{Log, assert_close, assert_raises};
use crate::transforms::programs::{holds, inputs};

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;
type Named = (&'static str, fn(&Tensor) -> Tensor);

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F64)
}

/// The derivatives of x + t v.
fn line(v: &Tensor, order: usize) -> Vec<Tensor> {
    (0..order).map(|at| if at == 0 { v.clone() } else { v.zeros_like() }).collect()
}

fn nested(f: Map, t: &Tensor, order: usize) -> Tensor {
    if order == 0 { f(t) } else { jvp(|t: &Tensor| nested(f, t, order - 1), t, &t.ones_like()).1 }
}

/// What `taylor` must give, stacked.
fn by_nested_jvp(f: Map, x: &Tensor, series: &[Tensor]) -> Tensor {
    let rise = |t: &Tensor| series.iter().enumerate().rfold(x.zeros_like(), |sum, (at, d)| (sum + d) * t / (at + 1));
    let orders = (1..=series.len()).map(|order| nested(&|t| f(&(x + rise(t))), &Tensor::scalar(0.0), order));
    Tensor::stack(&orders.collect::<Vec<_>>(), 0)
}

fn by_taylor(f: Map, x: &Tensor, series: &[Tensor]) -> Tensor {
    Tensor::stack(&taylor(f, x, series).1, 0)
}

/// What `laplacian` must give.
fn summed_curvatures(f: Map, x: &Tensor) -> Tensor {
    let count = x.shape().iter().product();
    let along = |e: &Tensor| nested(&|t| f(&(x + t * e.reshape(x.shape()))), &Tensor::scalar(0.0), 2);
    vmap(along).call(&Tensor::eye(count, DType::F64)).sum_dim(0)
}

/// Within rounding of the largest entry.
fn are_near(found: &Tensor, expected: &Tensor) -> bool {
    let scale = expected.to_vec::<f64>().into_iter().fold(1.0, |scale: f64, x| scale.max(x.abs()));
    found.shape() == expected.shape() && relative_eq!(found, expected, epsilon = 1e-9 * scale)
}

#[track_caller]
fn assert_near(name: &str, found: &Tensor, expected: &Tensor) {
    assert!(are_near(found, expected), "{name}: {found:?} is not {expected:?}");
}

/// The number of operations in a trace of `f`.
fn operations(f: Map, x: &Tensor) -> usize {
    trace(f).call(x).ops().count()
}

/// `series[k]` is the derivative of order k + 1 of a curve through x, and so is each result's.
#[test]
fn taylor_mode_reaches_order_twenty() {
    let mut line = vec![Tensor::scalar(0.0); 20];
    line[0] = Tensor::scalar(1.0);
    // The derivatives of exp(eˣ - 1) at 0 are the Bell numbers.
    let (one, bell) = taylor(|x: &Tensor| x.expm1().exp(), &Tensor::scalar(0.0), &line);
    assert_close(&one, &Tensor::scalar(1.0));
    assert_close(&bell[4], &Tensor::scalar(52.0));
    assert_close(&bell[19], &Tensor::scalar(51_724_158_235_372.0));
}

#[test]
fn taylor_mode_goes_through_solves_and_loops_and_under_grad() {
    let f = |x: &Tensor| for_loop(3, x, |_, x| (Tensor::eye(2, DType::F64) * 3.0 + x.outer(x)).solve(&x.cos()));
    let v = tensor![1.0, -0.5];
    let nested = |x: &Tensor| {
        let along = |t: &Tensor| f(&(x + t * &v)).sum();
        grad(grad(grad(along))).call(&Tensor::scalar(0.0))
    };
    let direct = |x: &Tensor| taylor(f, x, &[v.clone(), v.zeros_like(), v.zeros_like()]).1[2].sum();
    let x = tensor![0.4, 0.9];
    assert_close(&direct(&x), &nested(&x));
    assert_close(&jit(grad(direct)).call(&x), &grad(nested).call(&x));
}

#[test]
fn the_laplacian_gives_the_ground_state_of_hydrogen() {
    let psi = |r: &Tensor, alpha: &Tensor| (-alpha * r.norm()).exp();
    let energy = |r: &Tensor, alpha: &Tensor| -0.5 * laplacian(psi).call(r, alpha) / psi(r, alpha) - 1.0 / r.norm();
    let (rs, one) = (tensor![[0.0, 0.3, 0.4], [2.0, -1.0, 2.0]], Tensor::scalar(1.0));
    assert_close(&jit(vmap(energy).in_dims((0, None))).call(&rs, &one), &tensor![-0.5, -0.5]);
    assert_close(&vmap(grad(energy).wrt(Arg::<1>)).in_dims((0, None)).call(&rs, &one), &tensor![1.0, -2.0 / 3.0]);
}

/// Each takes a 3 × 3 matrix with entries between 0 and 1.
fn functions() -> Vec<Named> {
    macro_rules! methods {
        ($($name:ident)*) => { [$((stringify!($name), Tensor::$name as fn(&Tensor) -> Tensor)),*] };
    }
    fn regular(x: &Tensor) -> Tensor {
        x + tensor![1.0, 2.0, 4.0].diag()
    }
    let others: [Named; 24] = [
        ("acosh", |x| (x + 1.0).acosh()),
        ("powers", |x| x.pow(3) + x.pow(-1.5) + x.pow(2.5) + x.pow(tensor![0.0, 1.0, 3.5])),
        ("pow", |x| x.pow(x.t()) + Tensor::scalar(2.0).pow(x)),
        ("quotients", |x| x / x.t().exp() + 1.0 / x + x.remainder(0.37 * x.t())),
        ("atan2", |x| x.atan2(x.t()) + x.hypot(x.at(0))),
        ("logaddexp", |x| x.logaddexp(x.t()) + x.xlogy(x.t())),
        ("extremes", |x| x.maximum(x.flip(0) + 0.01).square() * x.amin_dim(0)),
        ("cumprod", |x| x.cumprod(1) * x.cumsum(0)),
        ("softmax", |x| x.softmax(1) * x.norm() + x.var(0)),
        ("sort", |x| x.sort(1, true).0.exp()),
        ("matmul", |x| x.matmul(&x.sin()).matmul(&x.at(0))),
        ("solve", |x| regular(x).solve(&x.cos()) + regular(x).inv()),
        ("lower", |x| regular(x).solve_triangular(&x.cos(), Triangular::lower())),
        ("upper", |x| regular(x).solve_triangular(&x.cos(), Triangular::upper().right())),
        ("cholesky", |x| regular(x).cholesky()),
        ("slogdet", |x| regular(x).slogdet().1),
        ("cofactor", |x| grad(Tensor::det).call(&x.sin())),
        ("qr", |x| regular(x).qr().0 + regular(x).qr().1),
        ("eigh", |x| regular(x).eigh().1 * regular(x).eigh().0),
        ("svd", |x| regular(x).svd().0 * regular(x).svd().1),
        ("matrix_sqrt", |x| ((regular(x) + regular(x).t()) / 2.0).matrix_sqrt()),
        ("matrix_polar", |x| regular(x).matrix_polar().0),
        ("gradient", |x| grad(|x: &Tensor| x.cumprod(0).tanh().matmul(x).sum()).call(x)),
        ("jit", |x| jit(|x: &Tensor| x.sin() * x.t()).call(x)),
    ];
    let unary = methods!(
        abs square relu floor sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
        atanh erf erfc erfinv lgamma digamma sinc sigmoid softplus prod det matrix_exp
    );
    unary.into_iter().chain(others).collect()
}

fn matrix() -> Tensor {
    tensor![[0.31, 0.74, 0.52], [0.45, 0.63, 0.27], [0.68, 0.22, 0.39]]
}

#[test]
fn taylor_mode_of_each_primitive_is_nested_jvp() {
    let series: Vec<_> = (0..5).map(|seed| 0.3 * normal(seed, &[3, 3])).collect();
    for (name, f) in functions() {
        let expected = by_nested_jvp(&f, &matrix(), &series);
        assert_near(name, &by_taylor(&f, &matrix(), &series), &expected);
        assert_near(name, &by_taylor(&f, &matrix(), &series[..3]), &expected.narrow(0, 0, 3));
        assert_near(name, &jit(|x: &Tensor| by_taylor(&f, x, &series[..4])).call(&matrix()), &expected.narrow(0, 0, 4));
    }
}

#[test]
fn the_laplacian_of_each_primitive_is_nested_jvp() {
    for (name, f) in functions() {
        let f = |x: &Tensor| f(&x.sin());
        let expected = summed_curvatures(&f, &matrix());
        assert_near(name, &laplacian(f).call(&matrix()), &expected);
        assert_near(name, &jit(laplacian(f)).call(&matrix()), &expected);
    }
}

#[test]
fn twice_the_order_takes_about_four_times_the_operations() {
    // Each of their derivatives is a new function.
    let families = ["lgamma", "digamma", "sinc", "powers", "matrix_sqrt", "matrix_polar"];
    let mut functions = functions();
    functions.retain(|(name, _)| !families.contains(name));
    functions.push(("pow by a number", |x| x.pow(-1.5) + x.pow(1.5)));
    for (name, f) in functions {
        let count = |order| operations(&|x| by_taylor(&f, x, &vec![x.clone(); order]), &matrix());
        let (low, high) = (count(8), count(16));
        assert!(high < 5 * low, "{name} takes {low} operations at order 8, and {high} at 16");
    }
}

#[test]
fn zeros_are_ordinary_points_of_powers_products_and_determinants() {
    let (zero, one) = (Tensor::scalar(0.0), Tensor::scalar(1.0));
    let at_zero = |f: Map| by_taylor(f, &zero, &line(&one, 5));
    assert_close(&at_zero(&|t| t.pow(4)), &tensor![0.0, 0.0, 0.0, 24.0, 0.0]);
    assert_close(&at_zero(&|t| t.pow(tensor![1.0, 3.0]).sum()), &tensor![1.0, 0.0, 6.0, 0.0, 0.0]);
    assert_close(&at_zero(&|t| (t + 1e-7).pow(tensor![3.0]).sum()).narrow(0, 2, 3), &tensor![6.0, 0.0, 0.0]);
    assert_close(&at_zero(&|t| t.pow(4.5)).narrow(0, 0, 4), &tensor![0.0, 0.0, 0.0, 0.0]);
    assert_close(&at_zero(&|t| zero.pow(t + 2.0)), &Tensor::zeros([5], DType::F64));
    assert_close(&at_zero(&|t| (t + tensor![0.0, 0.0, 2.0]).prod()), &tensor![0.0, 4.0, 6.0, 0.0, 0.0]);

    let values = tensor![0.0, 0.0, 1e-3, 0.5, 1.0, 2.0, 3.0, -4.0, 7.0, 30.0];
    let turn = normal(1, &[10, 10]).qr().0;
    let found = at_zero(&|t| turn.matmul(&(&values + t).diag()).matmul(&turn.t()).det());
    assert_near("det", &found, &at_zero(&|t| (&values + t).prod()));
}

#[test]
fn no_factorial_limits_the_order() {
    let x = tensor![0.5_f32, 2.0];
    let mut series = vec![Tensor::symbolic_zero(); 100];
    series[0] = x.ones_like();
    assert_eq!(taylor(|x: &Tensor| x.sin().abs(), &x, &series).1[99], x.sin());
}

#[test]
fn high_derivatives_of_the_matrix_exponential_are_powers() {
    let a = 2.0 * normal(2, &[4, 4]);
    let found = taylor(Tensor::matrix_exp, &a, &line(&a, 10)).1;
    assert_near("matrix_exp", &found[9], &(0..10).fold(a.matrix_exp(), |product, _| product.matmul(&a)));
}

#[test]
fn what_a_mask_left_out_adds_nothing() {
    let x = tensor![-1.0, 0.0, 4.0, -2.0, 1.0, 9.0];
    let mix = normal(3, &[6, 2]);
    let guarded = |x: &Tensor| x.gt(0.0).if_else(x, 1.0);
    let masked: [Map; 3] = [
        &|x| x.gt(0.0).if_else(x.sqrt() * x.log(), 0.0).matmul(&mix).sin(),
        &|x| x.relu().sqrt().pow(3).matmul(&mix).sin(),
        &|x| vmap(|x: &Tensor| cond(&x.gt(0.0), || x.log(), || x.square())).call(x).matmul(&mix).sin(),
    ];
    let safe: [Map; 3] = [
        &|x| (guarded(x).sqrt() * guarded(x).log()).matmul(&mix).sin(),
        &|x| x.gt(0.0).if_else(guarded(x).pow(1.5), 0.0).matmul(&mix).sin(),
        &|x| x.gt(0.0).if_else(guarded(x).log(), x.square()).matmul(&mix).sin(),
    ];
    let series = vec![x.ones_like(); 5];
    for (masked, safe) in masked.into_iter().zip(safe) {
        let both = |f: Map, x: &Tensor| Tensor::cat(&[by_taylor(f, x, &series), laplacian(f).call(x).unsqueeze(0)], 0);
        assert_near("eager", &both(masked, &x), &both(safe, &x));
        assert_near("compiled", &jit(|x: &Tensor| both(masked, x)).call(&x), &both(safe, &x));
        let slopes = |f: Map| grad(|x: &Tensor| both(f, x).sum()).call(&x);
        assert_near("gradient", &slopes(masked), &slopes(safe));
    }
    // An infinite curvature stays in its own entry.
    assert_eq!(laplacian(Tensor::sqrt).call(&tensor![0.0, 1.0]).at(1).item::<f64>(), -0.25);
}

#[test]
fn implicit_solutions_have_higher_derivatives() {
    let residual = |x: &Tensor, a: &Tensor| x.square() - a;
    let solver = |a: &Tensor| a.detach().sqrt();
    let (a, series) = (tensor![2.0, 3.0], vec![tensor![1.0, -0.5]; 4]);
    let roots: [Map; 2] = [&|a| implicit::root(a, residual, solver), &|a| Gmres::default().root(a, residual, solver)];
    for root in roots {
        assert_near("taylor", &by_taylor(root, &a, &series), &by_taylor(&Tensor::sqrt, &a, &series));
        assert_near("laplacian", &laplacian(root).call(&a), &(-0.25 * a.pow(-1.5)));
    }
}

#[test]
fn they_nest_in_each_other_and_in_themselves() {
    let f = |x: &Tensor| (x.square().sum() + x.at(0)).exp();
    let (x, v) = (0.3 * normal(4, &[6]), normal(5, &[6]));
    let (once, by_definition) = (|x: &Tensor| laplacian(f).call(x), |x: &Tensor| summed_curvatures(&f, x));
    assert_near("biharmonic", &laplacian(once).call(&x), &summed_curvatures(&by_definition, &x));
    assert_near("taylor", &by_taylor(&once, &x, &line(&v, 3)), &by_nested_jvp(&by_definition, &x, &line(&v, 3)));
    let second = |x: &Tensor| taylor(f, x, &line(&v, 2)).1.remove(1);
    assert_near("laplacian", &laplacian(second).call(&x), &by_taylor(&once, &x, &line(&v, 2)).at(1));
    assert_near("twice", &by_taylor(&second, &x, &line(&v, 3)).at(2), &by_taylor(&f, &x, &line(&v, 5)).at(4));
}

#[test]
fn trees_hold_frozen_leaves_auxiliary_values_and_two_dtypes() {
    #[derive(Tree)]
    struct Input {
        wide: Tensor,
        narrow: Tensor,
        #[tree(frozen)]
        scale: Tensor,
    }
    let input = Input { wide: tensor![1.0, 2.0, 3.0], narrow: tensor![1.0_f32, 2.0, 3.0], scale: Tensor::scalar(2.0) };
    let f = |x: &Input| (x.wide.pow(3) + x.narrow.square().to_dtype(DType::F64)) * x.scale.square();
    let (found, Aux(value), count) = laplacian(|x: &Input| (f(x), Aux(f(x)), x.wide.argmax())).call(&input);
    assert_eq!((found, value, count.item::<i64>()), (tensor![32.0, 56.0, 80.0], f(&input), 0));

    let series = [input.map_leaves(Tensor::ones_like), input.map_leaves(|_| Tensor::symbolic_zero())];
    assert_eq!(taylor(f, &input, &series).1[1], tensor![32.0, 56.0, 80.0]);
    assert_eq!(taylor(f, &input, &[]), (f(&input), vec![]));
    let by_second = laplacian(|a: &Tensor, b: &Tensor| a * b.square()).wrt(Arg::<1>);
    assert_eq!(by_second.call(&tensor![3.0], &tensor![5.0]), tensor![6.0]);
    assert_eq!(laplacian(Tensor::sum).call(&Tensor::zeros([0], DType::F64)), Tensor::scalar(0.0));
}

#[test]
fn eager_code_reads_values_and_has_its_effects_once() {
    let log = Log::default();
    let f = |x: &Tensor| {
        let seen = log.clone();
        callback(x, &(), move |x: &Tensor| {
            seen.push(x.item::<f64>());
            Ok(())
        });
        if x.item::<f64>() > 0.0 { x.pow(3) } else { x.clone() }
    };
    let x = Tensor::scalar(2.0);
    assert_eq!(by_taylor(&f, &x, &line(&x.ones_like(), 3)), tensor![12.0, 12.0, 6.0]);
    assert_eq!((laplacian(f).call(&x).item::<f64>(), log.take()), (12.0, vec![2.0, 2.0]));
}

#[test]
fn misuse_is_named() {
    let x = tensor![1.0, 2.0];
    assert_raises(ErrorKind::Shape, &["order 2"], || taylor(Tensor::sin, &x, &[x.clone(), tensor![1.0]]));
    assert_raises(ErrorKind::DType, &["laplacian", "i64"], || laplacian(Tensor::sum).call(&tensor![1_i64]));
    let opaque = |x: &Tensor| callback(x, x, |x: &Tensor| Ok(x.clone()));
    assert_raises(ErrorKind::MissingRule, &["callback"], || laplacian(opaque).call(&x));
    assert_raises(ErrorKind::MissingRule, &["callback"], || taylor(opaque, &x, &line(&x, 2)));
}

#[test]
fn a_saved_graph_with_a_dynamic_size_holds_both() {
    let f = |x: &Tensor| (x.sin() * x.mean()).sum();
    let both = |x: &Tensor| (laplacian(f).call(x), by_taylor(&f, x, &line(x, 3)));
    let graph = trace(both).dynamic(0, 0, "n").call(&Tensor::fake([3], DType::F64));
    let x = normal(6, &[7]);
    let found = Graph::from_bytes(&graph.to_bytes().unwrap()).unwrap().run(std::slice::from_ref(&x)).unwrap();
    found.iter().zip(both(&x).leaves()).for_each(|(found, expected)| assert_close(found, &expected));
}

#[test]
fn sparse_jacobians_give_what_dense_ones_do() {
    let (weights, filter) = (normal(7, &[4, 5]), normal(8, &[2, 1, 2]));
    let pairs = |r: &Tensor| r.unsqueeze(1) - r;
    let distances = |r: &Tensor| (pairs(r).square().sum_dim(-1) + 1.0).sqrt();
    let models: [Map; 8] = [
        &|r| r.matmul(&weights.narrow(0, 0, 3)).tanh().mean_dim(0).exp(),
        &|r| (-distances(r)).exp().triu(1).sum(),
        &|r| Tensor::cat(&[pairs(r), distances(r).unsqueeze(-1)], -1).matmul(&weights).tanh().mean_dim(1).sin(),
        &|r| r.matmul(&weights.narrow(0, 0, 3)).tanh().reshape([10, 4]).matmul(&weights).square(),
        &|r| r.matmul(&r.sin().t()).softmax(1).matmul(r),
        &|r| einsum("ij,ij->i", &[r, &r.roll(1, 0).cos()]).exp(),
        &|r| r.t().unsqueeze(1).conv1d(&filter, None, Conv::default()).tanh().pad([1, 1], 0.5).diff(-1).square(),
        &|r| r.index_select(0, &tensor![7_i64, 0, 0]).square() * r.index_select(1, &r.at(0).argsort(0, false)).at(2),
    ];
    let batch = normal(9, &[2, 8, 3]);
    for (at, f) in models.into_iter().enumerate() {
        let (name, r) = (format!("model {at}"), batch.at(1));
        let expected = summed_curvatures(f, &r);
        assert_near(&name, &laplacian(f).call(&r), &expected);
        assert_near(&name, &jit(vmap(laplacian(f))).call(&batch).at(1), &expected);
        let slope = |curvature: Map| grad(|r: &Tensor| curvature(r).sin().sum()).call(&r);
        assert_near(&name, &slope(&|r| laplacian(f).call(r)), &slope(&|r| summed_curvatures(f, r)));
    }
}

/// A dense Jacobian would take 7 GB.
#[test]
fn a_chain_of_thirty_thousand_springs_needs_no_dense_jacobian() {
    let x = Tensor::linspace(0.0, 1.0, 30_000).sin();
    let energy = |x: &Tensor| x.diff(0).cosh().sum() + x.dot(x);
    assert_close(&laplacian(energy).call(&x), &(2.0 * x.diff(0).cosh().sum() + 60_000.0));
}

/// Whether `run` gives the `expected` value, as it is and compiled.
fn agrees(run: Map, x: &Tensor, expected: &Tensor) -> TestResult {
    match [run(x), jit(run).call(x)].iter().find(|found| !are_near(found, expected)) {
        Some(found) => TestResult::error(format!("{found:?} is not {expected:?}")),
        None => TestResult::passed(),
    }
}

#[test]
fn taylor_mode_of_a_random_program_is_nested_jvp() {
    holds(16, 60, |program| {
        let (x, series) = (Tensor::stack(&inputs().leaves(), 0), [1, 2, 3].map(|seed| 0.5 * normal(seed, &[2, 3])));
        let f = |x: &Tensor| program.run(&x.at(0), &x.at(1));
        agrees(&|x| by_taylor(&f, x, &series), &x, &by_nested_jvp(&f, &x, &series))
    });
}

#[test]
fn the_laplacian_of_a_random_program_is_nested_jvp() {
    holds(17, 60, |program| {
        let (f, x) = (|x: &Tensor| program.run(&x.at(0), &x.at(1)), Tensor::stack(&inputs().leaves(), 0));
        agrees(&|x| laplacian(f).call(x), &x, &summed_curvatures(&f, &x))
    });
}

/// Eager code and each back end give the expected value.
#[track_caller]
fn assert_everywhere(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &Tensor) {
    assert_close(&f(x), expected);
    for &backend in Backend::available() {
        assert_close(&jit(&f).backend(backend).call(x), expected);
    }
}

#[test]
fn a_laplacian_gets_through_operations_that_the_first_input_does_not_reach() {
    // The first bin of each row's spectrum is the sum of its four squares.
    let sums = |x: &Tensor| x.square().rfft(1).real().select(1, 0);
    assert_everywhere(|x| laplacian(sums).call(x), &Tensor::ones([3, 4], DType::F64), &tensor![8.0, 8.0, 8.0]);
}

#[test]
fn a_laplacian_gets_through_a_factorisation_and_an_implicit_root() {
    // Both are exp(y / 2) of the second input y.
    let factor = |x: &Tensor| x.at(1).exp().reshape([1, 1]).cholesky().sum();
    let root = |x: &Tensor| implicit::root(&x.at(1).exp(), |r: &Tensor, a: &Tensor| r.square() - a, Tensor::sqrt);
    let (x, expected) = (tensor![0.3, 0.0], Tensor::scalar(0.25));
    assert_close(&laplacian(factor).call(&x), &expected);
    assert_close(&laplacian(root).call(&x), &expected);
}

#[test]
fn a_curve_that_starts_at_rest_has_a_second_derivative() {
    let series = [Tensor::symbolic_zero(), tensor![1.0, 3.0]];
    let (_, derivatives) = taylor(|x: &Tensor| x.rfft(0).real(), &tensor![0.3, 0.7], &series);
    assert_close(&derivatives[1], &tensor![4.0, -2.0]);
}

#[test]
fn an_absent_derivative_says_nothing_of_the_next_for_any_primitive() {
    let mut functions = functions();
    functions.push(("spectra", |x| x.rfft(1).square().irfft(3, 1)));
    functions.push(("root", |x| implicit::root(x, |r: &Tensor, a: &Tensor| r.square() - a, Tensor::sqrt)));
    functions.push(("loop", |x| for_loop(2, x, |_, x| (x.matmul(&x.t()) + Tensor::eye(3, DType::F64)).cholesky())));
    let (v, none, zeros) = (0.3 * normal(1, &[3, 3]), Tensor::symbolic_zero(), Tensor::zeros([3, 3], DType::F64));
    for (name, f) in functions {
        for is_given in [[false, true, false, false], [true, false, false, true], [false, false, true, true]] {
            let series = |zero: &Tensor| is_given.map(|is_given| if is_given { v.clone() } else { zero.clone() });
            assert_near(name, &by_taylor(&f, &matrix(), &series(&none)), &by_taylor(&f, &matrix(), &series(&zeros)));
        }
        let of_second = |x: &Tensor| f(&(matrix() + x.at(1).square() * &v));
        let x = tensor![0.0, 0.2];
        assert_near(name, &laplacian(of_second).call(&x), &summed_curvatures(&of_second, &x));
    }
}

#[test]
fn a_complex_power_has_taylor_derivatives_past_the_third() {
    // Those of zᶻ at 1.
    let line = [1.0, 0.0, 0.0, 0.0].map(|x| Tensor::scalar(c64(x, 0.0)));
    let (_, derivatives) = taylor(|z: &Tensor| z.pow(z), &line[0], &line);
    assert_close(&Tensor::stack(&derivatives, 0).real(), &tensor![1.0, 2.0, 3.0, 8.0]);
}

#[test]
fn taylor_mode_of_complex_numbers_is_nested_jvp() {
    let functions: [Named; 9] = [
        ("pow", |z| z.pow(z.t()) + z.pow(1.5) + z.pow(c64(0.5, 1.0)) + Tensor::scalar(c64(2.0, 1.0)).pow(z)),
        ("tanh", |z| z.tanh() + z.tan() + z.sigmoid()),
        ("inverses", |z| z.atan() + z.atanh() + z.asin() + z.acosh() + z.log()),
        ("abs", |z| z.abs() * z.sqrt()),
        ("products", |z| z.cumprod(0) * z.prod()),
        ("det", Tensor::det),
        ("cofactor", |z| grad(|z: &Tensor| z.det().real()).call(z)),
        ("inv", Tensor::inv),
        ("matrix_exp", Tensor::matrix_exp),
    ];
    let complex = |seed| Tensor::complex(&normal(seed, &[3, 3]), &normal(seed + 10, &[3, 3]));
    let (z, series) = (0.7 * complex(0), [1, 2, 3, 4].map(|seed| 0.3 * complex(seed)));
    for (name, f) in functions {
        let f = |z: &Tensor| Tensor::stack(&[f(z).real(), f(z).imag()], 0);
        assert_near(name, &by_taylor(&f, &z, &series), &by_nested_jvp(&f, &z, &series));
    }
}

#[test]
fn an_order_past_the_limit_is_refused() {
    let (one, series) = (Tensor::scalar(1.0), vec![Tensor::scalar(1.0); 1001]);
    assert_raises(ErrorKind::Value, &["1001", "limit of 1000"], || taylor(Tensor::exp, &one, &series));
    assert_eq!(taylor(|x: &Tensor| x * 2.0, &one, &series[..1000]).1[999], Tensor::scalar(2.0));
}

#[test]
fn a_laplacian_that_does_not_fit_in_memory_is_an_error() {
    let huge = [1_usize << 50];
    let of_many = || laplacian(|x: &Tensor| x.sin().sum()).call(&Tensor::scalar(0.5).expand(huge));
    assert_raises(ErrorKind::Memory, &["cannot allocate"], of_many);
    let of_sum = || laplacian(|x: &Tensor| x.unsqueeze(1).expand([8, huge[0]]).sin().sum()).call(&normal(1, &[8]));
    assert_raises(ErrorKind::Shape, &["limit"], of_sum);
}

#[test]
fn the_hessian_of_a_vector_has_a_matrix_for_each_entry() {
    let cubes = |x: &Tensor| x.pow(3);
    let wanted = tensor![[[6.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [0.0, 12.0]]];
    assert_close(&hessian(cubes).call(&tensor![1.0, 2.0]), &wanted);
    assert_close(&jit(hessian(cubes).chunk_size(1)).call(&tensor![1.0, 2.0]), &wanted);

    let f = |a: &Tensor, b: &Tensor| (a.outer(b).sin(), Aux(a + 1.0), a.sum() * b.prod());
    let (a, b) = (normal(1, &[2]), normal(2, &[3]));
    let (found, expected) = (
        hessian(f).wrt(All).call(&a, &b),
        jacfwd(jacrev(|a: &Tensor, b: &Tensor| (f(a, b).0, f(a, b).2)).wrt(All)).wrt(All).call(&a, &b),
    );
    assert_eq!(found.1, &a + 1.0);
    (found.0, found.2)
        .leaves()
        .iter()
        .zip(expected.leaves())
        .for_each(|(found, expected)| assert_close(found, &expected));
}
