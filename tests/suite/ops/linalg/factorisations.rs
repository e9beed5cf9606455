//! The defining properties of each factorisation, on large, graded, low-rank and structured matrices, and
//! that a matrix's results do not depend on its batch.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Triangular};

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F64)
}

fn eye(order: usize) -> Tensor {
    Tensor::eye(order, DType::F64)
}

fn matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Tensor {
    let entries = (0..rows * columns).map(|at| entry(at / columns, at % columns));
    Tensor::from_vec(entries.collect(), [rows, columns]).unwrap()
}

#[track_caller]
fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f64, what: &str) {
    let [error, size] = [&(actual - expected), expected].map(|x| x.norm().item::<f64>());
    assert!(error <= tolerance * size, "{what}: an error of {error:e} beside {size:e}");
}

/// Matrices whose values tie, cluster, vanish or span many orders of magnitude.
fn structured(rows: usize, columns: usize) -> Vec<(&'static str, Tensor)> {
    let of = |entry: &dyn Fn(usize, usize) -> f64| matrix(rows, columns, entry);
    let grade = |at: usize, count: usize| 1e-40_f64.powf(at as f64 / count as f64);
    let random = normal(1, &[rows, columns]);
    vec![
        ("checkerboard of 8", of(&|i, j| ((i / 8 + j / 8) % 2) as f64)),
        ("checkerboard of 5", of(&|i, j| ((i / 5 + j / 5) % 2) as f64)),
        ("checkerboard of 2", of(&|i, j| ((i / 2 + j / 2) % 2) as f64)),
        ("classes", of(&|i, j| f64::from(i % 7 == j % 7))),
        ("sums", of(&|i, j| ((i + j) % 6) as f64)),
        ("products", of(&|i, j| (i * j % 7) as f64)),
        ("Hilbert", of(&|i, j| 1.0 / (i + j + 1) as f64)),
        (
            "glued Wilkinson",
            of(&|i, j| match i.abs_diff(j) {
                0 => (i % 21).abs_diff(10) as f64,
                1 if i.max(j) % 21 == 0 => 1e-12,
                gap => f64::from(gap == 1),
            }),
        ),
        ("shift", of(&|i, j| f64::from(i + 1 == j))),
        ("arrow", of(&|i, j| f64::from(i == j || i * j == 0))),
        ("Kahan", of(&|i, j| 0.9_f64.powi(i as i32) * if i < j { -0.43 } else { f64::from(i == j) })),
        ("graded rows", &random * of(&|i, _| grade(i, rows))),
        ("graded upwards", &random * of(&|i, j| grade(rows - i, rows).powi(4) * grade(columns - j, columns).powi(4))),
        ("nearly rank one", random * 1e-13 + 1.0),
    ]
}

const SHAPES: [(usize, usize); 6] = [(3, 3), (20, 20), (128, 128), (161, 144), (400, 37), (9, 50)];

#[test]
fn qr_is_orthonormal_and_keeps_each_column() {
    for (name, a) in SHAPES.into_iter().flat_map(|(rows, columns)| structured(rows, columns)) {
        let (q, r) = a.qr();
        let lengths = a.abs().amax_dim(Keep(0)).maximum(f64::MIN_POSITIVE);
        assert_near(&(q.matmul(&r) / &lengths), &(&a / &lengths), 1e-13, name);
        assert_near(&q.t().matmul(&q), &eye(q.shape()[1]), 1e-13, name);
        assert!(r == r.triu(0) && r.diagonal().ge(0.0).all().item(), "{name}");
    }
}

#[test]
fn svd_is_orthonormal_and_descending() {
    for (name, a) in SHAPES.into_iter().flat_map(|(rows, columns)| structured(rows, columns)) {
        let (u, s, vh) = a.svd();
        assert_near(&(&u * &s).matmul(&vh), &a, 1e-13, name);
        assert_near(&u.t().matmul(&u), &eye(s.shape()[0]), 1e-13, name);
        assert_near(&vh.matmul(&vh.t()), &eye(s.shape()[0]), 1e-13, name);
        assert_eq!(s, s.abs().sort(0, true).0, "{name}");
    }
}

#[test]
fn eigh_is_orthonormal_and_ascending() {
    for (name, a) in [2, 3, 20, 128, 160].into_iter().flat_map(|order| structured(order, order)) {
        let (w, v) = a.eigh();
        assert_near(&(&v * &w).matmul(&v.t()), &((&a + a.t()) / 2.0), 1e-13, name);
        assert_near(&v.t().matmul(&v), &eye(w.shape()[0]), 1e-13, name);
        assert_eq!(w, w.sort(0, false).0, "{name}");
    }
}

#[test]
fn solutions_and_cholesky_factors_are_backward_stable() {
    for (name, a) in [3, 20, 70, 140].into_iter().flat_map(|order| structured(order, order)) {
        let order = a.shape()[0];
        let (a, b) = (&a + normal(3, a.shape()) * ((a.norm() + 1.0) * 1e-9), normal(2, &[order, 2]));
        let x = a.solve(&b);
        assert!(((a.matmul(&x) - b).norm() / (a.norm() * x.norm())).item::<f64>() < 1e-14, "{name}");
        let definite = a.matmul(&a.t()) + eye(order) * (a.norm_squared() * 1e-12);
        assert_near(&definite.cholesky().matmul(&definite.cholesky().t()), &definite, 1e-14, name);
    }
}

