//! Every function, load, store and reduction, at sizes around the widths of vectors, passes and shards.

use gradstack::{Backend, prelude::*};

use super::{FLOATS, check, kernels, normal};

const SIZES: [usize; 20] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129, 257, 4099];

fn awkward(dtype: DType) -> Tensor {
    let magnitudes = [0.0, 1e-310, 1e-40, 0.3, 0.5, 1.0, 1.5, 2.5, 30.0, 800.0, 3e5, 1e15, 1e30, f64::INFINITY];
    let values: Vec<f64> = magnitudes.iter().flat_map(|&x| [x, -x]).chain([f64::NAN]).collect();
    Tensor::from_vec(values, [29]).unwrap().to_dtype(dtype)
}

#[test]
fn elementwise_functions_give_eager_codes_very_numbers() {
    macro_rules! all {
        ($a:ident: $($unary:ident)*; $b:ident: $($binary:ident)*) => { vec![$($a.$unary(),)* $($a.$binary($b),)*] };
    }
    let f = |a: &Tensor, b: &Tensor| {
        let mut results = all![
            a: abs sign square relu floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan atan
               sinh tanh erf erfc lgamma digamma sigmoid softplus;
            b: maximum minimum pow atan2 hypot logaddexp remainder lt le gt ge
        ];
        results.extend([a + b, a - b, a * b, a / b, -a, a * b + a, a.lt(b).if_else(a, b)]);
        results
    };
    for (dtype, &backend) in FLOATS.into_iter().flat_map(|dtype| Backend::available().iter().map(move |b| (dtype, b))) {
        let (a, b) = (awkward(dtype).unsqueeze(1).repeat([1, 29]), awkward(dtype));
        for (at, (found, expected)) in jit(f).backend(backend).call(&a, &b).iter().zip(f(&a, &b)).enumerate() {
            let [found, expected] = [found, &expected].map(|x| x.to_dtype(DType::F64).to_vec::<f64>());
            let differs = found.iter().zip(&expected).find(|(x, y)| x != y && !(x.is_nan() && y.is_nan()));
            assert_eq!(differs, None, "function {at} of {dtype} on {backend}");
        }
    }
}

#[test]
fn tails_strides_masks_and_integers() {
    for (dtype, size) in FLOATS.into_iter().flat_map(|dtype| SIZES.map(|size| (dtype, size))) {
        let x = normal(1, &[size, 3], dtype);
        let inputs = [x.clone(), x.gt(0.0), (&x * 5.0).to_dtype(DType::I64)];
        check(&inputs, &|inputs| {
            let [x, mask, n] = inputs else { unreachable!() };
            let column = |x: &Tensor, at: usize| x.select(1, at);
            vec![
                mask.if_else(x.sin(), x.flip(0)),
                Tensor::stack(&[column(x, 2).exp(), column(mask, 1).if_else(column(x, 0), 2.0)], 1),
                mask.logical_xor(x.lt(0.5)).t(),
                mask.at(0).logical_and(mask.flip(0)),
                (n * n - n.flip(0)).maximum(n.abs()).to_dtype(dtype) * x,
                n.le(1).logical_or(n.gt(n.flip(0))),
                mask.any_dim(0),
                mask.all_dim(1),
            ]
        });
    }
}

#[test]
fn short_rows_of_a_tall_matrix_are_reduced_in_one_pass() {
    let softened = |x: &Tensor| x.logsumexp_dim(1).square().sum();
    for (length, dtype) in [(17, DType::F64), (23, DType::F32), (24, DType::F64)] {
        let x = [normal(1, &[301, length], dtype)];
        assert_eq!(kernels(&check(&x, &|x| vec![x[0].logsumexp_dim(1)])), 1);
        check(&x, &|x| vec![grad(softened).call(&x[0]), x[0].softmax(1).sum_dim(0), x[0].argmax_dim(1)]);
    }
}

#[test]
fn reductions_along_each_dimension_keep_nan() {
    for (dtype, size) in FLOATS.into_iter().flat_map(|dtype| SIZES.map(|size| (dtype, size))) {
        let mut x = normal(2, &[19, size], dtype);
        x.slice_mut(s![3, -1]).assign(f64::NAN);
        x.slice_mut(s![5, 0]).assign(f64::NEG_INFINITY);
        check(&[x], &|x| {
            let along = |dim: usize| {
                [x[0].sum_dim(dim), x[0].amax_dim(dim), x[0].amin_dim(dim), (&x[0] / 50.0).exp().prod_dim(dim)]
            };
            [along(0), along(1)].concat().into_iter().chain([x[0].slice(s![6.., ..]).sum(), x[0].amax()]).collect()
        });
    }
}

#[test]
fn products_of_awkward_sizes_in_each_layout() {
    let sizes = [(17, 9, 33), (5, 40, 8), (64, 31, 7), (23, 1100, 19), (100, 64, 50), (260, 270, 258)];
    for (dtype, (m, k, n)) in FLOATS.into_iter().flat_map(|dtype| sizes.map(|sizes| (dtype, sizes))) {
        let inputs = [[2, m, k], [2, k, n], [2, k, m], [2, n, k]].map(|shape| normal(shape[1] as u64, &shape, dtype));
        check(&inputs, &|x| {
            let pairs =
                [x[0].clone(), x[2].t()].into_iter().flat_map(|a| [a.matmul(&x[1]), a.matmul(&x[3].t().at(0)).t()]);
            pairs.chain([x[0].flip(2).matmul(&x[1].slice(s![.., .., ..;2]))]).collect()
        });
    }
}

#[test]
fn long_sums_are_as_accurate_as_pairwise_ones() {
    let tenths = Tensor::full([1 << 22], 0.1_f32);
    let sums = |x: &Tensor| {
        let (wide, cube) = (x.reshape([-1, 32]), x.reshape([128, 256, 128]).slice(s![.., ..128, ..64]));
        vec![x.sum(), wide.sum_dim(0).at(7) * 32.0, x.dot(&(x * 10.0)), cube.sum() * 4.0]
    };
    for &backend in Backend::available() {
        for sum in jit(sums).backend(backend).call(&tenths) {
            let error = sum.item::<f64>() / (f64::from(0.1_f32) * f64::from(1 << 22)) - 1.0;
            assert!(error.abs() < 2e-6, "{error} on {backend}");
        }
    }
}

#[test]
fn more_values_streams_and_sums_than_there_are_registers() {
    let inputs: Vec<_> = (0..40).map(|seed| normal(seed, &[37], DType::F64)).collect();
    check(&inputs, &|x| {
        let terms: Vec<_> = x.iter().map(|x| x.tan().sin()).collect();
        let total = terms.iter().fold(x[0].clone(), |total, term| total + term);
        terms.iter().flat_map(|term| [term * &total, (term + &total).sum()]).collect()
    });
}
