//! Choosing the instruction set at run time.
//!
//! Kernels are plain loops without branches. Each is compiled once for each instruction set, and the
//! compiler vectorises it. No loop leaves the order of its arithmetic open, so all give the same bits.

use pulp::{Arch, Simd, WithSimd};

/// Runs `body` with the widest vectors that the processor has. Only code that is inlined into it
/// gains, so the closure and all that it calls must be `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    struct Body<F>(F);

    impl<R, F: FnOnce() -> R> WithSimd for Body<F> {
        type Output = R;

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) -> R {
            self.0()
        }
    }

    instruction_set().dispatch(Body(body))
}

#[inline(always)]
pub(super) fn instruction_set() -> Arch {
    #[cfg(test)]
    if let Some(chosen) = CHOSEN.get() {
        return chosen;
    }
    Arch::new()
}

#[cfg(test)]
thread_local!(static CHOSEN: std::cell::Cell<Option<Arch>> = const { std::cell::Cell::new(None) });

/// Runs `test` once with each instruction set that the processor has, and tells it the name.
#[cfg(test)]
pub(crate) fn on_each_instruction_set(mut test: impl FnMut(&str)) {
    #[cfg(target_arch = "x86_64")]
    let sets = [("AVX2", pulp::x86::V3::try_new().map(Arch::V3)), ("AVX-512", pulp::x86::V4::try_new().map(Arch::V4))];
    #[cfg(target_arch = "aarch64")]
    let sets = [("NEON", pulp::aarch64::Neon::try_new().map(Arch::Neon))];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let sets = [("native", Some(Arch::new()))];
    for (name, set) in sets.into_iter().chain([("baseline", Some(Arch::Scalar))]) {
        if set.is_some() {
            CHOSEN.set(set);
            test(name);
        }
    }
    CHOSEN.set(None);
}
