//! The shape rule: which operands a primitive takes, and the types of its results.
//!
//! It never panics, and a kernel may rely on everything that it checks.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use super::dtype::{Category, DType};
use super::lists::short_list;
use super::primitive::{Binary, Combine, Comparison, Contraction, Fourier, Linalg, Primitive, Reduction, Unary};
use super::size::{Shape, Size, broadcast, element_count};
use crate::error::{Result, ensure, error};

/// All that is known of a tensor without its data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TypeRef<'a> {
    pub dtype: DType,
    pub shape: &'a [Size],
}

pub type Types = SmallVec<[Type; 1]>;

impl Type {
    #[inline]
    pub fn new(dtype: DType, shape: &[Size]) -> Self {
        Self { dtype, shape: short_list(shape) }
    }

    #[inline]
    pub fn by_ref(&self) -> TypeRef<'_> {
        TypeRef { dtype: self.dtype, shape: &self.shape }
    }

    /// The types of a complex tensor's two parts. Any other is its own only part.
    pub fn parts(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::repeat_n(Self::new(self.dtype.to_real(), &self.shape), 1 + usize::from(self.dtype.is_complex()))
    }
}

impl TypeRef<'_> {
    #[inline]
    pub fn owned(self) -> Type {
        Type::new(self.dtype, self.shape)
    }

    fn size(self, dim: usize) -> Result<Size> {
        self.shape.get(dim).copied().ok_or_else(|| error!(Dim, "{self} has no dimension {dim}"))
    }

    fn with_dtype(self, dtype: DType) -> Type {
        Type::new(dtype, self.shape)
    }

    #[inline]
    fn among(self, categories: Categories) -> Result<Self> {
        ensure!(categories.contains(&self.dtype.category()), DType, "it does not take {self}; {}", self.way_out());
        Ok(self)
    }

    /// The advice for a dtype that does not fit.
    pub fn way_out(self) -> &'static str {
        if self.dtype.is_complex() { "take its `real`, `imag` or `abs`" } else { "convert it with `to_dtype`" }
    }

    #[inline]
    fn same_dtype(self, other: Self) -> Result<()> {
        ensure!(self.dtype == other.dtype, DType, "{self} and {other} differ in dtype; convert one with `to_dtype`");
        Ok(())
    }

    fn same_but_along(self, other: Self, dim: usize) -> Result<()> {
        self.size(dim)?;
        let agree = self.shape.iter().zip(other.shape).enumerate().all(|(at, (a, b))| at == dim || a == b);
        ensure!(
            self.shape.len() == other.shape.len() && agree,
            Shape,
            "{self} and {other} must agree in all dimensions but {dim}"
        );
        Ok(())
    }
}

impl fmt::Display for TypeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.by_ref().fmt(f)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Which dtypes an operand may have.
pub type Categories = &'static [Category];

const BOOL: Categories = &[Category::Bool];
const INTEGER: Categories = &[Category::Integer];
const FLOATS: Categories = &[Category::Float];
const NUMBERS: Categories = &[Category::Float, Category::Integer];
const ORDERED: Categories = &[Category::Float, Category::Integer, Category::Bool];
const COMPLEX: Categories = &[Category::Complex];
const FRACTIONS: Categories = &[Category::Float, Category::Complex];
const ALL_NUMBERS: Categories = &[Category::Float, Category::Integer, Category::Complex];

impl Unary {
    pub fn categories(self) -> Categories {
        match self {
            Self::Not => BOOL,
            Self::Neg | Self::Square => ALL_NUMBERS,
            Self::Abs | Self::Sign | Self::Relu => NUMBERS,
            Self::Sqrt | Self::Exp | Self::Exp2 | Self::Expm1 | Self::Sigmoid => FRACTIONS,
            Self::Log | Self::Log2 | Self::Log10 | Self::Log1p | Self::AsDerivative | Self::AsValue => FRACTIONS,
            Self::Sin | Self::Cos | Self::Tan | Self::Asin | Self::Acos | Self::Atan => FRACTIONS,
            Self::Sinh | Self::Cosh | Self::Tanh | Self::Asinh | Self::Acosh | Self::Atanh => FRACTIONS,
            _ => FLOATS,
        }
    }
}

