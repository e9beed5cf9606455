//! Programs over ensembles and samples.

use super::gradients;
use crate::programs::{Named, named};
use gradstack::{prelude::*, random::Key};

const PATHS: usize = 100_000;

pub fn ensemble_kalman(input: &Named) -> Named {
    let field = |x: &Tensor| (x.roll(-1, 0) - x.roll(2, 0)) * x.roll(1, 0) - x + 8.0;
    let forecast = for_loop(10, &input["ensemble"], |_, x| x + 0.005 * field(&(x + 0.0025 * field(x))));
    let mean = forecast.mean_dim(1);
    let (anomalies, innovation) = (&forecast - mean.unsqueeze(1), &input["observed"] - &mean);
    let members = forecast.shape()[1];
    let freedom = (members - 1) as f64;

    let analyse = |anomaly: &Tensor, nearby: &Tensor| {
        let y = anomalies.at(nearby);
        let weighted = y.t() * &input["precision"];
        let (values, vectors) = (freedom * Tensor::eye(members, y.dtype()) + weighted.matmul(&y)).eigh();
        let shift = vectors.matmul(&(vectors.t().matmul(&weighted.matmul(&innovation.at(nearby))) / &values));
        let root = (&vectors * (freedom / values).sqrt()).matmul(&vectors.t());
        anomaly.matmul(&(root + shift.unsqueeze(1)))
    };
    named([("analysis", mean.unsqueeze(1) + vmap(analyse).call(&anomalies, &input["nearby"]))])
}

pub fn path_greeks(input: &Named) -> Named {
    let price = |market: &Tensor| {
        let [spot, level, roughness, reversion, correlation, rate] = [0, 1, 2, 3, 4, 5].map(|i| market.at(i));
        let keys = Key::new(0).fold_in(&input["seed"]).split(input["steps"].shape()[0]);
        let zeros = Tensor::zeros([PATHS], market.dtype());
        let (start, steps) = ([zeros.clone(), zeros.clone(), zeros], (keys, input["steps"].clone()));
        let ([.., average], ()) = scan(&start, &steps, |[log_price, factor, average], (key, dt)| {
            let noise = dt.sqrt() * key.normal([2, PATHS], market.dtype());
            let (dw, dz) = (noise.at(0), noise.at(1));
            let volatility = &level * factor.exp();
            let log_price = log_price + ((&rate - 0.5 * volatility.square()) * dt + volatility * &dw);
            let shock = &correlation * dw + (1.0 - correlation.square()).sqrt() * dz;
            let factor = factor + (&roughness * shock - &reversion * factor * dt);
            let average = average + &spot * log_price.exp() * dt;
            ([log_price, factor, average], ())
        });
        (-rate).exp() * (average - 0.9).relu().mean()
    };
    let (greeks, value) = grad_and_value(price).call(&input["market"]);
    named([("price", value), ("greeks", greeks)])
}

pub fn sliced_wasserstein(input: &Named) -> Named {
    let sorted = |x: &Tensor| input["directions"].matmul(&x.t()).sort(1, false).0;
    gradients(input, &["target", "directions"], |p| (sorted(&p["cloud"]) - sorted(&input["target"])).square().mean())
}
