//! A Jacobian needs no identity matrix. This is a binary of its own, since it counts the whole heap.

use gradstack::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[test]
fn a_long_thin_jacobian_takes_little_more_memory_than_its_entries() {
    let matrix = Tensor::linspace(0.0, 1.0, 6000).reshape([3000, 2]);
    assert_eq!(jacrev(|x: &Tensor| matrix.matmul(x)).call(&tensor![1.0, 2.0]), matrix);
    assert_eq!(jacfwd(|x: &Tensor| x.matmul(&matrix)).call(&matrix.select(1, 0)), matrix.t());
    // The identity matrix would take 72 MB.
    assert!(HEAP.peak_usage() < 16 << 20, "{} bytes", HEAP.peak_usage());
}
