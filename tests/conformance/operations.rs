//! Each operation of the corpus, as a user of this crate writes it.

use gradstack::prelude::*;
use gradstack::{Pool, Triangular};

use crate::corpus::Case;
use crate::extended::{conv, extended};
use crate::special::special;
use crate::{complex_operations, matrix_functions};

/// The outputs of the case's function at `inputs`.
pub fn apply(case: &Case, inputs: &[Tensor]) -> Vec<Tensor> {
    let x = &if case.has("pre") { (&inputs[0] + inputs[0].adjoint()) / 2.0 } else { inputs[0].clone() };
    let families = [complex_operations::apply, extended, matrix_functions::apply];
    if let Some(outputs) = families.iter().find_map(|family| family(case, x, &inputs[1..])) {
        return outputs;
    }
    match case.op() {
        "sort" => Vec::from(<[_; 2]>::from(x.sort(case.int("dim"), case.flag("descending")))),
        "topk" => Vec::from(<[_; 2]>::from(x.topk(case.count("k"), case.int("dim"), case.flag("largest")))),
        "split" => x.split(case.ints("sizes"), case.int("dim")),
        "unbind" => x.unbind(case.int("dim")),
        "slogdet" => Vec::from(<[_; 2]>::from(x.slogdet())),
        "qr" => Vec::from(<[_; 2]>::from(x.qr()).map(|factor| factor.abs())),
        "svd" => {
            let (u, s, vh) = x.svd();
            vec![u.abs(), s, vh.abs()]
        }
        "eigh" => {
            let (values, vectors) = x.eigh();
            vec![values, vectors.abs()]
        }
        op => {
            let families = [elementwise, reduction, rearrangement, indexing_or_product, network_layer, special];
            let result = families.iter().find_map(|family| family(case, x, &inputs[1..]));
            vec![result.unwrap_or_else(|| panic!("unknown operation: {op}"))]
        }
    }
}

/// Returns the result of the method that the case names, if it is in the list.
macro_rules! by_name {
    ($case:ident, $x:ident $args:tt: $($method:ident)*) => {
        match $case.op() {
            $(stringify!($method) => return Some($x.$method $args),)*
            _ => {}
        }
    };
}

fn fill_value(case: &Case, x: &Tensor) -> Tensor {
    Tensor::scalar(case.number("value")).to_dtype(x.dtype())
}

fn elementwise(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    by_name!(case, x():
        abs sign exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal square sin cos tan asin acos atan
        sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma sigmoid floor ceil round trunc relu
        silu softplus logsigmoid isnan isinf isfinite logical_not);
    by_name!(case, x(&rest[0]):
        pow remainder maximum minimum atan2 hypot logaddexp xlogy lt le gt ge
        logical_and logical_or logical_xor);
    Some(match case.op() {
        "neg" => -x,
        "gelu" if case.text("approximate") == "tanh" => x.gelu_tanh(),
        "gelu" => x.gelu(),
        "add" => x + &rest[0],
        "sub" => x - &rest[0],
        "mul" => x * &rest[0],
        "div" => x / &rest[0],
        "eq" => x.equal(&rest[0]),
        "ne" => x.not_equal(&rest[0]),
        "where" => x.if_else(&rest[0], &rest[1]),
        "clamp" => match case.text("bounds") {
            "min" => x.maximum(&rest[0]),
            "max" => x.minimum(&rest[0]),
            _ => x.clamp(&rest[0], &rest[1]),
        },
        "masked_fill" => x.masked_fill(&rest[0], fill_value(case, x)),
        _ => return None,
    })
}

/// The dimensions that the case names, or else all.
fn dims_of(case: &Case, x: &Tensor) -> Vec<isize> {
    match (case.has("dims"), case.has("dim")) {
        (true, _) => case.ints("dims"),
        (_, true) => vec![case.int("dim")],
        _ => (0..).take(x.ndim()).collect(),
    }
}

