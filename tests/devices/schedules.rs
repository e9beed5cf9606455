//! Programs that reach each schedule at the real thresholds, and small ones that reach them all at shrunk ones.

use gradstack::audit::{Audit, coverage};
use gradstack::{Conv, prelude::*};

use crate::{agrees_compiled, draw, gpu};

#[test]
fn large_maps_sums_and_products() {
    let f = |x: &Tensor| {
        let (single, thin) = (x.to_dtype(DType::F32), x.reshape([-1, 4]));
        let layer = (single.matmul(&single.t()) / 600.0 + single.at(0).narrow(0, 0, 500)).tanh();
        vec![x.t() * 2.0, x.square() + 1.0, x.sum(), x.amax_dim(0), thin.t().matmul(&thin), layer]
    };
    let x = draw([500, 600]);
    agrees_compiled(f, &x);
    let (compiled, x) = (jit(f), x.to_device(gpu()));
    assert_eq!(compiled.call(&x), compiled.call(&x), "results repeat bit for bit");
    let profile = compiled.profile(&(x,)).to_string();
    assert!(profile.lines().filter(|line| line.contains("kernel [")).all(|line| line.contains("s ")), "{profile}");
}

#[test]
fn a_long_sum_of_f32_does_not_stall() {
    let total = jit(|x: &Tensor| x.expand([1 << 25]).square().sum()).call(&tensor![1.0_f32].to_device(gpu()));
    assert_eq!(total.item::<f32>(), 33_554_432.0);
}

#[test]
fn the_plan_marks_atomic_additions() {
    let ids = Tensor::arange(0..3000).remainder(11);
    assert!(agrees_compiled(|x| vec![x.segment_sum(&ids, 11)], &draw([3000])).contains("atomic additions"));
}

fn diffuse(u: &Tensor) -> Tensor {
    let flux = Tensor::cat(&[u.slice(s![-1..]), u.clone(), u.slice(s![..1])], 0).diff(0).square();
    u + 0.01 * flux.diff(0)
}

#[test]
fn a_step_of_a_stencil_is_one_launch_whatever_memory_each_call_has() {
    let f = |u: &Tensor| vec![for_loop(5, u, |_, u| diffuse(u))];
    let plan = agrees_compiled(f, &draw([40_000]));
    assert!(plan.contains("with 7 launches"), "{plan}");

    // Each result stays alive, so a graph of launches that was kept for another's addresses would show.
    let (compiled, inputs) = (jit(f), [1.0, 0.5, 1.0].map(|scale| draw([40_000]) * scale));
    let results = inputs.each_ref().map(|u| compiled.call(&u.to_device(gpu())));
    for (u, found) in inputs.iter().zip(&results) {
        crate::assert_close(&found[0], &f(u)[0]);
        assert_eq!(&compiled.call(&u.to_device(gpu())), found);
    }
}

#[test]
fn a_simulation_is_not_run_again_for_each_group_of_probes() {
    let probes = Tensor::arange(0..500) * 7;
    let observed = |u: &Tensor| scan(u, &Tensor::arange(0..3), |u, _| (diffuse(u), u.at(&probes))).1;
    assert!(!agrees_compiled(|u| vec![observed(u)], &draw([40_000])).contains("shard"));
}

#[test]
fn loops_and_branches_too_large_for_a_block_run_from_the_host() {
    let shrink = |x: &Tensor| while_loop(x, |y| y.norm().gt(20.0), |y| (y - y.mean()) * 0.5);
    let f = |x: &Tensor| {
        vec![grad(|x: &Tensor| cond(&x.norm().gt(1.0), || shrink(x), || x.clone()).square().sum()).call(x)]
    };
    agrees_compiled(f, &draw([20_000]));
}

#[test]
fn a_kernel_may_have_more_buffers_than_arguments() {
    let parts: Vec<Tensor> = (0..300).map(|at| Tensor::full([5], f64::from(at))).collect();
    agrees_compiled(|parts| vec![parts.iter().fold(Tensor::scalar(1.0), |sum, part| sum * 0.5 + part)], &parts);
}

/// Oclgrind runs this, so it must stay small.
#[test]
fn small_programs_reach_each_schedule_at_shrunk_thresholds() {
    let grow = |x: &Tensor| while_loop(x, |y| y.lt(3.0), |y| y * x);
    let ids = Tensor::arange(0..12).remainder(5);
    let f = |x: &Tensor| {
        let (row, image) = (x.at(0), x.reshape([1, 4, 36]));
        let filters = x.reshape([12, 4, 3]);
        let convolved =
            grad(|image: &Tensor| image.conv1d(&filters, None, Conv::default()).square().sum()).call(&image);
        vec![
            (x.matmul(x) + &row).relu(),
            x.t() + x,
            x.t().unsqueeze(0) * x.unsqueeze(1),
            x.square().sum(),
            x.segment_sum(&ids, 5),
            row.scatter(0, &ids, &row),
            convolved,
            for_loop(3, &x.flatten(0, 1), |_, u| diffuse(u)),
            vmap(grad(grow)).call(&(row.abs() + 1.2)),
            x.narrow(1, 0, 5).narrow(0, 0, 5).solve(&row.narrow(0, 0, 5)),
            row.narrow(0, 0, 5).fft(0),
            grad(|row: &Tensor| row.cumprod(0).cumsum(0).sum()).call(&row),
        ]
    };
    let unreached = || coverage().into_iter().filter(|&(name, count)| name.starts_with("gpu:") && count == 0);
    for seed in (0..20).take_while(|_| unreached().next().is_some()) {
        Audit { shrink: Some(seed), ..Audit::default() }.run(|| agrees_compiled(f, &draw([12, 12])));
    }
    assert_eq!(unreached().collect::<Vec<_>>(), []);
}
