//! What each name in cases.txt means in gradstack.

use std::path::Path;

use gradstack::{Attention, BinaryCrossEntropy, Conv, CrossEntropy, Pool, Triangular, associative_scan};
use gradstack::{prelude::*, random::Key};

use super::Flat;
use super::structures::{distribution, file, key, sparse, tree};

type Plain = fn(&[Tensor], &[usize]) -> Vec<Tensor>;

/// Each entry is `name(operands; parameters) => result;`.
macro_rules! table {
    ($wanted:expr; $($name:ident($($x:ident),* $(; $($p:ident),*)?) => $result:expr;)*) => {
        match $wanted {
            $(stringify!($name) => Some::<Plain>(|operands, parameters| {
                let ([$($x),*], &[$($($p),*)?]) = (operands, parameters) else {
                    panic!("{} takes other operands or parameters", stringify!($name));
                };
                Tree::leaves(&$result)
            }),)*
            _ => None,
        }
    };
}

/// Methods that take nothing, a second tensor, or one parameter.
macro_rules! methods {
    ($wanted:expr; $($unary:ident)*; $($binary:ident)*; $($along:ident)*) => {
        table!($wanted;
            $($unary(x) => x.$unary();)*
            $($binary(x, y) => x.$binary(y);)*
            $($along(x; p) => x.$along(p);)*
        )
    };
}

fn method(name: &str) -> Option<Plain> {
    methods!(name;
        square sqrt rsqrt reciprocal abs sign floor ceil round trunc bitwise_not isnan isinf isfinite logical_not
        exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc angle sgn
        erf erfc erfcx erfinv ndtr log_ndtr ndtri logit entr lgamma digamma i0 i1 i0e i1e bessel_j0 bessel_j1
        bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 sum prod mean median amax amin argmax argmin any all
        logsumexp norm norm_squared diag diag_embed trace inv det slogdet cholesky qr svd eigh eig matrix_exp pinv
        eigvalsh svdvals matrix_sqrt matrix_log matrix_polar relu sigmoid softplus logsigmoid silu gelu gelu_tanh;

        pow floor_divide remainder hypot maximum minimum bitwise_and bitwise_or bitwise_xor bitwise_left_shift
        bitwise_right_shift logaddexp xlogy atan2 xlog1py betaln gammainc gammaincc equal not_equal lt le gt ge
        logical_and logical_or logical_xor matmul dot vdot outer kron solve lstsq cross_entropy;

        sum_dim prod_dim mean_dim median_dim amax_dim amin_dim argmax_dim argmin_dim any_dim all_dim logsumexp_dim
        norm_dim norm_squared_dim cumsum cumprod logcumsumexp diff softmax log_softmax one_hot fft ifft rfft
    )
}

/// A copy of `x`, after a write.
fn written(x: &Tensor, write: impl FnOnce(&mut Tensor)) -> Tensor {
    let mut y = x.clone();
    write(&mut y);
    y
}

fn conv<const N: usize>(stride: usize, padding: usize, dilation: usize, groups: usize) -> Conv<N> {
    Conv::default().stride([stride; N]).padding([padding; N]).dilation([dilation; N]).groups(groups)
}

fn pool(size: usize, stride: usize, padding: usize) -> Pool<2> {
    Pool::new([size; 2]).stride([stride; 2]).padding([padding; 2])
}

fn last(x: &Tensor) -> usize {
    x.shape()[x.ndim() - 1]
}

