//! Samplers against their distribution functions, and their derivatives against those of known moments.

use gradstack::distributions::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Graph, prelude::*};

use crate::common::{assert_close, assert_gives, assert_raises};

const DRAWS: usize = 20_000;
const INFINITY: f64 = f64::INFINITY;

/// Kolmogorov and Smirnov's test of each column, which a uniform one fails once in 10⁵ times.
#[track_caller]
fn assert_uniform(name: &str, quantiles: &Tensor) {
    let sorted = quantiles.to_dtype(DType::F64).reshape([DRAWS as isize, -1]).sort(0, false).0;
    let even = ((Tensor::arange(0..DRAWS as i64) + 0.5) / DRAWS).unsqueeze(1);
    let statistics = (sorted - even).abs().amax_dim(0) * (DRAWS as f64).sqrt();
    assert!(statistics.lt(2.47).all().item::<bool>(), "{name}: {statistics}");
}

/// The draws of a compiled sampler.
fn draws<D: Distribution + Clone + Send + Sync + 'static>(seed: u64, distribution: &D) -> Tensor {
    jit(|distribution: &D, key: &Key| distribution.sample(key, [DRAWS])).call(distribution, &Key::new(seed))
}

#[test]
fn location_and_scale_families_fit() {
    for dtype in [DType::F64, DType::F32] {
        let (loc, scale) = (tensor![0.0, -30.0].to_dtype(dtype), tensor![1e-6, 12.0].to_dtype(dtype));
        let standardised = |x: Tensor| (x - &loc) / &scale;
        assert_uniform("normal", &standardised(draws(1, &Normal::new(&loc, &scale))).ndtr());
        assert_uniform(
            "Cauchy",
            &(standardised(draws(2, &Cauchy::new(&loc, &scale))).atan() / std::f64::consts::PI + 0.5),
        );
        let z = standardised(draws(3, &Laplace::new(&loc, &scale)));
        assert_uniform("Laplace", &(0.5 - 0.5 * z.sign() * (-z.abs()).expm1()));
        assert_uniform("exponential", &(-draws(4, &Exponential::new(&scale)) * &scale).exp());
        let scale = tensor![0.01, 5.0].to_dtype(dtype);
        assert_uniform("log-normal", &((draws(5, &LogNormal::new(&loc, &scale)).log() - &loc) / scale).ndtr());
    }
}

#[test]
fn gamma_draws_and_their_kin_fit() {
    let a = tensor![0.02, 0.5, 1.0, 2.5, 300.0, 1e12];
    assert_uniform("gamma", &a.gammainc(draws(6, &Gamma::new(&a, 4.0)) * 4.0));
    let single = tensor![0.2_f32, 30.0];
    assert_uniform("gamma in f32", &single.gammainc(Gamma::new(&single, 1.0).sample(&Key::new(7), [DRAWS])));
    let (a, b) = (tensor![0.02, 0.5, 3.0, 2.0, 1e9], tensor![0.3, 0.5, 1.0, 1e8, 3e9]);
    assert_uniform("beta", &a.betainc(&b, draws(8, &Beta::new(&a, &b))));

    let df = tensor![0.2, 1.0, 7.0, 1e6];
    let t = (draws(9, &StudentT::new(&df, 1.0, 2.0)) - 1.0) / 2.0;
    let beyond = 0.5 * (0.5 * &df).betainc(0.5, &df / (&df + t.square()));
    assert_uniform("Student's t", &t.lt(0.0).if_else(&beyond, 1.0 - &beyond));

    let a = tensor![[0.05, 0.3, 0.2], [400.0, 2.0, 9000.0]];
    let shares = draws(10, &Dirichlet::new(&a));
    assert_close(&shares.sum_dim(-1), &Tensor::ones([DRAWS, 2], DType::F64));
    assert_uniform("Dirichlet", &a.betainc(a.sum_dim(Keep(-1)) - &a, shares));
}

#[test]
fn tiny_concentrations_give_draws_inside_the_support() {
    for dtype in [DType::F64, DType::F32] {
        let (tiny, key) = (tensor![1e-5, 3e-5].to_dtype(dtype), Key::new(11));
        let beta = Beta::new(tiny.at(0), tiny.at(1));
        let x = beta.sample(&key, [DRAWS]);
        assert!(beta.log_prob(&x).isfinite().all().item::<bool>());
        assert!((x.mean().item::<f64>() - 0.25).abs() < 0.015);
        let dirichlet = Dirichlet::new(&tiny);
        assert!(dirichlet.log_prob(&dirichlet.sample(&key, [100])).isfinite().all().item::<bool>());
    }
}

