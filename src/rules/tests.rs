//! Every primitive's rules, through one table: jvp against finite differences, vjp against jvp, vmap
//! against a loop, and pairs of these, on 0-d, empty and strided operands.

use approx::relative_eq;
use smallvec::smallvec;

use crate::ir::{
    Binary, Category, Combine, Comparison, Contraction, Cumulative, DeviceId, Family, Linalg, Primitive, Reduction,
    SliceDim,
};
use crate::ir::{Scalar, Unary, View, Window, sizes};
use crate::prelude::*;
use crate::random::Key;
use crate::tensor::Op;

/// How to draw an operand that is far from any kink or pole.
#[derive(Clone, Copy, Debug)]
enum Values {
    Between(f64, f64),
    /// A matrix near a diagonal one with distinct positive entries.
    Regular,
    Below(i64),
    Mask,
    Sorted,
}
use Values::*;

const ANY: Values = Between(-2.0, 2.0);
const POSITIVE: Values = Between(0.2, 0.9);

type Case = (Primitive, Vec<(Values, Vec<usize>)>);

fn case(primitive: Primitive, operands: &[(Values, &[usize])]) -> Case {
    (primitive, operands.iter().map(|&(values, shape)| (values, shape.to_vec())).collect())
}

fn elementwise_cases() -> Vec<Case> {
    let mut cases = vec![];
    for shape in [&[][..], &[0, 2], &[2, 3]] {
        for &function in Unary::ALL {
            let values = match function {
                Unary::Not => Mask,
                Unary::Acosh => Between(1.2, 3.0),
                Unary::Abs | Unary::Relu | Unary::Sign => ANY,
                _ => POSITIVE,
            };
            cases.push(case(Primitive::Unary(function), &[(values, shape)]));
        }
        cases.extend(Family::ALL.iter().map(|&family| case(Primitive::Derivative(family, 1), &[(POSITIVE, shape)])));
        cases.push(case(Primitive::Cast(DType::F64), &[(ANY, shape)]));
        cases.push(case(Primitive::IsAbsent, &[(ANY, shape)]));
        cases.push(case(Primitive::ToDevice(DeviceId::Cpu), &[(ANY, shape)]));
        cases.push(case(Primitive::Cast(DType::I64), &[(ANY, shape)]));
    }
    for (a, b) in [(&[][..], &[][..]), (&[0, 1], &[3]), (&[2, 1], &[3]), (&[], &[2, 2])] {
        for &function in Binary::ALL {
            let values = match function.categories()[0] {
                Category::Bool => Mask,
                Category::Integer => Below(50),
                _ => POSITIVE,
            };
            cases.push(case(Primitive::Binary(function), &[(values, a), (values, b)]));
        }
        cases.extend(Comparison::ALL.iter().map(|&test| case(Primitive::Compare(test), &[(ANY, a), (ANY, b)])));
        cases.push(case(Primitive::Select, &[(Mask, a), (ANY, b), (ANY, a)]));
    }
    cases
}

fn moving_cases() -> Vec<Case> {
    let backwards = SliceDim::Range { start: 2.into(), len: 2.into(), step: -2 };
    let views: [(View, &[usize]); 10] = [
        (View::Reshape(sizes(&[3, 2]).into()), &[2, 3]),
        (View::Reshape(sizes(&[1]).into()), &[]),
        (View::Permute(smallvec![2, 0, 1]), &[2, 3, 2]),
        (View::Permute(smallvec![1, 0]), &[0, 2]),
        (View::Slice(smallvec![SliceDim::Index(1.into()), backwards]), &[2, 3]),
        (View::Slice(smallvec![SliceDim::All, backwards]), &[0, 3]),
        (View::Diagonal, &[2, 2, 2]),
        (View::Expand(sizes(&[2, 3, 2]).into()), &[3, 1]),
        (View::Expand(sizes(&[0]).into()), &[]),
        (View::Windows(smallvec![Window { size: 2, step: 1, dilation: 2 }]), &[2, 5]),
    ];
    let mut cases = vec![];
    for (view, shape) in views {
        let part: Vec<_> = view.shape(sizes(shape)).unwrap().iter().map(|size| size.get().unwrap()).collect();
        for combine in
            [Combine::Add, Combine::Set].into_iter().filter(|&how| how == Combine::Add || !view.may_overlap())
        {
            let update = Primitive::Update { path: vec![view.clone()], combine, in_place: combine == Combine::Set };
            cases.push(case(update, &[(ANY, shape), (ANY, &part)]));
        }
        cases.extend([Primitive::View, Primitive::Copy].map(|kind| case(kind(view.clone()), &[(ANY, shape)])));
    }
    for (base, index) in [(&[2, 3], &[2, 4]), (&[2, 3], &[2, 0]), (&[0, 3], &[0, 1])] {
        cases.push(case(Primitive::Cat(1), &[(ANY, base), (ANY, index), (ANY, base)]));
        cases.push(case(Primitive::Gather(1), &[(ANY, base), (Below(3), index)]));
        let scatter = |combine| Primitive::Scatter { dim: 1, combine, in_place: false };
        cases.extend(
            [Combine::Set, Combine::Add].map(|how| case(scatter(how), &[(ANY, base), (Below(3), index), (ANY, index)])),
        );
    }
    cases
}

