//! Sparsity that is found and not declared, and sparse matrices.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use approx::{assert_relative_eq, relative_eq};
use gradstack::random::{self, Key};
use gradstack::sparse::Matrix;
use gradstack::{Backend, Context, Conv, ErrorKind, Graph, Result, Setup, callback, prelude::*};
use gradstack::{scan_reverse, sparse_hessian, sparse_jacobian};
use quickcheck::{Gen, QuickCheck, TestResult};

use crate::common::{assert_close, assert_raises};
use crate::transforms::programs::Program;

/// Bratu's equation u'' + λ exp(u) = 0 on (0, 1), with u = 0 at both ends.
fn bratu(u: &Tensor, lambda: &Tensor) -> Tensor {
    let (padded, h) = (u.pad([1, 1], 0.0), 1.0 / (u.shape()[0] + 1) as f64);
    padded.slice(s![2..]) - 2.0 * u + padded.slice(s![..-2]) + h * h * lambda * u.exp()
}

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F64)
}

fn flattened(jacobian: Tensor, x: &Tensor) -> Tensor {
    jacobian.reshape([-1, x.shape().iter().product::<usize>() as isize])
}

/// The Jacobian is right, and has no entry that is 0 at an ordinary point. Gives the number of products.
#[track_caller]
fn exact(shape: &[usize], f: impl Fn(&Tensor) -> Tensor) -> usize {
    let x = normal(1, shape);
    let (sparse, dense) = (sparse_jacobian(&f), flattened(jacfwd(&f).call(&x), &x));
    assert_close(&sparse.call(&x).to_dense(), &dense);
    assert_eq!(sparse.call(&x).nnz() as i64, dense.not_equal(0.0).sum().item::<i64>());
    sparse.products(&(x,))
}

/// As `exact`, for the Hessian.
#[track_caller]
fn exact_hessian(size: usize, f: impl Fn(&Tensor) -> Tensor) -> usize {
    let x = normal(1, &[size]);
    let (sparse, dense) = (sparse_hessian(&f), hessian(&f).call(&x));
    let found = sparse.call(&x);
    assert_close(&found.to_dense(), &dense);
    assert_eq!((found.nnz() as i64, &found), (dense.not_equal(0.0).sum().item::<i64>(), &found.t()));
    sparse.products(&(x,))
}

#[test]
fn the_pattern_is_seen_through_complex_numbers_and_their_constants() {
    let (re, im) = (tensor![0.0, 1.0, 0.0, 0.5], tensor![0.0, 0.0, 2.0, -1.5]);
    for shift in 0..4 {
        let factors = Tensor::complex(&re, &im).roll(shift, 0);
        assert_eq!(exact(&[4], |x| (Tensor::complex(x, &x.sin()) * &factors).real()), 1);
        assert_eq!(exact(&[4], |x| (Tensor::complex(x, &x.roll(1, 0)).exp() * &factors).imag()), 2);
    }
    let one_part_repeats = Tensor::complex(&re.zeros_like(), &im);
    assert_eq!(exact(&[4], |x| (x * &one_part_repeats).imag()), 1);
}

#[test]
fn a_stencil_needs_three_products_whatever_its_length() {
    let (u, lambda) = (Tensor::linspace(0.0, 1.0, 40), Tensor::scalar(1.0));
    let jacobian = sparse_jacobian(bratu).call(&u, &lambda);
    assert_eq!((jacobian.shape(), jacobian.nnz()), ([40, 40], 118));
    assert_close(&jacobian.to_dense(), &jacfwd(bratu).call(&u, &lambda));
    assert_eq!(sparse_jacobian(bratu).products(&(u, lambda)), 3);
}

#[test]
fn newton_solves_for_a_hundred_thousand_unknowns() {
    let newton = jit(|u: &Tensor, lambda: &Tensor| u - sparse_jacobian(bratu).call(u, lambda).solve(&bratu(u, lambda)));
    let u = (0..6).fold(Tensor::zeros([99_999], DType::F64), |u, _| newton.call(&u, &Tensor::scalar(1.0)));
    assert!((u.amax().item::<f64>() - 0.140_539_2).abs() < 1e-6);
}

