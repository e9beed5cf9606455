//! The primitives. Each buys speed, accuracy or a derivative that composition cannot give.
//!
//! Primitives do not promote: data operands share one dtype. Only the elementwise ones broadcast.

use std::fmt;

use smallvec::SmallVec;

use super::device::DeviceId;
use super::dtype::DType;
use super::effect::Effects;
use super::element::Scalar;
use super::size::{Dims, Shape, Size};
use super::view::View;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// `() -> shape`, filled with one value.
    Full(Scalar, Shape),
    /// `() -> i64[n]`: 0, 1, 2...
    Iota(Size),
    /// `() -> [n, n]`: the identity matrix.
    Eye(Size, DType),
    /// `() -> [n, n]`: the identity matrix as a derivative, absent off the diagonal. It is stored in O(n).
    Basis(Size, DType),
    /// `() -> i64[]`: a size as data.
    SizeOf(Size),
    /// `() -> (seed, counter)`, both `i64[]`: reads the thread's generator and advances its counter by
    /// this many draws. The only primitive with an effect.
    Reserve(Size),

    Unary(Unary),
    /// The member of this order of a family of elementwise functions.
    Derivative(Family, u8),
    Binary(Binary),
    /// `(a, b) -> bool`.
    Compare(Comparison),
    /// `t -> bool`: which entries of a derivative are absent.
    IsAbsent,
    /// `(mask, then, otherwise)`.
    Select,
    Cast(DType),
    /// The identity, whose result lies on this device.
    ToDevice(DeviceId),
    /// The identity, without a derivative.
    Detach,
    /// The identity on a mask of the examples that are in a branch or still in a loop. It promises that whatever
    /// reduces the mask only guards: any part of the batch, run by itself, gives its examples the same results.
    Active,

    View(View),
    /// The values of a view, in storage of their own.
    Copy(View),
    /// `(base, value) -> base`, where `value` is put into the part of `base` that `path` shows, and has
    /// that part's shape. Only `Combine::Add` allows views that overlap. `in_place` marks a write by the
    /// user; either way, the kernel reuses a base that it alone owns.
    Update {
        path: Vec<View>,
        combine: Combine,
        in_place: bool,
    },
    /// Joins one or more operands along a dimension.
    Cat(usize),
    /// `(x, index)`: `out[i, j, k] = x[i, index[i, j, k], k]` for dimension 1. `index` has the sizes of
    /// `x` in the other dimensions, and entries in `0..size`.
    Gather(usize),
    /// `(base, index, source) -> base`: `base[i, index[i, j, k], k] = source[i, j, k]` for dimension 1,
    /// with shapes as for `Gather`. Where `Combine::Set` meets an index twice, the last entry wins.
    Scatter {
        dim: usize,
        combine: Combine,
        in_place: bool,
    },

    /// Reduces the dimensions, which are ascending, to size 1.
    Reduce(Reduction, Dims),
    /// The inclusive running sum or product along a dimension.
    Cumulative(Cumulative, usize),
    /// `(a, b) -> y`, of one shape: `y[i] = a[i] * y[i - 1] + b[i]` along a dimension, and `y[0] = b[0]`.
    Recurrence(usize),
    /// `Recurrence` where `b` and `y` are derivatives, so that its product is `Binary::StrongMul`.
    StrongRecurrence(usize),
    /// `x -> i64`: the stable order along a dimension. NaN is the largest value.
    Argsort {
        dim: usize,
        descending: bool,
    },
    /// `(x, ranks) -> i64`: the entries of `Argsort` that `Gather` would pick by `ranks`, found without sorting. A rank
    /// beyond an end means that end.
    ArgSelect {
        dim: usize,
        descending: bool,
    },
    /// `x -> i64`: the place of the largest or smallest element so far along a dimension. A NaN beats any, and the last
    /// of a tie wins.
    CumulativeArg {
        dim: usize,
        largest: bool,
    },
    /// `(source, index)`, of one shape: for each of `count` places along a dimension, the largest or smallest entry
    /// that `Scatter` would put there, or NaN if one is. It drops those whose index is out of range. A place without
    /// any has the other end of the dtype's range.
    SegmentExtreme {
        dim: usize,
        largest: bool,
        count: Size,
    },
    /// `(sorted [.., n], values [.., m]) -> i64[.., m]`: how many entries are `<` each value, or `<=`.
    SearchSorted {
        right: bool,
    },

    Contract(Contraction),
    /// `Contract` where the flagged operands are derivatives. It skips each term that has an absent factor,
    /// and an entry of the result is absent if all its terms are.
    StrongContract(Contraction, [bool; 2]),
    Linalg(Linalg),

    /// One part of a complex number, as a float.
    Part(Part),
    /// `(re, im) -> z`, of one shape.
    Complex,
    /// A Fourier transform along a dimension, with no factor. A complex operand or result is two floats: its parts.
    Fourier(Fourier, usize),
    /// A primitive on complex numbers that has a kernel of its own, with each of them as two floats. It occurs only
    /// in a `Decomposition`, and never in a graph.
    OnParts(Box<Primitive>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fourier {
    /// `y[k] = Σ x[j] exp(-2πi jk / n)`.
    Forward,
    /// The same with the other sign.
    Backward,
    /// The first n / 2 + 1 bins of `Forward`, for a real `x`.
    FromReal,
    /// `Backward` of the Hermitian spectrum of this length that starts with these bins. It does not read the
    /// imaginary part of a bin that is its own mirror image.
    ToReal(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Set,
    /// For `bool`, this is `or`.
    Add,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cumulative {
    Sum,
    Prod,
}

/// Declares an enum of operations, each with its stable name.
macro_rules! named {
    ($(#[$doc:meta])* $Enum:ident { $($(#[$note:meta])* $Variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $Enum {
            $($(#[$note])* $Variant,)*
        }

        impl $Enum {
            pub const ALL: &[Self] = &[$(Self::$Variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$Variant => $name,)*
                }
            }
        }
    };
}

named! {
    /// Functions of one argument, which keep its dtype.
    Unary {
        Neg "neg", Abs "abs",
        /// 0 for 0 and for NaN.
        Sign "sign",
        Square "square",
        /// Keeps NaN.
        Relu "relu",
        Not "logical_not",
        Floor "floor", Ceil "ceil", Trunc "trunc",
        /// Takes halves to even.
        Round "round",
        Sqrt "sqrt", Exp "exp", Exp2 "exp2", Expm1 "expm1",
        Log "log", Log2 "log2", Log10 "log10", Log1p "log1p",
        Sin "sin", Cos "cos", Tan "tan", Asin "asin", Acos "acos", Atan "atan",
        Sinh "sinh", Cosh "cosh", Tanh "tanh", Asinh "asinh", Acosh "acosh", Atanh "atanh",
        Erf "erf", Erfc "erfc", Erfinv "erfinv", Lgamma "lgamma",
        Sigmoid "sigmoid", Softplus "softplus",
        /// `Sqrt` as the last step of a norm: at 0 its slope is 0, and its higher derivatives are not finite.
        Root "root",
        /// `Sign` as the slope of `Abs`: its own slope at 0 is NaN.
        AbsSlope "abs_slope",
        /// The greatest power of two that is at most |x|: 0 below the normal numbers, and ∞ for NaN.
        FloorPow2 "binade",
        /// 0, as the limit of eˣ at -∞. It is flatter than any slope after it is steep, but not than one before.
        Vanish "vanish",
        /// `x + 0`, where a value becomes a derivative: none of its entries is absent.
        AsDerivative "as_derivative",
        /// `t + 0`, where a derivative leaves its transform: what was absent is 0.
        AsValue "as_value",
    }
}

named! {
    /// Functions that are closed under differentiation only as a family, indexed by the order.
    Family {
        /// The n-th derivative of the digamma function.
        Polygamma "polygamma",
        /// The n-th derivative of sin(πx) / πx.
        Sinc "sinc",
        // Each of the others is the n-th derivative of the function that it names.
        Erfcx "erfcx", Ndtri "ndtri",
        BesselI0 "i0", BesselI0e "i0e", BesselI1e "i1e",
        BesselJ0 "bessel_j0", BesselY0 "bessel_y0", BesselK0 "modified_bessel_k0",
    }
}

named! {
    /// Functions of two arguments, which keep their dtype.
    Binary {
        Add "add", Sub "sub", Mul "mul", Div "div", Pow "pow",
        /// Has the sign of the divisor. An integer divisor of 0 is an error.
        Remainder "remainder",
        /// Propagates NaN, as `Minimum` does.
        Maximum "maximum",
        Minimum "minimum", Atan2 "atan2", Hypot "hypot", LogAddExp "logaddexp",
        /// `a * log(b)`, but 0 where `a` is 0, unless `b` is NaN.
        Xlogy "xlogy",
        /// `(t, s)`: a derivative times a slope. It is absent where `t` is, and `t * s + 0` elsewhere.
        StrongMul "scale",
        /// As `StrongMul`, for `t / s`.
        StrongDiv "unscale",
        /// As `StrongMul`, for two derivatives. It is absent where either is.
        StrongMulBoth "scale_both",
        /// `(y, x)`, where y = tanh x: 1 - y². `x` only supplies the digits that this loses in the tails.
        TanhSlope "tanh_slope",
        And "logical_and", Or "logical_or", Xor "logical_xor",
        /// The logical shift of an `i64` by `b` modulo 64.
        ShiftRight "shift_right",
        /// Threefry-2x32 with 20 rounds, of an `i64` key and counter. Word 0 is the low half of each.
        Threefry "threefry",
        BitAnd "bitwise_and",
    }
}

named! {
    Part { Real "real", Imag "imag", }
}

named! {
    Comparison { Eq "eq", Ne "ne", Lt "lt", Le "le", }
}

named! {
    /// `Max` and `Min` propagate NaN, and are `any` and `all` for `bool`. `ArgMax` and `ArgMin` take one
    /// dimension and give `i64`: the first NaN, or else the first of a tie.
    Reduction { Sum "sum", Prod "prod", Max "amax", Min "amin", ArgMax "argmax", ArgMin "argmin", }
}

pub type Labels = SmallVec<[u8; 8]>;

/// The sum of products of two operands, as in `einsum`, with a label for each dimension.
/// A label is in two or three of the lists, and once in each. There is no broadcasting.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub lhs: Labels,
    pub rhs: Labels,
    pub out: Labels,
}

named! {
    /// Operations on the last two dimensions. All operands have the same leading dimensions.
    Linalg {
        /// `a -> l`, the factor of (a + aᵀ) / 2. Fails unless that is positive definite.
        Cholesky "cholesky",
        /// `(a [n, n], b [n, k]) -> x`. Fails if `a` is singular.
        Solve "solve",
        /// As `Solve`, reading only the lower triangle of `a`. A zero on the diagonal gives ∞ or NaN.
        SolveLower "solve_lower",
        /// As `SolveLower`, for the upper triangle.
        SolveUpper "solve_upper",
        Det "det",
        /// `a -> (sign, log |det|)`.
        Slogdet "slogdet",
        /// `(a, e1, .., ek)`: the gradient by `a` of the k-th derivative of `det` along `e1..ek`. It is
        /// the cofactor matrix for k = 0, and is defined for singular matrices too.
        Cofactor "cofactor",
        /// `a [m, n] -> (q [m, k], r [k, n])`, with k = min(m, n).
        Qr "qr",
        /// `a [m, n] -> (u [m, k], s [k], vh [k, n])`, descending.
        Svd "svd",
        /// `a -> (values [n], vectors [n, n])` of (a + aᵀ) / 2, ascending.
        Eigh "eigh",
        /// The values of `Svd` alone.
        Svdvals "svdvals",
        /// The values of `Eigh` alone.
        Eigvalsh "eigvalsh",
        MatrixExp "matrix_exp",
        /// As `Cholesky`, but it never fails. From the first pivot that is not positive on, a factor means nothing,
        /// and has 0 or NaN for that pivot.
        TryCholesky "try_cholesky",
        /// `a -> (lu, rows i64[n])`, by partial pivoting: row `rows[i]` of `a` is row `i` of l u. The ones on the
        /// diagonal of l are not stored. It never fails.
        PivotedLu "lu",
        /// `(residual, tolerance, steps) -> 1`, all 1 × 1, without a derivative. Fails unless the residual of an
        /// iterative solver is within its tolerance.
        Converged "converged",
        /// `a -> (values [n], vectors [n, n])` of a complex matrix. Each vector has an arbitrary factor, so only what
        /// does not depend on that has a derivative. The same goes for the phases in a complex `Svd` or `Eigh`.
        Eig "eig",
        /// `(a, values [1, n], right [n, n]) -> left [n, n]`, for the results of `Eig`. Each column has lᵀ a = λ lᵀ and
        /// lᵀ v = 1, or is NaN if its eigenvalue is defective. Its derivative holds only where the operands move
        /// together.
        LeftEig "left_eig",
        /// `(a, right, left, b, values [1, n]) -> x`, the reduced resolvent. For each value λ with its vectors v and l,
        /// a column of x solves (λ - a) x = b with lᵀ x = 0. That of a repeated value means nothing. For singular
        /// values the first four operands come twice, for a with u and for aᴴ with v. There are then two results, and
        /// each matrix multiplies the other one. Its derivative holds only where the operands move together, with
        /// lᵀ b = 0.
        Resolvent "resolvent",
        /// `(a, epsilon [1, 1]) -> a`, without a derivative. Fails unless `a` is Hermitian, but for rounding errors of
        /// that relative size.
        Symmetric "symmetric",
    }
}

impl Primitive {
    /// What to blame when its kernel fails. `Converged` fails only where a solver has not.
    pub fn name_in_errors(&self) -> &'static str {
        if matches!(self, Self::Linalg(Linalg::Converged)) { "iterative solve" } else { self.name() }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Full(..) => "full",
            Self::Iota(_) => "iota",
            Self::Eye(..) => "eye",
            Self::Basis(..) => "basis",
            Self::SizeOf(_) => "size",
            Self::Reserve(_) => "reserve_draws",
            Self::Unary(function) => function.name(),
            Self::Derivative(family, _) => family.name(),
            Self::Binary(function) => function.name(),
            Self::Compare(comparison) => comparison.name(),
            Self::IsAbsent => "is_absent",
            Self::Select => "if_else",
            Self::Cast(_) => "cast",
            Self::ToDevice(_) => "to_device",
            Self::Detach => "detach",
            Self::Active => "active",
            Self::View(view) => view.name(),
            Self::Copy(_) => "copy",
            Self::Update { in_place: true, .. } => "write",
            Self::Update { in_place: false, .. } => "update",
            Self::Cat(_) => "cat",
            Self::Gather(_) => "gather",
            Self::Scatter { in_place: true, .. } => "write_indexed",
            Self::Scatter { in_place: false, .. } => "scatter",
            Self::Reduce(reduction, _) => reduction.name(),
            Self::Cumulative(Cumulative::Sum, _) => "cumsum",
            Self::Cumulative(Cumulative::Prod, _) => "cumprod",
            Self::Recurrence(_) => "recurrence",
            Self::StrongRecurrence(_) => "strong_recurrence",
            Self::Argsort { .. } => "argsort",
            Self::ArgSelect { .. } => "argselect",
            Self::CumulativeArg { largest: true, .. } => "cumargmax",
            Self::CumulativeArg { largest: false, .. } => "cumargmin",
            Self::SegmentExtreme { largest: true, .. } => "segment_max",
            Self::SegmentExtreme { largest: false, .. } => "segment_min",
            Self::SearchSorted { .. } => "searchsorted",
            Self::Contract(_) => "contract",
            Self::StrongContract(..) => "strong_contract",
            Self::Linalg(operation) => operation.name(),
            Self::Part(part) => part.name(),
            Self::Complex => "complex",
            Self::Fourier(Fourier::Forward, _) => "fft",
            Self::Fourier(Fourier::Backward, _) => "ifft",
            Self::Fourier(Fourier::FromReal, _) => "rfft",
            Self::Fourier(Fourier::ToReal(_), _) => "irfft",
            Self::OnParts(primitive) => primitive.name(),
        }
    }

    /// Names and printed values of the attributes.
    pub fn attributes(&self) -> Vec<(&'static str, String)> {
        macro_rules! list {
            ($($name:ident),*) => { vec![$((stringify!($name), format!("{:?}", $name))),*] };
        }
        let mut attributes = match self {
            Self::Full(value, _) => list![value],
            Self::Iota(size) | Self::Eye(size, _) | Self::Basis(size, _) | Self::SizeOf(size) => list![size],
            Self::Reserve(count) => list![count],
            Self::Derivative(_, order) => list![order],
            Self::Cast(dtype) => vec![("dtype", dtype.to_string())],
            Self::ToDevice(device) => vec![("device", device.to_string())],
            Self::View(View::Reshape(shape) | View::Expand(shape)) => list![shape],
            Self::View(View::Permute(dims)) | Self::Reduce(_, dims) => list![dims],
            Self::View(View::Slice(cuts)) => list![cuts],
            Self::View(View::Windows(windows)) => list![windows],
            Self::Copy(view) => list![view],
            Self::Update { path, combine, .. } => list![path, combine],
            Self::Cat(dim) | Self::Gather(dim) | Self::Cumulative(_, dim) => list![dim],
            Self::Recurrence(dim) | Self::StrongRecurrence(dim) => list![dim],
            Self::Scatter { dim, combine, .. } => list![dim, combine],
            Self::Argsort { dim, descending } | Self::ArgSelect { dim, descending } => list![dim, descending],
            Self::CumulativeArg { dim, .. } => list![dim],
            Self::SegmentExtreme { dim, count, .. } => list![dim, count],
            Self::SearchSorted { right } => list![right],
            Self::Contract(equation) | Self::StrongContract(equation, _) => list![equation],
            Self::Unary(_) | Self::Binary(_) | Self::Compare(_) | Self::Select | Self::Detach | Self::Active => vec![],
            Self::IsAbsent | Self::View(View::Diagonal) | Self::Linalg(_) => vec![],
            Self::Fourier(Fourier::ToReal(length), dim) => list![dim, length],
            Self::Fourier(_, dim) => list![dim],
            Self::Part(_) | Self::Complex | Self::OnParts(_) => vec![],
        };
        if let derivatives @ [_, ..] = self.derivative_operands() {
            attributes.extend(list![derivatives]);
        }
        attributes
    }

    pub fn effects(&self) -> Effects {
        if matches!(self, Self::Reserve(_)) { Effects::DRAWS } else { Effects::empty() }
    }

    /// Whether the result may share the storage of operand 0.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::View(_))
    }

    /// Whether the result is operand 0, written to.
    pub fn is_mutation(&self) -> bool {
        matches!(self, Self::Update { in_place: true, .. } | Self::Scatter { in_place: true, .. })
    }

    /// The same operation, giving a new value where this one writes.
    pub fn to_pure(&self) -> Self {
        let mut pure = self.clone();
        if let Self::Update { in_place, .. } | Self::Scatter { in_place, .. } = &mut pure {
            *in_place = false;
        }
        pure
    }

    /// Every size among the attributes.
    pub fn sizes_mut(&mut self) -> Vec<&mut Size> {
        match self {
            Self::Full(_, shape) => shape.iter_mut().collect(),
            Self::Iota(size) | Self::SizeOf(size) | Self::Reserve(size) => vec![size],
            Self::Eye(size, _) | Self::Basis(size, _) | Self::SegmentExtreme { count: size, .. } => vec![size],
            Self::View(view) | Self::Copy(view) => view.sizes_mut(),
            Self::Update { path, .. } => path.iter_mut().flat_map(View::sizes_mut).collect(),
            _ => vec![],
        }
    }
}

impl fmt::Debug for Contraction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |labels: &Labels| -> String {
            let letter = |&label: &u8| ('a'..='z').chain('A'..='Z').chain('α'..).nth(label.into());
            labels.iter().filter_map(letter).collect()
        };
        write!(f, "{},{}->{}", spell(&self.lhs), spell(&self.rhs), spell(&self.out))
    }
}
