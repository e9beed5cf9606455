//! Errors, loops that could hang, and memory.

use gradstack::{Device, ErrorKind, prelude::*};

use crate::common::{Log, assert_close, assert_raises};
use crate::{draw, gpu};

#[test]
fn an_error_has_the_cpus_words_and_line() {
    let calls: [&dyn Fn(&Tensor) -> Tensor; 4] = [
        &|x| x.at(&x.to_dtype(DType::I64).at(0)),
        &|x| x.expand([6, 6]).cholesky(),
        &|x| x.expand([6, 6]).solve(x),
        &|x| x.to_dtype(DType::I64).remainder(&(x - 7.0).to_dtype(DType::I64)),
    ];
    let x = Tensor::full([6], 7.0) * tensor![1.0, -1.0, 1.0, 1.0, 1.0, 1.0];
    for f in calls {
        let told = |g: &dyn Fn() -> Tensor| {
            catch(g).map(drop).map_err(|error| (error.kind(), error.location(), error.to_string()))
        };
        let (on_gpu, compiled) = (x.to_device(gpu()), jit(f));
        assert!(told(&|| f(&x)).is_err());
        assert_eq!(told(&|| f(&on_gpu)), told(&|| f(&x)));
        assert_eq!(told(&|| compiled.call(&on_gpu)), told(&|| compiled.call(&x)));
    }
}

#[test]
fn a_loop_ends_after_a_failed_check() {
    // Entry 0, which stands in for one that is out of range, would keep it going for ever.
    let links = tensor![0_i64, 2, 9, 4, -1];
    let follow = |start: &Tensor| while_loop(start, |at| at.ge(0), |at| links.at(at));
    let ends = jit(vmap(follow));
    assert_eq!(ends.call(&Tensor::full([200], 3_i64).to_device(gpu())), Tensor::full([200], -1_i64));
    assert_raises(ErrorKind::Index, &["9"], || ends.call(&Tensor::full([200], 1_i64).to_device(gpu())));
    let after_failure = jit(|at: &Tensor| follow(&links.expand([2000, 5]).index_select(1, at).amax()));
    assert_raises(ErrorKind::Index, &["9"], || after_failure.call(&tensor![9_i64].to_device(gpu())));
}

#[test]
fn a_history_grows_and_calls_no_callback_again() {
    let calls = Log::default();
    let f = |x: &Tensor| {
        let calls = calls.clone();
        let limit = callback(&x.detach(), x, move |x| {
            calls.push(());
            Ok(x.full_like(1e3))
        });
        while_loop(x, |y| y.lt(&limit), |y| y * x)
    };
    let x = Tensor::scalar(1.01);
    let slope = jit(grad(f)).call(&x.to_device(gpu()));
    assert_eq!(calls.take().len(), 1);
    assert_close(&slope, &grad(f).call(&x));
}

#[test]
fn two_gpus_are_an_error_that_names_both() {
    let gpus: Vec<Device> = Device::all().into_iter().filter(|&device| device != Device::cpu()).collect();
    for (&a, &b) in gpus.iter().zip(gpus.iter().cycle().skip(1)) {
        let (x, names) = (tensor![1.0].to_device(a), [a.to_string(), b.to_string()]);
        let y = x.to_device(b);
        assert_eq!(grad(|x: &Tensor| (x.to_device(b) * &y).sum()).call(&x).device(), a);
        if a != b {
            assert_raises(ErrorKind::Device, &[&names[0], &names[1]], || &x + &y);
            assert_raises(ErrorKind::Device, &[&names[0], &names[1]], || jit(|x: &Tensor| x + &y).call(&x));
        }
    }
}

#[test]
fn memory_is_used_again_and_can_be_given_back() {
    // Other tests share the device, and hold far less than this.
    const BYTES: usize = 64 << 20;
    let x = draw([1]).expand([BYTES / 8]).to_device(gpu());
    let double = jit(|x: &Tensor| x * 2.0);
    for _ in 0..8 {
        assert_eq!(double.call(&x).storage_size(), BYTES);
    }
    assert!((2 * BYTES..4 * BYTES).contains(&gpu().reserved_memory()));
    gpu().free_idle_memory();
    assert!(gpu().reserved_memory() < BYTES);
}
