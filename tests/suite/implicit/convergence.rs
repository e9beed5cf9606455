//! How solvers judge an answer: at each equation's own scale, by its error, and where the matrix is singular.

use approx::assert_relative_eq;
use gradstack::implicit::{self, Cg, Custom, Dense, Gmres, Sparse};
use gradstack::modes::{NanCheck, with_mode};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Context, ErrorKind, Graph, Result, Setup, callback};

use crate::common::{assert_close, assert_gradient, assert_raises, assert_relative, assert_right_or_loud};

const INF: f64 = f64::INFINITY;
type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;
type Equation<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Tensor;
type Root = fn(&Tensor, Equation, Map) -> Tensor;

const ROOTS: [Root; 5] = [
    |a, f, solver| implicit::root(a, f, solver),
    |a, f, solver| Sparse::default().root(a, f, solver),
    |a, f, solver| Gmres::default().root(a, f, solver),
    |a, f, solver| Custom::new(|map, b| map.matrix(b).solve_ex(b).0).root(a, f, solver),
    |a, f, solver| Cg::default().root(a, f, solver),
];
const SOLVES: [fn(Map, &Tensor) -> Tensor; 4] = [
    |f, b| Cg::default().solve(f, b),
    |f, b| implicit::solve(f, b),
    |f, b| Dense::default().solve(f, b),
    |f, b| Sparse::default().solve(f, b),
];

/// Minus the second difference, with `edge` beyond both ends.
fn stiffness(u: &Tensor, edge: f64) -> Tensor {
    -u.pad([1, 1], edge).diff(0).diff(0)
}

/// The slope of a scalar function in both modes, and compiled.
fn slopes(f: impl Fn(&Tensor) -> Tensor, a: &Tensor) -> [f64; 3] {
    [grad(&f).call(a), jacfwd(&f).call(a), jit(grad(&f)).call(a)].map(|slope| slope.to_dtype(DType::F64).item())
}

#[track_caller]
fn assert_slope(f: impl Fn(&Tensor) -> Tensor, a: &Tensor, expected: f64, tolerance: f64) {
    let found = slopes(f, a);
    assert!(found.iter().all(|slope| (slope - expected).abs() <= tolerance), "{found:?} is not {expected}");
}

#[track_caller]
fn assert_no_slope(f: impl Fn(&Tensor) -> Tensor, a: &Tensor) {
    let found = slopes(f, a);
    assert!(found.iter().all(|slope| slope.is_nan()), "{found:?} is not NaN");
}

/// On a fine mesh every smooth function has a small residual.
#[test]
fn a_differential_equation_has_a_slope_only_once_it_is_solved() {
    let cases =
        [(999, DType::F64, &ROOTS[1..2], 1e-5), (999, DType::F32, &ROOTS[1..2], 2e-2), (99, DType::F32, &ROOTS, 2e-2)];
    for (n, dtype, roots, tolerance) in cases {
        let bratu = |u: &Tensor, load: &Tensor| stiffness(u, 0.0) - load * u.exp() / ((n + 1) * (n + 1)) as f64;
        let load = Tensor::scalar(3.0).to_dtype(dtype);
        let newton = |u: Tensor, _| &u - gradstack::sparse_jacobian(bratu).call(&u, &load).solve(&bratu(&u, &load));
        let [unsolved, begun, solved] = [0, 1, 7].map(|steps| (0..steps).fold(Tensor::zeros([n], dtype), newton));
        for root in roots {
            let middle = |u: &Tensor, load: &Tensor| root(load, &bratu, &|_| u.clone()).at(n / 2);
            assert_no_slope(|load| middle(&unsolved, load), &load);
            assert_no_slope(|load| middle(&begun, load), &load);
            // From u(½) = 2 ln cosh(θ / 4), where θ = √(2 load) cosh(θ / 4).
            assert_slope(|load| middle(&solved, load), &load, 0.460_129_6, tolerance);
        }
    }
}