#[test]
fn truncated_normal_draws_fit_however_far_out() {
    let low = tensor![-1.0, -INFINITY, 2.0, 29.0, 55.0, -1000.1, 0.0, -INFINITY];
    let high = tensor![2.0, 0.5, INFINITY, 29.1, INFINITY, -1000.0, 1e-6, INFINITY];
    let z = (draws(12, &TruncatedNormal::new(1.0, 0.5, 1.0 + 0.5 * &low, 1.0 + 0.5 * &high)) - 1.0) / 0.5;
    let mirror = low.gt(0.0).if_else(-1.0, 1.0);
    let [z, from, to] = [&z, &low, &high].map(|z| (z * &mirror).log_ndtr());
    let peak = from.maximum(&to);
    let [z, from, to] = [z, from, to].map(|log_mass| (log_mass - &peak).exp());
    assert_uniform("truncated normal", &((z - &from) / (to - from)));
}

#[test]
fn multivariate_normal_draws_are_white_once_solved() {
    let (loc, factor) = (tensor![1.0, -2.0], tensor![[1e-3, f64::NAN], [40.0, 3.0]]);
    let z = factor.tril(0).solve(&(draws(13, &MultivariateNormal::new(&loc, &factor)) - loc).t()).t();
    assert_uniform("each entry", &z.ndtr());
    assert_uniform("their sum", &(z.sum_dim(1) / 2_f64.sqrt()).ndtr());
}

/// Spreading each count evenly over its step of the distribution function `below` makes it uniform.
#[track_caller]
fn assert_counts_fit(name: &str, counts: &Tensor, below: impl Fn(&Tensor) -> Tensor) {
    assert_eq!(counts.floor(), *counts);
    let (from, to) = (counts.gt(0).if_else(below(counts), 0.0), below(&(counts + 1)));
    assert_uniform(name, &(&from + (to - &from) * Key::new(99).uniform(counts.shape(), DType::F64)));
}

#[test]
fn counts_fit() {
    let rate = tensor![0.0, 0.01, 2.5, 9.99, 10.0, 47.0, 1e4, 1e13];
    assert_counts_fit("Poisson", &draws(14, &Poisson::new(&rate)), |k| k.gammaincc(&rate));

    let total = tensor![1.0, 7.0, 20.0, 19.0, 1e9, 60.0, 5000.0, 1e12];
    let p = tensor![0.3, 0.9, 0.5, 0.5, 2e-9, 0.8, 0.002, 0.4];
    let below = |k: &Tensor| k.gt(&total).if_else(1.0, 1.0 - k.betainc(&total - k + 1.0, &p));
    assert_counts_fit("binomial", &draws(15, &Binomial::new(&total, &p)), below);
    let certain = Binomial::new(tensor![0, 50, 50], tensor![0.5, 0.0, 1.0]);
    assert_eq!(certain.sample(&Key::new(0), []), tensor![0.0, 0.0, 50.0]);

    let logits = tensor![-INFINITY, -5.0, 0.3, 4.0, INFINITY];
    assert_counts_fit("Bernoulli", &draws(16, &Bernoulli::from_logits(&logits)), |k| {
        k.gt(1.0).if_else(1.0, (-&logits).sigmoid())
    });

    let logits = tensor![[-INFINITY, 0.0, 1.0, -INFINITY], [900.0, 897.0, -900.0, 900.5]];
    let die = Categorical::from_logits(&logits);
    let classes = draws(17, &die);
    assert!(die.log_prob(&classes).gt(-10.0).all().item::<bool>());
    let below = |k: &Tensor| (Tensor::arange(0..4).lt(k.unsqueeze(-1)) * logits.softmax(-1)).sum_dim(-1);
    assert_counts_fit("categorical", &classes, below);
}

