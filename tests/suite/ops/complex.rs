//! Complex numbers and Fourier transforms. The gradient of a real loss by z = x + iy is ∂/∂x + i ∂/∂y.
//!
//! Values and derivatives of single operations are in the conformance corpus.

use std::f64::consts::PI;
use std::path::Path;

use gradstack::implicit::{self, Gmres};
use gradstack::modes::{NanCheck, with_mode};
use gradstack::num_complex::{Complex32, Complex64, c32, c64};
use gradstack::optim::{Adam, Optimizer};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{
    Context, ErrorKind, Fft, FftNorm, Graph, Result, Setup, Triangular, callback, check, io, lift, ndarray,
};

use crate::common::{assert_close, assert_fails, assert_raises};

const I: Complex64 = Complex64::I;

fn random(seed: u64, shape: &[usize]) -> Tensor {
    let [re, im] = [0, 1].map(|part| Key::new(2 * seed + part).normal(shape, DType::F64));
    Tensor::complex(&re, &im)
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    let is_near = (found - expected).abs().le((expected.abs() + 1.0) * 1e-10);
    assert!(is_near.all().item::<bool>(), "{found} is not {expected}");
}

#[track_caller]
fn assert_parts(z: &Tensor, re: Tensor, im: Tensor) {
    assert_eq!(z.dtype(), DType::C128);
    assert_close(&z.real(), &re);
    assert_close(&z.imag(), &im);
}

