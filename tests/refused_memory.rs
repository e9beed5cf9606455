//! `jit` where the system refuses executable memory. This binary has its own `mprotect`, which stands in for that.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gradstack::{Backend, prelude::*};

static IS_REFUSED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: *mut c_void, length: usize, access: c_int) -> c_int {
    const EXECUTE: c_int = 4;
    const NO_KEY: c_int = -1;
    unsafe extern "C" {
        fn pkey_mprotect(start: *mut c_void, length: usize, access: c_int, key: c_int) -> c_int;
    }
    if access & EXECUTE != 0 && IS_REFUSED.load(Relaxed) {
        return -1;
    }
    // SAFETY: without a key it is `mprotect`, for which the caller vouches.
    unsafe { pkey_mprotect(start, length, access, NO_KEY) }
}

#[test]
fn the_interpreter_serves_while_executable_memory_is_refused() {
    let (fastest, x) = (Backend::available()[0], tensor![3.0, 20.0]);
    for (is_refused, expected) in [(true, Backend::Interpreter), (false, fastest)] {
        IS_REFUSED.store(is_refused, Relaxed);
        let halved = jit(vmap(|x: &Tensor| while_loop(x, |y| y.gt(1.0), |y| y / 2.0))).backend(fastest);
        assert_eq!(halved.call(&x), tensor![0.75, 0.625]);
        let plan = halved.plan(&(x.clone(),));
        assert!(plan.starts_with(&format!("plan for {expected}")), "{plan}");
    }
}