#[test]
fn a_pattern_holds_at_every_point_and_on_every_branch() {
    let f = |x: &Tensor| cond(&x.at(0).gt(0.0), || x * x.roll(1, 0), || x.flip(0).relu());
    let sparse = jit(|x: &Tensor| sparse_jacobian(f).call(x).to_dense());
    for x in [Tensor::zeros([9], DType::F64), Tensor::linspace(1.0, 2.0, 9), Tensor::linspace(-1.0, 2.0, 9)] {
        assert_close(&sparse.call(&x), &jacfwd(f).call(&x));
    }
}

#[test]
fn a_sparse_hessian_is_mapped_and_differentiated() {
    let rosenbrock = |x: &Tensor| {
        let (a, b) = (x.slice(s![..-1]), x.slice(s![1..]));
        (100.0 * (b - a.square()).square() + (1.0 - a).square()).sum()
    };
    let xs = Tensor::linspace(1.0, 1.1, 60).reshape([3, 20]);
    assert_eq!(sparse_hessian(rosenbrock).call(&xs.at(0)).nnz(), 58);
    let sparse = |x: &Tensor| sparse_hessian(rosenbrock).call(x).solve(&x.sin()).sum();
    let dense = |x: &Tensor| hessian(rosenbrock).call(x).solve(&x.sin()).sum();
    assert_close(&vmap(grad(sparse)).call(&xs), &vmap(grad(dense)).call(&xs));
}

#[test]
fn it_sees_through_views_indices_and_constants() {
    let five_points = |u: &Tensor| {
        let p = u.pad([1, 1, 1, 1], 0.0);
        p.slice(s![2.., 1..-1]) + p.slice(s![..-2, 1..-1]) + p.slice(s![1..-1, 2..]) + p.slice(s![1..-1, ..-2])
            - u.exp()
    };
    assert_eq!(exact(&[9, 12], five_points), 5);
    let kernel = tensor![[0.0, 1.0, 0.0], [1.0, -4.0, 1.0], [0.0, 1.0, 0.0]].reshape([1, 1, 3, 3]);
    assert_eq!(exact(&[1, 1, 8, 8], |u| u.conv2d(&kernel, None, Conv::default().padding([1, 1]))), 5);
    assert_eq!(exact(&[12], |x| x.unfold(0, 3, 2).prod_dim(1)), 2);
    assert_eq!(exact(&[4, 4], |x| x.t().diagonal_at(1, 0, 1).sin().diag_embed()), 1);

    let edges = tensor![[0_i64, 1, 2, 5, 5], [1, 2, 0, 3, 4]];
    exact(&[6, 2], |x| {
        let flow = (x.index_select(0, &edges.at(0)) - x.index_select(0, &edges.at(1))).tanh();
        x.zeros_like().index_add(0, &edges.at(0), &flow).index_add(0, &edges.at(1), &-flow)
    });
    exact(&[5], |x| x.scatter(0, &tensor![1_i64, 1], &x.slice(s![3..]).exp()));

    let band = normal(2, &[10, 10]).triu(-1).tril(1);
    assert_eq!(exact(&[10], |x| band.matmul(&x.sin())), 3);
    assert_eq!(exact(&[10], |x| (&band * x.outer(x).sin()).sum_dim(0)), 3);
    assert_eq!(exact(&[10], |x| x.outer(x).tril(0).triu(-1).sum_dim(1)), 2);
    assert_eq!(exact(&[10], |x| x * x.detach().sum() + x.flip(0).floor()), 1);
    assert_eq!(exact(&[40], |x| x.cumsum(0)), 40);
}

#[test]
fn what_it_cannot_see_is_dense_within_its_batch() {
    assert_eq!(exact(&[5, 3, 3], |a| a.inv()), 9);
    assert_eq!(exact(&[5, 3, 3], |a| a.matrix_exp()), 9);
    assert_eq!(exact(&[5, 40], |x| x.softmax(1)), 40);
    let a = normal(2, &[3, 3]);
    assert_eq!(exact(&[3, 6], |b| a.solve(b)), 3);
    assert_eq!(sparse_jacobian(|x: &Tensor| x.sort(1, false).0).call(&normal(1, &[5, 4])).nnz(), 5 * 16);
}

