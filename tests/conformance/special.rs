//! The special functions and densities of the extended corpus.

use gradstack::distributions::*;
use gradstack::prelude::*;

use crate::corpus::Case;

/// The result, if the case is one of these.
pub fn special(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    match case.op().strip_suffix("_log_prob") {
        Some(family) => log_prob(family, x, rest),
        None => function(case.op(), x, rest),
    }
}

fn function(name: &str, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    Some(match (name, rest) {
        ("ndtr", []) => x.ndtr(),
        ("log_ndtr", []) => x.log_ndtr(),
        ("ndtri", []) => x.ndtri(),
        ("erfcx", []) => x.erfcx(),
        ("logit", []) => x.logit(),
        ("entr", []) => x.entr(),
        ("xlog1py", [y]) => x.xlog1py(y),
        ("gammainc", [y]) => x.gammainc(y),
        ("gammaincc", [y]) => x.gammaincc(y),
        ("betainc", [b, y]) => x.betainc(b, y),
        ("betaln", [b]) => x.betaln(b),
        ("i0", []) => x.i0(),
        ("i1", []) => x.i1(),
        ("i0e", []) => x.i0e(),
        ("i1e", []) => x.i1e(),
        ("bessel_j0", []) => x.bessel_j0(),
        ("bessel_j1", []) => x.bessel_j1(),
        ("bessel_y0", []) => x.bessel_y0(),
        ("bessel_y1", []) => x.bessel_y1(),
        ("modified_bessel_k0", []) => x.modified_bessel_k0(),
        ("modified_bessel_k1", []) => x.modified_bessel_k1(),
        _ => return None,
    })
}

fn log_prob(family: &str, x: &Tensor, parameters: &[Tensor]) -> Option<Tensor> {
    Some(match (family, parameters) {
        ("normal", [loc, scale]) => Normal::new(loc, scale).log_prob(x),
        ("log_normal", [loc, scale]) => LogNormal::new(loc, scale).log_prob(x),
        ("cauchy", [loc, scale]) => Cauchy::new(loc, scale).log_prob(x),
        ("laplace", [loc, scale]) => Laplace::new(loc, scale).log_prob(x),
        ("student_t", [df, loc, scale]) => StudentT::new(df, loc, scale).log_prob(x),
        ("truncated_normal", [loc, scale, low, high]) => TruncatedNormal::new(loc, scale, low, high).log_prob(x),
        ("exponential", [rate]) => Exponential::new(rate).log_prob(x),
        ("gamma", [concentration, rate]) => Gamma::new(concentration, rate).log_prob(x),
        ("beta", [a, b]) => Beta::new(a, b).log_prob(x),
        ("dirichlet", [concentration]) => Dirichlet::new(concentration).log_prob(x),
        ("multivariate_normal", [loc, scale_tril]) => MultivariateNormal::new(loc, scale_tril).log_prob(x),
        ("bernoulli", [logits]) => Bernoulli::from_logits(logits).log_prob(x),
        ("categorical", [logits]) => Categorical::from_logits(logits).log_prob(x),
        ("binomial", [total_count, probs]) => Binomial::new(total_count, probs).log_prob(x),
        ("poisson", [rate]) => Poisson::new(rate).log_prob(x),
        _ => return None,
    })
}
