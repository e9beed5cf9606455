//! Products of three factors and small matrices, at scales that another order of operations could not hold.

use gradstack::{audit::Audit, prelude::*, random::Key};

use crate::compare::{Verdict, attempt};
use crate::data::{Rng, numbers};

pub fn check(seed: u64, thresholds: Option<u64>) -> Verdict {
    let mut rng = Rng::of(seed, 7);
    let (dtype, range, least) = rng.pick(&[(DType::F64, 330, 1e-290), (DType::F32, 36, 1e-30)]);
    let scaled = |shape: &[usize]| {
        let scale = 2_f64.powi(rng.pick(&[-3, -2, 0, 2, 3]) * range);
        ((Key::new(rng.next()).normal(shape, DType::F64).abs() + 0.5) * scale).to_dtype(dtype)
    };
    let inputs = [&[20, 20][..], &[20, 20], &[20], &[2], &[2]].map(scaled);
    let f = |[a, b, v, p, q]: &[Tensor; 5]| {
        [
            a.matmul(b).matmul(v),
            (a.unsqueeze(2) * v).square().sum(),
            Tensor::cat(&[p.clone(), q.clone()], 0).diag().det(),
        ]
    };
    let audit = Audit { shrink: thresholds, ..Audit::default() };
    let (actual, expected) = attempt(|| (audit.run(|| jit(f).call(&inputs)), f(&inputs)))?;
    // Where the written order left the range, another may do better.
    let is_near = |a: f64, e: f64| !e.is_finite() || e.abs() < least || (a / e - 1.0).abs() < 1e-4;
    for (out, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        if let Some((a, e)) = numbers(actual).into_iter().zip(numbers(expected)).find(|&(a, e)| !is_near(a, e)) {
            return Err(format!("result {out} in {dtype:?} has {a:e} for {e:e}"));
        }
    }
    Ok(true)
}