fn along_cases() -> Vec<Case> {
    let mut cases = vec![];
    for shape in [&[2, 3, 2][..], &[0, 1, 2], &[2, 0, 1]] {
        for &reduction in Reduction::ALL {
            let has_identity = matches!(reduction, Reduction::Sum | Reduction::Prod);
            let gives_index = matches!(reduction, Reduction::ArgMax | Reduction::ArgMin);
            let dims = if gives_index { smallvec![1] } else { smallvec![1, 2] };
            cases.extend(
                (has_identity || shape[1] > 0).then(|| case(Primitive::Reduce(reduction, dims), &[(ANY, shape)])),
            );
        }
        cases.extend(
            [Cumulative::Sum, Cumulative::Prod].map(|kind| case(Primitive::Cumulative(kind, 1), &[(ANY, shape)])),
        );
        cases.push(case(Primitive::Recurrence(1), &[(ANY, shape), (ANY, shape)]));
        cases.push(case(Primitive::StrongRecurrence(1), &[(ANY, shape), (ANY, shape)]));
        cases.push(case(Primitive::Argsort { dim: 1, descending: true }, &[(ANY, shape)]));
        cases.push(case(Primitive::ArgSelect { dim: 1, descending: true }, &[(ANY, shape), (Below(3), shape)]));
        cases.push(case(Primitive::CumulativeArg { dim: 1, largest: false }, &[(ANY, shape)]));
        let extreme = Primitive::SegmentExtreme { dim: 1, largest: true, count: shape[1].min(1).into() };
        cases.push(case(extreme, &[(ANY, shape), (Below(1), shape)]));
        cases.push(case(Primitive::SearchSorted { right: true }, &[(Sorted, shape), (ANY, shape)]));
    }
    cases.extend(
        [Reduction::Prod, Reduction::Max]
            .map(|reduction| case(Primitive::Reduce(reduction, smallvec![]), &[(ANY, &[])])),
    );
    cases
}

fn matrix_cases() -> Vec<Case> {
    let contract = |lhs: &[u8], rhs: &[u8], out: &[u8]| {
        Primitive::Contract(Contraction { lhs: lhs.into(), rhs: rhs.into(), out: out.into() })
    };
    let mut cases = vec![
        case(contract(&[0, 1, 2], &[2, 3, 0], &[3, 0, 1]), &[(ANY, &[2, 3, 2]), (ANY, &[2, 1, 2])]),
        case(contract(&[0, 1], &[1], &[0]), &[(ANY, &[2, 0]), (ANY, &[0])]),
        case(contract(&[], &[], &[]), &[(ANY, &[]), (ANY, &[])]),
    ];
    for derivatives in [[true, false], [false, true], [true, true]] {
        let product = Contraction { lhs: smallvec![0, 1], rhs: smallvec![1, 2], out: smallvec![0, 2] };
        cases.push(case(Primitive::StrongContract(product, derivatives), &[(ANY, &[2, 3]), (ANY, &[3, 2])]));
    }
    for shape in [&[3, 3][..], &[2, 1, 1], &[0, 2, 2], &[0, 0]] {
        // `Eig` leaves the scale of its vectors open, so it is checked through `Tensor::eig`. The next two take the
        // results of a factorisation, and are checked as its second derivative.
        let unchecked = [Linalg::Eig, Linalg::LeftEig, Linalg::Resolvent, Linalg::Converged, Linalg::Symmetric];
        for &operation in Linalg::ALL.iter().filter(|operation| !unchecked.contains(operation)) {
            let takes_two = super::linalg::is_solve(operation) || operation == Linalg::Cofactor;
            cases.push(case(
                Primitive::Linalg(operation),
                &[(Regular, shape), (ANY, shape)][..1 + usize::from(takes_two)],
            ));
        }
    }
    for shape in [&[3, 2], &[2, 3]] {
        let operations = [Linalg::Qr, Linalg::Svd, Linalg::Svdvals];
        cases.extend(operations.map(|operation| case(Primitive::Linalg(operation), &[(Regular, shape)])));
    }
    cases
}

/// The draws of one case.
struct Source(Key);