impl Binary {
    pub fn categories(self) -> Categories {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Pow => ALL_NUMBERS,
            Self::Remainder | Self::Maximum | Self::Minimum => NUMBERS,
            Self::Div | Self::StrongMul | Self::StrongDiv | Self::StrongMulBoth => FRACTIONS,
            Self::Atan2 | Self::Hypot | Self::LogAddExp | Self::Xlogy | Self::TanhSlope => FLOATS,
            Self::And | Self::Or | Self::Xor => BOOL,
            Self::ShiftRight | Self::Threefry | Self::BitAnd => INTEGER,
        }
    }
}

impl Primitive {
    /// The types of the results, or an error that starts with the primitive's name.
    #[inline]
    pub fn infer(&self, operands: &[TypeRef]) -> Result<Types> {
        self.result_types(operands).map_err(|error| error.in_operation(self.name()))
    }

    fn result_types(&self, operands: &[TypeRef]) -> Result<Types> {
        let result = match (self, operands) {
            (Self::Full(value, shape), []) => Type::new(value.dtype(), shape),
            (&Self::Iota(size), []) => Type::new(DType::I64, &[size]),
            (&Self::Eye(size, dtype), []) => Type::new(dtype, &[size, size]),
            (&Self::Basis(size, dtype), []) => TypeRef { dtype, shape: &[size, size] }.among(FLOATS)?.owned(),
            (Self::SizeOf(_), []) => Type::new(DType::I64, &[]),
            (Self::Reserve(_), []) => return Ok(smallvec![Type::new(DType::I64, &[]); 2]),

            (Self::Unary(function), [x]) => x.among(function.categories())?.owned(),
            (Self::Derivative(..), [x]) => x.among(FLOATS)?.owned(),
            (Self::Binary(function), [a, b]) => {
                a.among(function.categories())?.same_dtype(*b)?;
                Type { dtype: a.dtype, shape: broadcast(a.shape, b.shape)? }
            }
            (Self::Compare(comparison), [a, b]) => {
                if matches!(comparison, Comparison::Lt | Comparison::Le) {
                    a.among(ORDERED)?;
                }
                a.same_dtype(*b)?;
                Type { dtype: DType::Bool, shape: broadcast(a.shape, b.shape)? }
            }
            (Self::IsAbsent, [t]) => t.among(FRACTIONS)?.with_dtype(DType::Bool),
            (Self::Select, [mask, a, b]) => {
                ensure!(mask.dtype == DType::Bool, DType, "the mask is {mask}, not bool; make one by comparing");
                a.same_dtype(*b)?;
                Type { dtype: a.dtype, shape: broadcast(mask.shape, &broadcast(a.shape, b.shape)?)? }
            }
            (&Self::Cast(dtype), [x]) if NUMBERS.contains(&dtype.category()) => x.among(ORDERED)?.with_dtype(dtype),
            (&Self::Cast(dtype), [x]) => x.with_dtype(dtype),
            (Self::ToDevice(_) | Self::Detach | Self::Active, [x]) => x.owned(),

            (Self::View(view) | Self::Copy(view), [x]) => Type { dtype: x.dtype, shape: view.shape(x.shape)? },
            (Self::Update { path, combine, .. }, [base, value]) => {
                base.same_dtype(*value)?;
                let overlaps = *combine == Combine::Set && path.iter().any(|view| view.may_overlap());
                ensure!(!overlaps, Value, "cannot assign through a view that shows an element twice");
                let part = path.iter().try_fold(Shape::from_slice(base.shape), |shape, view| view.shape(&shape))?;
                ensure!(*part == *value.shape, Shape, "cannot write {value} to a part of shape {part:?}");
                base.owned()
            }
            (&Self::Cat(dim), [first, rest @ ..]) => {
                first.size(dim)?;
                let mut joined = first.owned();
                for part in rest {
                    first.same_dtype(*part)?;
                    first.same_but_along(*part, dim)?;
                    joined.shape[dim] = joined.shape[dim].checked_add(part.shape[dim])?;
                }
                joined
            }
            (&Self::Gather(dim), [x, index]) => {
                x.same_but_along(index.among(INTEGER)?, dim)?;
                index.with_dtype(x.dtype)
            }
            (&Self::Scatter { dim, .. }, [base, index, source]) => {
                base.same_dtype(*source)?;
                base.same_but_along(index.among(INTEGER)?, dim)?;
                ensure!(index.shape == source.shape, Shape, "the index is {index}, but the source is {source}");
                base.owned()
            }

            (Self::Reduce(reduction, dims), [x]) => reduced(*reduction, dims, *x)?,
            (&Self::Cumulative(_, dim), [x]) => x.size(dim).and(x.among(ALL_NUMBERS))?.owned(),
            (&Self::Recurrence(dim) | &Self::StrongRecurrence(dim), [a, b]) => {
                ensure!(a == b, Shape, "{a} and {b} must be of one type");
                a.size(dim).and(a.among(FRACTIONS))?.owned()
            }
            (&Self::Argsort { dim, .. } | &Self::CumulativeArg { dim, .. }, [x]) => {
                x.size(dim).and(x.among(ORDERED))?.with_dtype(DType::I64)
            }
            (&Self::ArgSelect { dim, .. }, [x, ranks]) => {
                x.among(ORDERED)?.same_but_along(ranks.among(INTEGER)?, dim)?;
                ensure!(x.shape[dim] != 0 || ranks.shape[dim] == 0, Shape, "dimension {dim} of {x} has no entries");
                ranks.owned()
            }
            (&Self::SegmentExtreme { dim, count, .. }, [source, index]) => {
                let mut extremes = source.size(dim).and(source.among(ORDERED))?.owned();
                ensure!(index.among(INTEGER)?.shape == source.shape, Shape, "the index is {index}, for {source}");
                extremes.shape[dim] = count;
                extremes
            }
            (Self::SearchSorted { .. }, [sorted, values]) => {
                sorted.among(NUMBERS)?.same_dtype(*values)?;
                sorted.same_but_along(*values, sorted.shape.len().saturating_sub(1))?;
                values.with_dtype(DType::I64)
            }

            (Self::Contract(contraction), [a, b]) => contracted(contraction, *a, *b)?,
            (Self::StrongContract(contraction, derivatives), [a, b]) => {
                ensure!(derivatives.contains(&true), Value, "neither operand is a derivative");
                contracted(contraction, a.among(FRACTIONS)?, *b)?
            }
            (Self::Linalg(operation), [a, rest @ ..]) => return factored(*operation, *a, rest),

            (Self::Part(_), [z]) => z.among(COMPLEX)?.with_dtype(z.dtype.to_real()),
            (Self::Complex, [re, im]) => paired(*re, *im)?,
            (&Self::Fourier(kind, dim), _) => return transformed(kind, dim, operands),
            (Self::OnParts(primitive), _) => {
                let joined =
                    operands.as_chunks().0.iter().map(|&[re, im]| paired(re, im)).collect::<Result<Vec<_>>>()?;
                let results = primitive.result_types(&joined.iter().map(Type::by_ref).collect::<Vec<_>>())?;
                return Ok(results.iter().flat_map(Type::parts).collect());
            }
            _ => return Err(error!(Value, "it does not take {} operands", operands.len())),
        };
        if result.shape.len() > 1 {
            element_count(&result.shape)?;
        }
        Ok(Types::from_buf([result]))
    }
}