#[test]
fn complex_numbers_come_in_and_go_out() {
    let z = tensor![Complex64::new(1.0, 2.0), Complex64::new(0.0, -3.0)];
    assert_parts(&(&z * Complex64::I + 1.0), tensor![-1.0, 4.0], tensor![1.0, 0.0]);
    assert_eq!(z.conj().to_vec::<Complex64>(), [Complex64::new(1.0, -2.0), Complex64::new(0.0, 3.0)]);
    assert_eq!(catch(|| z.to_vec::<f64>()).unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(catch(|| z.lt(0.0)).unwrap_err().kind(), ErrorKind::DType);
}

#[test]
fn a_gradient_points_uphill_and_needs_a_real_loss() {
    let zs = Tensor::complex(&tensor![3.0, 0.0], &tensor![4.0, -2.0]);
    assert_parts(&jit(vmap(grad(Tensor::abs))).call(&zs), tensor![0.6, 0.0], tensor![0.8, -1.0]);
    assert_parts(&grad(|z: &Tensor| z.square().real().sum()).call(&zs), tensor![6.0, 0.0], tensor![-8.0, 4.0]);
    assert!(catch(|| grad(|z: &Tensor| z.square().sum()).call(&zs)).is_err());
}

#[test]
fn a_spectral_heat_solver_is_differentiated_by_its_diffusivity() {
    for n in [32_usize, 45] {
        let x = Tensor::arange(0..n as i64) * (2.0 * PI / n as f64);
        let k = Tensor::rfftfreq(n, 1.0 / n as f64);
        let energy = |nu: &Tensor| {
            let step = |_: &Tensor, u: &Tensor| (u.rfft(0) * (-0.1 * nu * k.square()).exp()).irfft(n, 0);
            for_loop(10, &(3.0 * &x).sin(), step).square().mean()
        };
        // The energy is exp(-18 ν) / 2.
        let nus = tensor![0.01, 0.1];
        assert_close(&jit(vmap(grad(energy))).call(&nus), &(-9.0 * (-18.0 * &nus).exp()));
        assert_close(&vmap(grad(grad(energy))).call(&nus), &(162.0 * (-18.0 * &nus).exp()));
    }
}

#[test]
fn a_qubit_is_steered_through_the_matrix_exponential() {
    let flipped = |angle: &Tensor| {
        let rotation = (tensor![[0.0, 1.0], [1.0, 0.0]] * angle * -Complex64::I).matrix_exp();
        rotation.at(1).at(0).abs().square()
    };
    let angles = tensor![0.3, 1.1];
    assert_close(&jit(vmap(grad(flipped))).call(&angles), &(2.0 * &angles).sin());
}

#[test]
fn the_eigenvalues_of_a_damped_oscillator_have_slopes() {
    // λ = -c/2 ± i √(1 - c²/4)
    let frequency =
        |c: &Tensor| (tensor![[0.0, 1.0], [-1.0, 0.0]] + c * tensor![[0.0, 0.0], [0.0, -1.0]]).eig().0.imag().amax();
    assert_close(&grad(frequency).call(&Tensor::scalar(1.2)), &Tensor::scalar(-0.375));
}

#[test]
fn a_complex_graph_is_saved_and_loaded() {
    let x = tensor![1.0, 2.0, 3.0, 4.0];
    let graph = trace(|x: &Tensor| x.fft(0) * Complex64::I).call(&x);
    let loaded = Graph::from_bytes(&graph.to_bytes().unwrap()).unwrap();
    assert_parts(&loaded.run(&[x]).unwrap()[0], tensor![0.0, -2.0, 0.0, 2.0], tensor![10.0, -2.0, -2.0, -2.0]);
}

#[test]
fn a_number_takes_the_tensors_precision_and_tensors_must_agree() {
    let (single, double) = (tensor![2.0_f32], tensor![2.0]);
    assert_eq!(I * &single, tensor![c32(0.0, 2.0)]);
    assert_eq!(tensor![2] * Complex32::I, tensor![c64(0.0, 2.0)]);
    assert_eq!(&single + I * &single, tensor![c32(2.0, 2.0)]);
    assert_eq!(tensor![true, false].if_else(I, 1.0), tensor![I, c64(1.0, 0.0)]);
    assert_near(&double.pow(c64(2.0, 1.0)), &tensor![c64(2.0, 0.0).powc(c64(2.0, 1.0))]);
    assert_raises(ErrorKind::DType, &["differ in dtype"], || I * &single + &double);
    assert_raises(ErrorKind::DType, &["`real`"], || (I * &double).to_dtype(DType::F64));
    assert_raises(ErrorKind::DType, &["`real`"], || (I * &double).softmax(0));
    assert_raises(ErrorKind::DType, &["c128"], || double.clone().slice_mut(s![..]).assign(I));
    assert_eq!(tensor![I, c64(0.0, 0.0)].to_dtype(DType::Bool), tensor![true, false]);
}

#[test]
fn complex_tensors_print_compare_and_convert() {
    let array = ndarray::array![[c32(1.0, -2.0)], [c32(0.5, 0.0)]];
    let z = Tensor::from(array.clone());
    assert_eq!(z.to_array::<Complex32>(), array.into_dyn());
    assert_eq!(format!("{:?} {:e}", z.t(), z.at(0)), "c64[1, 2] [[1-2i, 0.5+0i]] [1e0-2e0i]");
    assert_eq!(z.at(0).item::<Complex64>(), c64(1.0, -2.0));
    assert_eq!(z.storage_size(), 16);
    assert_ne!(z, z.conj());
    approx::assert_abs_diff_eq!(z, &z + I * 1e-4, epsilon = 1e-3);
    approx::assert_relative_ne!(z, &z + I * 1e-2, max_relative = 1e-3);
    let odd = tensor![c64(f64::MAX, f64::MAX), c64(f64::NAN, f64::INFINITY)];
    assert_eq!((odd.isfinite(), odd.isinf()), (tensor![true, false], tensor![false, true]));
}

#[test]
fn quotients_and_powers_are_exact_where_they_can_be() {
    let divide = |a: &Tensor, b: &Tensor| a / b;
    let z = tensor![c64(3.0, 7.0), c64(1.5e308, -1.5e308), c64(5e-324, 1e-323)];
    for quotient in [divide(&z, &z), jit(divide).call(&z, &z.detach())] {
        assert_eq!(quotient, z.ones_like());
    }
    assert_eq!(c64(1.0, 1.0) / tensor![c64(f64::INFINITY, 1.0)], tensor![c64(0.0, 0.0)]);
    assert_eq!(c64(1.0, -1.0) / tensor![c64(0.0, 0.0)], tensor![c64(f64::INFINITY, f64::NEG_INFINITY)]);
    assert_eq!(tensor![c64(1.0, 1.0)].pow(7), tensor![c64(8.0, -8.0)]);
    assert_eq!(tensor![c64(1.0, 1.0)].pow(-2), tensor![c64(0.0, -0.5)]);
    assert_near(&z.sgn().abs(), &Tensor::ones([3], DType::F64));
}

#[test]
fn the_functions_that_the_corpus_lacks_have_right_values_and_slopes() -> Result<()> {
    let z = random(1, &[4]) * 0.4;
    type Pair = (fn(&Tensor) -> Tensor, fn(Complex64) -> Complex64);
    let pairs: [Pair; 5] = [
        (Tensor::exp2, Complex64::exp2),
        (Tensor::log2, Complex64::log2),
        (Tensor::log10, Complex64::log10),
        (Tensor::sigmoid, |z| 1.0 / (1.0 + (-z).exp())),
        (Tensor::sinc, |z| (PI * z).sin() / (PI * z)),
    ];
    for (f, expected) in pairs {
        assert_near(&f(&z), &Tensor::from(z.to_array().mapv(expected)));
        check(f).order(1).call(&z)?;
    }
    assert_near(&z.std(1), &z.var(1).sqrt());
    assert_near(&z.norm_squared(), &z.vdot(&z).real());
    check(|z: &Tensor| z.std(1)).call(&z)
}

#[test]
fn a_slope_on_a_cut_is_that_of_the_side_which_the_zero_picks() {
    type Case = (fn(&Tensor) -> Tensor, Complex64, Complex64);
    let cases: [Case; 5] = [
        (Tensor::asin, c64(2.0, 0.0), I),
        (Tensor::acos, c64(-2.0, 0.0), I),
        (Tensor::acosh, c64(-2.0, 0.0), I),
        (Tensor::asinh, c64(0.0, 2.0), c64(1.0, 0.0)),
        (Tensor::sqrt, c64(-2.0, 0.0), I),
    ];
    for (f, on_cut, across) in cases {
        let other_side = if across == I { on_cut.conj() } else { -on_cut.conj() };
        let slope = |z: Complex64| jacfwd(f).call(&Tensor::scalar(z));
        assert_near(&slope(on_cut), &slope(on_cut + across * 1e-14));
        assert_near(&slope(other_side), &slope(on_cut - across * 1e-14));
    }
}

#[test]
fn what_is_not_selected_has_no_part_in_a_derivative() {
    let z = tensor![c64(0.0, 0.0), c64(f64::NAN, 1.0), c64(0.0, 2.0)];
    let loss = |z: &Tensor| z.abs().gt(0.0).if_else((z * z.conj()).log() / z, 0.0).imag().sum();
    let alone = grad(loss).call(&z.narrow(0, 2, 1));
    for gradient in [grad(loss).call(&z), jit(grad(loss)).call(&z)] {
        assert_near(&gradient, &alone.pad([2, 0], 0.0));
    }

    let rows = Tensor::stack(&[random(2, &[3]), z], 0);
    let first_row = |z: &Tensor| (z.log().fft(1).cumprod(1).irfft(4, 1)).at(0).square().sum();
    let alone = grad(first_row).call(&rows.narrow(0, 0, 1));
    for gradient in [grad(first_row).call(&rows), jit(grad(first_row)).call(&rows)] {
        assert_near(&gradient, &alone.pad([0, 0, 0, 1], 0.0));
    }
}

#[test]
fn a_frozen_complex_leaf_stays_and_a_real_leaf_has_a_real_gradient() {
    #[derive(Tree)]
    struct Wave {
        amplitude: Tensor,
        delay: Tensor,
        #[tree(frozen)]
        carrier: Tensor,
    }
    let wave = Wave { amplitude: tensor![c64(1.0, 2.0)], delay: tensor![0.0], carrier: tensor![I] };
    let gradient = grad(|w: &Wave| (&w.amplitude * (&w.carrier * &w.delay).exp()).real().sum()).call(&wave);
    assert_eq!(gradient.leaves(), [tensor![c64(1.0, 0.0)], tensor![-2.0], tensor![c64(0.0, 0.0)]]);
    assert_eq!(wave.unravel(&wave.ravel()).leaves(), wave.leaves());
}

#[test]
fn both_modes_give_the_same_jacobian() {
    let z = random(3, &[3]);
    let both = |f: fn(&Tensor) -> Tensor, x: &Tensor, expected: Tensor| {
        assert_near(&jacfwd(f).call(x), &expected);
        assert_near(&jit(jacrev(f)).call(x), &expected);
        assert_near(&jacrev(f).chunk_size(2).call(x), &expected);
    };
    both(Tensor::sin, &z, z.cos().diag());
    both(|z| z.square() * z.conj(), &z, (2.0 * &z * z.conj()).diag());
    both(Tensor::norm_squared, &z, 2.0 * &z);
    both(|x| (x * I).exp(), &z.real(), (I * (z.real() * I).exp()).diag());
    assert_eq!(jacfwd(|z: &Tensor| z.abs().argmax()).call(&z), tensor![0, 0, 0]);
    assert_near(&hessian(Tensor::norm_squared).call(&z), &(2.0 * Tensor::eye(3, DType::C128)));
}

/// z², with the adjoint of its slope or, wrongly, the transpose.
struct Square {
    conjugates: bool,
}

impl Function for Square {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, z: &Tensor) -> Result<Tensor> {
        Ok(z * z)
    }

    fn setup_context(&self, _: &mut Setup, z: &Tensor, _: &Tensor) -> Tensor {
        z.clone()
    }

    fn jvp(&self, ctx: &Context<Tensor>, tangent: &Tensor) -> Result<Tensor> {
        Ok(2.0 * ctx.saved() * tangent)
    }

    fn backward(&self, ctx: &Context<Tensor>, cotangent: &Tensor) -> Result<Tensor> {
        Ok(2.0 * if self.conjugates { ctx.saved().conj() } else { ctx.saved().clone() } * cotangent)
    }
}