#[test]
fn an_argument_may_be_anything_and_a_pattern_is_found_once() {
    let f = |x: &Tensor, index: &Tensor, scale: &Tensor| x.index_select(0, index) * scale * tensor![1.0, 1.0];
    let (sparse, x) = (sparse_jacobian(f), normal(1, &[3]));
    let first = sparse.call(&x, &tensor![0_i64, 0], &tensor![0.0, 0.0]);
    assert_eq!(first.nnz(), 6);
    let later = sparse.call(&x, &tensor![2_i64, 1], &tensor![2.0, 3.0]);
    assert_eq!(later.to_dense(), tensor![[0.0, 0.0, 2.0], [0.0, 3.0, 0.0]]);
    assert!(std::ptr::eq(first.rows(), later.rows()), "the two do not share a pattern");
    assert_eq!(sparse.call(&normal(1, &[4]), &tensor![2_i64, 1], &tensor![2.0, 3.0]).shape(), [2, 4]);
    assert_eq!(sparse.wrt(Arg::<2>).call(&x, &tensor![2_i64, 1], &tensor![2.0, 3.0]).shape(), [2, 2]);

    let by_captured = |a: &Tensor| sparse_jacobian(|x: &Tensor| a.matmul(x)).call(&x).to_dense().sum();
    assert_eq!(grad(by_captured).call(&Tensor::zeros([2, 3], DType::F64)), Tensor::ones([2, 3], DType::F64));
}

#[test]
fn a_sparse_jacobian_follows_a_captured_constant_that_has_changed() {
    let (coupling, x) = (RefCell::new(Tensor::eye(2, DType::F64)), tensor![1.0, 1.0]);
    let product = |x: &Tensor| coupling.borrow().matmul(x);
    let jacobian = sparse_jacobian(product);
    let in_a_loop = sparse_jacobian(|x: &Tensor| for_loop(1, x, |_, x| product(x)));
    let hessian = sparse_hessian(|x: &Tensor| 0.5 * product(x).dot(x));
    for matrix in [Tensor::eye(2, DType::F64), tensor![[1.0, 5.0], [7.0, 1.0]], tensor![[0.0, 2.0], [0.0, 0.0]]] {
        coupling.replace(matrix.clone());
        assert_close(&jacobian.call(&x).to_dense(), &matrix);
        assert_close(&jit(|x: &Tensor| jacobian.call(x).to_dense()).call(&x), &matrix);
        assert_close(&in_a_loop.call(&x).to_dense(), &matrix);
        assert_close(&hessian.call(&x).to_dense(), &(0.5 * (&matrix + matrix.t())));
    }
}

#[test]
fn a_sparse_jacobian_follows_a_program_or_a_rule_that_has_changed() {
    let (shift, x) = (Cell::new(0), normal(1, &[5]));
    let rolled = |x: &Tensor| x.roll(shift.get(), 0).sin();
    let hooked = |x: &Tensor| {
        let (y, shift) = (x.sin(), shift.get());
        let _hook = y.register_hook(move |g| Some(g.roll(shift, 0)));
        y.pow(3).sum()
    };
    let (jacobian, curvature) = (sparse_jacobian(rolled), sparse_hessian(hooked));
    for by in [0, 2, 1] {
        shift.set(by);
        assert_close(&jacobian.call(&x).to_dense(), &jacfwd(rolled).call(&x));
        assert_close(&curvature.call(&x).to_dense(), &hessian(hooked).call(&x));
    }
}

/// A dense row meets a dense column, so both modes are used.
#[test]
fn all_entries_of_a_sparse_jacobian_belong_to_one_random_draw_or_one_callback() {
    let (x, next) = (Tensor::ones([40], DType::F64), Arc::new(AtomicUsize::new(2)));
    let reading = || {
        let next = next.clone();
        callback(&(), &Tensor::scalar(0.0), move |()| Ok(Tensor::scalar(next.fetch_add(1, Relaxed) as f64)))
    };
    for noise in [&(|| random::randn([40], DType::F64)) as &dyn Fn() -> Tensor, &reading] {
        let noisy = |x: &Tensor| {
            let scaled = x * noise();
            (&scaled * x.at(0), scaled.sum())
        };
        let dense = |x: &Tensor| sparse_jacobian(noisy).call(x).to_dense();
        for jacobian in [dense(&x), jit(dense).call(&x)] {
            assert_eq!(jacobian.at(7).at(7), jacobian.at(40).at(7));
        }
    }
}