#[test]
fn a_root_far_below_one_has_a_slope_only_once_it_has_converged() {
    for root in ROOTS {
        let sqrt = |steps, a: &Tensor| {
            root(a, &|x, a| x.square() - a, &|a| for_loop(steps, &a.ones_like(), |_, x| (x + a / x) / 2.0))
        };
        assert_no_slope(|a| sqrt(20, a), &Tensor::scalar(1e-14));
        assert_slope(|a| sqrt(30, a), &Tensor::scalar(1e-14), 5e6, 1e-3);
        assert_no_slope(|a| sqrt(14, a), &Tensor::scalar(1e-10_f32));

        // The equation is linear, so only its slope by `a` shows the error.
        let sum = |steps, start: f64, a: &Tensor| {
            let step = |x: &Tensor, a: &Tensor| a * x + 1e-14;
            root(a, &|x, a| x - step(x, a), &|a| for_loop(steps, &Tensor::scalar(start), |_, x| step(x, a)))
        };
        assert_no_slope(|a| sum(3, 0.0, a), &Tensor::scalar(0.5));
        assert_no_slope(|a| sum(20, 1.0, a), &Tensor::scalar(0.5));
        assert_slope(|a| sum(30, 0.0, a), &Tensor::scalar(0.5), 4e-14, 1e-20);
    }
}

#[test]
fn a_root_that_only_happens_to_be_near_zero_keeps_its_slope() {
    for root in ROOTS {
        for (at, error) in [(0.0, 1e-9), (1e-12, -1e-12), (1e-8, 1e-9)] {
            let f = |a: &Tensor| root(a, &|x, a| x + x.tanh() - a, &|a| a / 2.0 + error);
            assert_slope(f, &Tensor::scalar(at), 0.5, 1e-9);
        }
        let decayed = |a: &Tensor| root(a, &|x, a| x - a * x.sin(), &|a| a * 1e-9);
        assert_slope(decayed, &Tensor::scalar(0.5), 0.0, 1e-8);
    }
    // The least of (x - 1)² below a bound that does not bind, with a multiplier that is nearly 0.
    let conditions =
        |z: &Tensor, bound: &Tensor| Tensor::stack(&[2.0 * (z.at(0) - 1.0) + z.at(1), z.at(1) * (z.at(0) - bound)], 0);
    for root in &ROOTS[..4] {
        let least = |bound: &Tensor| root(bound, &conditions, &|_| tensor![1.0 - 1e-10, 1e-10]).at(0);
        assert_slope(least, &Tensor::scalar(3.0), 0.0, 1e-9);
    }
}

#[test]
fn a_layer_that_is_solved_as_roughly_as_in_training_keeps_its_gradient() {
    let weights = Key::new(1).normal([64, 64], DType::F32) * 0.07;
    let inputs = Key::new(2).normal([16, 64], DType::F32);
    for activation in [Tensor::tanh, Tensor::relu] {
        let gradients = |root: Root, steps| {
            let loss = |weights: &Tensor, input: &Tensor| {
                let step = |x: &Tensor, weights: &Tensor| 0.3 * x + 0.7 * activation(&(weights.matmul(x) + input));
                root(weights, &|x, w| step(x, w) - x, &|w| for_loop(steps, input, |_, x| step(x, w))).square().sum()
            };
            vmap(grad(loss)).in_dims((None, 0)).call(&weights, &inputs)
        };
        let exact = gradients(ROOTS[0], 60);
        for root in [ROOTS[0], ROOTS[2]] {
            assert!(((gradients(root, 22) - &exact).norm() / exact.norm()).item::<f32>() < 3e-2);
        }
    }
}

/// 2x, whose only rule is a backward one that a transform cannot look into.
struct Foreign;

impl Function for Foreign {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(2.0 * x)
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
    fn backward(&self, _: &Context<()>, g: &Tensor) -> Result<Tensor> {
        Ok(callback(g, g, |g| Ok(2.0 * g)))
    }
}

#[test]
fn an_equation_with_only_a_backward_rule_has_a_gradient() {
    let half = |a: &Tensor| Gmres::default().root(a, |x: &Tensor, a| Foreign.apply(x) - a, |a| a / 2.0 + 1e-9).sum();
    assert_close(&grad(half).call(&tensor![1.0, 0.0]), &tensor![0.5, 0.5]);
}

