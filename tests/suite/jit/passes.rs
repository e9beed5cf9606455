//! Each rewrite happens, and gives what the program gave before it.

use gradstack::{Conv, Pool, Triangular, prelude::*};

use super::{check, kernels, normal, scratch_bytes};

fn inputs(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().zip(1..).map(|(shape, seed)| normal(seed, shape, DType::F64)).collect()
}

#[test]
fn repeated_dead_and_constant_work_goes() {
    let plan = check(&inputs(&[&[50]]), &|x| {
        let (_dead, constant) = (x[0].tanh(), Tensor::arange(0..50).to_dtype(DType::F64).sqrt());
        vec![(x[0].exp() * 1.0 - x[0].log1p().relu().clamp(0.0, 1.0).zeros_like()) * x[0].exp() + constant]
    });
    assert!(plan.ends_with("kernel [<50>]: exp, mul, add\n"), "{plan}");
}

#[test]
fn a_checkpoint_is_not_merged_with_its_recomputation() {
    let plan = check(&inputs(&[&[50, 50]]), &|x| {
        let block = checkpoint(|x: &Tensor| x.matmul(x).tanh());
        grad_and_value(|x: &Tensor| block.call(x).square().sum()).call(&x[0]).leaves()
    });
    assert_eq!(plan.matches("product").chain(plan.matches("contract")).count(), 4, "{plan}");
}

#[test]
fn a_jacobians_basis_is_never_multiplied_by() {
    let plan =
        check(&inputs(&[&[90], &[70, 90]]), &|x| vec![jacfwd(|v: &Tensor| x[1].matmul(&v.sin()).tanh()).call(&x[0])]);
    assert!(!plan.contains("product") && !plan.contains("contract") && !plan.contains("eye"), "{plan}");
}

#[test]
fn a_known_zero_over_zero_is_still_nan() {
    for divisor in [2.0, 0.0, f64::NAN] {
        check(&[tensor![1.0, divisor]], &|x| {
            vec![x[0].zeros_like() / &x[0], jacfwd(|v: &Tensor| v.at(0) / v.at(1)).call(&x[0].detach().exp())]
        });
    }
}

#[test]
fn outer_products_are_summed_without_being_formed() {
    let clipped = |x: &[Tensor]| {
        let each = x[0].unsqueeze(2) * x[1].unsqueeze(1);
        vec![(&each / each.square().sum_dim([1, 2]).sqrt().reshape([-1, 1, 1])).sum_dim(0)]
    };
    let mut x = inputs(&[&[30, 40], &[30, 50]]);
    let plan = check(&x, &clipped);
    assert!(scratch_bytes(&plan) < 30 * 40 * 50, "{plan}");

    // Here the order decides between ∞ and NaN.
    x[0].slice_mut(s![2, 3]).assign(f64::INFINITY);
    check(&x, &|x| vec![(x[0].unsqueeze(2) * x[1].unsqueeze(1)).sum_dim(2)]);
}

#[test]
fn a_chain_of_products_takes_the_cheap_order() {
    let plan = check(&inputs(&[&[80, 80], &[80, 80], &[80]]), &|x| vec![x[0].matmul(&x[1]).matmul(&x[2])]);
    assert!(!plan.contains("product") && !plan.contains("contract"), "{plan}");
}

#[test]
fn small_matrices_and_their_solves_become_one_loop_over_the_batch() {
    for order in [1, 2, 3, 5] {
        let plan = check(&inputs(&[&[101, order, order], &[101, order]]), &|x| {
            let each = |a: &Tensor, b: &Tensor| {
                let l = (a.matmul(&a.t()) + Tensor::eye(order, DType::F64)).cholesky();
                let y = l.t().solve_triangular(&l.solve_triangular(b, Triangular::lower()), Triangular::upper());
                let shuffled = (&l + 0.1 * a).flip(0);
                (shuffled.solve(&y), shuffled.det(), shuffled.slogdet())
            };
            vmap(each).call(&x[0], &x[1]).leaves()
        });
        assert!(kernels(&plan) == 1 && !plan.contains("eager"), "{plan}");
    }
    check(&[tensor![[1.0, 2.0], [2.0, 4.0]]], &|x| (x[0].det(), x[0].slogdet()).leaves());
}