#[test]
fn it_follows_loops() {
    let step = |x: &Tensor| (x + 0.3 * x.roll(1, 0)).sin();
    assert_eq!(exact(&[12], |x| for_loop(3, x, |_, x| step(x))), 4);
    assert_eq!(
        exact(&[12], |x| while_loop(&(Tensor::scalar(0_i64), x.clone()), |s| s.0.lt(2), |s| (&s.0 + 1, step(&s.1))).1),
        3
    );
    assert_eq!(exact(&[6, 2], |x| for_loop(5000, x, |i, x| x + 1e-4 * (x.flip(1) + 1e-4 * i).cos())), 2);
    assert_eq!(exact(&[40], |x| for_loop(35, x, |_, x| x + x.pad([1, -1], 0.0))), 36);
    assert_eq!(exact(&[40], |x| scan_reverse(&Tensor::scalar(0.0), x, |last, x| (x.clone(), last * x.sin())).1), 2);
    let assemble = |x: &Tensor, i: &Tensor, sums: &Tensor| sums.index_add(0, &(i + 1), &x.index_select(0, i).exp());
    assert_eq!(exact(&[40], |x| for_loop(39, x, |i, sums| assemble(x, i, sums))), 2);

    let grow = |x: &Tensor| while_loop(x, |y| y.square().sum().lt(1e3), |y| 1.5 * y + y.roll(1, 0).sin());
    assert_eq!(exact(&[7, 3], |x| vmap(grow).call(x)), 3);
    let found = sparse_hessian(|x: &Tensor| vmap(grow).call(x).sin().sum());
    let x = normal(1, &[7, 3]);
    assert_close(
        &found.call(&x).to_dense(),
        &flattened(hessian(|x: &Tensor| vmap(grow).call(x).sin().sum()).call(&x), &x),
    );
    assert_eq!(found.call(&x).nnz(), 7 * 9);
}

/// The identity, whose rules say that it rolls. `FORWARD` tells which rule it has.
struct Rolls<const FORWARD: bool>;

macro_rules! rolls {
    ($forward:literal $rule:ident $shift:literal) => {
        impl Function for Rolls<$forward> {
            type Input = Tensor;
            type Output = Tensor;
            type Saved = ();
            const GENERATE_VMAP_RULE: bool = true;

            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                Ok(callback(x, x, |x| Ok(x.clone())))
            }
            fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
            fn $rule(&self, _: &Context<()>, t: &Tensor) -> Result<Tensor> {
                Ok(t.roll($shift, 0))
            }
        }
    };
}
rolls!(true jvp 1);
rolls!(false backward -1);

#[test]
fn a_custom_function_has_the_pattern_of_whichever_rule_it_has() {
    assert_eq!(exact(&[8], |x| Rolls::<true>.apply(x).sin()), 1);
    assert_eq!(exact(&[8], |x| Rolls::<true>.apply(x).sum()), 8);
    let (backward_only, x) = (|x: &Tensor| Rolls::<false>.apply(x).sin(), normal(1, &[8]));
    let found = sparse_jacobian(backward_only).call(&x);
    assert_eq!(found.nnz(), 8);
    assert_close(&found.to_dense(), &jacrev(backward_only).call(&x));

    let opaque = |x: &Tensor| callback(x, x, |x| Ok(x.clone()));
    assert_raises(ErrorKind::MissingRule, &["callback"], || sparse_jacobian(opaque).call(&x));
}

#[test]
fn a_hook_can_make_a_hessian_asymmetric() {
    let f = |x: &Tensor| {
        let y = x.sin();
        let _hook = y.register_hook(|g| Some(g.roll(1, 0) + 2.0 * g.roll(-1, 0)));
        y.pow(3).sum()
    };
    let x = normal(1, &[7]);
    assert_close(&sparse_hessian(f).call(&x).to_dense(), &hessian(f).call(&x));
}

