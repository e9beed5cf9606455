//! What branches and loops may cost under a transform. Nothing is timed: the tests count bytes and operations,
//! and each bound is several times what the work needs. This is a binary of its own, since it counts
//! the whole heap.
#![expect(unsafe_code, reason = "it has an allocator of its own")]

#[path = "suite/common.rs"]
#[expect(dead_code, reason = "these tests need only one of the assertions")]
mod common;

use common::assert_close;
use gradstack::modes::{FlopCounter, with_mode};
use gradstack::prelude::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MB: usize = 1 << 20;
static TOTAL: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        TOTAL.fetch_add(layout.size(), Relaxed);
        ALLOCATIONS.fetch_add(1, Relaxed);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // A block from before the count began must not hide a new one.
        let _ = LIVE.fetch_update(Relaxed, Relaxed, |live| Some(live.saturating_sub(layout.size())));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Every test holds this from its first line, since the counts are those of the whole process.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `f` in at most `limit` new bytes at once. A pooled buffer would not count, so each use has sizes of its own.
#[track_caller]
fn within_memory<T>(limit: usize, f: impl FnOnce() -> T) -> T {
    LIVE.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    let (result, peak) = (f(), PEAK.load(Relaxed));
    assert!(peak <= limit, "it took {} MB, and may take {}", peak / MB, limit / MB);
    result
}

/// All the bytes that `f` allocates, as a measure of work on small objects.
fn allocated(f: impl FnOnce()) -> usize {
    let before = TOTAL.load(Relaxed);
    f();
    TOTAL.load(Relaxed) - before
}

/// Runs `f` in at most `limit` floating-point operations.
#[track_caller]
fn within_flops<T>(limit: u64, f: impl FnOnce() -> T) -> T {
    let counter = FlopCounter::default();
    let result = with_mode(counter.clone(), f);
    assert!(counter.total() <= limit, "it took {:?}, and may take {limit} in all", counter.by_op());
    result
}

#[test]
fn a_mapped_branch_does_not_copy_shared_weights_for_each_example() {
    let _alone = alone();
    // The weights take 0.25 MB and the examples 0.35 MB. A copy of the weights for each example takes 63 MB.
    let (w, signs) = (Tensor::ones([180, 180], DType::F64), tensor![1.0, -1.0].repeat([128]));
    let xs = signs.outer(&Tensor::ones([180], DType::F64));
    let one = |w: &Tensor, x: &Tensor| cond(&x.at(0).gt(0.0), || w.matmul(x).sum(), || x.sum());
    let total = |w: &Tensor| vmap(one).in_dims((None, 0)).call(w, &xs).sum();
    assert_close(&within_memory(24 * MB, || grad(total).call(&w)), &(&w * 128.0));
}

#[test]
fn a_mapped_while_loop_does_not_copy_shared_weights_for_each_example() {
    let _alone = alone();
    // Half of the examples take one step, and half take two. A copy of the weights for each takes 50 MB.
    let (w, steps) = (Tensor::eye(160, DType::F64), tensor![1_i64, 2].repeat([128]));
    let one = |w: &Tensor, steps: &Tensor| {
        let start = (steps.clone(), Tensor::ones([160], DType::F64));
        while_loop(&start, |(left, _)| left.gt(0), |(left, x)| (left - 1, w.matmul(x))).1.sum()
    };
    let total = |w: &Tensor| vmap(one).in_dims((None, 0)).call(w, &steps).sum();
    assert_close(&within_memory(24 * MB, || grad(total).call(&w)), &w.full_like(384.0));
}

#[test]
fn a_carry_that_no_step_changes_is_not_stored_for_each_step() {
    let _alone = alone();
    // The table takes 0.08 MB, and a copy for each step 76 MB.
    let f = |table: &Tensor| {
        let start = (table.clone(), Tensor::scalar(0.0));
        for_loop(1000, &start, |_, (table, sum)| (table.clone(), sum + table.dot(table))).1
    };
    let table = Tensor::ones([10_000], DType::F64);
    assert_close(&within_memory(8 * MB, || grad(f).call(&table)), &(&table * 2000.0));
}