/// A penalty holds both ends at 1, and is all that the norm of the residual sees.
#[test]
fn a_krylov_solver_does_not_stop_when_only_its_largest_equations_hold() {
    let cases = [(1e12, DType::F64, 1e-7), (1e30, DType::F64, 1e-7), (1e6, DType::F64, 1e-7), (1e6, DType::F32, 3e-3)];
    for (weight, dtype, tolerance) in cases {
        let penalty = Tensor::zeros([48], dtype).pad([1, 1], weight);
        for solve in SOLVES {
            let f = |b: &Tensor| solve(&|u| stiffness(u, 0.0) + &penalty * u, b);
            for u in [f(&penalty), jit(f).call(&penalty)] {
                assert_relative_eq!(u, penalty.ones_like(), epsilon = tolerance + 2.0 / weight);
            }
        }
    }
}

/// x = a / c, so the slope of the sum of log x is 2 / a.
#[test]
fn a_root_whose_unknowns_have_different_units_has_its_slope() {
    let (c, two) = (tensor![1e-6, 1e6], Tensor::scalar(2.0));
    for root in ROOTS {
        assert_slope(|a| root(a, &|x, a| x * &c - a, &|a| a / &c).log().sum(), &two, 1.0, 1e-6);
        let k = tensor![1.0, 3.0];
        assert_slope(|a| root(a, &|x, a| &k * x - a / &c, &|a| a / &c / &k).log().sum(), &two, 1.0, 1e-6);
    }
}

#[test]
fn a_solution_that_decays_below_every_scale_is_found() {
    for (dtype, tolerance) in [(DType::F64, 1e-9), (DType::F32, 1e-4)] {
        let bell = (-Tensor::linspace(-30.0, 30.0, 301).square()).exp().to_dtype(dtype);
        let heat = |u: &Tensor| u + stiffness(u, 0.0);
        for solve in SOLVES {
            assert_relative_eq!(heat(&solve(&heat, &bell)), bell, epsilon = tolerance);
        }
    }
}

#[test]
fn a_covariance_is_solved_in_both_precisions() {
    let points = Tensor::linspace(0.0, 5.0, 100);
    let covariance = (-(points.unsqueeze(1) - &points).square()).exp() + 1e-2 * Tensor::eye(100, DType::F64);
    let exact = covariance.solve(&points.sin());
    for (dtype, tolerance) in [(DType::F64, 1e-6), (DType::F32, 1e-2)] {
        let (covariance, b) = (covariance.to_dtype(dtype), points.sin().to_dtype(dtype));
        for solve in SOLVES {
            assert_relative_eq!(solve(&|x| covariance.matmul(x), &b), exact.to_dtype(dtype), epsilon = tolerance);
        }
    }
}

#[test]
fn a_solve_with_an_operator_that_is_not_linear_is_loud() {
    let cases: [(Map, Tensor); 5] = [
        (&|x| 2.0 * x + 1.0, tensor![5.0, 7.0]),
        (&|x| 2.0 * x + 1.0, tensor![0.0, 0.0]),
        (&|u| stiffness(u, 1.0), Tensor::ones([9], DType::F64)),
        (&|x| x + x.pow(3), tensor![5.0_f32, 7.0]),
        (&|u| stiffness(u, 0.0) + 1e-3 * u.square(), Tensor::full([30], 0.01)),
    ];
    for (operator, b) in cases {
        for solve in SOLVES {
            assert!(catch(|| solve(operator, &b)).is_err());
            let compiled = catch(|| jit(|b: &Tensor| solve(operator, b)).call(&b));
            assert!(compiled.is_err() || compiled.is_ok_and(|x| x.isnan().all().item()));
        }
    }
    assert_raises(ErrorKind::Value, &["not linear"], || Dense::default().solve(|x: &Tensor| x + 1.0, &tensor![5.0]));
}