fn reduced(reduction: Reduction, dims: &[usize], x: TypeRef) -> Result<Type> {
    let has_identity = matches!(reduction, Reduction::Sum | Reduction::Prod);
    let gives_index = matches!(reduction, Reduction::ArgMax | Reduction::ArgMin);
    x.among(if has_identity { ALL_NUMBERS } else { ORDERED })?;
    ensure!(dims.is_sorted_by(|a, b| a < b), Dim, "the dimensions {dims:?} are repeated or out of order");
    ensure!(!gives_index || dims.len() == 1, Dim, "it takes one dimension, not {dims:?}");
    let mut result = x.with_dtype(if gives_index { DType::I64 } else { x.dtype });
    let takes_empty = has_identity || result.dtype == DType::Bool;
    for &dim in dims {
        ensure!(x.size(dim)? != 0 || takes_empty, Shape, "dimension {dim} of {x} is empty, so it has no extreme");
        result.shape[dim] = Size::ONE;
    }
    Ok(result)
}

fn contracted(contraction: &Contraction, a: TypeRef, b: TypeRef) -> Result<Type> {
    let Contraction { lhs, rhs, out } = contraction;
    a.among(ALL_NUMBERS)?.same_dtype(b)?;
    let lists = [lhs, rhs, out];
    let is_distinct = |labels: &[u8]| labels.iter().enumerate().all(|(at, label)| !labels[..at].contains(label));
    let is_shared = |label| lists.iter().filter(|labels| labels.contains(label)).count() >= 2;
    let is_valid = lists.iter().all(|labels| is_distinct(labels) && labels.iter().all(is_shared));
    ensure!(is_valid, Value, "{contraction:?} is not a contraction");

    let mismatch = || error!(Shape, "{a} and {b} do not fit {contraction:?}");
    let size_in = |labels: &[u8], x: TypeRef, label| labels.iter().position(|l| l == label).map(|dim| x.shape[dim]);
    let fits = (lhs.len(), rhs.len()) == (a.shape.len(), b.shape.len())
        && lhs.iter().zip(a.shape).all(|(label, &size)| size_in(rhs, b, label).is_none_or(|other| other == size));
    if !fits {
        return Err(mismatch());
    }
    let shape = out.iter().map(|label| size_in(lhs, a, label).or(size_in(rhs, b, label)).ok_or_else(mismatch));
    Ok(Type { dtype: a.dtype, shape: shape.collect::<Result<_>>()? })
}