impl Source {
    /// Strided: every other entry of a transposed array.
    fn uniform(&mut self, shape: &[usize]) -> Tensor {
        let [key, rest] = self.0.fork();
        self.0 = rest;
        let stored: Vec<_> = shape.iter().rev().copied().chain([2]).collect();
        key.uniform(stored, DType::F64).select(-1, 1).permute((0..shape.len()).rev().collect::<Vec<_>>())
    }

    fn operand(&mut self, (values, shape): &(Values, Vec<usize>)) -> Tensor {
        let uniform = self.uniform(shape);
        match *values {
            Between(low, high) => low + uniform * (high - low),
            Below(bound) => (uniform * bound).to_dtype(DType::I64),
            Mask => uniform.lt(0.5),
            Sorted => uniform.cumsum(-1),
            Regular => {
                let [rows, columns] = [-2, -1].map(|dim| Tensor::iota(uniform.size(dim)));
                0.3 * uniform + rows.unsqueeze(1).equal(&columns) * (columns + 1)
            }
        }
    }

    /// A tangent or cotangent for each tensor.
    fn directions(&mut self, primals: &[Tensor]) -> Vec<Tensor> {
        primals.iter().map(|primal| self.uniform(primal.shape()) - 0.5).collect()
    }
}

type Function<'a> = &'a dyn Fn(&Vec<Tensor>) -> Vec<Tensor>;

#[track_caller]
fn assert_near(found: &[Tensor], expected: &[Tensor], tolerance: f64, context: &str) {
    let is_near = |(found, expected): (&Tensor, &Tensor)| {
        relative_eq!(found, expected, epsilon = tolerance, max_relative = tolerance)
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_near),
        "{context}: {found:?} is not {expected:?}"
    );
}

/// The subsets of `0..count` that are not empty.
fn subsets(count: usize) -> impl Iterator<Item = Vec<usize>> {
    (1..1 << count).map(move |bits| (0..count).filter(|at| bits >> at & 1 == 1).collect())
}

fn picked(all: &[Tensor], positions: &[usize]) -> Vec<Tensor> {
    positions.iter().map(|&at| all[at].clone()).collect()
}

fn replaced(all: &[Tensor], positions: &[usize], values: &[Tensor]) -> Vec<Tensor> {
    (0..all.len()).map(|at| positions.iter().position(|&p| p == at).map_or(&all[at], |i| &values[i]).clone()).collect()
}

fn inner_product(a: &[Tensor], b: &[Tensor]) -> Tensor {
    a.iter().zip(b).fold(Tensor::scalar(0.0), |sum, (a, b)| sum + (a * b).sum())
}

/// Checks both modes, and then, down to `order` 1, the derivatives of each.
fn check_derivatives(f: Function, x: &Vec<Tensor>, order: usize, source: &mut Source, context: &str) {
    let (tangent, cotangent, step) = (source.directions(x), source.directions(&f(x)), 1e-6);
    let forward = |x: &Vec<Tensor>| jvp(f, x, &tangent).1;
    let reverse = |x: &Vec<Tensor>| vjp(f, x).1.call(&cotangent);
    let moved = |step: f64| f(&x.zip_leaves(&tangent, |x, t| x + t * step));
    let difference = moved(step).zip_leaves(&moved(-step), |after, before| (after - before) / (2.0 * step));
    assert_near(&forward(x), &difference, 1e-6, &format!("jvp of {context}"));
    let products = [inner_product(&reverse(x), &tangent), inner_product(&forward(x), &cotangent)];
    assert_near(&products[..1], &products[1..], 1e-11, &format!("vjp of {context}"));
    if order > 1 {
        check_derivatives(&forward, x, order - 1, source, &format!("jvp of {context}"));
        check_derivatives(&reverse, x, order - 1, source, &format!("vjp of {context}"));
    }
}

/// In both modes, what is absent stays so even among NaNs, and no value of a direction makes an entry absent.
fn check_absence(f: Function, x: &Vec<Tensor>, source: &mut Source, context: &str) {
    let (tangent, cotangent) = (source.directions(x), source.directions(&f(x)));
    let unselected = |x: &Vec<Tensor>| x.map_leaves(|x| Tensor::scalar(false).if_else(x, f64::NAN));
    // It is the identity, with an infinite slope that shows each entry that is present.
    let steep = |x: &Vec<Tensor>| x.map_leaves(|x| x.detach() + (x - x.detach()).sqrt());
    let poisoned = x.map_leaves(|x| x * f64::NAN);
    let nothing = [
        jvp(|x: &Vec<Tensor>| f(&unselected(x)), x, &tangent).1,
        vjp(|x: &Vec<Tensor>| unselected(&f(x)), &poisoned).1.call(&cotangent),
    ];
    assert_eq!(nothing, nothing.map_leaves(Tensor::zeros_like), "absence in {context}");

    let absent_for = |size: f64| {
        let [tangent, cotangent] = [&tangent, &cotangent].map(|direction| direction.map_leaves(|t| t * size));
        let forward = jvp(|x: &Vec<Tensor>| steep(&f(x)), x, &tangent).1;
        [forward, vjp(|x: &Vec<Tensor>| f(&steep(x)), x).1.call(&cotangent)].map_leaves(Tensor::isfinite)
    };
    for size in [0.0, 1e-323] {
        assert_eq!(absent_for(size), absent_for(1.0), "presence in {context}");
    }
}

