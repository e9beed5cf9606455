//! Taylor mode and the Laplacian, against closed forms and nested first derivatives.

use approx::relative_eq;
use gradstack::implicit::{self, Gmres};
use gradstack::random::Key;
use gradstack::{Conv, ErrorKind, Graph, Triangular, callback, laplacian, prelude::*, taylor};
use quickcheck::{Gen, QuickCheck, TestResult};

use crate::common::{Log, assert_close, assert_raises};
use crate::jit::random_programs::Case;
use crate::programs::{holds, inputs};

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

/// Views, joins, writes, indices and products of larger tensors, each entry of which starts with one of 24 inputs.
#[test]
fn both_are_nested_jvp_on_random_chains_of_tensors() {
    fn property(mut case: Case) -> bool {
        case.shape.iter_mut().for_each(|size| *size = 1 + *size % 5);
        let count: usize = case.shape.iter().product();
        let f = |x: &Tensor| {
            let spread = x.repeat([count.div_ceil(24)]).narrow(0, 0, count).reshape(&case.shape[..]);
            case.run(&(spread.sin() + normal(1, &case.shape)))[0].sin()
        };
        let (x, series) = (normal(2, &[24]), [3, 4, 5].map(|seed| normal(seed, &[24])));
        are_near(&laplacian(f).call(&x), &summed_curvatures(&f, &x))
            && are_near(&by_taylor(&f, &x, &series), &by_nested_jvp(&f, &x, &series))
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 18)).tests(80).quickcheck(property as fn(Case) -> bool);
}
