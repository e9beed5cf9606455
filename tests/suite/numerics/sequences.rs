//! Tridiagonal systems and associative scans.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Graph, Result, associative_scan, check};

use crate::common::{assert_close, assert_raises};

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