#[test]
fn it_takes_the_mode_that_needs_fewer_products() {
    let with_row = |x: &Tensor| Tensor::cat(&[x.sin(), x.square().sum().unsqueeze(0)], 0);
    assert_eq!(exact(&[50], with_row), 2);
    assert_eq!(exact(&[50], |x| x.sin() * x.at(0)), 2);
    assert_eq!(exact(&[50], |x| with_row(x) * x.at(0)), 3);
    assert_eq!(exact(&[70], |x| x.softmax(0)), 70);
    assert_eq!(exact(&[2, 70], |x| x.softmax(1)), 70);
    let fake = Tensor::fake([20_000], DType::F64);
    assert_eq!(sparse_jacobian(|x: &Tensor| (x.sin() - x.mean()).square().sum()).products(&(fake,)), 1);
}

#[test]
fn a_hessian_uses_its_symmetry() {
    assert_eq!(exact_hessian(50, |x| (x.at(0) * x).sin().sum()), 2);
    assert_eq!(exact_hessian(50, |x| (x.at(7) * x.diff(0)).cos().sum()), 4);
    assert_eq!(exact_hessian(10, |x| x.slice(s![..4]).exp().sum() + x.sum()), 1);
    assert_eq!(exact_hessian(10, |x| x.sum().sin()), 10);
    assert_eq!(exact_hessian(10, Tensor::sum), 0);
    let band = normal(2, &[10, 10]).triu(1).tril(2);
    exact_hessian(10, |x| (&band * (x.unsqueeze(1) - x).square().cos()).sum());
    for seed in 0..20 {
        let ends = (Key::new(seed).uniform([2, 45], DType::F64).square() * 30.0).to_dtype(DType::I64);
        exact_hessian(30, |x| (x.index_select(0, &ends.at(0)) * x.index_select(0, &ends.at(1))).sin().sum());
    }
}

#[test]
fn trees_are_laid_out_as_ravel_does() {
    #[derive(Tree)]
    struct State {
        speed: Tensor,
        #[tree(frozen)]
        mass: Tensor,
        place: Tensor,
    }
    let state = State { speed: tensor![1.0_f32, 2.0], mass: tensor![3.0], place: tensor![4.0] };
    let f = |s: &State, k: &Tensor| (s.speed.square(), Aux(k.clone()), s.speed.gt(0.0).sum(), &s.place * &s.mass * k);
    let expected = tensor![
        [2.0, 0.0, 0.0, 0.0, 0.0],
        [0.0, 4.0, 0.0, 0.0, 0.0],
        [0.0, 0.0, 0.0, 0.0, 0.0],
        [0.0, 0.0, 0.0, 15.0, 12.0]
    ];
    assert_eq!(sparse_jacobian(f).wrt(All).call(&state, &Tensor::scalar(5.0)).to_dense(), expected);

    let energy = |s: &State| (&s.mass * s.place.square()).sum() + s.speed.square().sum().to_dtype(DType::F64);
    assert_eq!(sparse_hessian(energy).call(&state).to_dense(), tensor![2.0, 2.0, 0.0, 6.0].diag());
    assert_eq!(sparse_jacobian(Tensor::square).call(&state.speed).values(), &tensor![2.0_f32, 4.0]);
    let empty = Tensor::zeros([0], DType::F64);
    assert_eq!(sparse_jacobian(Tensor::sin).call(&empty).solve(&empty), empty);
    assert_eq!(sparse_jacobian(Tensor::sum).call(&empty).to_dense().shape(), [1, 0]);
}

#[test]
fn an_infinite_slope_stays_in_its_own_column() {
    let f = |x: &Tensor| x.sqrt() + x.roll(1, 0);
    let x = tensor![0.0, 1.0, 4.0, 0.0];
    assert_close(&sparse_jacobian(f).call(&x).to_dense(), &jacfwd(f).call(&x));
    assert_close(&jit(sparse_jacobian(f)).call(&x).to_dense(), &jacfwd(f).call(&x));
}