#[test]
fn short_gathers_and_scatters_fuse() {
    let labels = Tensor::arange(0..100).remainder(7);
    let plan = check(&[normal(1, &[100, 7], DType::F64), labels], &|x| {
        vmap(grad_and_value(|z: &Tensor, label: &Tensor| z.cross_entropy(label))).call(&x[0], &x[1]).leaves()
    });
    assert!(kernels(&plan) == 1 && !plan.contains("eager"), "{plan}");
}

#[test]
fn an_unselected_nan_stays_out_of_the_gradient() {
    check(&inputs(&[&[70]]), &|x| vec![vmap(grad(|x: &Tensor| x.gt(0.0).if_else(x.sqrt(), x))).call(&x[0])]);
}

#[test]
fn reductions_fuse_with_what_they_read() {
    let plan = check(&inputs(&[&[40, 100]]), &|x| vec![x[0].exp().sum_dim(1), x[0].exp().sin().amax_dim(1)]);
    assert_eq!(kernels(&plan), 1, "{plan}");
}

#[test]
fn a_scan_loses_its_invariant_work_and_runs_by_shards() {
    let plan = check(&inputs(&[&[300, 2]]), &|x| {
        let orbit = |p: &Tensor| for_loop(20, p, |_, s| (s.flip(0) * p.exp()).sin()).sum();
        vec![vmap(grad(orbit)).call(&x[0])]
    });
    assert_eq!((plan.matches("each shard on its own").count(), plan.matches("exp").count()), (2, 1), "{plan}");
}

#[test]
fn a_chain_of_writes_stays_in_one_buffer() {
    let plan = check(&inputs(&[&[200]]), &|x| {
        let mut y = x[0].exp();
        for i in 1..200 {
            let previous = y.at(i - 1).sin();
            y.view_mut().at(i).add_(previous);
        }
        vec![y]
    });
    assert!(!plan.contains("copy"), "{plan}");
}

#[test]
fn a_stencil_and_its_gradient_copy_nothing() {
    let periodic = |u: &Tensor| u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4.0 * u).sin();
    let padded = |u: &Tensor| u + 0.1 * u.pad([1, 1], 0.5).diff(1).diff(1).sin();
    for (step, shape) in [(&periodic as &dyn Fn(&Tensor) -> Tensor, [40, 50]), (&padded, [2, 600])] {
        let plan = check(&inputs(&[&shape]), &|x| {
            vec![grad(|u: &Tensor| for_loop(3, u, |_, u| step(u)).sin().sum()).call(&x[0])]
        });
        assert!(plan.contains("at an edge") && !plan.contains("update"), "{plan}");
    }
    // A sum across the seam needs the array in one piece.
    check(&inputs(&[&[40, 50]]), &|x| {
        vec![(x[0].roll(3, 1) * &x[0]).amax_dim(1), x[0].roll(3, 1).roll(-7, 0).flip(1).exp()]
    });
}

#[test]
fn temporaries_share_memory() {
    let layers = |count: usize| {
        let plan =
            check(&inputs(&[&[64, 64]]), &|x| vec![(0..count).fold(x[0].clone(), |y, _| y.matmul(&x[0]).softmax(1))]);
        plan.lines().next().unwrap().to_owned()
    };
    assert_eq!(layers(5), layers(20));
}

#[test]
fn convolutions_and_their_gradients() {
    let options = [Conv::default(), Conv::default().stride([2, 1]).padding([1, 2]).dilation([1, 2])];
    for options in options {
        check(&inputs(&[&[9, 5, 21, 20], &[18, 5, 3, 3]]), &|x| {
            let loss =
                |x: &Tensor, w: &Tensor| x.conv2d(w, None, options).tanh().avg_pool2d(Pool::new([2, 2])).square().sum();
            (grad(loss).wrt(All).call(&x[0], &x[1]), vmap(grad(loss).wrt(All)).in_dims((0, None)).call(&x[0], &x[1]))
                .leaves()
        });
    }
}