#[test]
fn filling_a_carry_one_element_a_step_does_not_take_quadratic_memory_under_grad() {
    let _alone = alone();
    // Element i becomes i w². The carry takes 0.03 MB, and a copy for each step 122 MB.
    let fill = |w: &Tensor| {
        let write = |i: &Tensor, y: &Tensor| y.scatter(0, &i.unsqueeze(0), &(w * w * i).unsqueeze(0));
        for_loop(4000, &Tensor::zeros([4000], DType::F64), write).sum()
    };
    assert_close(&within_memory(16 * MB, || grad(fill).call(&Tensor::scalar(1.0))), &Tensor::scalar(4000.0 * 3999.0));
}

#[test]
fn an_indexed_read_in_a_loop_does_not_pay_for_the_whole_array_under_grad() {
    let _alone = alone();
    // A pass over the array for each step takes 4,000,000 operations.
    let f = |x: &Tensor| {
        for_loop(2000, &Tensor::scalar(0.0), |i, sum| sum + x.index_select(0, &i.unsqueeze(0)).at(0).square())
    };
    let x = Tensor::linspace(0.0, 1.0, 2000);
    assert_close(&within_flops(200_000, || grad(f).call(&x)), &(&x * 2.0));
}

#[test]
fn the_work_to_differentiate_nested_loops_is_not_exponential_in_their_depth() {
    fn nested(depth: usize, x: &Tensor) -> Tensor {
        if depth == 0 { x.square() } else { for_loop(1, x, |_, y| nested(depth - 1, y)) }
    }
    let _alone = alone();
    let (x, slope) = (Tensor::scalar(3.0), Tensor::scalar(6.0));
    let work = |depth| allocated(|| assert_close(&grad(|x: &Tensor| nested(depth, x)).call(&x), &slope));
    // Work that grew as the fourth power of the depth would give 16.
    let growth = work(12) / work(6);
    assert!(growth <= 30, "twice the depth took {growth} times the work");
}

/// Unremarkable numbers between -1 and 1.
fn numbers(shape: &[usize]) -> Tensor {
    (Tensor::arange(0..shape.iter().product::<usize>() as i64) * 0.37).square().sin().reshape(shape)
}

/// Entry `i` of a vector.
fn entry(x: &Tensor, i: &Tensor) -> Tensor {
    x.index_select(0, &i.unsqueeze(0)).at(0)
}

fn with_entry(x: &Tensor, i: &Tensor, value: &Tensor) -> Tensor {
    x.scatter(0, &i.unsqueeze(0), &value.unsqueeze(0))
}

#[test]
fn weights_that_a_batch_shares_are_not_repeated_for_each_example_in_a_branch_or_a_loop() {
    let _alone = alone();
    let (w, xs) = (numbers(&[150, 150]) * 0.05, numbers(&[1000, 150]));
    let slope = |f: &dyn Fn(&Tensor, &Tensor) -> Tensor| {
        within_memory(64 * MB, || grad(|w: &Tensor| vmap(|x: &Tensor| f(w, x).sum()).call(&xs).sum()).call(&w))
    };
    let expected = slope(&|w, x| x.at(0).gt(0.0).if_else(w.matmul(x).tanh(), x));
    assert_close(&slope(&|w, x| cond(&x.at(0).gt(0.0), || w.matmul(x).tanh(), || x.clone())), &expected);

    let captured = |w: &Tensor, x: &Tensor| {
        while_loop(&(x.at(0), x.clone()), |(left, _)| left.gt(0.0), |(left, x)| (left - 1.0, w.matmul(x).tanh())).1
    };
    assert_close(&slope(&captured), &expected);
    let carried = |w: &Tensor, x: &Tensor| {
        let step = |[left, x, w]: &[Tensor; 3]| [left - 1.0, w.matmul(x).tanh(), w.clone()];
        while_loop(&[x.at(0), x.clone(), w.clone()], |[left, ..]| left.gt(0.0), step)[1].clone()
    };
    assert_close(&slope(&carried), &expected);
}

#[test]
fn a_while_loop_stores_no_carry_that_is_unchanged_or_unread() {
    let _alone = alone();
    // Each array takes 0.07 MB, and a copy for each step 69 MB.
    let f = |table: &Tensor| {
        let step = |[i, table, y]: &[Tensor; 3]| [i + 1, table.clone(), with_entry(y, i, &entry(table, i).square())];
        while_loop(&[Tensor::scalar(0_i64), table.clone(), table.zeros_like()], |[i, ..]| i.lt(1000), step)[2].sum()
    };
    let table = Tensor::ones([9000], DType::F64);
    let expected = Tensor::arange(0..9000).lt(1000).if_else(&table * 2.0, 0.0);
    assert_close(&within_memory(8 * MB, || grad(f).call(&table)), &expected);
}