#[test]
fn a_sparse_derivative_is_saved_in_a_graph() {
    let (u, lambda) = (normal(1, &[9]), Tensor::scalar(2.0));
    let bytes = trace(sparse_jacobian(bratu)).call(&u, &lambda).to_bytes().unwrap();
    let values = Graph::from_bytes(&bytes).unwrap().run(&[-&u, lambda.clone()]).unwrap();
    assert_eq!(values, sparse_jacobian(bratu).call(&-u, &lambda).leaves());
}

#[test]
fn misuse_is_named() {
    let x = normal(1, &[3]);
    assert_raises(ErrorKind::DType, &["sparse_jacobian", "i64"], || sparse_jacobian(Tensor::abs).call(&tensor![1]));
    assert_raises(ErrorKind::Transform, &["sparse_hessian", "scalar"], || sparse_hessian(Tensor::sin).call(&x));
    assert_raises(ErrorKind::Transform, &["traced"], || {
        sparse_jacobian(|x: &Tensor| x * x.at(0).item::<f64>()).call(&x)
    });
    let large = (Tensor::fake([20_000], DType::F64),);
    assert_raises(ErrorKind::Shape, &["not sparse"], || {
        sparse_jacobian(|x: &Tensor| x.mean().expand(x.shape())).products(&large)
    });

    assert_raises(ErrorKind::Index, &["(2, 0)"], || Matrix::from_triplets([2, 2], &[2], &[0], &tensor![1.0]));
    assert_raises(ErrorKind::Shape, &["2 columns"], || Matrix::from_triplets([2, 2], &[1], &[0, 1], &tensor![1.0]));
    let wide = Matrix::from_triplets([2, 3], &[1], &[0], &tensor![1.0]);
    assert_raises(ErrorKind::Shape, &["not square"], || wide.solve(&x));
    assert_raises(ErrorKind::Shape, &["2 rows"], || wide.t().matmul(&x));
    assert_raises(ErrorKind::Shape, &["differ"], || &wide + wide.t());
    assert_raises(ErrorKind::Shape, &["1 entries"], || wide.with_values(&x));
    assert_raises(ErrorKind::DType, &["differ"], || Matrix::from_diagonal(&x).solve(&x.to_dtype(DType::F32)));
    let graph = trace(|x: &Tensor| Matrix::from_diagonal(x).solve(x)).call(&x);
    assert!(graph.to_bytes().is_err_and(|error| error.to_string().contains("sparse_solve")));
}

const ROWS: [usize; 9] = [3, 0, 0, 1, 1, 2, 2, 3, 0];
const COLUMNS: [usize; 9] = [3, 1, 0, 2, 1, 3, 0, 1, 1];

fn example(values: &Tensor) -> Matrix {
    Matrix::from_triplets([4, 4], &ROWS, &COLUMNS, values)
}

#[test]
fn a_matrix_does_what_its_dense_form_does() {
    let (a, x) = (example(&normal(1, &[9])), normal(2, &[4, 2]));
    let (dense, b) = (a.to_dense(), Matrix::from_diagonal(&x.select(1, 0)));
    assert_close(&dense.flatten(0, 1).index_select(0, &(a.rows() * 4 + a.columns())), a.values());
    assert_close(&a.matmul(&x), &dense.matmul(&x));
    assert_close(&a.t().matmul_sparse(&a).to_dense(), &dense.t().matmul(&dense));
    assert_close(&(2.0 * &b - &a * x.sum() + -a.t()).to_dense(), &(2.0 * b.to_dense() - &dense * x.sum() - dense.t()));
    assert_close(&a.diagonal(), &dense.diagonal());
    assert_close(&a.solve(&x), &dense.solve(&x));
    let in_faer = a.to_faer::<f64>().to_dense();
    assert!((0..16).all(|at| in_faer[(at / 4, at % 4)] == dense.at(at / 4).at(at % 4).item::<f64>()));

    let batch = vmap(example).call(&normal(1, &[2, 9]));
    assert_close(&batch.t().to_dense(), &vmap(|a: &Matrix| a.to_dense().t()).call(&batch));
    assert_raises(ErrorKind::Shape, &["vmap"], || batch.solve(&x));
    let single = a.map_leaves(|values| values.to_dtype(DType::F32)).solve(&x.to_dtype(DType::F32));
    assert_relative_eq!(single.to_dtype(DType::F64), dense.solve(&x), max_relative = 1e-3);
}