#[test]
fn check_finds_a_forgotten_conjugate_in_a_custom_function() -> Result<()> {
    let z = random(4, &[2]);
    let error = check(|z: &Tensor| Square { conjugates: false }.apply(z)).call(&z).unwrap_err();
    assert!(error.to_string().contains("imaginary part of argument 0"), "{error}");
    let loss = |z: &Tensor| Square { conjugates: true }.apply(z).imag().sum();
    assert_near(&jit(grad(loss)).call(&z), &(2.0 * I * z.conj()));
    check(|z: &Tensor| Square { conjugates: true }.apply(z)).call(&z)
}

#[test]
fn an_equation_that_is_not_holomorphic_has_implicit_derivatives() {
    let (a, weights) = (random(5, &[2]), random(6, &[2]));
    let step = |z: &Tensor, a: &Tensor| 0.2 * z.conj().sin() + 0.3 * a;
    let iterate = |a: &Tensor| (0..40).fold(a.zeros_like(), |z, _| step(&z, a));
    let expected = grad(|a: &Tensor| iterate(a).vdot(&weights).real()).call(&a);
    let dense = |a: &Tensor| implicit::fixed_point(a, step, iterate).vdot(&weights).real();
    let matrix_free = |a: &Tensor| Gmres::default().fixed_point(a, step, iterate).vdot(&weights).real();
    assert_near(&grad(dense).call(&a), &expected);
    assert_near(&jacfwd(dense).call(&a), &expected);
    assert_near(&grad(matrix_free).call(&a), &expected);
}

