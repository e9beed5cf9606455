//! The indexing, statistics, network layers and factors of the extended corpus.

use gradstack::prelude::*;
use gradstack::{Attention, BinaryCrossEntropy, Conv, CrossEntropy};

use crate::corpus::Case;

/// The outputs, if the case is one of these.
pub fn extended(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Vec<Tensor>> {
    let (values, indices) = match case.op() {
        "cummax" => x.cummax(case.int("dim")),
        "cummin" => x.cummin(case.int("dim")),
        _ => {
            let families = [statistics, indexing, network_layer, linear_algebra];
            return families.iter().find_map(|family| family(case, x, rest)).map(|result| vec![result]);
        }
    };
    Some(vec![values, indices])
}

fn optional(case: &Case, name: &str) -> Option<f64> {
    case.has(name).then(|| case.number(name))
}

fn statistics(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    macro_rules! reduce {
        ($all:ident $along:ident $($q:expr)?) => {
            match (case.flag("keepdim"), case.has("dim")) {
                (false, false) => x.$all($($q)?),
                (false, true) => x.$along($($q,)? case.int("dim")),
                (true, false) => x.$along($($q,)? Keep(..)),
                (true, true) => x.$along($($q,)? Keep(case.int("dim"))),
            }
        };
    }
    Some(match case.op() {
        "quantile" => match case.numbers("q") {
            Some(q) => reduce!(quantile quantile_dim Tensor::from_vec(q.clone(), [q.len()]).unwrap()),
            None => reduce!(quantile quantile_dim case.number("q")),
        },
        "median" => reduce!(median median_dim),
        "logcumsumexp" => x.logcumsumexp(case.int("dim")),
        "cov" => x.cov(case.count("correction")),
        "trapezoid" if case.has("dx") => x.trapezoid(case.number("dx"), case.int("dim")),
        "trapezoid" => x.trapezoid_at(&rest[0], case.int("dim")),
        "floor_divide" => x.floor_divide(&rest[0]),
        "nan_to_num" => x.nan_to_num(case.number("nan"), optional(case, "posinf"), optional(case, "neginf")),
        "isclose" => x.isclose(&rest[0], case.number("rtol"), case.number("atol"), case.flag("equal_nan")),
        "bitwise_and" => x.bitwise_and(&rest[0]),
        "bitwise_or" => x.bitwise_or(&rest[0]),
        "bitwise_xor" => x.bitwise_xor(&rest[0]),
        "bitwise_not" => x.bitwise_not(),
        "bitwise_left_shift" => x.bitwise_left_shift(&rest[0]),
        "bitwise_right_shift" => x.bitwise_right_shift(&rest[0]),
        _ => return None,
    })
}

fn indexing(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    let others: Vec<_> = rest.iter().collect();
    let widths = || case.ints("pad").into_iter().map(isize::unsigned_abs).collect::<Vec<_>>();
    Some(match (case.op(), case.has("mode").then(|| case.text("mode"))) {
        ("index", _) => x.index(&others),
        ("index_put", _) if case.flag("accumulate") => x.index_put_add(&others[1..], others[0]),
        ("index_put", _) => x.index_put(&others[1..], others[0]),
        ("take", Some("error")) => x.take(case.int("dim"), others[0]),
        ("take", Some("clip")) => x.take_clipped(case.int("dim"), others[0]),
        ("take", Some("wrap")) => x.take_wrapped(case.int("dim"), others[0]),
        ("take", Some("fill")) => {
            x.take_or(case.int("dim"), others[0], Tensor::scalar(case.number("fill_value")).to_dtype(x.dtype()))
        }
        ("dynamic_slice", _) => x.dynamic_slice(&others, case.ints("sizes")),
        ("dynamic_update_slice", _) => x.dynamic_update_slice(others[0], &others[1..]),
        ("nonzero", _) => x.nonzero(case.count("size"), case.int("fill_value") as i64),
        ("segment_sum", _) => x.segment_sum(others[0], case.count("num_segments")),
        ("segment_max", _) => x.segment_max(others[0], case.count("num_segments")),
        ("segment_min", _) => x.segment_min(others[0], case.count("num_segments")),
        ("bincount", _) => x.bincount(rest.first(), case.count("length")),
        ("pad", Some("reflect")) => x.pad_reflect(widths()),
        ("pad", Some("replicate")) => x.pad_replicate(widths()),
        ("pad", Some("circular")) => x.pad_circular(widths()),
        _ => return None,
    })
}

pub fn conv<const N: usize>(case: &Case) -> Conv<N> {
    let sliding = Conv::default().stride(case.counts("stride")).padding(case.counts("padding"));
    sliding.dilation(case.counts("dilation")).groups(case.count("groups"))
}

fn network_layer(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    macro_rules! totalled {
        ($options:expr) => {
            match case.text("reduction") {
                "sum" => $options.sum(),
                "none" => $options.unreduced(),
                _ => $options,
            }
        };
    }
    Some(match case.op() {
        "conv3d" => x.conv3d(&rest[0], rest.get(1), conv(case)),
        "conv_transpose1d" => x.conv_transpose1d(&rest[0], rest.get(1), conv(case), case.counts("output_padding")),
        "conv_transpose2d" => x.conv_transpose2d(&rest[0], rest.get(1), conv(case), case.counts("output_padding")),
        "group_norm" => x.group_norm(case.count("num_groups"), rest.first(), rest.get(1), case.number("eps")),
        "rms_norm" => x.rms_norm(case.ints("normalized_shape"), rest.first(), case.number("eps")),
        "scaled_dot_product_attention" => {
            let options = rest.get(2).into_iter().fold(Attention::default(), Attention::mask);
            let options = optional(case, "scale").into_iter().fold(options, Attention::scale);
            let options = if case.flag("is_causal") { options.causal() } else { options };
            x.scaled_dot_product_attention(&rest[0], &rest[1], options)
        }
        "cross_entropy" if case.has("reduction") => {
            let options = rest.get(1).into_iter().fold(CrossEntropy::default(), CrossEntropy::weight);
            let options = options.ignore_index(case.int("ignore_index") as i64);
            x.cross_entropy_with(&rest[0], totalled!(options.label_smoothing(case.number("label_smoothing"))))
        }
        "binary_cross_entropy_with_logits" => {
            let options = rest.get(1).into_iter().fold(BinaryCrossEntropy::default(), BinaryCrossEntropy::weight);
            let options = rest.get(2).into_iter().fold(options, BinaryCrossEntropy::pos_weight);
            x.binary_cross_entropy_with_logits(&rest[0], totalled!(options))
        }
        _ => return None,
    })
}

fn linear_algebra(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    Some(match case.op() {
        "cholesky_solve" if case.flag("upper") => x.cholesky_solve(&rest[0].t()),
        "cholesky_solve" => x.cholesky_solve(&rest[0]),
        "lu_solve" => match (x.lu_factor(), case.flag("adjoint")) {
            ((factors, rows), true) => rest[0].lu_solve_adjoint(&factors, &rows),
            ((factors, rows), false) => rest[0].lu_solve(&factors, &rows),
        },
        "solve_tridiagonal" => Tensor::solve_tridiagonal(x, &rest[0], &rest[1], &rest[2]),
        "matrix_power" => x.matrix_power(case.int("n") as i64),
        "eigvalsh" => x.eigvalsh(),
        "svdvals" => x.svdvals(),
        _ => return None,
    })
}