/// The first and second derivative of each draw's statistic must average to those of its `moment`.
#[track_caller]
fn assert_slopes_match(
    name: &str,
    at: &Tensor,
    statistic: &dyn Fn(&Tensor) -> Tensor,
    moment: &dyn Fn(&Tensor) -> Tensor,
) {
    let ones = at.ones_like();
    let slopes = |f: &dyn Fn(&Tensor) -> Tensor| jvp(|at: &Tensor| jvp(f, at, &ones).1, at, &ones);
    let (found, expected) = (slopes(statistic), slopes(moment));
    for (found, expected) in [(&found.0, expected.0), (&found.1, expected.1)] {
        let allowed = 5.0 * found.std_dim(0, 1) / (found.shape()[0] as f64).sqrt() + 1e-9 * expected.abs();
        let mean = found.mean_dim(0);
        assert!((&mean - &expected).abs().le(allowed + 1e-30).all().item::<bool>(), "{name}: {mean} is not {expected}");
    }
    let reverse = grad(|at: &Tensor| statistic(at).mean_dim(0).sum()).call(at);
    assert_close(&reverse, &found.0.mean_dim(0));
}

#[test]
fn derivatives_of_draws_are_those_of_moments() {
    let (key, n, s) = (Key::new(20), [4000], tensor![0.3, 2.0]);
    assert_slopes_match("normal", &s, &|s| Normal::new(s, s).sample(&key, n).square(), &|s| 2.0 * s.square());
    assert_slopes_match("Laplace", &s, &|s| Laplace::new(s, s).sample(&key, n).square(), &|s| 3.0 * s.square());
    assert_slopes_match("exponential", &s, &|s| Exponential::new(s).sample(&key, n), &Tensor::reciprocal);
    let (log_normal, mean) = (|s: &Tensor| LogNormal::new(s, 0.25 * s), |s: &Tensor| (s + s.square() / 32.0).exp());
    assert_slopes_match("log-normal", &s, &|s| log_normal(s).sample(&key, n), &mean);
    let bounded = |s: &Tensor| (Cauchy::new(0.0, s).sample(&key, n).square() + 1.0).reciprocal();
    assert_slopes_match("Cauchy", &s, &bounded, &|s| (s + 1.0).reciprocal());
    let pair = |s: &Tensor| MultivariateNormal::new(s, &(s.diag() + tensor![[0.0, 0.0], [1.0, 0.0]]));
    assert_slopes_match("multivariate", &s, &|s| pair(s).sample(&key, n).square(), &|s| {
        2.0 * s.square() + tensor![0.0, 1.0]
    });

    let mean = |low: &Tensor| (2.0 / std::f64::consts::PI).sqrt() / (low / 2_f64.sqrt()).erfcx();
    let truncated = |low: &Tensor| TruncatedNormal::new(0.0, 1.0, low, INFINITY).sample(&key, n);
    assert_slopes_match("truncated normal", &tensor![-1.0, 3.0, 45.0], &truncated, &mean);
}

#[test]
fn implicit_derivatives_are_those_of_moments() {
    let (key, n) = (Key::new(21), [1500]);
    let a = tensor![0.05, 1.0, 3.0, 200.0, 1e9];
    assert_slopes_match("gamma", &a, &|a| Gamma::new(a, 1.0).sample(&key, n).log(), &Tensor::digamma);
    let a = tensor![0.3, 40.0];
    assert_slopes_match("beta", &a, &|a| Beta::new(a, 2.0 * a + 1.0).sample(&key, n), &|a| a / (3.0 * a + 1.0));
    let dirichlet = |a: &Tensor| Dirichlet::new(&Tensor::stack(&[a.clone(), a.full_like(2.0)], -1));
    assert_slopes_match("Dirichlet", &a, &|a| dirichlet(a).sample(&key, n).select(-1, 0), &|a| a / (a + 2.0));
    let log_square = |df: &Tensor| StudentT::new(df, 0.0, 1.0).sample(&key, n).square().log();
    assert_slopes_match("Student's t", &a, &log_square, &|df| df.log() - (0.5 * df).digamma());
}

#[test]
fn a_gamma_draw_keeps_its_quantile_to_third_order() {
    let a = tensor![0.02, 0.7, 2.0, 30.0, 3e7];
    let quantile = |a: &Tensor| a.gammainc(Gamma::new(a, 1.0).sample(&Key::new(22), [3]));
    let step = a.minimum(a.sqrt());
    let first = |a: &Tensor| jvp(quantile, a, &step).1;
    let second = |a: &Tensor| jvp(first, a, &step).1;
    let (second, third) = jvp(second, &a, &step);
    for derivative in [first(&a), second, third] {
        assert!(derivative.abs().lt(1e-8).all().item::<bool>(), "{derivative}");
    }
}