#[test]
fn a_masked_root_with_a_singular_slope_contributes_nothing() {
    let a = tensor![0.0, 4.0];
    for root in ROOTS {
        for size in [1, 20] {
            let sqrt = |a: &Tensor| root(a, &|x, a| x.square() - a, &|a| a.sqrt().expand([size])).mean();
            let f = |a: &Tensor| a.gt(0.0).if_else(sqrt(a), 0.0);
            for slopes in [vmap(grad(f)).call(&a), vmap(jacfwd(f)).call(&a), jit(vmap(grad(f))).call(&a)] {
                assert_close(&slopes, &tensor![0.0, 0.25]);
            }
            assert_close(&grad(|a: &Tensor| vmap(f).call(a).sum()).call(&a), &tensor![0.0, 0.25]);
            assert_close(&vmap(hessian(f)).call(&a), &tensor![0.0, -0.031_25]);
            assert_close(&vmap(grad(grad(f))).call(&a), &tensor![0.0, -0.031_25]);
            assert!(jacfwd(sqrt).call(&a.at(0)).isnan().item::<bool>());
            assert!(catch(|| grad(sqrt).call(&a.at(0)).item()).map_or(true, f64::is_nan));
        }
    }
}

#[test]
fn the_search_for_a_nan_finds_that_of_an_unconverged_root_and_no_other() {
    let four = Tensor::scalar(4.0);
    for root in ROOTS {
        let sqrt = |error: f64| move |a: &Tensor| root(a, &|x, a| x.square() - a, &|a| a.sqrt() * (1.0 + error));
        let error = catch(|| with_mode(NanCheck, || grad(sqrt(1e-3)).call(&four))).unwrap_err();
        assert!(error.to_string().contains("the check of a solver's answer"), "{error}");
        assert!(catch(|| with_mode(NanCheck, || jit(jacfwd(sqrt(1e-3))).call(&four))).is_err());
        assert_close(&with_mode(NanCheck, || grad(sqrt(1e-12)).call(&four)), &Tensor::scalar(0.25));
    }
}

/// The flows along a rod that is insulated at both ends.
fn insulated(conductances: &Tensor, u: &Tensor) -> Tensor {
    -(conductances * u.diff(0)).pad([1, 1], 0.0).diff(0)
}

#[test]
fn a_singular_system_that_has_solutions_has_the_derivatives_of_the_shortest() -> Result<()> {
    type Rod = (Tensor, Tensor);
    let source = Tensor::linspace(0.0, 3.0, 40).sin();
    let rod = (Tensor::linspace(1.0, 2.0, 39), &source - source.mean());
    let by_cg = |(k, b): &Rod| Cg::default().solve(|u: &Tensor| insulated(k, u), b);
    let pinned = |(k, b): &Rod| Dense::default().solve(|u: &Tensor| insulated(k, u) + u.mean(), &(b - b.mean()));
    let losses: [Map; 3] = [&|u| u.at(0), &|u| (u / 50.0 - 1.0).square().sum(), &Tensor::sum];
    for loss in losses {
        let (f, expected) = (|rod: &Rod| loss(&by_cg(rod)), grad(|rod: &Rod| loss(&pinned(rod))).call(&rod).ravel());
        assert_relative_eq!(grad(f).call(&rod).ravel(), expected, epsilon = 1e-6);
        assert_relative_eq!(jit(grad(f)).call(&rod).ravel(), expected, epsilon = 1e-6);
        let single = rod.map_leaves(|leaf| leaf.to_dtype(DType::F32));
        assert_relative_eq!(grad(f).call(&single).ravel().to_dtype(DType::F64), expected, epsilon = 2e-2);
    }
    let direction = rod.map_leaves(Tensor::cos);
    let curvature = |solve: &dyn Fn(&Rod) -> Tensor| {
        let slope = |rod: &Rod| grad(|rod: &Rod| solve(rod).at(0).square()).call(rod);
        jvp(slope, &rod, &direction).1.ravel()
    };
    assert_relative_eq!(curvature(&by_cg), curvature(&pinned), epsilon = 1e-4, max_relative = 1e-6);

    let first = |k: &Tensor| by_cg(&(k.clone(), rod.1.clone())).at(0);
    let saved = Graph::from_bytes(&trace(grad(first)).call(&rod.0).to_bytes()?)?;
    assert_close(&saved.run(std::slice::from_ref(&rod.0))?[0], &grad(first).call(&rod.0));
    Ok(())
}