#[test]
fn a_carry_that_a_branch_hands_on_is_not_stored_for_each_step() {
    let _alone = alone();
    let f = |table: &Tensor| {
        let step = |i: &Tensor, (table, sum): &(Tensor, Tensor)| {
            cond(&i.lt(500), || (table.clone(), sum + table.dot(table)), || (table.clone(), sum.clone()))
        };
        for_loop(1000, &(table.clone(), Tensor::scalar(0.0)), step).1
    };
    let table = Tensor::ones([11_000], DType::F64);
    assert_close(&within_memory(8 * MB, || grad(f).call(&table)), &(&table * 1000.0));
}

#[test]
fn a_recurrence_that_reads_one_element_of_its_carry_stores_only_that() {
    let _alone = alone();
    // Element i becomes wⁱ. A copy of the carry for each step takes 69 MB.
    let powers = |w: &Tensor| {
        for_loop(2999, &Tensor::ones([3000], DType::F64), |i, y| with_entry(y, &(i + 1), &(w * entry(y, i)))).sum()
    };
    let one = Tensor::scalar(1.0);
    assert_close(&within_memory(16 * MB, || grad(powers).call(&one)), &Tensor::scalar(3000.0 * 2999.0 / 2.0));
    let curvature = Tensor::scalar(3000.0 * 2999.0 * 2998.0 / 3.0);
    assert_close(&within_memory(16 * MB, || grad(grad(powers)).call(&one)), &curvature);
    assert_close(&within_memory(16 * MB, || hessian(powers).call(&one)), &curvature);
}

#[test]
fn an_indexed_read_in_a_nested_body_does_not_pay_for_the_whole_array_under_grad() {
    let _alone = alone();
    let (x, zero) = (Tensor::linspace(0.0, 1.0, 2000), Tensor::scalar(0.0));
    let reads: [fn(&Tensor, &Tensor) -> Tensor; 6] = [
        |x, i| entry(&x.reshape([1, -1]).t().reshape([-1]), i).square(),
        |x, i| cond(&i.ge(0), || x.unsqueeze(1).index_select(0, &i.unsqueeze(0)).square().sum(), || x.at(0)),
        |x, i| cond(&i.ge(0), || entry(x, i).square(), || x.at(0)),
        |x, i| checkpoint(|x: &Tensor| entry(x, i).square()).call(x),
        |x, i| for_loop(2, &Tensor::scalar(1.0), |_, product| product * entry(x, i)),
        |x, i| while_loop(&Tensor::scalar(-1.0), |y| y.lt(0.0), |_| entry(x, i).square()),
    ];
    for read in reads {
        let f = |x: &Tensor| for_loop(2000, &zero, |i, sum| sum + read(x, i));
        assert_close(&within_flops(400_000, || grad(f).call(&x)), &(&x * 2.0));
    }
}

#[test]
fn the_work_to_transform_any_nest_of_loops_is_not_exponential_in_its_depth() {
    /// Each carry starts as a constant, so finding out what it depends on takes a second look at the body.
    fn nested(depth: usize, x: &Tensor) -> Tensor {
        let start = (Tensor::scalar(0_i64), Tensor::scalar(0.0));
        let step = |(i, y): &(Tensor, Tensor)| (i + 1, nested(depth - 1, &(x + y)));
        match depth {
            0 => x.square(),
            _ if depth.is_multiple_of(2) => for_loop(1, &start, |_, state| step(state)).1,
            _ => while_loop(&start, |(i, _)| i.lt(1), step).1,
        }
    }
    let _alone = alone();
    let work = |depth| {
        let curvatures = vmap(hessian(|x: &Tensor| nested(depth, x)));
        allocated(|| assert_close(&curvatures.call(&tensor![3.0]), &tensor![2.0]))
    };
    let growth = work(12) / work(6);
    assert!(growth <= 30, "twice the depth took {growth} times the work");
}