/// A view or a constant costs nothing until it is read, so those entries end in arithmetic.
fn formula(name: &str) -> Option<Plain> {
    table!(name;
        add(x, y) => x + y;
        sub(x, y) => x - y;
        mul(x, y) => x * y;
        div(x, y) => x / y;
        neg(x) => -x;
        pow_by(x; n) => x.pow(n);
        pow_fraction(x) => x.pow(2.5);
        floor_divide_by(x; n) => x.floor_divide(n);
        remainder_by(x; n) => x.remainder(n);
        clamp(x) => x.clamp(-0.5, 0.5);
        nan_to_num(x) => x.nan_to_num(0.0, None, None);
        to_f32(x) => x.to_dtype(DType::F32);
        to_f64(x) => x.to_dtype(DType::F64);
        to_i64(x) => x.to_dtype(DType::I64);
        plus_eye(x) => x + Tensor::eye(last(x), x.dtype());
        plus_arange(x) => x + Tensor::arange(0..(last(x) * last(x)) as i64).reshape(x.shape());
        plus_linspace(x) => x + Tensor::linspace(0.0, 1.0, last(x) * last(x)).reshape(x.shape()).to_dtype(x.dtype());
        plus_full(x) => x + x.full_like(2.0);
        round_trip(x) => Tensor::from_vec(x.to_vec::<f32>(), x.shape()).expect("the shape fits");
        isclose(x, y) => x.isclose(y, 0.5, 0.1, false);
        if_else(mask, x, y) => mask.if_else(x, y);
        masked_fill(x, mask) => x.masked_fill(mask, 2.0);

        flatten(x) => x.reshape([-1]);
        channels_last(x) => x.permute([0, 2, 3, 1]).reshape([-1]);
        swap_heads(x) => x.transpose(1, 2).reshape([-1]);
        every_other(x) => x.slice(s![..;2, ..;2]) * 2.0;
        flip(x; dim) => x.flip(dim) + x;
        moving_mean(x; size) => x.unfold(1, size, 1).mean_dim(-1);
        diagonals(x) => x.diagonal() * 2.0;
        halves(x) => {
            let parts = x.split([last(x) / 2, last(x) / 2, last(x) % 2], 1);
            &parts[0] * &parts[1]
        };
        restack(x) => Tensor::stack(&x.unbind(0).into_iter().rev().collect::<Vec<_>>(), 0);
        many_views(x) => x.unsqueeze(0).expand([2, last(x), last(x)]).movedim(0, 2).diagonal_at(1, 0, 1).at(0) * 2.0;
        grid_sum(x, y) => Tensor::meshgrid(&[x.clone(), y.clone()]).iter().sum::<Tensor>();

        complex(x, y) => Tensor::complex(x, y);
        polar(x, y) => Tensor::polar(x, y);
        real(z) => z.real() * 2.0;
        imag(z) => z.imag() * 2.0;
        conj(z) => z.conj() * z;
        adjoint(z) => z.adjoint().reshape([-1]);
        polygamma(x; n) => x.polygamma(n as u8);
        betainc(a, b, x) => a.betainc(b, x);

        var(x) => x.var(1);
        var_dim(x; dim) => x.var_dim(dim, 1);
        std(x) => x.std(1);
        std_dim(x; dim) => x.std_dim(dim, 1);
        norm_p(x; p) => x.norm_p(p as f64);
        norm_p_dim(x; p, dim) => x.norm_p_dim(p as f64, dim);
        channel_sums(x) => x.sum_dim([0, 2, 3]);
        cummax(x; dim) => x.cummax(dim).0;
        cummin(x; dim) => x.cummin(dim).0;
        trapezoid(x; dim) => x.trapezoid(0.5, dim);
        trapezoid_at(x, points) => x.trapezoid_at(points, -1);
        linear_recurrence(a, b) => associative_scan(&(a.clone(), b.clone()), |(a, b), (c, d)| (a * c, c * b + d)).1;
        sort(x; dim) => x.sort(dim, false).0;
        argsort(x; dim) => x.argsort(dim, false);
        topk(x; k, dim) => x.topk(k, dim, true);
        quantile(x) => x.quantile(0.9);
        quantile_dim(x; dim) => x.quantile_dim(0.9, dim);
        searchsorted(sorted, x) => sorted.searchsorted(x, false);
        interp(x, xp, fp) => x.interp(xp, fp);

        cat(x, y; dim) => Tensor::cat(&[x.clone(), y.clone()], dim);
        stack(x, y; dim) => Tensor::stack(&[x.clone(), y.clone()], dim);
        roll(x; dim) => x.roll(3, dim);
        repeat(x) => x.repeat([1, 2]);
        tril(x) => x.tril(0);
        triu(x) => x.triu(1);
        pad(x) => x.pad([2; 4], 0.0);
        pad_reflect(x) => x.pad_reflect([2; 4]);
        pad_replicate(x) => x.pad_replicate([2; 4]);
        pad_circular(x) => x.pad_circular([2; 4]);
        sum_to_size(x) => x.sum_to_size([x.shape()[1], 1]);

        index_select(x, i; dim) => x.index_select(dim, i);
        take(x, i; dim) => x.take(dim, i);
        take_clipped(x, i) => x.take_clipped(0, i);
        take_wrapped(x, i) => x.take_wrapped(0, i);
        take_or(x, i) => x.take_or(0, i, 0.0);
        gather(x, i; dim) => x.gather(dim, i);
        scatter(x, i, y; dim) => x.scatter(dim, i, y);
        scatter_add(x, i, y; dim) => x.scatter_add(dim, i, y);
        index_add(x, i, y; dim) => x.index_add(dim, i, y);
        index(x, i, j) => x.index(&[i, j]);
        index_put(x, i, j, y) => x.index_put(&[i, j], y);
        index_put_add(x, i, j, y) => x.index_put_add(&[i, j], y);
        dynamic_slice(x, i, j) => x.dynamic_slice(&[i, j], [last(x) / 3; 2]) * 2.0;
        dynamic_update_slice(x, y, i, j) => x.dynamic_update_slice(&y.slice(s![4.., 4..]), &[i, j]);
        nonzero(x) => x.nonzero(last(x) * last(x) / 2, 0);
        segment_sum(x, ids; n) => x.segment_sum(ids, n);
        segment_max(x, ids; n) => x.segment_max(ids, n);
        segment_min(x, ids; n) => x.segment_min(ids, n);
        bincount(x; n) => x.bincount(None, n);

        add_(x, y) => written(x, |x| x.add_(y));
        sub_(x, y) => written(x, |x| x.sub_(y));
        mul_(x, y) => written(x, |x| x.mul_(y));
        div_(x, y) => written(x, |x| x.div_(y));
        assign_block(x, y) => written(x, |x| x.slice_mut(s![1..-1, 1..-1]).assign(y.slice(s![2.., 2..])));
        fill_columns(x) => written(x, |x| x.slice_mut(s![.., ..;2]).fill(1.0));
        masked_fill_(x, mask) => written(x, |x| x.masked_fill_(mask, 2.0));
        index_copy_(x, i, y) => written(x, |x| x.index_copy_(0, i, y));
        index_add_(x, i, y) => written(x, |x| x.index_add_(0, i, y));
        scatter_(x, i, y) => written(x, |x| x.scatter_(1, i, y));
        scatter_add_(x, i, y) => written(x, |x| x.scatter_add_(1, i, y));
        row_by_row(x) => written(x, |x| for row in 1..x.shape()[0] {
            let above = x.at(row - 1) * 0.5;
            x.view_mut().at(row).add_(above);
        });

        tensordot(x, y) => x.tensordot(y, [1, 3], [2, 0]);
        cross(x, y) => x.cross(y, -1);
        cov(x) => x.cov(1);
        solve_triangular(l, b) => l.solve_triangular(b, Triangular::lower());
        cholesky_solve(l, b) => b.cholesky_solve(l);
        lu_factor(a) => a.lu_factor().0;
        lu_solve(a, b) => { let (lu, rows) = a.lu_factor(); b.lu_solve(&lu, &rows) };
        lu_solve_adjoint(a, b) => { let (lu, rows) = a.lu_factor(); b.lu_solve_adjoint(&lu, &rows) };
        solve_ex(a, b) => a.solve_ex(b).0;
        inv_ex(a) => a.inv_ex().0;
        cholesky_ex(a) => a.cholesky_ex().0;
        lu_factor_ex(a) => a.lu_factor_ex().0;
        solve_tridiagonal(lower, diagonal, upper, b) => Tensor::solve_tridiagonal(lower, diagonal, upper, b);
        matrix_power(a; n) => a.matrix_power(n as i64);
        matrix_pow(a) => a.matrix_pow(0.3);
        matrix_function(a) => a.matrix_function(Tensor::tanh);

        irfft(z; dim) => z.irfft(2 * (z.shape()[dim] - 1), dim);
        fftn(z) => z.fftn(..);
        ifftn(z) => z.ifftn(..);
        rfftn(x) => x.rfftn(..);
        irfftn(z) => z.irfftn([z.shape()[0], 2 * (last(z) - 1)], ..);
        fftshift(z) => z.fftshift(..);
        ifftshift(z) => z.ifftshift(..);

        conv1d(x, w; s, p, d, g) => x.conv1d(w, None, conv(s, p, d, g));
        conv2d(x, w; s, p, d, g) => x.conv2d(w, None, conv(s, p, d, g));
        conv3d(x, w; s, p, d, g) => x.conv3d(w, None, conv(s, p, d, g));
        conv_transpose1d(x, w; s, p) => x.conv_transpose1d(w, None, conv(s, p, 1, 1), [0]);
        conv_transpose2d(x, w; s, p) => x.conv_transpose2d(w, None, conv(s, p, 1, 1), [0; 2]);
        conv_transpose3d(x, w; s, p) => x.conv_transpose3d(w, None, conv(s, p, 1, 1), [0; 3]);
        max_pool2d(x; size, s, p) => x.max_pool2d(pool(size, s, p));
        avg_pool2d(x; size, s, p) => x.avg_pool2d(pool(size, s, p));
        layer_norm(x, w, b) => x.layer_norm(w.shape(), Some(w), Some(b), 1e-5);
        rms_norm(x, w) => x.rms_norm(w.shape(), Some(w), 1e-5);
        group_norm(x, w, b; groups) => x.group_norm(groups, Some(w), Some(b), 1e-5);
        attention(q, k, v; is_causal) => {
            let options = if is_causal == 1 { Attention::default().causal() } else { Attention::default() };
            q.scaled_dot_product_attention(k, v, options)
        };
        cross_entropy_with(x, t) => x.cross_entropy_with(t, CrossEntropy::default().label_smoothing(0.1));
        binary_cross_entropy_with_logits(x, t) => x.binary_cross_entropy_with_logits(t, BinaryCrossEntropy::default());

        uniform(seed; n) => key(seed).uniform([n], DType::F32);
        normal(seed; n) => key(seed).normal([n], DType::F32);
        normal_f64(seed; n) => key(seed).normal([n], DType::F64);
        bernoulli(seed; n) => key(seed).bernoulli([n], 0.5);
        integers(seed; n) => key(seed).integers([n], 0..1000);
        split_keys(seed; n) => vmap(|key: &Key| key.uniform([], DType::F32)).call(&key(seed).split(n));
        permutation(seed; n) => key(seed).permutation(n);
    )
}

pub fn find(name: &str, parameters: Vec<usize>, inputs: &[Tensor], directory: &Path) -> Option<Flat> {
    if let Some(plain) = method(name).or_else(|| formula(name)) {
        return Some(Box::new(move |x| plain(x, &parameters)));
    }
    if let Some(equation) = name.strip_prefix("einsum:").map(str::to_owned) {
        return Some(Box::new(move |x| vec![einsum(&equation, &x.iter().collect::<Vec<_>>())]));
    }
    if let Some((family, what)) = name.split_once('.') {
        let (family, is_draw) = (family.to_owned(), what == "sample");
        return Some(Box::new(move |x| vec![distribution(&family, is_draw, &x[0], &x[1..])]));
    }
    match name.split_once('_') {
        Some(("sparse", what)) => sparse(what, parameters[0], &inputs[0]),
        Some((verb @ ("read" | "write"), format)) => Some(file(verb == "read", format, inputs, directory)),
        _ => tree(name),
    }
}
