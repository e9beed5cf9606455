//! Times each special function and sampler under `jit`, on a million elements. A row is a name, and then the
//! milliseconds in f64 and in f32. `benches/peers/special_jax.py` reads the rows and sets JAX's times beside them.
//! Arguments choose the rows whose names contain one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gradstack::distributions::*;
use gradstack::prelude::*;
use gradstack::random::Key;

const COUNT: usize = 1_000_000;

/// Each argument is uniform over one of these.
type Range = (f64, f64);
const WIDE: Range = (-10.0, 10.0);
const UNIT: Range = (0.0, 1.0);
const POSITIVE: Range = (0.1, 20.0);

type SpecialFunction = fn(&[Tensor]) -> Tensor;

const FUNCTIONS: &[(&str, SpecialFunction, &[Range])] = &[
    ("erf", |x| x[0].erf(), &[(-4.0, 4.0)]),
    ("erfc", |x| x[0].erfc(), &[(-4.0, 4.0)]),
    ("erfinv", |x| x[0].erfinv(), &[(-1.0, 1.0)]),
    ("lgamma", |x| x[0].lgamma(), &[POSITIVE]),
    ("lgamma, either sign", |x| x[0].lgamma(), &[WIDE]),
    ("digamma", |x| x[0].digamma(), &[POSITIVE]),
    ("digamma, either sign", |x| x[0].digamma(), &[WIDE]),
    ("polygamma(1)", |x| x[0].polygamma(1), &[POSITIVE]),
    ("polygamma(3)", |x| x[0].polygamma(3), &[POSITIVE]),
    ("sinc", |x| x[0].sinc(), &[WIDE]),
    ("remainder", |x| x[0].remainder(&x[1]), &[WIDE, POSITIVE]),
    ("xlogy", |x| x[0].xlogy(&x[1]), &[WIDE, POSITIVE]),
    ("ndtr", |x| x[0].ndtr(), &[WIDE]),
    ("log_ndtr", |x| x[0].log_ndtr(), &[WIDE]),
    ("ndtri", |x| x[0].ndtri(), &[UNIT]),
    ("erfcx", |x| x[0].erfcx(), &[(-5.0, 20.0)]),
    ("logit", |x| x[0].logit(), &[UNIT]),
    ("entr", |x| x[0].entr(), &[POSITIVE]),
    ("xlog1py", |x| x[0].xlog1py(&x[1]), &[WIDE, POSITIVE]),
    ("betaln", |x| x[0].betaln(&x[1]), &[POSITIVE, POSITIVE]),
    ("gammainc", |x| x[0].gammainc(&x[1]), &[POSITIVE, POSITIVE]),
    ("gammaincc", |x| x[0].gammaincc(&x[1]), &[POSITIVE, POSITIVE]),
    ("betainc", |x| x[0].betainc(&x[1], &x[2]), &[POSITIVE, POSITIVE, UNIT]),
    ("i0", |x| x[0].i0(), &[WIDE]),
    ("i1", |x| x[0].i1(), &[WIDE]),
    ("i0e", |x| x[0].i0e(), &[WIDE]),
    ("i1e", |x| x[0].i1e(), &[WIDE]),
    ("bessel_j0", |x| x[0].bessel_j0(), &[POSITIVE]),
    ("bessel_j1", |x| x[0].bessel_j1(), &[POSITIVE]),
    ("bessel_y0", |x| x[0].bessel_y0(), &[POSITIVE]),
    ("bessel_y1", |x| x[0].bessel_y1(), &[POSITIVE]),
    ("modified_bessel_k0", |x| x[0].modified_bessel_k0(), &[POSITIVE]),
    ("modified_bessel_k1", |x| x[0].modified_bessel_k1(), &[POSITIVE]),
];

/// Takes a key and a scalar parameter of 2.5 to a million numbers.
type Sampler = fn(&Key, &Tensor) -> Tensor;