#[test]
fn rejection_loops_give_the_same_draws_under_every_transform() {
    let sample = |key: &Key, a: &Tensor| {
        let counts = Poisson::new(10.0 * a).sample(key, [3]) + Binomial::new(100, 0.1 * a).sample(key, [3]);
        counts + Gamma::new(a, 1.0).sample(key, [3]) + TruncatedNormal::new(0.0, 1.0, 8.0 * a, 50.0).sample(key, [3])
    };
    let (key, a) = (Key::new(23), tensor![0.4, 5.0]);
    let each: Vec<_> = key.fork::<2>().iter().zip(a.unbind(0)).map(|(key, a)| sample(key, &a)).collect();
    assert_close(&vmap(sample).call(&key.split(2), &a), &Tensor::stack(&each, 0));
    assert_close(&jit(vmap(sample)).call(&key.split(2), &a), &Tensor::stack(&each, 0));

    let slope = |key: &Key, a: &Tensor| grad(|a: &Tensor| sample(key, a).sum()).call(a);
    let expected = slope(&key, &a.at(1));
    assert_close(&jit(vmap(slope).in_dims((None, 0))).call(&key, &a).at(1), &expected);
    let mapped = |a: &Tensor| vmap(sample).in_dims((None, 0)).call(&key, a).sum();
    assert_close(&grad(jit(mapped)).call(&a).at(1), &expected);
    let saved = trace(slope).call(&key, &a.at(0)).to_bytes().unwrap();
    let inputs = [key.leaves().remove(0), a.at(1)];
    assert_close(&Graph::from_bytes(&saved).unwrap().run(&inputs).unwrap()[0], &expected);
}

/// The first example is valid, and the others are not.
#[track_caller]
fn assert_nan_but_first<D: Distribution>(distribution: &D) {
    let draws = distribution.sample(&Key::new(24), []);
    for result in [distribution.log_prob(&draws.at(0)), draws] {
        let is_nan = result.isnan().reshape([result.shape()[0] as isize, -1]);
        assert!(!is_nan.at(0).any().item::<bool>() && is_nan.slice(s![1.., ..]).all().item::<bool>(), "{result}");
    }
}

#[test]
fn a_parameter_outside_its_domain_gives_nan() {
    let bad = &tensor![0.5, 0.0, -1.0, f64::NAN, INFINITY, -INFINITY];
    assert_nan_but_first(&Normal::new(0.0, bad));
    assert_nan_but_first(&LogNormal::new(0.0, bad));
    assert_nan_but_first(&Cauchy::new(0.0, bad));
    assert_nan_but_first(&Laplace::new(0.0, bad));
    assert_nan_but_first(&StudentT::new(bad, 0.0, 1.0));
    assert_nan_but_first(&Exponential::new(bad));
    assert_nan_but_first(&Gamma::new(bad, 1.0));
    assert_nan_but_first(&Gamma::new(1.0, bad));
    assert_nan_but_first(&Beta::new(2.0, bad));
    assert_nan_but_first(&Dirichlet::new(&Tensor::stack(&[bad.clone(), bad.ones_like()], 1)));
    assert_nan_but_first(&MultivariateNormal::new(&tensor![0.0], &bad.reshape([6, 1, 1])));
    assert_nan_but_first(&TruncatedNormal::new(0.0, bad, -1.0, 1.0));
    assert_nan_but_first(&TruncatedNormal::new(0.0, 1.0, tensor![0.0, 1.0, 2.0, f64::NAN], 1.0));
    assert_nan_but_first(&Poisson::new(tensor![1e300, -1.0, f64::NAN, INFINITY]));
    assert_nan_but_first(&Binomial::new(5, tensor![0.5, -0.1, 1.1, f64::NAN]));
    assert_nan_but_first(&Binomial::new(tensor![1e300, -1.0, 2.5, f64::NAN, INFINITY], 0.5));
    assert_nan_but_first(&Bernoulli::from_logits(tensor![0.0, f64::NAN]));
    let die = Categorical::from_logits(&tensor![[0.0, -INFINITY], [0.0, f64::NAN], [-INFINITY, -INFINITY]]);
    assert_eq!(die.sample(&Key::new(0), []), tensor![0, -1, -1]);
    assert_eq!(die.log_prob(&Tensor::scalar(-1_i64)).isnan(), tensor![false, true, true]);

    let masked = |a: &Tensor| a.gt(0.0).if_else(Gamma::new(a, 1.0).sample(&Key::new(25), []), 0.0).sum();
    let slopes = jit(grad(masked)).call(&tensor![2.0, -1.0, f64::NAN]);
    assert_eq!(slopes.sign(), tensor![1.0, 0.0, 0.0]);
    assert!(slopes.isfinite().all().item::<bool>());
}