fn factored(operation: Linalg, a: TypeRef, rest: &[TypeRef]) -> Result<Types> {
    let &[ref batch @ .., m, n] = a.shape else {
        return Err(error!(Shape, "it takes a matrix or a batch of them, not {a}"));
    };
    a.among(match operation {
        Linalg::Det | Linalg::Slogdet | Linalg::Cofactor | Linalg::Qr | Linalg::Svd | Linalg::Eigh => FRACTIONS,
        Linalg::PivotedLu | Linalg::Resolvent | Linalg::Symmetric | Linalg::Svdvals | Linalg::Eigvalsh => FRACTIONS,
        Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper | Linalg::Cholesky | Linalg::TryCholesky => FRACTIONS,
        Linalg::Eig | Linalg::LeftEig => COMPLEX,
        _ => FLOATS,
    })?;
    let may_be_oblong =
        matches!((operation, rest.len()), (Linalg::Qr | Linalg::Svd | Linalg::Svdvals, _) | (Linalg::Resolvent, 8));
    ensure!(m == n || may_be_oblong, Shape, "{a} is not square");
    let each = |shape: &[Size]| Type { dtype: a.dtype, shape: batch.iter().chain(shape).copied().collect() };
    let each_real = |shape: &[Size]| Type { dtype: a.dtype.to_real(), ..each(shape) };
    let rank = || match (m.get(), n.get()) {
        (Some(m), Some(n)) => Size::new(m.min(n)),
        _ if m == n => Ok(n),
        _ => Err(error!(Shape, "it cannot tell which of the dynamic sizes of {a} is the smaller")),
    };
    let require_rest = |shapes: &[[Size; 2]]| -> Result<()> {
        for (found, expected) in rest.iter().zip(shapes.iter().map(|shape| each(shape))) {
            ensure!(*found == expected.by_ref(), Shape, "beside {a} it takes {expected}, not {found}");
        }
        Ok(())
    };
    Ok(match (operation, rest) {
        (Linalg::Cholesky | Linalg::MatrixExp, []) => smallvec![a.owned()],
        (Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper, [b]) => {
            a.same_dtype(*b)?;
            let fits = b.shape.split_last().is_some_and(|(_, rows)| *rows == a.shape[..=batch.len()]);
            ensure!(fits, Shape, "the matrix is {a}, but the right-hand side is {b}");
            smallvec![b.owned()]
        }
        (Linalg::TryCholesky, []) => smallvec![a.owned()],
        (Linalg::PivotedLu, []) => smallvec![a.owned(), Type { dtype: DType::I64, ..each(&[n]) }],
        (Linalg::Converged, &[tolerance, steps]) => {
            ensure!(n == 1 && tolerance == a && steps == a, Shape, "it takes three 1 × 1 matrices of one type");
            smallvec![a.owned()]
        }
        (Linalg::Det, []) => smallvec![each(&[])],
        (Linalg::Slogdet, []) => smallvec![each(&[]), each_real(&[])],
        (Linalg::Cofactor, directions) => {
            ensure!(directions.iter().all(|&e| e == a), Shape, "each direction must be {a}");
            smallvec![a.owned()]
        }
        (Linalg::Qr, []) => smallvec![each(&[m, rank()?]), each(&[rank()?, n])],
        (Linalg::Svd, []) => smallvec![each(&[m, rank()?]), each_real(&[rank()?]), each(&[rank()?, n])],
        (Linalg::Eigh, []) => smallvec![each_real(&[n]), a.owned()],
        (Linalg::Svdvals | Linalg::Eigvalsh, []) => smallvec![each_real(&[rank()?])],
        (Linalg::Eig, []) => smallvec![each(&[n]), a.owned()],
        (Linalg::LeftEig, [_, _]) => require_rest(&[[Size::ONE, n], [n, n]]).map(|()| smallvec![a.owned()])?,
        (Linalg::Resolvent, [_, _, _, _]) => {
            require_rest(&[[n, n], [n, n], [n, n], [Size::ONE, n]])?;
            smallvec![a.owned()]
        }
        (Linalg::Resolvent, _) if may_be_oblong => {
            let (u, v) = ([m, rank()?], [n, rank()?]);
            require_rest(&[u, u, u, [n, m], v, v, v, [Size::ONE, rank()?]])?;
            smallvec![each(&u), each(&v)]
        }
        (Linalg::Symmetric, [_]) => require_rest(&[[Size::ONE; 2]]).map(|()| smallvec![a.owned()])?,
        _ => return Err(error!(Value, "it does not take {} operands", rest.len() + 1)),
    })
}