/// Checks each mix of batched operands, at each position of the batch.
fn check_batching(f: Function, examples: &[Vec<Tensor>], context: &str) {
    for mapped in subsets(examples[0].len()) {
        let g = |values: &Vec<Tensor>| f(&replaced(&examples[0], &mapped, values));
        let parts: Vec<_> = examples.iter().map(|example| picked(example, &mapped)).collect();
        let stack = |lists: &[Vec<Tensor>], dim: usize| -> Vec<Tensor> {
            (0..lists[0].len())
                .map(|at| Tensor::stack(&lists.iter().map(|list| list[at].clone()).collect::<Vec<_>>(), dim))
                .collect()
        };
        let expected = stack(&parts.iter().map(g).collect::<Vec<_>>(), 0);
        for dim in 0..=parts[0].iter().map(Tensor::ndim).min().unwrap() {
            assert_near(
                &vmap(g).in_dims(dim).call(&stack(&parts, dim)),
                &expected,
                1e-12,
                &format!("vmap {mapped:?} of {context}"),
            );
        }
        let twice = stack(&[stack(&parts, 0), stack(&parts, 0)], 1);
        assert_near(
            &vmap(vmap(g)).call(&twice),
            &stack(&[expected.clone(), expected], 1),
            1e-12,
            &format!("vmaps of {context}"),
        );
    }
}

fn check(cases: Vec<Case>) {
    for (seed, (primitive, operands)) in (0..).zip(cases) {
        let (op, mut source) = (Op::from(primitive), Source(Key::new(seed)));
        let context = format!("{op} on {operands:?}");
        let examples: Vec<Vec<_>> =
            (0..3).map(|_| operands.iter().map(|operand| source.operand(operand)).collect()).collect();
        check_batching(&|args| op.bind(args.clone()), &examples, &context);

        let is_float = |varied: &Vec<usize>| varied.iter().all(|&at| examples[0][at].dtype().is_float());
        for varied in subsets(operands.len()).filter(is_float) {
            let of = |args: &[Tensor], x: &Vec<Tensor>| {
                op.bind(replaced(args, &varied, x)).map_leaves(|y| y.to_dtype(DType::F64))
            };
            let x = picked(&examples[0], &varied);
            check_derivatives(&|x| of(&examples[0], x), &x, 2, &mut source, &context);
            check_absence(&|x| of(&examples[0], x), &x, &mut source, &context);

            let (tangent, cotangent) = (source.directions(&x), source.directions(&of(&examples[0], &x)));
            let both_modes = |args: &Vec<Tensor>| {
                let (f, x) = (|x: &Vec<Tensor>| of(args, x), picked(args, &varied));
                [jvp(f, &x, &tangent).1, vjp(f, &x).1.call(&cotangent)].concat()
            };
            check_batching(&both_modes, &examples, &format!("derivatives of {context}"));

            let batch = x.zip_leaves(&picked(&examples[1], &varied), |a, b| Tensor::stack(&[a.clone(), b.clone()], 0));
            let mapped = vmap(|x: &Vec<Tensor>| of(&examples[0], x));
            check_derivatives(&|batch| mapped.call(batch), &batch, 1, &mut source, &format!("vmap of {context}"));
        }
    }
}

#[test]
fn every_primitive_has_right_rules() {
    for cases in [elementwise_cases, moving_cases, along_cases, matrix_cases] {
        check(cases());
    }
}

#[test]
fn factories_and_detach_are_constants_under_every_transform() {
    let two = 2.into();
    let factories = [
        Primitive::Full(Scalar::F64(2.0), smallvec![two]),
        Primitive::Iota(two),
        Primitive::Eye(two, DType::F64),
        Primitive::SizeOf(two),
    ];
    for factory in factories {
        let made = Op::from(factory).bind(vec![]).remove(0);
        let f = |x: &Tensor| (x * x.detach() * &made).sum();
        assert_eq!(vmap(grad(f)).call(&tensor![1.0, 2.0]), tensor![1.0, 2.0] * made.sum());
        assert_eq!(vmap(jacfwd(f)).call(&tensor![1.0, 2.0]), tensor![1.0, 2.0] * made.sum());
    }
}