#[test]
fn densities_keep_their_digits_at_huge_parameters() {
    // From mpmath.
    let at = Tensor::scalar;
    assert_close(&Poisson::new(1e12).log_prob(&at(1e12 + 1e6)), &at(-15.234449424502197));
    assert_close(&Gamma::new(1e12, 1.0).log_prob(&at(1e12 - 1e6)), &at(-15.234448424502114));
    assert_close(&Beta::new(1e12, 3e12).log_prob(&at(0.25)), &at(14.426707422105292));
    assert_close(&Binomial::new(4e12, 0.25).log_prob(&at(1e12 + 1e6)), &at(-15.257274906794807));
    assert_close(&Cauchy::new(0.0, 1.0).log_prob(&at(1e200)), &at(-922.1787670834676));
}

#[test]
fn no_draws_are_an_empty_tensor() {
    let (key, two) = (Key::new(26), tensor![1.0, 20.0]);
    assert_eq!(Gamma::new(&two, 1.0).sample(&key, [0]).shape(), [0, 2]);
    assert_eq!(jit(|key: &Key| Poisson::new(&two).sample(key, [0])).call(&key).shape(), [0, 2]);
    assert_eq!(Categorical::from_logits(&two).sample(&key, [3, 0]).shape(), [3, 0]);
    assert_eq!(two.slice(s![..0]).betainc(1.0, 0.5).shape(), [0]);
}

#[test]
fn folded_keys_are_apart_from_each_other_and_from_the_rest() {
    let key = Key::new(27);
    let folded = key.fold_in(Tensor::arange(-500..500));
    let words = [folded.leaves(), key.split(1000).leaves(), key.leaves()].concat().map_leaves(|x| x.reshape([-1]));
    let sorted = Tensor::cat(&words, 0).sort(0, false).0;
    assert!(sorted.diff(0).not_equal(0).all().item::<bool>());
    assert_eq!(folded.map_leaves(|keys| keys.at(507)), key.fold_in(7));
    let draw = |step: &Tensor| key.fold_in(step).uniform([], DType::F64);
    let steps = Tensor::arange(0..DRAWS as i64);
    assert_uniform("fold_in", &vmap(draw).call(&steps));
    assert_eq!(jit(vmap(draw)).call(&steps), vmap(draw).call(&steps));
}

#[test]
fn misuse_is_named_at_the_callers_line() {
    let (key, two, three) = (Key::new(28), tensor![1.0, 2.0], tensor![1.0, 2.0, 3.0]);
    assert_raises(ErrorKind::Shape, &["Gamma::new(f64[2], f64[3])"], || Gamma::new(&two, &three));
    assert_raises(ErrorKind::DType, &["Normal::new", "f32[1]"], || Normal::new(&two, tensor![1.0_f32]));
    assert_raises(ErrorKind::Shape, &["Beta::log_prob"], || Beta::new(&two, 1.0).log_prob(&three));
    assert_raises(ErrorKind::DType, &["Poisson::log_prob", "f32"], || Poisson::new(1.0).log_prob(&tensor![1.0_f32]));
    assert_raises(ErrorKind::Shape, &["size 2"], || Dirichlet::new(&two).log_prob(&tensor![1.0]));
    assert_raises(ErrorKind::Shape, &["[.., n, n]"], || MultivariateNormal::new(&two, &three.diag()));
    assert_raises(ErrorKind::DType, &["i64 classes"], || Categorical::from_logits(&two).log_prob(&two));
    assert_raises(ErrorKind::Shape, &["Gamma::sample", "batch"], || Gamma::new(1.0, 1.0).sample(&key.split(2), [2]));
    assert_raises(ErrorKind::DType, &["fold_in", "integers"], || key.fold_in(0.5));
}

