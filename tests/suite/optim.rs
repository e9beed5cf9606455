//! Optimisers, and the arithmetic of whole trees.

use gradstack::num_complex::c64;
use gradstack::optim::{Adam, Optimizer, Sgd, clip_by_global_norm};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Result, check};

use crate::common::{assert_close, assert_gives, assert_raises};

#[derive(Clone, Tree)]
struct Model {
    weight: Tensor,
    #[tree(frozen)]
    scale: Tensor,
    key: Key,
}

#[test]
fn a_training_loop_compiles_whole_and_moves_only_what_is_trainable() {
    let model = Model { weight: tensor![0.0, 0.0], scale: Tensor::scalar(2.0), key: Key::new(u64::MAX - 5) };
    let loss = |model: &Model| (&model.weight * &model.scale - tensor![1.0, -3.0]).square().sum();
    let adam = Adam::new(0.05);
    let train = jit(|model: &Model| {
        let start = (model.clone(), adam.init(model));
        for_loop(1000, &start, |_, (model, state)| adam.step(model, &grad(loss).call(model), state)).0
    });
    let trained = train.call(&model);
    assert_close(&trained.weight, &tensor![0.5, -1.5]);
    assert_eq!((trained.scale, trained.key), (model.scale, model.key));
}

/// Where five steps on the sum of fourth powers lead.
fn descended(optimizer: &impl Optimizer, start: &Tensor) -> Tensor {
    let slope = grad(|x: &Tensor| x.pow(4).sum());
    for_loop(5, &(start.clone(), optimizer.init(start)), |_, (x, state)| optimizer.step(x, &slope.call(x), state)).0
}

#[test]
fn steps_are_pytorchs() {
    let start = tensor![1.0, -0.5];
    assert_close(&descended(&Sgd::new(0.05), &start), &tensor![0.5407895614401311, -0.40379789343094774]);
    assert_close(
        &descended(&Sgd::new(0.05).momentum(0.8), &start),
        &tensor![-0.06001262502826924, -0.28510983667806894],
    );
    let adam = Adam::new(0.1).weight_decay(0.3).betas(0.8, 0.9).epsilon(1e-3);
    assert_close(&descended(&adam, &start), &tensor![0.4397193348592916, -0.06660692018126262]);
    assert_eq!(descended(&adam, &start.to_dtype(DType::F32)).dtype(), DType::F32);
}

#[test]
fn training_is_mapped_and_differentiated_by_its_settings_even_past_a_zero_gradient() -> Result<()> {
    let start = tensor![1.0, 0.0];
    let adam = |rate: &Tensor, decay: &Tensor| descended(&Adam::new(rate).weight_decay(decay), &start);
    let sgd = |rate: &Tensor, momentum: &Tensor| descended(&Sgd::new(rate).momentum(momentum), &start);
    check(adam).order(2).call(&Tensor::scalar(0.05), &Tensor::scalar(0.3))?;
    check(sgd).order(2).call(&Tensor::scalar(0.05), &Tensor::scalar(0.3))?;
    let by_start = grad(|start: &Tensor| descended(&Adam::new(0.05), start).sum()).call(&start);
    assert_eq!(by_start.at(1), Tensor::scalar(1.0));
    Ok(())
}

#[test]
fn a_mismatch_is_named() {
    let (adam, x, other) = (Adam::new(0.1), tensor![1.0], tensor![1.0, 2.0]);
    assert_raises(ErrorKind::Shape, &["the gradient must"], || adam.step(&x, &other, &adam.init(&x)));
    assert_raises(ErrorKind::Shape, &["the state must"], || adam.step(&x, &x, &adam.init(&other)));
    assert_raises(ErrorKind::Shape, &["not a scalar"], || Sgd::new(&other));
}

#[test]
fn tree_arithmetic_leaves_what_is_not_trainable() {
    let model = Model { weight: tensor![3.0, 4.0], scale: Tensor::scalar(2.0), key: Key::new(u64::MAX - 5) };
    assert!(model.named_leaves().iter().map(|(path, _)| path).eq(["weight", "scale", "key"]));
    assert_eq!((model.norm(), model.dot(&model)), (Tensor::scalar(5.0), Tensor::scalar(25.0)));
    let clipped = clip_by_global_norm(&model, 2.5);
    assert_eq!((&clipped.weight, &clipped.scale, &clipped.key), (&tensor![1.5, 2.0], &model.scale, &model.key));
    assert_eq!(clip_by_global_norm(&model, f64::INFINITY).weight, model.weight);
    let sum = model.zip3_leaves(&clipped, &model, |a, b, c| a + 2.0 * b + c);
    assert_eq!((sum.weight, &sum.key), (tensor![9.0, 12.0], &model.key));
    assert_eq!(model.select_leaves(&Tensor::scalar(false), &clipped).leaves(), clipped.leaves());
    assert_raises(ErrorKind::Shape, &["`scale`"], || model.select_leaves(&tensor![true, false], &clipped));

    // A leaf of zeros is no kink of the whole norm.
    let norm = |zero: &Tensor| (zero.clone(), Tensor::scalar(2.0)).norm();
    assert_eq!(grad(grad(norm)).call(&Tensor::scalar(0.0)), Tensor::scalar(0.5));
}

#[derive(Clone, Tree)]
struct Normalised {
    weight: Tensor,
    #[tree(frozen)]
    running_mean: Tensor,
    #[tree(frozen)]
    batches_seen: Tensor,
    #[tree(frozen)]
    is_active: Tensor,
    key: Key,
}

