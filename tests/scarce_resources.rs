//! What happens where memory is short, and where `faer`'s global parallelism is off. This is a binary of its own,
//! since both hold for the whole process.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use gradstack::sparse::{Matrix, faer};
use gradstack::{prelude::*, sparse_hessian, sparse_jacobian};

/// Refuses allocations of more than 256 MB, as a full machine would.
struct Frugal;

// SAFETY: a request is refused, or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        if layout.size() > 256 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the system's allocator gave this block.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

fn repeated(count: usize) -> Tensor {
    Tensor::scalar(0.5).expand([count])
}

#[test]
fn a_compiled_search_that_does_not_fit_in_memory_is_an_error() {
    let search = jit(|x: &Tensor| x.expand([1_usize << 40]).argmax());
    assert!(catch(|| search.plan(&(Tensor::scalar(0.5),))).is_err());
}

#[test]
fn a_sparse_derivative_that_does_not_fit_in_memory_is_an_error() {
    for count in [1 << 26, 1 << 40] {
        assert!(catch(|| sparse_jacobian(Tensor::sin).call(&repeated(count))).is_err());
        assert!(catch(|| sparse_jacobian(|x: &Tensor| x.expand([count])).call(&tensor![1.0])).is_err());
        assert!(catch(|| sparse_hessian(|x: &Tensor| x.sin().sum()).call(&repeated(count))).is_err());
    }
    assert!(catch(|| sparse_jacobian(|x: &Tensor| x.outer(x).sum_dim(0)).call(&repeated(1 << 17))).is_err());
    assert!(catch(|| sparse_jacobian(|x: &Tensor| x.sum().expand([7000])).call(&repeated(7000))).is_err());
}

#[test]
fn a_sparse_matrix_of_an_absurd_shape_is_an_error() {
    let one_entry = |shape| Matrix::from_triplets(shape, &[0], &[0], &tensor![1.0]);
    for size in [1 << 40, usize::MAX] {
        assert!(catch(|| one_entry([size, size])).is_err());
        assert!(catch(|| one_entry([2, size]).t()).is_err());
        assert!(catch(|| one_entry([2, size]).to_dense()).is_err());
        assert!(catch(|| one_entry([2, size]).to_faer::<f64>()).is_err());
    }
    assert!(catch(|| Matrix::from_diagonal(&repeated(1 << 40))).is_err());

    let count = 100_000;
    let row = Matrix::from_triplets([1, count], &vec![0; count], &Vec::from_iter(0..count), &repeated(count));
    assert!(catch(|| row.t().matmul_sparse(&row)).is_err());
}

#[test]
fn a_solve_does_not_read_the_global_parallelism_of_faer() {
    faer::disable_global_parallelism();
    for values in [tensor![4.0, 2.0, 2.0, 5.0], tensor![4.0, 2.0, 0.0, 7.0]] {
        let a = Matrix::from_triplets([2, 2], &[0, 0, 1, 1], &[0, 1, 0, 1], &values);
        let (x, pull) = vjp(|b: &Tensor| a.solve(b), &tensor![6.0, 7.0]);
        approx::assert_relative_eq!(x, tensor![1.0, 1.0], epsilon = 1e-14);
        approx::assert_relative_eq!(a.t().matmul(&pull.call(&x)), x, epsilon = 1e-14);
    }
}