#[test]
fn draws_are_differentiated_by_their_parameters() {
    let near =
        |got: Tensor, want: f64| assert!((got.item::<f64>() - want).abs() < 0.04 * want.abs(), "{got} is not {want}");
    let (key, two) = (Key::new(3), Tensor::scalar(2.0));
    // E[x²] = a (a + 1) / 4, and E[x] = a / (a + 2).
    let gamma = |a: &Tensor| Gamma::new(a, &two).sample(&key, [200_000]).square().mean();
    let beta = |a: &Tensor| Beta::new(a, &two).sample(&key, [200_000]).mean();
    near(jit(grad(gamma)).call(&Tensor::scalar(0.5)), 0.5);
    near(grad(beta).call(&two), 0.125);
    assert_close(
        &Gamma::new(&two, &two).log_prob(&tensor![0.5, -1.0]),
        &tensor![2.0_f64.ln() - 1.0, f64::NEG_INFINITY],
    );
}

#[test]
fn a_truncated_normal_far_wider_than_its_bounds_is_uniform() {
    // The density is ½, to 24 digits.
    let log_density = |scale: &Tensor| TruncatedNormal::new(0.0, scale, 0.0, 2.0).log_prob(&Tensor::scalar(0.5));
    assert_close(&log_density(&Tensor::scalar(1e12)), &Tensor::scalar(0.5_f64.ln()));
    assert_gives(log_density, &Tensor::scalar(1e20), &[0.5_f64.ln()], 1e-9);
    assert_uniform("level", &(draws(29, &TruncatedNormal::new(0.0, tensor![1e12, 1e20, 1e300], 0.0, 2.0)) / 2.0));
}

#[test]
fn a_truncated_normal_far_in_the_tail_is_exponential() {
    // At a bound z deviations out, the density is z + 1 / z and so on, by the series of Mills's ratio.
    let log_density = |loc: &Tensor| TruncatedNormal::new(loc, 1.0, 0.0, INFINITY).log_prob(&Tensor::scalar(0.0));
    assert_gives(log_density, &Tensor::scalar(-1e7), &[1e7_f64.ln()], 1e-9);
    let loc = tensor![-1e7, -1e12, -1e40, -1e200];
    assert_uniform("exponential", &(draws(30, &TruncatedNormal::new(&loc, 1.0, 0.0, INFINITY)) * loc).exp());
}

#[test]
fn the_f32_gradient_of_a_truncated_normal_keeps_its_digits() {
    // With the mean midway between the bounds, the slope is (x - loc) / scale².
    let log_density = |loc: &Tensor| TruncatedNormal::new(loc, 4e3, 0.0, 1.0).log_prob(&Tensor::scalar(0.25_f32));
    assert_gives(|loc| grad(log_density).call(loc), &Tensor::scalar(0.5_f32), &[-0.25 / 16e6], 1e-3);
}