fn reduction(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    macro_rules! reduce {
        ($all:ident $along:ident $(before $first:expr)? $(, after $last:expr)?) => {
            match (case.flag("keepdim"), case.has("dims") || case.has("dim")) {
                (false, false) => x.$all($($first)? $($last)?),
                (false, true) => x.$along($($first,)? dims_of(case, x) $(, $last)?),
                (true, _) => x.$along($($first,)? Keep(dims_of(case, x)) $(, $last)?),
            }
        };
    }
    by_name!(case, x(case.int("dim")): cumsum cumprod softmax log_softmax);
    Some(match case.op() {
        "sum" => reduce!(sum sum_dim),
        "mean" => reduce!(mean mean_dim),
        "prod" => reduce!(prod prod_dim),
        "amax" => reduce!(amax amax_dim),
        "amin" => reduce!(amin amin_dim),
        "argmax" => reduce!(argmax argmax_dim),
        "argmin" => reduce!(argmin argmin_dim),
        "logsumexp" => reduce!(logsumexp logsumexp_dim),
        "all" => reduce!(all all_dim),
        "any" => reduce!(any any_dim),
        "var" => reduce!(var var_dim, after case.count("correction")),
        "std" => reduce!(std std_dim, after case.count("correction")),
        "vector_norm" => reduce!(norm_p norm_p_dim before case.number("ord")),
        "argsort" => x.argsort(case.int("dim"), case.flag("descending")),
        "searchsorted" => x.searchsorted(&rest[0], case.flag("right")),
        _ => return None,
    })
}

fn rearrangement(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    let all = || [std::slice::from_ref(x), rest].concat();
    by_name!(case, x(case.ints("shape")): reshape expand sum_to_size);
    by_name!(case, x(dims_of(case, x)): squeeze permute flip);
    by_name!(case, x(case.int("diagonal")): tril triu);
    Some(match case.op() {
        "flatten" => x.flatten(case.int("start_dim"), case.int("end_dim")),
        "unsqueeze" => x.unsqueeze(case.int("dim")),
        "transpose" => x.transpose(case.int("dim0"), case.int("dim1")),
        "movedim" => x.movedim(case.ints("source"), case.ints("destination")),
        "narrow" => x.narrow(case.int("dim"), case.int("start"), case.int("length")),
        "select" => x.select(case.int("dim"), case.int("index")),
        "roll" => {
            let moves = case.ints("shifts").into_iter().zip(case.ints("dims"));
            moves.fold(x.clone(), |x, (shift, dim)| x.roll(shift, dim))
        }
        "cat" => Tensor::cat(&all(), case.int("dim")),
        "stack" => Tensor::stack(&all(), case.int("dim")),
        "repeat" => x.repeat(case.ints("repeats")),
        "pad" => x.pad(case.ints("pad"), fill_value(case, x)),
        "diagonal" => x.diagonal_at(case.int("offset"), case.int("dim1"), case.int("dim2")),
        "diag_embed" => x.diag_embed_at(case.int("offset"), case.int("dim1"), case.int("dim2")),
        "unfold" => x.unfold(case.int("dim"), case.count("size"), case.count("step")),
        _ => return None,
    })
}

fn indexing_or_product(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    by_name!(case, x(): trace inv det matrix_exp cholesky);
    by_name!(case, x(&rest[0]): matmul dot outer kron solve);
    by_name!(case, x(case.int("dim"), &rest[0]): index_select gather);
    by_name!(case, x(case.int("dim"), &rest[0], &rest[1]): index_add scatter scatter_add);
    Some(match case.op() {
        "one_hot" => x.one_hot(case.count("num_classes")),
        "einsum" => einsum(case.text("equation"), &[x].into_iter().chain(rest).collect::<Vec<_>>()),
        "tensordot" => x.tensordot(&rest[0], case.ints("dims_a"), case.ints("dims_b")),
        "cross" => x.cross(&rest[0], case.int("dim")),
        "solve_triangular" => {
            let system = if case.flag("upper") { Triangular::upper() } else { Triangular::lower() };
            let system = if case.flag("unitriangular") { system.unit() } else { system };
            x.solve_triangular(&rest[0], if case.flag("left") { system } else { system.right() })
        }
        _ => return None,
    })
}

fn network_layer(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Tensor> {
    let pool = || Pool::new(case.counts("kernel_size")).stride(case.counts("stride")).padding(case.counts("padding"));
    Some(match case.op() {
        "conv1d" => x.conv1d(&rest[0], rest.get(1), conv(case)),
        "conv2d" => x.conv2d(&rest[0], rest.get(1), conv(case)),
        "avg_pool2d" => x.avg_pool2d(pool()),
        "max_pool2d" => x.max_pool2d(pool().dilation(case.counts("dilation"))),
        "layer_norm" => x.layer_norm(case.ints("normalized_shape"), rest.first(), rest.get(1), case.number("eps")),
        "cross_entropy" => x.cross_entropy(&rest[0]),
        _ => return None,
    })
}