#[test]
fn loops_and_branches_carry_complex_numbers() {
    let turn = random(7, &[]) * 0.2 + 1.3;
    let loss = |z: &Tensor| {
        let (last, seen) =
            scan(&(z.at(0), z.real().sum()), z, |(w, total), next| ((w * next, total + w.imag()), w + &turn));
        let grown = while_loop(&last.0, |w| w.abs().lt(5.0), |w| w * &turn);
        let chosen = cond(&last.1.gt(0.0), || grown.sqrt(), || seen.sum().conj());
        checkpoint(|w: &Tensor| w.tanh() * &turn).call(&chosen).real()
    };
    let zs = random(8, &[5, 3]);
    let looped: Vec<_> = zs.unbind(0).iter().map(|z| grad(loss).call(z)).collect();
    assert_near(&jit(vmap(grad(loss))).call(&zs), &Tensor::stack(&looped, 0));
    assert_near(&grad(jit(loss)).call(&zs.at(1)), &looped[1]);
    assert_near(&jacfwd(loss).call(&zs.at(2)), &looped[2]);

    // Long enough to be compiled without `jit`.
    assert_near(&for_loop(100, &zs, |_, z| z * c64(0.0, PI / 200.0).exp()), &(&zs * I));
}

#[test]
fn a_callback_sees_complex_numbers_in_compiled_code() {
    let cube_root = lift(|[z]| z.to_vec(), |[z]: [ndarray::ArrayD<Complex64>; 1]| Ok(z.mapv(Complex64::cbrt)));
    let f = |z: &Tensor| {
        let (size, root) = callback(z, &(z.real(), z.clone()), |z| Ok((z.abs(), z.sqrt())));
        cube_root([z]).pow(3) + root.square() * size
    };
    let z = random(9, &[2, 3]);
    assert_near(&jit(vmap(f)).call(&z), &(&z + &z * z.abs()));
}

