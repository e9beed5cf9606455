//! What each primitive means for complex numbers, in terms of their real and imaginary parts.
//!
//! Eager code and the compiler both follow these decompositions, so no elementwise kernel and no back end knows a complex
//! number. Derivatives are taken of the primitives, never of the decompositions, which are free to branch and rescale.
//! Each part of a derivative is absent or present by itself.

mod arithmetic;
mod decomposition;
mod functions;

pub use decomposition::Decomposition;

use std::cell::RefCell;

use smallvec::{SmallVec, smallvec};

use super::dtype::DType;
use super::element::Scalar;
use super::infer::Type;
use super::primitive::{Binary, Comparison, Cumulative, Part, Primitive, Reduction, Unary};
use super::size::Size;
use super::view::{SliceDim, View};
use arithmetic::{Complex, product, quotient};
use decomposition::{Real, Reals, Writer};

impl Decomposition {
    /// For a primitive whose shape rule took `operands` to `results`, of which at least one is complex.
    pub fn of(primitive: &Primitive, operands: &[Type], results: &[Type]) -> Self {
        let complex = operands.iter().chain(results).find(|ty| ty.dtype.is_complex()).expect("one is complex");
        let writer = Writer { float: complex.dtype.to_real(), decomposition: RefCell::default() };
        let args: SmallVec<[Reals; 3]> =
            operands.iter().map(|ty| ty.parts().map(|part| writer.input(part)).collect()).collect();
        let outputs = write(&writer, primitive, &args, &results[0]);
        writer.finish(&outputs)
    }
}

/// The parts of the results, from those of each operand.
fn write<'a>(writer: &'a Writer, primitive: &Primitive, args: &[Reals<'a>], result: &Type) -> Reals<'a> {
    use Primitive as P;
    let z = |at: usize| Complex { re: args[at][0], im: args[at][1] };
    let full = |value: Scalar| writer.apply(P::Full(value, result.shape.clone()), &[]);
    let zeros = || full(Scalar::zero(result.dtype.to_real()));
    // An operand that is not complex, such as a mask or an index, serves both parts.
    let on_part = |primitive: &Primitive, part: usize| {
        writer.apply(primitive.clone(), &args.iter().map(|arg| arg[part.min(arg.len() - 1)]).collect::<Reals>())
    };
    let on_each_part = |primitive: &Primitive| smallvec![on_part(primitive, 0), on_part(primitive, 1)];
    let on_both = |test: &Primitive, join: Binary| smallvec![on_part(test, 0).binary(join, on_part(test, 1))];
    match *primitive {
        P::Part(part) => smallvec![args[0][usize::from(part == Part::Imag)]],
        P::Complex => smallvec![args[0][0], args[1][0]],
        P::Full(value, _) => value.parts().into_iter().map(full).collect(),
        P::Eye(order, _) => smallvec![writer.apply(P::Eye(order, writer.float), &[]), zeros()],
        P::Cast(DType::Bool) => smallvec![on_part(primitive, 0) | on_part(primitive, 1)],
        P::Cast(dtype) if args[0].len() == 1 && args[0][0].ty().dtype == dtype.to_real() => {
            smallvec![args[0][0], zeros()]
        }
        P::Cast(dtype) if args[0].len() == 1 => smallvec![on_part(&P::Cast(dtype.to_real()), 0), zeros()],
        P::Cast(dtype) => on_each_part(&P::Cast(dtype.to_real())),
        P::Compare(Comparison::Eq) | P::IsAbsent => on_both(primitive, Binary::And),
        P::Compare(_) => on_both(primitive, Binary::Or),

        P::Unary(Unary::Neg | Unary::AsDerivative | Unary::AsValue)
        | P::Binary(Binary::Add | Binary::Sub)
        | P::Reduce(Reduction::Sum, _)
        | P::Cumulative(Cumulative::Sum, _)
        | P::Select
        | P::ToDevice(_)
        | P::Detach
        | P::Active
        | P::View(_)
        | P::Copy(_)
        | P::Update { .. }
        | P::Cat(_)
        | P::Gather(_)
        | P::Scatter { .. } => on_each_part(primitive),

        P::Unary(function) => functions::unary(function, z(0)).into(),
        P::Binary(Binary::Pow) => functions::power(z(0), z(1)).into(),
        P::Binary(function @ (Binary::Div | Binary::StrongDiv)) => quotient(function, z(0), z(1)).into(),
        P::Binary(_) | P::Contract(_) | P::StrongContract(..) => product(primitive, z(0), z(1)).into(),

        P::Reduce(_, ref dims) if dims.iter().any(|&dim| args[0][0].ty().shape[dim] == 0) => {
            smallvec![full(Scalar::one(writer.float)), zeros()]
        }
        P::Reduce(_, ref dims) => dims.iter().fold(args[0].clone(), |parts, &dim| {
            let running = writer.apply_all(P::OnParts(Box::new(P::Cumulative(Cumulative::Prod, dim))), &parts);
            running.into_iter().map(|part| last_along(dim, part)).collect()
        }),
        _ => writer.apply_all(P::OnParts(Box::new(primitive.clone())), &args.concat()),
    }
}

fn last_along(dim: usize, x: Real) -> Real {
    let shape = x.ty().shape;
    let mut cuts = smallvec![SliceDim::All; shape.len()];
    cuts[dim] = SliceDim::Range { start: shape[dim] - 1, len: Size::ONE, step: 1 };
    x.writer.apply(Primitive::View(View::Slice(cuts)), &[x])
}