#[test]
fn products_are_right_for_even_ragged_and_lopsided_rows() {
    let lengths: [fn(usize) -> usize; 3] = [|_| 3, |row| 2 + row % 2, |row| if row == 1 { 30 } else { row % 2 }];
    for length in lengths {
        let places = (0..30).flat_map(|row| (0..length(row)).map(move |at| (row, (7 * at + row) % 30)));
        let (rows, columns): (Vec<_>, Vec<_>) = places.unzip();
        let a = Matrix::from_triplets([30, 30], &rows, &columns, &normal(1, &[rows.len()]));
        let (dense, x) = (a.to_dense(), normal(2, &[30, 4]));
        assert_close(&a.matmul(&x), &dense.matmul(&x));
        assert_close(&jacrev(|x: &Tensor| a.matmul(x)).call(&x.select(1, 0)), &dense);
        // A NaN reaches only the rows that have an entry in its column.
        let poisoned = a.matmul(&Tensor::arange(0..30).equal(2).if_else(f64::NAN, 1.0));
        assert_eq!(poisoned.isnan(), dense.select(1, 2).not_equal(0.0));
        for other in [a.clone(), a.with_values(&a.values().cos()), a.t(), a.clone()] {
            assert_close(&a.matmul_sparse(&other).to_dense(), &dense.matmul(&other.to_dense()));
        }
    }
}

#[test]
fn a_solve_works_under_every_transform() {
    type Solver<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Tensor;
    let (values, b) = (normal(1, &[3, 9]), normal(2, &[3, 4]));
    let under_each = |f: Solver| {
        let loss = |x: &Tensor| f(&x.slice(s![..9]), &x.slice(s![9..])).sin().sum();
        let x = Tensor::cat(&[values.at(0), b.at(0)], 0);
        let looped = |v: &Tensor, b: &Tensor| for_loop(70, b, |_, b| b + 1e-3 * f(v, b).tanh());
        let branched = |v: &Tensor, b: &Tensor| cond(&v.at(0).gt(0.0), || f(v, b), || b.clone());
        let mut results = vec![
            hessian(loss).call(&x),
            jacrev(jacrev(loss)).call(&x),
            jacrev(jacfwd(loss)).call(&x),
            linearize(loss, &x).1.call(&x),
            grad(checkpoint(functionalize(loss))).call(&x),
            vmap(f).in_dims((0, None)).call(&values, &b.at(0)),
            vmap(vmap(f).in_dims((0, None))).in_dims((None, 0)).call(&values, &b),
            jit(vmap(branched)).call(&(&values * tensor![[1.0], [0.0], [-1.0]]), &b),
            jacrev(looped).call(&values.at(0), &b.at(0)),
            sparse_hessian(loss).call(&x).to_dense(),
        ];
        results.extend(Backend::available().iter().map(|&backend| jit(hessian(loss)).backend(backend).call(&x)));
        results
    };
    let shifted = |a: Matrix| a + Matrix::from_diagonal(&Tensor::full([4], 0.5));
    let general = |v: &Tensor| shifted(example(v));
    let negative_definite = |v: &Tensor| -shifted(example(v).t().matmul_sparse(&example(v)));
    let indefinite = |v: &Tensor| shifted(example(&v.abs()) + example(&v.abs()).t());
    for matrix in [&general as &dyn Fn(&Tensor) -> Matrix, &negative_definite, &indefinite] {
        let dense = under_each(&|v, b| matrix(v).to_dense().solve(b));
        for (found, expected) in under_each(&|v, b| matrix(v).solve(b)).iter().zip(&dense) {
            assert_relative_eq!(found, expected, epsilon = 1e-9, max_relative = 1e-8);
        }
    }
}