#[test]
fn writes_reach_both_parts_and_no_clone() {
    let f = |z: &Tensor| {
        let mut written = z.clone();
        written.slice_mut(s![0]).assign(I);
        written.slice_mut(s![1..]).assign(z.slice(s![..2]).real());
        written *= z;
        written /= c64(0.0, 2.0);
        written
    };
    let z = tensor![c64(1.0, 2.0), c64(3.0, 4.0), c64(5.0, 6.0)];
    let expected = tensor![c64(0.5, 1.0), c64(2.0, -1.5), c64(9.0, -7.5)];
    assert_eq!([f(&z), jit(f).call(&z), functionalize(f).call(&z)], [(); 3].map(|()| expected.clone()));
    assert_eq!(z.at(0).item::<Complex64>(), c64(1.0, 2.0));
}

#[test]
fn a_nan_in_one_part_is_found() {
    let z = tensor![c64(1.0, f64::INFINITY)];
    assert_raises(ErrorKind::Value, &["`sub` made a NaN"], || with_mode(NanCheck, || &z - &z));
}

#[test]
fn every_length_gives_the_sum_that_defines_it() {
    for n in (1..=20).chain([32, 45, 62, 97, 128, 154, 211, 254, 262, 300, 667]) {
        let steps = Tensor::arange(0..n as i64);
        let matrix = (steps.outer(&steps).remainder(n) * (-2.0 * PI / n as f64) * I).exp();
        let z = random(n as u64, &[n, 11]);
        assert_near(&z.fft(0), &matrix.matmul(&z));
        assert_near(&z.t().flip(0).fft(1).ifft(1), &z.t().flip(0));
        assert_near(&z.select(1, 0).fft(0), &matrix.matmul(&z.select(1, 0)));
        let rows = random(0, &[9, n]).real();
        assert_near(&rows.rfft(1), &rows.to_dtype(DType::C128).matmul(&matrix).narrow(1, 0, n / 2 + 1));
        assert_near(&rows.rfft(1).irfft(n, 1), &rows);
        let spectrum = z.real().rfft(0);
        assert_near(&spectrum, &z.real().fft(0).narrow(0, 0, n / 2 + 1));
        assert_near(&spectrum.irfft(n, 0), &z.real());
    }
    // Enough lines for several threads.
    let x = random(0, &[3, 70, 64]).real();
    let unitary = || Fft::along([1, 2]).norm(FftNorm::Ortho);
    assert_near(&x.fftn(unitary()).norm(), &x.norm());
    assert_near(&x.rfftn(unitary()).irfftn([70, 64], unitary()), &x);
}

#[test]
fn a_transform_takes_empty_batches_and_dynamic_sizes() -> Result<()> {
    assert_eq!(jit(|x: &Tensor| x.rfft(1).fft(1)).call(&Tensor::zeros([0, 4], DType::F32)).shape(), [0, 3]);
    assert_eq!(random(0, &[2, 0]).prod_dim(1), Tensor::ones([2], DType::C128));
    assert_raises(ErrorKind::Dim, &["one dimension"], || random(0, &[2, 2]).fft(..));

    let f = |z: &Tensor| z.ifft(0).real().rfft(1).norm();
    let graph = trace(grad(f)).dynamic(0, 0, "n").call(&Tensor::fake([2, 4], DType::C128));
    let z = random(1, &[5, 4]);
    assert_near(&Graph::from_bytes(&graph.to_bytes()?)?.run(std::slice::from_ref(&z))?[0], &grad(f).call(&z));
    Ok(())
}

