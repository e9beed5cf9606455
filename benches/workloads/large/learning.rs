//! Networks over sequences, graphs and tensor trains.

use gradstack::{Attention, prelude::*};

use super::gradients;
use crate::programs::Named;

pub fn recurrent(input: &Named) -> Named {
    gradients(input, &["sequences"], |p| {
        let (batch, width) = (input["sequences"].shape()[1], p["hidden"].shape()[0]);
        let (last, ()) = scan(&Tensor::zeros([batch, width], DType::F32), &input["sequences"], |h, x| {
            let (from_x, from_h) = (x.matmul(&p["entry"]) + &p["bias"], h.matmul(&p["hidden"]));
            let gate = |all: &Tensor, at: usize| all.narrow(1, at * width, width);
            let [reset, update] = [0, 1].map(|at| (gate(&from_x, at) + gate(&from_h, at)).sigmoid());
            let new = (gate(&from_x, 2) + reset * gate(&from_h, 2)).tanh();
            (&new + update * (h - &new), ())
        });
        last.square().mean()
    })
}

pub fn message_passing(input: &Named) -> Named {
    let (senders, receivers) = (&input["senders"], &input["receivers"]);
    gradients(input, &["nodes", "senders", "receivers"], |p| {
        let mut h = input["nodes"].clone();
        for i in 0..2 {
            let messages = (h.at(senders) - h.at(receivers)).matmul(&p[&format!("edge{i}")]).silu();
            h = (&h + messages.segment_sum(receivers, h.shape()[0]).matmul(&p[&format!("node{i}")])).tanh();
        }
        h.square().mean()
    })
}

pub fn tensor_train(input: &Named) -> Named {
    gradients(input, &["operator"], |p| {
        let (bond, width) = (p["sites"].shape()[1], input["operator"].shape()[0]);
        let start = Tensor::eye(bond, DType::F64).unsqueeze(1).expand([bond, width, bond]);
        let (end, ()) = scan(&start, &p["sites"], |left, site| {
            let with_ket = einsum("awb,bsd->awsd", &[left, site]);
            let with_operator = einsum("awsd,wstv->atvd", &[&with_ket, &input["operator"]]);
            (einsum("atvd,atc->cvd", &[&with_operator, site]), ())
        });
        end.square().sum().log()
    })
}

pub fn long_attention(input: &Named) -> Named {
    gradients(input, &[], |p| {
        let attend =
            |x: &Tensor| x.scaled_dot_product_attention(&p["keys"], &p["values"], Attention::default().causal());
        attend(&attend(&p["queries"]).tanh()).square().mean()
    })
}
