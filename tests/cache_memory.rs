//! Caches are bounded in bytes. This is a binary of its own, since it counts the whole heap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use gradstack::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The megabytes that stay in use after `run`, while its result lives. One test runs at a time.
fn megabytes_kept<T>(run: impl FnOnce() -> T) -> usize {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let before = HEAP.current_usage();
    let _result = run();
    HEAP.current_usage().saturating_sub(before) >> 20
}

/// Eight megabytes, which no other tensor shares.
fn table() -> Tensor {
    Tensor::from_vec(vec![1.0; 1 << 20], [1 << 20]).unwrap()
}

#[test]
fn fourier_transforms_of_many_long_signals_give_their_memory_back() {
    let kept = megabytes_kept(|| {
        for length in (500_009_usize..).step_by(2).take(24) {
            let sum = Tensor::ones([length], DType::F64).fft(0).at(0).real().item::<f64>();
            assert!((sum / length as f64 - 1.0).abs() <= 1e-9);
        }
    });
    assert!(kept <= 256, "{kept} MB are still in use, with no tensor alive");
}

#[test]
fn signatures_with_large_constants_do_not_pile_up() {
    let kept = megabytes_kept(|| {
        let f = jit(|at: &i64| table().at(*at));
        (0..40).for_each(|at| drop(f.call(&at)));
        f
    });
    assert!(kept <= 150, "{kept} MB");
}

#[test]
fn a_constant_of_any_size_that_signatures_share_costs_them_no_recompilation() {
    static TRACES: AtomicUsize = AtomicUsize::new(0);
    megabytes_kept(|| {
        let large = Tensor::from_vec(vec![0.0; 20 << 20], [20 << 20]).unwrap();
        let f = jit(|x: &Tensor| {
            TRACES.fetch_add(1, Relaxed);
            large.index_select(0, x)
        });
        for _ in 0..3 {
            assert_eq!((f.call(&tensor![1]), f.call(&tensor![1, 2])), (tensor![0.0], tensor![0.0, 0.0]));
        }
    });
    assert_eq!(TRACES.load(Relaxed), 2);
}