#[test]
fn a_truncated_normal_has_its_density_and_slopes_on_each_side_of_its_seams() {
    // From mpmath: loc, scale, the bounds and x; then the log density and its slopes by loc and scale.
    let cases = [
        ([0.3, 1.0, -1.0, 2.0, 0.5], [-0.7865260699018718, 0.10995056108971811, -0.5143356334177044]),
        ([0.3, 40.0, -1.0, 1.4, 0.5], [-0.8753281222910303, 0.00018748125224991063, -7.030256305447812e-06]),
        ([0.3, 40.0, -1.0, 1.6, 0.5], [-0.9553479157566214, 0.00012499999999999998, -8.175843768951886e-06]),
        ([-3.0, 1000000.0, 0.0, 2.0, 0.5], [-0.6931471805579037, -4.999999999986666e-13, -4.083333333322622e-18]),
        ([50.0, 1.0, 0.0, 0.001, 0.0002], [6.892651263238897, -0.000304166451265559, 0.03041634761983019]),
        ([50.0, 1.0, 0.0, 0.002, 0.0002], [6.174192129858156, -0.0008166635541622432, 0.0816650286447469]),
        (
            [-1000000000.0, 2.0, 1.0, 1.5, 1.0000000009313226],
            [19.10414083293982, -7.671693553461304e-10, -0.7671693561132997],
        ),
        ([1000000000.0, 2.0, 0.0, 1e-10, 3e-11], [23.02082488840942, -5.052082790806685e-12, 0.005052082790806685]),
        ([3.0, 1.0, -40.0, 0.0, -1.0], [-2.311212311694323, -0.7169013450695635, 5.15070403520869]),
        ([-1e+40, 1e+20, 0.0, INFINITY, 0.5], [-0.5, -5e-41, -1e-20]),
    ];
    let log_density = |p: &Tensor| TruncatedNormal::new(p.at(0), p.at(1), p.at(2), p.at(3)).log_prob(&p.at(4));
    let with_slopes =
        |p: &Tensor| Tensor::cat(&[log_density(p).unsqueeze(0), grad(log_density).call(p).narrow(0, 0, 2)], 0);
    let points = cases.map(|(point, _)| Tensor::from_vec(point.to_vec(), [5]).unwrap());
    let expected = cases.map(|(_, expected)| expected).concat();
    assert_gives(|points| vmap(with_slopes).call(points), &Tensor::stack(&points, 0), &expected, 1e-9);
    assert_gives(with_slopes, &points[3], &expected[9..12], 1e-9);
}

#[test]
fn a_draw_between_close_bounds_has_the_quantile_of_its_uniform_number() {
    let (key, low, high) = (Key::new(31), tensor![-0.03, 0.5, 20.0], tensor![0.03, 0.56, 20.003]);
    let quantile = |loc: &Tensor| {
        let x = TruncatedNormal::new(loc, 1.0, &low, &high).sample(&key, [4]);
        let [x, low, high] = [&x, &low, &high].map(|x| (loc - x).ndtr());
        (x - &low) / (high - low)
    };
    let (found, slopes) = jvp(quantile, &Tensor::scalar(0.0), &Tensor::scalar(1.0));
    assert_close(&found, &TruncatedNormal::new(0.0, 1e30, 0.0, low.ones_like()).sample(&key, [4]));
    assert!(slopes.abs().lt(1e-9).all().item::<bool>(), "{slopes}");
}

#[test]
fn a_dirichlet_density_keeps_its_digits_at_large_concentrations() {
    // From the formula, in 80 digits by mpmath.
    let log_density = |a: &Tensor| Dirichlet::new(a).log_prob(&tensor![0.5, 0.25, 0.25]);
    assert_gives(log_density, &tensor![2e12, 1e12, 1e12], &[28.912_306_362_038_77], 1e-8);

    let values = tensor![[0.1, 0.2, 0.7], [1e-12, 0.3, 0.699999999999], [0.0, 0.25, 0.75], [0.2, 0.3, 0.5]];
    let a = tensor![[1e12, 2e12, 7e12], [0.5, 3e11, 7e11], [1.0, 1e12, 3e12], [0.5, 2.0, 3.0]];
    let expected = [30.229800561440403, 39.73551868246495, 43.44402289915373, 0.9067536349052944];
    assert_gives(|a| Dirichlet::new(a).log_prob(&values), &a, &expected, 1e-9);
    let by_value = |x: &Tensor| grad(|x: &Tensor| Dirichlet::new(&a.at(0)).log_prob(x)).call(x);
    assert_close(&by_value(&values.at(0)), &((a.at(0) - 1.0) / values.at(0)));
}

#[test]
fn a_dirichlet_draw_has_a_slope_by_a_vanishing_concentration() {
    // The share of that class is below exp(-10¹⁸⁰), so nothing moves with it.
    let spread = |a: &Tensor| Dirichlet::new(a).sample(&Key::new(0), []).square().sum();
    assert_gives(|a| grad(spread).call(a).at(0), &tensor![1e-200, 2.0, 4.0], &[0.0], 0.0);
    assert_gives(|a| jacfwd(spread).call(a), &tensor![1e-200, 1e-250, 1e-170], &[0.0; 3], 0.0);
    let kin =
        |a: &Tensor| (Gamma::new(a, 1.0).sample(&Key::new(0), []) + Beta::new(a, 2.0).sample(&Key::new(0), [])).sum();
    assert_gives(|a| grad(kin).call(a).at(0), &tensor![1e-200, 2.0], &[0.0], 0.0);
}