/// The complex type that has these parts.
fn paired(re: TypeRef, im: TypeRef) -> Result<Type> {
    re.among(FLOATS)?.same_dtype(im)?;
    ensure!(re.shape == im.shape, Shape, "the parts {re} and {im} differ in shape");
    Ok(re.with_dtype(re.dtype.to_complex()))
}

fn transformed(kind: Fourier, dim: usize, operands: &[TypeRef]) -> Result<Types> {
    let mut result = match (kind, operands) {
        (Fourier::FromReal, [x]) => paired(*x, *x)?,
        (Fourier::Forward | Fourier::Backward | Fourier::ToReal(_), [re, im]) => paired(*re, *im)?,
        _ => return Err(error!(Value, "it does not take {} operands", operands.len())),
    };
    let size = operands[0].size(dim)?;
    let bins = |length: usize| {
        ensure!(length > 0, Value, "a transform cannot have the length 0");
        Size::new(length / 2 + 1)
    };
    match kind {
        Fourier::Forward | Fourier::Backward => {}
        Fourier::FromReal => {
            let dynamic = || error!(Shape, "it cannot halve the dynamic size {size}");
            result.shape[dim] = bins(size.get().ok_or_else(dynamic)?)?;
        }
        Fourier::ToReal(length) => {
            ensure!(size == bins(length)?, Shape, "{size} bins do not make a signal of length {length}");
            (result.dtype, result.shape[dim]) = (operands[0].dtype, Size::new(length)?);
        }
    }
    element_count(&result.shape)?;
    Ok(result.parts().collect())
}