#[test]
fn an_eager_loop_is_compiled_once_whatever_data_it_captures() {
    let _alone = alone();
    let run = |steps, rate: f64| {
        let (shift, start) = (tensor![rate, -rate], tensor![0.5, 0.25]);
        let step = |y: &Tensor| (y * rate).sin() + cond(&y.at(0).gt(0.0), || &shift * 0.3, || y.tanh() * rate);
        let mut found = start.clone();
        let work = allocated(|| found = for_loop(steps, &start, |_, y| step(y)));
        assert_close(&found, &(0..steps).fold(start, |y, _| step(&y)));
        work
    };
    let first = run(64, 0.7);
    for rate in [0.9, -0.6] {
        let again = run(64, rate);
        assert!(again < first / 2, "{again} bytes, after {first}");
    }
    run(64, 1.0);
    run(65, 0.7);
}

#[test]
fn a_transform_of_a_compiled_function_is_neither_traced_nor_compiled_again() {
    let _alone = alone();
    type Scalar<'a> = &'a dyn Func<(Tensor,), Output = Tensor>;
    let (f, x) = (|x: &Tensor| (0..100).fold(x.clone(), |y, _| (y * x).cos()), tensor![0.5, 0.25]);
    let transforms: [&dyn Fn(Scalar) -> Tensor; 5] = [
        &|f| grad(f).call(&x.at(0)),
        &|f| jvp(f, &x, &x).1,
        &|f| vmap(f).call(&x),
        &|f| vmap(hessian(f)).call(&x),
        &|f| grad(grad(f)).call(&x.at(0)),
    ];
    let compiled = jit(f);
    for (at, transform) in transforms.into_iter().enumerate() {
        let first = transform(&compiled);
        // To trace or compile is more work than to run the operations one by one.
        let uncompiled = allocated(|| assert_close(&transform(&f), &first));
        let again = allocated(|| assert_eq!(transform(&compiled), first));
        assert!(again < uncompiled / 4, "transform {at} took {again} bytes, and {uncompiled} uncompiled");
    }
}

#[test]
fn a_compiled_sum_of_many_terms_does_not_hold_them_all_at_once() {
    let _alone = alone();
    let (x, w) = (numbers(&[2000, 32]), numbers(&[32, 32]) * 0.2);
    let term = |w: &Tensor, at: i32| (0..5).fold(&x * f64::from(at).cos(), |x, _| x.matmul(w).tanh()).sum();
    let slope =
        grad(|w: &Tensor| (0..50).map(|at| checkpoint(|w: &Tensor| term(w, at)).call(w)).reduce(|a, b| a + b).unwrap());
    assert_close(&within_memory(64 * MB, || jit(&slope).call(&w)), &slope.call(&w));

    let total = |x: &Tensor| (0..300).map(|at| (x + at).matmul(&w).tanh()).reduce(|a, b| a + b).unwrap();
    assert_close(&within_memory(64 * MB, || jit(total).call(&x)), &total(&x));
}

#[test]
fn a_compiled_gradient_does_not_keep_a_whole_array_for_each_row_that_it_wrote() {
    let _alone = alone();
    let slope = grad(|x: &Tensor| {
        let mut path = x.clone();
        for at in 1..400 {
            let next = path.at(at - 1).sin() * 0.5 + path.at(at);
            path.view_mut().at(at).assign(next);
        }
        path.sum()
    });
    let x = numbers(&[400, 200]);
    assert_close(&within_memory(64 * MB, || jit(&slope).call(&x)), &slope.call(&x));
}

#[test]
fn compiling_a_loop_takes_work_in_proportion_to_its_leaves() {
    let _alone = alone();
    let work = |leaves: usize| {
        let tree = vec![Tensor::ones([8], DType::F64); leaves];
        let steps = |tree: &Vec<Tensor>| for_loop(3, tree, |_, tree| tree.iter().map(Tensor::sin).collect());
        let before = ALLOCATIONS.load(Relaxed);
        let bytes = allocated(|| drop(jit(steps).call(&tree)));
        (ALLOCATIONS.load(Relaxed) - before, bytes)
    };
    let (few, many) = (work(100), work(800));
    assert!(
        many.0 < 12 * few.0 && many.1 < 12 * few.1,
        "8 times the leaves took {many:?} blocks and bytes, against {few:?}"
    );
}