#[test]
fn the_gradient_of_the_shortest_solution_follows_a_null_space_that_turns() {
    // The shortest x with v (v · x) = v is v / |v|².
    let by_cg = |v: &Tensor| Cg::default().solve(|x: &Tensor| v * v.dot(x), v).at(0);
    let v = tensor![1.0, 2.0, -0.5];
    assert_close(&grad(by_cg).call(&v), &grad(|v: &Tensor| v.at(0) / v.dot(v)).call(&v));
}

#[test]
fn a_system_without_solutions_is_an_error_that_names_the_solve() {
    let (k, b) = (Tensor::ones([9], DType::F64), Tensor::linspace(0.0, 1.0, 10));
    let solve = |b: &Tensor| Cg::default().solve(|u: &Tensor| insulated(&k, u), b);
    for error in [catch(|| solve(&b)), catch(|| jit(solve).call(&b))].map(Result::unwrap_err) {
        assert!(error.to_string().starts_with("iterative solve: the solver did not converge"), "{error}");
    }
    // The user's solver may have chosen any of the roots, so one entry has no derivative.
    let first = |b: &Tensor| Cg::default().root(b, |u: &Tensor, b| insulated(&k, u) - b, solve).at(0);
    assert_eq!(catch(|| grad(first).call(&(&b - 0.5))).unwrap_err().kind(), ErrorKind::Linalg);
}

#[test]
fn the_slope_of_an_unconverged_root_is_right_or_loud() {
    let square_root = |steps: usize| {
        let newton = move |a: &Tensor| for_loop(steps, a, |_, x| (x + a / x) / 2.0);
        grad(move |a: &Tensor| implicit::root(a, |x: &Tensor, a| x.square() - a, newton))
    };
    let a = Tensor::scalar(400.0);
    assert_close(&square_root(20).call(&a), &Tensor::scalar(0.025));
    // Two steps reach 101, and the root is 20.
    assert_right_or_loud(|| square_root(2).call(&a), 0.025);
}

#[test]
fn a_root_is_checked_whatever_the_solver_the_mode_and_the_scale_of_its_equation() {
    use implicit::{Dense, Gmres};
    for (scale, dtype) in [(1e-12, DType::F64), (1e12, DType::F64), (1.0, DType::F32)] {
        let residual = |x: &Tensor, a: &Tensor| (x.square() - a) * scale;
        let newton = |a: &Tensor| for_loop(5, a, |_, x| (x + a / x) / 2.0);
        let dense = |a: &Tensor| implicit::root(a, residual, newton);
        let matrix_free = |a: &Tensor| Gmres::default().root(a, residual, newton);
        let a = tensor![4.0, 400.0].to_dtype(dtype);
        for f in [&dense as &dyn Fn(&Tensor) -> Tensor, &matrix_free] {
            for slopes in [vmap(grad(f)).call(&a), vmap(jacfwd(f)).call(&a), jit(vmap(grad(f))).call(&a)] {
                assert_relative(&slopes.at(0), &[0.25], 1e-5);
                assert!(slopes.at(1).isnan().item::<bool>());
            }
        }
        let unchecked = |a: &Tensor| Dense::default().residual_tolerance(INF).root(a, residual, newton);
        let lenient = |a: &Tensor| Gmres::default().residual_tolerance(0.5).root(a, residual, newton);
        let expected = (0.5 / newton(&a)).to_vec();
        assert_relative(&vmap(grad(unchecked)).call(&a), &expected, 1e-5);
        assert_relative(&vmap(grad(lenient)).call(&a), &expected, 1e-5);
    }
}

#[test]
fn a_failed_root_that_is_masked_out_contributes_nothing() {
    let root_or_zero = |a: &Tensor| {
        let x = implicit::root(a, |x: &Tensor, a| x.square() - a, Tensor::sqrt);
        x.isnan().if_else(0.0, x)
    };
    assert_gradient(root_or_zero, &Tensor::scalar(-1.0), &Tensor::scalar(0.0));
    assert_gradient(|a| vmap(root_or_zero).call(a).sum(), &tensor![4.0, -1.0], &tensor![0.25, 0.0]);
}
