//! What a user first does with a GPU.

use gradstack::{Device, ErrorKind, Triangular, callback, prelude::*};

use crate::{agrees, assert_close, draw, gpu};

#[test]
fn the_main_job_runs_where_its_arguments_are() {
    #[derive(Tree)]
    struct Line {
        w: Tensor,
        b: Tensor,
    }
    let loss = |line: &Line, x: &Tensor, y: &Tensor| (line.w.dot(x) + &line.b - y).square();
    let line = Line { w: tensor![1.0, 2.0], b: Tensor::scalar(0.5) }.to_device(gpu());
    let (xs, ys) = (tensor![[1.0, 0.0], [0.0, 1.0]], tensor![1.0, 1.0]);

    let per_sample = jit(vmap(grad(loss)).in_dims((None, 0, 0)));
    let grads = per_sample.call(&line, &xs, &ys);
    assert_eq!((grads.b.device(), grads.b.to_vec::<f64>()), (gpu(), vec![1.0, 3.0]));
    assert_eq!(per_sample.call(&line.to_device(Device::cpu()), &xs, &ys).b.device(), Device::cpu());
}

#[test]
fn devices_are_listed_and_named() {
    assert!(Device::all().contains(&Device::cpu()) && Device::all().contains(&gpu()));
    assert_eq!(gpu().to_string().parse::<Device>().unwrap(), gpu());
    assert!("cuda:99".parse::<Device>().is_err());
}

#[test]
fn a_gradient_comes_back_to_the_device_of_its_argument() {
    let slope = grad(|x: &Tensor| x.to_device(gpu()).square().sum()).call(&tensor![1.0, 2.0]);
    assert_eq!((slope.device(), slope), (Device::cpu(), tensor![2.0, 4.0]));
}

#[test]
fn each_example_takes_its_own_path_there_and_back() {
    let grow = |x: &Tensor| while_loop(x, |y| y.lt(1e3), |y| y * x);
    let guarded = |x: &Tensor| cond(&x.gt(1.0), || grow(x), || x.square());
    // The longest takes some 700 steps.
    agrees(|xs| vmap(grad(guarded)).call(xs), &Tensor::linspace(-0.99, 3.01, 101));
}

#[test]
fn overlapping_and_indexed_additions_lose_no_term() {
    let ids = (Tensor::arange(0..3000) * 7).remainder(11);
    let f = |x: &Tensor| x.unfold(0, 33, 1).sin().sum() + x.segment_sum(&ids, 11).square().at(&ids).mean();
    agrees(|x| grad(f).call(x), &draw([3000]));
}

#[test]
fn sorts_sums_transforms_and_solves_stay_on_the_device() {
    let f = |x: &Tensor| {
        let factor = (x.matmul(&x.t()) + Tensor::eye(20, DType::F64)).cholesky();
        let solved = factor.solve_triangular(x, Triangular::lower()) + (&factor + 0.1).solve(x);
        solved.fft(1).abs().cumsum(1).sqrt().argsort(0, false) + solved
    };
    agrees(|xs| vmap(f).call(xs), &draw([3, 20, 60]));
    let plan = jit(vmap(f)).plan(&(draw([3, 20, 60]).to_device(gpu()),));
    assert!(!plan.contains("on the host"), "{plan}");
}

#[test]
fn the_rest_goes_through_the_host_and_the_plan_says_so() {
    let f = |x: &Tensor| callback(&x.matmul(&x.t()).eig().0.abs().amax(), &x.sum(), |top| Ok(top * 2.0));
    agrees(f, &draw([5, 5]));
    assert!(jit(f).plan(&(draw([5, 5]).to_device(gpu()),)).contains("on the host"));
}

#[test]
fn a_key_gives_the_same_numbers_everywhere() {
    let found = Key::new(3).to_device(gpu()).normal([1000], DType::F64);
    assert_eq!(found.device(), gpu());
    assert_close(&found, &Key::new(3).normal([1000], DType::F64));
}

#[test]
fn a_masked_nan_stays_out_and_an_error_is_the_cpus() {
    agrees(|x| grad(|x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 0.0).sum()).call(x), &tensor![-1.0, 4.0]);

    let (pick, x) = (jit(|x: &Tensor, at: &Tensor| x.at(at)), tensor![1.0, 2.0]);
    let kind = |x: &Tensor| catch(|| pick.call(x, &tensor![2_i64])).unwrap_err().kind();
    assert_eq!(kind(&x.to_device(gpu())), kind(&x));
    assert_eq!(pick.call(&x.to_device(gpu()), &tensor![1_i64]).to_vec::<f64>(), [2.0]);
}

#[test]
fn too_large_a_result_is_an_error_and_the_device_goes_on() {
    let x = Tensor::linspace(0.0, 1.0, 1 << 20).to_device(gpu());
    assert_eq!(catch(|| x.outer(&x).sin()).unwrap_err().kind(), ErrorKind::Memory);
    assert_eq!(x.amax().item::<f64>(), 1.0);
}

#[test]
fn threads_share_a_compiled_function() {
    let f = jit(|x: &Tensor| x.square().sum());
    std::thread::scope(|scope| {
        for k in 0..8_u8 {
            let (f, x) = (&f, Tensor::full([1000], f64::from(k)));
            scope.spawn(move || assert_eq!(f.call(&x.to_device(gpu())).item::<f64>(), f64::from(k * k) * 1e3));
        }
    });
}