#[test]
fn a_singular_matrix_is_an_error_and_a_badly_scaled_one_is_not() {
    let full = |values: Tensor| Matrix::from_triplets([2, 2], &[0, 0, 1, 1], &[0, 1, 0, 1], &values);
    let free_grid = |side: usize| {
        let energy = |u: &Tensor| 0.3 * (u.diff(0).square().sum() + u.diff(1).square().sum());
        sparse_hessian(energy).call(&Tensor::zeros([side, side], DType::F64))
    };
    let skewed = |a: Matrix| a.with_values(&(a.values() * (a.rows() + 1)));
    let singular = [
        full(tensor![1.0, 2.0, 2.0, 4.0]),
        full(tensor![2.0, 2.0, 2.0, 2.0]),
        full(tensor![49.0, 49.0, 1.0, 1.0]),
        full(tensor![0.0, 0.0, 0.0, 0.0]),
        Matrix::from_triplets([2, 2], &[0, 1], &[0, 0], &tensor![1.0, 1.0]),
        Matrix::from_triplets([2, 2], &[0, 0], &[0, 1], &tensor![1.0, 1.0]),
        Matrix::from_triplets([2, 2], &[], &[], &Tensor::zeros([0], DType::F64)),
        free_grid(5),
        free_grid(40),
        skewed(free_grid(40)),
        skewed(free_grid(40)) * 0.0,
    ];
    for a in singular {
        let b = Tensor::zeros([a.shape()[0]], DType::F64);
        assert_raises(ErrorKind::Linalg, &["singular"], || a.solve(&b));
        assert_raises(ErrorKind::Linalg, &["singular"], || jit(|a: &Matrix, b: &Tensor| a.solve(b)).call(&a, &b));
    }
    let each = vmap(|d: &Tensor| Matrix::from_diagonal(d).solve(d));
    assert_raises(ErrorKind::Linalg, &["[1]"], || each.call(&tensor![[1.0, 2.0], [0.0, 1.0]]));

    let values = tensor![1.0, 1.0, 1.0, 1e30, 1e-200];
    let scaled = Matrix::from_triplets([3, 3], &[0, 0, 1, 1, 2], &[0, 1, 1, 2, 2], &values);
    assert_close(&scaled.solve(&tensor![3.0, 2.0, 1e-230]), &tensor![2.0, 1.0, 1e-30]);
    assert_close(&full(tensor![1.0, 1.0, 1.0, 1.0 + 2_f64.powi(-40)]).solve(&tensor![1.0, 1.0]), &tensor![1.0, 0.0]);
    assert!(full(tensor![1.0, f64::NAN, 0.0, 1.0]).solve(&tensor![1.0, 1.0]).isnan().all().item::<bool>());
}

/// The pattern holds every non-zero of the dense matrix, and the values are right.
fn agrees(sparse: &Matrix, dense: &Tensor) -> TestResult {
    let is_outside = sparse.with_values(&sparse.values().ones_like()).to_dense().equal(0.0);
    let is_lost = (is_outside & dense.not_equal(0.0)).any().item::<bool>();
    match !is_lost && relative_eq!(sparse.to_dense(), dense, epsilon = 1e-9, max_relative = 1e-8) {
        true => TestResult::passed(),
        false => TestResult::error(format!("{} is not {dense}", sparse.to_dense())),
    }
}

fn holds<T: quickcheck::Arbitrary + std::fmt::Debug>(seed: u64, cases: u64, property: fn(T) -> TestResult) {
    let cases = std::env::var("GRADSTACK_PROGRAMS").map_or(cases, |cases| cases.parse().unwrap());
    QuickCheck::new().rng(Gen::from_size_and_seed(100, seed)).tests(cases).max_tests(cases).quickcheck(property);
}

#[test]
fn the_pattern_of_a_random_nest_of_transforms_holds_every_non_zero() {
    holds(5, 200, |program: Program| {
        let f = |x: &Tensor| program.run(&x.at(0), &x.at(1));
        let sparse = sparse_jacobian(f);
        let at = |seed| Key::new(seed).uniform([2, 3], DType::F64) * 1.8 - 0.9;
        let mut results = (0..2).map(at).map(|x| agrees(&sparse.call(&x), &flattened(jacfwd(f).call(&x), &x)));
        results.find(TestResult::is_failure).unwrap_or(TestResult::passed())
    });
}
