//! Programs that infer a hidden state along a sequence.
use super::{Named, named};
use gradstack::{prelude::*, scan_reverse};
use std::f64::consts::TAU;

pub fn viterbi(input: &Named) -> Named {
    let (means, scales) = (&input["means"], &input["scales"]);
    let decode = |series: &Tensor| {
        let evidence = -0.5 * ((series.unsqueeze(1) - means) / scales).square() - scales.log();
        let start = &input["log_initial"] + evidence.at(0);
        let (best, pointers) = scan(&start, &evidence.slice(s![1.., ..]), |best, seen| {
            let scores = best.unsqueeze(1) + &input["log_transition"];
            (scores.amax_dim(0) + seen, scores.argmax_dim(0))
        });
        let (first, rest) = scan_reverse(&best.argmax(), &pointers, |state, pointers| {
            (pointers.index_select(0, state).squeeze(0), state.clone())
        });
        named([("path", Tensor::cat(&[first.unsqueeze(0), rest], 0)), ("score", best.amax())])
    };
    vmap(decode).call(&input["observations"])
}

pub fn hmm_gradient(input: &Named) -> Named {
    let loss = |logits: &[Tensor; 3]| {
        let [initial, transition, emission] = logits.map_leaves(|z| z.log_softmax(-1));
        let log_likelihood = |sequence: &Tensor| {
            let evidence = emission.t().index_select(0, sequence);
            let (alpha, ()) = scan(&(&initial + evidence.at(0)), &evidence.slice(s![1.., ..]), |alpha, seen| {
                ((alpha.unsqueeze(1) + &transition).logsumexp_dim(0) + seen, ())
            });
            alpha.logsumexp()
        };
        -vmap(log_likelihood).call(&input["symbols"]).mean()
    };
    let logits = ["initial", "transition", "emission"].map(|name| input[name].clone());
    let [initial, transition, emission] = grad(loss).call(&logits);
    named([("grad_initial", initial), ("grad_transition", transition), ("grad_emission", emission)])
}

pub fn particle_filter(input: &Named) -> Named {
    let n = input["initial"].shape()[0];
    let series = ["returns", "noise", "offsets"].map(|name| input[name].clone());
    let (_, (means, terms)) = scan(&input["initial"], &series, |particles, [y, shocks, offset]| {
        let x = &input["persistence"] * particles + &input["spread"] * shocks;
        let log_weights = -0.5 * (&x + y.square() * (-&x).exp() + TAU.ln());
        let total = log_weights.logsumexp();
        let weights = (log_weights - &total).exp();
        let parents = weights.cumsum(0).searchsorted(&((Tensor::arange(0..n as i64) + offset) / n), false);
        (x.index_select(0, &parents.minimum(n - 1)), (weights.dot(&x), total - (n as f64).ln()))
    });
    named([("means", means), ("log_likelihood", terms.sum())])
}