const SAMPLERS: &[(&str, Sampler)] = &[
    ("uniform", |key, p| key.uniform([COUNT], p.dtype())),
    ("normal", |key, p| Normal::new(p, p).sample(key, [COUNT])),
    ("log-normal", |key, p| LogNormal::new(p, p).sample(key, [COUNT])),
    ("Cauchy", |key, p| Cauchy::new(p, p).sample(key, [COUNT])),
    ("Laplace", |key, p| Laplace::new(p, p).sample(key, [COUNT])),
    ("exponential", |key, p| Exponential::new(p).sample(key, [COUNT])),
    ("truncated normal", |key, p| TruncatedNormal::new(0.0, 1.0, -1.0, p).sample(key, [COUNT])),
    ("multivariate normal", |key, p| {
        MultivariateNormal::new(&p.expand([4]), &(p.sqrt() * Tensor::eye(4, p.dtype()))).sample(key, [COUNT / 4])
    }),
    ("gamma", |key, p| Gamma::new(p, p).sample(key, [COUNT])),
    ("beta", |key, p| Beta::new(p, p / 5.0).sample(key, [COUNT])),
    ("Dirichlet", |key, p| Dirichlet::new(&p.expand([4])).sample(key, [COUNT / 4])),
    ("Student's t", |key, p| StudentT::new(p, p, p).sample(key, [COUNT])),
    ("Bernoulli", |key, p| Bernoulli::from_logits(p).sample(key, [COUNT])),
    ("categorical", |key, p| Categorical::from_logits(&p.expand([10])).sample(key, [COUNT])),
    ("Poisson(2.5)", |key, p| Poisson::new(p).sample(key, [COUNT])),
    ("Poisson(250)", |key, p| Poisson::new(100.0 * p).sample(key, [COUNT])),
    ("binomial(10, 0.25)", |key, p| Binomial::new(10, p / 10.0).sample(key, [COUNT])),
    ("binomial(1000, 0.25)", |key, p| Binomial::new(1000, p / 10.0).sample(key, [COUNT])),
];

/// The least time of a call, after the one that compiles.
fn milliseconds(f: &dyn Fn() -> Tensor) -> f64 {
    drop(f());
    let (start, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 2 || start.elapsed() < Duration::from_millis(100) {
        let before = Instant::now();
        drop(black_box(f()));
        (least, runs) = (least.min(before.elapsed()), runs + 1);
    }
    least.as_secs_f64() * 1e3
}

fn time_function(function: SpecialFunction, ranges: &[Range], dtype: DType) -> f64 {
    let uniform = |(seed, (low, high)): (u64, &Range)| *low + (high - low) * Key::new(seed).uniform([COUNT], dtype);
    let arguments: Vec<Tensor> = (0..).zip(ranges).map(uniform).collect();
    let compiled = jit(move |arguments: &Vec<Tensor>| function(arguments));
    milliseconds(&|| compiled.call(&arguments))
}

fn time_sampler(sampler: Sampler, dtype: DType) -> f64 {
    let (key, parameter, compiled) = (Key::new(0), Tensor::scalar(2.5).to_dtype(dtype), jit(sampler));
    milliseconds(&|| compiled.call(&key, &parameter))
}

fn main() {
    let (flags, chosen): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    if !flags.iter().any(|flag| flag == "--bench") {
        return;
    }
    let print_row = |name: &str, time: &dyn Fn(DType) -> f64| {
        if chosen.is_empty() || chosen.iter().any(|part| name.contains(part)) {
            println!("{name}\t{:.3}\t{:.3}", time(DType::F64), time(DType::F32));
        }
    };
    for &(name, function, ranges) in FUNCTIONS {
        print_row(name, &|dtype| time_function(function, ranges, dtype));
    }
    for &(name, sampler) in SAMPLERS {
        print_row(name, &|dtype| time_sampler(sampler, dtype));
    }
}