#[test]
fn factors_multiply_back_to_their_matrix() {
    let of_rank_one = random(1, &[4, 1]).matmul(&random(2, &[1, 4]));
    let zeros = Tensor::zeros([3, 3], DType::C128);
    let shift = Tensor::eye(4, DType::C128).roll(1, 0);
    let shapes: [&[usize]; 6] = [&[1, 1], &[2, 5, 5], &[9, 2], &[2, 9], &[40, 40], &[0, 0]];
    for a in shapes.iter().map(|shape| random(3, shape)).chain([of_rank_one, zeros, shift]) {
        let assert_orthonormal = |q: &Tensor| {
            let gram = q.adjoint().matmul(q);
            assert_near(&gram, &Tensor::eye(*q.shape().last().unwrap(), DType::C128).expand(gram.shape()));
        };
        let ((q, r), (u, s, vh), gram) = (a.qr(), a.svd(), a.matmul(&a.adjoint()));
        let (values, vectors) = gram.eigh();
        [&q, &u, &vh.adjoint(), &vectors].into_iter().for_each(assert_orthonormal);
        assert_near(&q.matmul(&r), &a);
        assert_near(&(u * s.unsqueeze(-2)).matmul(&vh), &a);
        assert_near(&(&vectors * values.unsqueeze(-2)), &gram.matmul(&vectors));
        assert_near(&a.matmul(&a.pinv()).matmul(&a), &a);
        if a.size(-1) == a.size(-2) {
            let (values, vectors) = a.eig();
            assert_near(&(&vectors * values.unsqueeze(-2)), &a.matmul(&vectors));
            assert_near(&values.prod_dim(-1), &a.det());
        }
    }
    assert_eq!(tensor![[0.0, 1.0], [0.0, 0.0]].eig().0, Tensor::zeros([2], DType::C128));
    assert!(tensor![[f64::NAN]].eig().0.isnan().item::<bool>());
    assert_near(&tensor![I * 1e200, I * 1e200, I * 1e-300, I * 1e-100].diag().det(), &Tensor::scalar(c64(1.0, 0.0)));
}

#[test]
fn large_solutions_and_factors_satisfy_their_equations_and_so_do_their_slopes() {
    for order in [12, 13, 70, 200] {
        let (a, b, t) = (random(1, &[order, order]), random(2, &[order, 3]), random(3, &[order, order]));
        let definite = |a: &Tensor| a.matmul(&a.adjoint()) / order + Tensor::eye(order, DType::C128);
        let unchanged = |a: &Tensor| {
            let l = definite(a).cholesky();
            let (lower, upper) = (Triangular::lower(), Triangular::upper());
            let products = [
                definite(a).matmul(&(definite(a) * I).solve(&b)) * I,
                l.matmul(&l.solve_triangular(&b, lower)),
                l.adjoint().matmul(&l.adjoint().solve_triangular(&b, upper)),
            ];
            (products.map(|product| product - &b), l.matmul(&l.adjoint()) - definite(a))
        };
        for zeros in Tree::leaves(&jvp(unchanged, &a, &t)) {
            assert_near(&zeros, &zeros.zeros_like());
        }
        assert_near(&a.svdvals(), &a.svd().1);
        assert_near(&definite(&a).eigvalsh(), &definite(&a).eigh().0);
    }
}

#[test]
fn a_small_determinant_is_right_in_a_large_batch_whatever_its_neighbours() {
    let odd = [c64(0.0, 0.0), I * 1e120, I * 1e-120, c64(1.0, 0.0)];
    for (order, scale) in [2, 3].into_iter().flat_map(|order| odd.map(|scale| (order, scale))) {
        let mut a = random(1, &[2000, order, order]);
        a.slice_mut(s![.., 0, 0]).assign(0.0);
        a.slice_mut(s![1, 1]).mul_(scale);
        let with_slope = |a: &Tensor| (a.det(), grad(|a: &Tensor| a.det().real().sum()).call(a));
        let (all, few) = (with_slope(&a), with_slope(&a.narrow(0, 0, 20)));
        assert_near(&all.0.narrow(0, 0, 20), &few.0);
        assert_near(&all.1.narrow(0, 2, 18), &few.1.narrow(0, 2, 18));
    }
}

