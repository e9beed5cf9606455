//! Memory stays flat over many calls. This is a binary of its own, since it counts the whole heap.
//!
//! `GRADSTACK_CALLS=1000000` makes it a long stress test.

use gradstack::modes::{FlopCounter, with_mode};
use gradstack::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn hooked_loop(x: &Tensor) -> Tensor {
    x.register_hook(|gradient| Some(gradient * 2.0));
    for_loop(2, x, |_, y| y.sin()).sum()
}

#[test]
fn many_calls_hold_no_more_memory_than_a_few() {
    let calls = std::env::var("GRADSTACK_CALLS").map_or(3000, |calls| calls.parse().unwrap());
    let (xs, compiled) = (tensor![[1.0, 2.0], [3.0, 4.0]], jit(vmap(grad(hooked_loop))));
    let call = |at: usize| match at % 6 {
        0 => drop(vmap(hessian(Tensor::norm)).call(&xs)),
        1 => drop(vmap(grad(hooked_loop)).call(&xs)),
        2 => drop(compiled.call(&xs)),
        3 => drop(trace(grad(Tensor::mean)).dynamic(0, 0, "n").call(&xs)),
        4 => drop(with_mode(FlopCounter::default(), || vjp(Tensor::exp, &xs))),
        _ => assert!(catch(|| vmap(grad(|x: &Tensor| x.sin().at(9))).call(&xs)).is_err()),
    };
    (0..600).for_each(call);
    let settled = HEAP.current_usage();
    (0..calls).for_each(call);
    assert!(HEAP.current_usage() <= settled + 1024, "from {settled} bytes to {}", HEAP.current_usage());
}
