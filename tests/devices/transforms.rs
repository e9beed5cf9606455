//! Transforms, custom functions, hooks, modes and graphs on a device, and where their results lie.

use gradstack::modes::{NanCheck, with_mode};
use gradstack::optim::Adam;
use gradstack::sparse::Matrix;
use gradstack::{Context, Device, ErrorKind, Graph, Result, Setup, hooks::observer, prelude::*, random};

use crate::common::{Log, assert_close, assert_raises};
use crate::{agrees, draw, gpu};

#[test]
fn each_transform_gives_what_it_gives_on_the_cpu() {
    let (f, x) = (|x: &Tensor| (x.sin() * x).sum(), draw([3]));
    agrees(|x| hessian(f).call(x), &x);
    agrees(|x| jvp(f, x, &x.ones_like()).1, &x);
    agrees(|x| linearize(f, x).1.call(x), &x);
    agrees(|x| vmap(grad(jit(checkpoint(f)))).call(x), &x);
    agrees(|x| laplacian(f).call(x), &x);
    agrees(|x| scan(&Tensor::scalar(1.0), x, |carry, entry| (carry * entry, carry.sin())).1, &x);
}

#[test]
fn views_share_memory_and_a_write_changes_no_clone() {
    let write = |x: &Tensor| {
        let mut y = x.clone();
        y.slice_mut(s![1.., ..;2]).assign(&x.t().flip(0).slice(s![..2, 1..]));
        (y - x.slice(s![1..2, ..])).t().reshape([9]).slice(s![1..]).square()
    };
    agrees(write, &draw([3, 3]));
    let x = draw([400, 400]);
    let column = x.to_device(gpu()).select(1, 3);
    assert_eq!((column.storage_size(), &column), (8 * 400 * 400, &x.select(1, 3)));
    assert_eq!(Tensor::zeros([0, 3], DType::F64).to_device(gpu()).sum_dim(0), tensor![0.0, 0.0, 0.0]);
}

#[test]
fn what_is_like_a_tensor_or_its_gradient_lies_beside_it() {
    let x = tensor![1.0, 2.0].to_device(gpu());
    let (constant, unused) = grad(|x: &Tensor, _: &Tensor| x.sum()).wrt(All).call(&x, &x);
    let made = [x.zeros_like(), x.ones_like(), x.full_like(3.0), constant, unused];
    assert!(made.iter().all(|y| y.device() == gpu()), "{:?}", made.map(|y| y.device()));
    assert_eq!(grad(|w: &Tensor| w.dot(&x)).call(&tensor![0.0, 0.0]).device(), Device::cpu());
    let (next, _) = Adam::new(0.5).step(&x, &x, &Adam::new(0.5).init(&x));
    assert_eq!((next.device(), next.round()), (gpu(), tensor![1.0, 2.0]));
}

#[test]
fn compiled_code_runs_where_its_arguments_captures_or_moves_are() {
    let (on_host, on_gpu) = (tensor![1.0, 2.0], tensor![3.0, 4.0].to_device(gpu()));
    assert_eq!(jit(|x: &Tensor| x * &on_gpu).call(&on_host).device(), gpu());
    let there_and_back = jit(grad(|x: &Tensor| x.to_device(gpu()).square().sum()));
    assert_eq!(there_and_back.call(&on_host).device(), Device::cpu());
    assert!(there_and_back.plan(&(on_host.clone(),)).contains(&gpu().to_string()));

    let seen = Log::default();
    let both = jit(|x: &Tensor| {
        seen.push(x.device());
        (x + 1.0, x.to_device(Device::cpu()) + 1.0)
    });
    let (there, here) = both.call(&on_gpu);
    assert_eq!((there.device(), here.device(), &there), (gpu(), Device::cpu(), &here));
    both.call(&on_host);
    assert_eq!(seen.take(), [gpu(), Device::cpu()]);
    assert_eq!(both.recompilations(), [format!("the arguments were on {}, and are now on cpu", gpu())]);
}

/// The cube root, in plain Rust.
struct CubeRoot;

impl Function for CubeRoot {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(callback(x, x, |x| Ok(x.to_array::<f64>().mapv(f64::cbrt).into())))
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, y: &Tensor) -> Tensor {
        y.clone()
    }
    fn backward(&self, ctx: &Context<Tensor>, grad: &Tensor) -> Result<Tensor> {
        Ok(grad / (3.0 * ctx.saved().square()))
    }
}

#[test]
fn a_custom_function_a_hook_and_a_sparse_solve_work() {
    let seen = Log::default();
    let f = |x: &Tensor| {
        let (y, seen) = (CubeRoot.apply(x), seen.clone());
        y.register_hook(observer(move |g: &Tensor| {
            seen.push(g.to_vec::<f64>());
            Ok(())
        }));
        (y * 2.0).sum()
    };
    agrees(|x| grad(f).call(x), &tensor![8.0, 27.0, 1.0]);
    assert_eq!(seen.take(), [[2.0; 3]; 3]);

    let solved = |x: &Tensor| Matrix::from_triplets([2, 2], &[0, 1, 1], &[0, 0, 1], x).solve(&tensor![1.0, 2.0]);
    agrees(solved, &tensor![8.0, 27.0, 1.0]);
}

#[test]
fn a_mode_sees_the_operations() {
    let xs = tensor![1.0, -1.0].to_device(gpu());
    assert_raises(ErrorKind::Value, &["`log` made a NaN in example 1"], || {
        with_mode(NanCheck, || vmap(Tensor::log).call(&xs))
    });
}

#[test]
fn a_graph_that_was_saved_runs_on_either_device() -> Result<()> {
    let (weights, x) = (draw([3]).to_device(gpu()), draw([3]));
    let reloaded = |graph: Graph| Graph::from_bytes(&graph.to_bytes()?);
    let anywhere = reloaded(trace(|x: &Tensor| x * &weights).call(&x))?;
    for device in [Device::cpu(), gpu()] {
        let y = anywhere.run(&[x.to_device(device)])?.remove(0);
        assert_eq!(y.device(), device);
        assert_close(&y, &x.square());
    }
    let moving = reloaded(trace(|x: &Tensor| x.to_device(gpu())).call(&x))?;
    assert_eq!(moving.run(&[x])?[0].device(), gpu());
    Ok(())
}

#[test]
fn the_threads_generator_gives_the_cpus_numbers() {
    let noisy = |x: &Tensor| x + random::randn([3], DType::F64);
    let seeded = |f: &dyn Fn() -> Tensor| {
        random::manual_seed(5);
        f()
    };
    let (x, compiled) = (draw([3]), jit(noisy));
    assert_close(&seeded(&|| compiled.call(&x.to_device(gpu()))), &seeded(&|| noisy(&x)));
}