#[test]
fn a_tall_matrix_keeps_a_column_that_is_nearly_dependent() {
    // The last pivot is the length of the monic orthogonal polynomial of degree 5.
    let x = Tensor::linspace(2000.0, 2020.0, 100_000).to_vec::<f64>();
    let r = matrix(x.len(), 6, |i, j| x[i].powi(j as i32)).qr().1;
    assert_near(&r.slice(s![5, 5]), &Tensor::scalar(1.2108e6), 0.05, "qr");

    // The first two columns differ by a vector of length 1e-10 √(n / 2), and the least value is that over √2.
    let a = matrix(100_000, 3, |i, j| [1.0, 1.0 + 1e-10 * (i as f64).sin(), (i as f64).cos()][j]);
    for a in [a.t(), a] {
        assert_near(&a.svd().1.at(2), &Tensor::scalar(1.581e-8), 0.01, "svd");
    }
}

type Op = fn(&Tensor, &Tensor) -> Tensor;

fn slope_of_det(a: &Tensor) -> Tensor {
    grad(|a: &Tensor| a.det().sum()).call(a)
}

const ELIMINATIONS: [Op; 8] = [
    Tensor::solve,
    |a, b| a.solve_triangular(b, Triangular::lower()),
    |a, b| a.solve_triangular(b, Triangular::upper()),
    |a, _| (a + eye(a.shape()[1]) * 40.0).cholesky(),
    |a, _| a.det(),
    |a, _| a.slogdet().0 * a.slogdet().1,
    |a, _| slope_of_det(a),
    |a, _| jvp(slope_of_det, a, &a.flip(-1)).1,
];

#[test]
fn a_matrix_has_the_same_bits_alone_and_at_any_place_in_a_batch_of_any_layout() {
    for (order, count, columns) in
        [(1, 9, 1), (2, 3, 5), (5, 19, 3), (12, 16, 11), (17, 10, 20), (33, 9, 9), (64, 8, 1)]
    {
        let (a, b) = (normal(1, &[count, order, order]) * 0.5, normal(2, &[count, order, columns]));
        let batch_innermost = |x: &Tensor| {
            let moved = x.movedim(0, 2);
            Tensor::from_vec(moved.to_vec::<f64>(), moved.shape()).unwrap().movedim(2, 0)
        };
        for (at, f) in ELIMINATIONS.into_iter().enumerate() {
            let alone = Tensor::stack(&(0..count).map(|k| f(&a.at(k), &b.at(k))).collect::<Vec<_>>(), 0);
            assert!(f(&a, &b) == alone, "operation {at} at order {order}");
            assert!(f(&batch_innermost(&a), &batch_innermost(&b)) == alone, "operation {at} at order {order}");
            assert!(f(&a.flip(0), &b.flip(0)).flip(0) == alone, "operation {at} at order {order}");
        }
    }
}

#[test]
fn f32_is_worked_on_in_f64() {
    for shape in [&[11, 7, 7][..], &[7, 7], &[130, 130]] {
        let (a, b) = (normal(1, shape).to_dtype(DType::F32), normal(2, shape).to_dtype(DType::F32));
        let wide = a.to_dtype(DType::F64);
        assert!(a.solve(&b) == wide.solve(&b.to_dtype(DType::F64)).to_dtype(DType::F32));
        assert!(a.slogdet().1 == wide.slogdet().1.to_dtype(DType::F32));
    }
}

#[test]
fn right_hand_sides_do_not_affect_each_other() {
    for (order, columns) in [(3, 3001), (40, 333), (100, 411)] {
        let (a, b) = (normal(1, &[order, order]), normal(2, &[order, columns]));
        let x = a.solve(&b);
        assert_near(&a.matmul(&x), &b, 1e-10, "solve");
        for column in [0, columns / 2, columns - 1] {
            assert!(x.select(1, column) == a.solve(&b.select(1, column)));
        }
    }
}

#[test]
fn the_slope_of_the_cofactors_is_right_beside_singular_matrices() {
    // The cofactors of a 3 × 3 matrix are quadratic in it, so a central difference is exact.
    let flatness = tensor![1.0, 0.1, 1e-3, 1e-9, 0.0, 1.0, 0.5, 1e-200, 2.0].reshape([9, 1, 1]);
    let a = normal(1, &[9, 3, 2]).matmul(&normal(2, &[9, 2, 3])) + flatness * normal(3, &[9, 3, 3]);
    let e = normal(4, &[9, 3, 3]);
    let expected = (slope_of_det(&(&a + &e)) - slope_of_det(&(&a - &e))) / 2.0;
    assert_near(&jvp(slope_of_det, &a, &e).1, &expected, 1e-13, "slope");
}

#[test]
fn a_singular_matrix_is_refused_at_its_place_and_spares_the_other_determinants() {
    let regular = normal(1, &[21, 2, 2]);
    for place in [0, 7, 13, 20] {
        let mut a = regular.clone();
        a.view_mut().at(place).assign(tensor![[1.0, 2.0], [41.0, 82.0]]);
        let error = catch(|| a.inv()).unwrap_err();
        assert!(error.kind() == ErrorKind::Linalg && error.to_string().contains(&format!("[{place}]")), "{error}");
        assert_eq!(a.det(), Tensor::arange(0..21).equal(place).if_else(0.0, regular.det()));
    }
}