#[test]
fn the_phase_of_a_vector_has_its_derivative_too() -> Result<()> {
    let a = random(10, &[2, 2]);
    let first_order = |f: fn(&Tensor) -> Vec<Tensor>, a: &Tensor| check(f).order(1).without_vmap().call(a);
    first_order(|a| a.eig().leaves(), &a)?;
    first_order(|a| a.eig().leaves(), &tensor![[1.0, -2.0], [3.0, 0.5]])?;
    first_order(|a| a.eigh().leaves(), &a)?;
    first_order(|a| a.svd().leaves(), &random(11, &[2, 3]))?;
    first_order(|a| a.qr().leaves(), &random(12, &[2, 3]))?;
    first_order(|a| vec![a.pinv()], &random(13, &[3, 2]))?;
    check(Tensor::det).without_vmap().call(&(tensor![[1.0, 2.0], [2.0, 4.0]] * c64(1.0, 1.0)))
}

#[test]
fn kept_factors_and_matrix_free_solvers_conjugate_where_they_must() -> Result<()> {
    let (a, b) = (random(15, &[3, 3]), random(16, &[3]));
    let (gram, (factors, rows)) = (a.matmul(&a.adjoint()), a.lu_factor());
    assert_near(&a.matmul(&b.lu_solve(&factors, &rows)), &b);
    assert_near(&a.adjoint().matmul(&b.lu_solve_adjoint(&factors, &rows)), &b);
    assert_near(&gram.matmul(&b.cholesky_solve(&gram.cholesky_ex().0)), &b);
    assert_eq!(tensor![[c64(1.0, 0.0), 2.0 * I], [-2.0 * I, c64(1.0, 0.0)]].cholesky_ex().1.item::<i64>(), 2);
    assert_near(&implicit::Cg::default().solve(|x: &Tensor| gram.matmul(x), &b), &gram.solve(&b));
    let banded = a.diagonal().diag() + b.narrow(0, 1, 2).diag_embed_at(-1, 0, 1);
    assert_near(&banded.matmul(&Tensor::solve_tridiagonal(&b, &a.diagonal(), &b.zeros_like(), &b)), &b);
    assert_near(&a.cov(1).diagonal(), &a.var_dim(1, 1).to_dtype(DType::C128));
    check(|a: &Tensor| a.lu_factor().0).order(1).without_vmap().call(&a)
}

#[test]
fn adam_moves_each_part_as_a_parameter() {
    let (z, slope, adam) = (random(17, &[3]), random(18, &[3]), Adam::new(0.1));
    let moved = |x: &Tensor, slope: &Tensor| adam.step(x, slope, &adam.init(x)).0;
    assert_eq!(moved(&z, &slope), Tensor::complex(&moved(&z.real(), &slope.real()), &moved(&z.imag(), &slope.imag())));
}

#[test]
fn files_hold_complex_numbers() -> Result<()> {
    let fixture = |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/arrays").join(name);
    assert_eq!(io::read_npy(fixture("complex.npy"))?, tensor![I]);
    let expected = tensor![[c32(1.0, 2.0), c32(3.0, 4.0)], [c32(5.0, 6.0), c32(7.0, 8.0)]];
    assert_eq!(io::read_npy(fixture("complex_big_fortran.npy"))?, expected);

    let folder = tempfile::tempdir()?;
    let (path, double) = (folder.path().join("file"), random(14, &[2, 3]).t());
    io::write_npz(&path, &(double.clone(), expected.clone()))?;
    assert_eq!(io::read_npz(&path)?.into_values().collect::<Vec<_>>(), [double.clone(), expected.clone()]);
    io::write_safetensors(&path, &vec![expected.clone()])?;
    assert_eq!(io::read_safetensors(&path)?[0], expected);
    assert_fails(io::write_safetensors(&path, &vec![double]), ErrorKind::DType, "convert it to c64");
    Ok(())
}