impl Normalised {
    fn new() -> Self {
        let (batches_seen, is_active) = (Tensor::scalar(7), tensor![true, false]);
        Self { weight: tensor![1.0], running_mean: tensor![0.5], batches_seen, is_active, key: Key::new(u64::MAX - 5) }
    }

    fn loss(&self, x: &Tensor) -> Tensor {
        ((x - &self.running_mean) * &self.weight).sum()
    }

    fn buffers(&self) -> Vec<Tensor> {
        self.leaves().split_off(1)
    }
}

#[test]
fn per_sample_gradients_of_a_model_with_buffers_can_be_averaged() {
    let (layer, sgd, adam) = (Normalised::new(), Sgd::new(0.5), Adam::new(0.5));
    let each = vmap(grad(Normalised::loss)).in_dims((None, 0)).call(&layer, &tensor![[1.5], [3.5]]);
    for mean in [each.map_leaves(|g| g.mean_dim(0)), each.map_leaves(|g| g.sum_dim(0) / 2.0)] {
        let (next, _) = sgd.step(&layer, &mean, &sgd.init(&layer));
        assert_eq!((&next.weight, next.buffers()), (&tensor![0.0], layer.buffers()));
        assert_eq!(adam.step(&layer, &mean, &adam.init(&layer)).0.buffers(), layer.buffers());
        assert_eq!(layer.zip_leaves(&mean, |value, slope| value - 0.5 * slope).leaves(), next.leaves());
        assert_eq!(mean.zip_leaves(&layer, |slope, value| value - 0.5 * slope).leaves(), next.leaves());
    }
    assert_eq!((tensor![1, 2].mean(), tensor![true, false].mean()), (Tensor::scalar(1.5), Tensor::scalar(0.5)));
}

#[test]
fn a_descent_step_keeps_a_frozen_counter() {
    let (layer, x) = (Normalised::new(), tensor![1.0]);
    let slopes = |layer: &Normalised| grad(Normalised::loss).call(layer, &x);
    let step = |layer: &Normalised| layer.zip_leaves(&slopes(layer), |value, slope| value - 0.2 * slope);
    assert_eq!(step(&layer).batches_seen, Tensor::scalar(7));
    assert_eq!(for_loop(3, &layer, |_, layer| step(layer)).buffers(), layer.buffers());
    assert_eq!(slopes(&layer).zip_leaves(&layer, |slope, value| value - 0.2 * slope).buffers(), layer.buffers());
    assert_eq!(layer.map_leaves(|value| value * 1.0).buffers(), layer.buffers());
    // Integer arithmetic is meant.
    assert_eq!(layer.map_leaves(|value| value + 1).batches_seen, Tensor::scalar(8));
}

/// Else one example has any weight that it likes after `nan_to_num`, and a privacy bound is void.
#[test]
fn clipping_lets_nothing_large_through_beside_a_nan() {
    for bad in [f64::NAN, f64::INFINITY] {
        let (clipped, gradient) =
            (|gradient: &(Tensor, Tensor)| clip_by_global_norm(gradient, 1.0), (tensor![bad], tensor![1e6]));
        for (_, other) in [clipped(&gradient), jit(clipped).call(&gradient)] {
            let other = other.item::<f64>();
            assert!(other.is_nan() || other <= 1.0, "{other}");
        }
    }
}

#[test]
fn adam_steps_where_the_square_of_the_gradient_overflows_and_its_state_does_not() {
    // The first step is the rate, for any gradient far above epsilon. The state holds 10³⁷, which fits an f32.
    let (adam, x) = (Adam::new(0.1), Tensor::scalar(1.0_f32));
    let step = |slope: &Tensor| adam.step(&x, slope, &adam.init(&x)).0;
    assert_gives(step, &Tensor::scalar(1e20_f32), &[0.9], 1e-5);
    assert_gives(|slope| step(slope).isnan(), &Tensor::scalar(1e30_f32), &[1.0], 0.0);
}

#[test]
fn a_descent_step_leaves_a_key_whole_or_is_refused() {
    #[derive(Tree)]
    struct Noisy {
        weight: Tensor,
        key: Key,
    }
    let noisy = Noisy { weight: tensor![1.0, 2.0], key: Key::new((1 << 60) + 1) };
    let slopes = grad(|noisy: &Noisy| noisy.weight.square().sum()).call(&noisy);
    if let Ok(next) = catch(|| noisy.zip_leaves(&slopes, |p, g| p - 0.25 * g)) {
        assert_close(&next.weight, &tensor![0.5, 1.0]);
        assert_eq!(next.key, noisy.key);
    }
}

#[test]
fn a_key_survives_any_arithmetic_on_its_model() {
    let model = (tensor![1.0, 2.0], Key::new((1 << 60) + 1));
    let step = |model: &(Tensor, Key)| {
        let slopes = grad(|model: &(Tensor, Key)| model.0.square().sum()).call(model);
        slopes.zip_leaves(&model.map_leaves(|p| p * 0.5), |g, p| p - 0.125 * g)
    };
    assert_eq!(step(&model), (tensor![0.25, 0.5], model.1.clone()));
    assert_eq!(jit(step).call(&model), step(&model));
}

#[test]
fn adam_descends_in_the_complex_plane() {
    let (target, adam) = (tensor![c64(1.0, -2.0), c64(0.0, 0.0)], Adam::new(0.1));
    let (loss, start) = (|z: &Tensor| (z - &target).norm_squared(), target.zeros_like());
    let (z, _) =
        for_loop(500, &(start.clone(), adam.init(&start)), |_, (z, state)| adam.step(z, &grad(loss).call(z), state));
    assert!((z - &target).norm().item::<f64>() < 1e-6);
}
