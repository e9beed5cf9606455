//! The members of each [`Family`]. Those of low order are vectorised, and the others come from a recurrence or
//! a series in `f64`.

mod bessel;
mod coefficients;
mod modified_bessel;
mod normal;
mod periodic;
mod polygamma;

pub use modified_bessel::{i0, i0e, i1, i1e, k0, k0_slope};
pub use normal::{erfcx, erfcx_slope, ndtri, ndtri_slope};
pub use periodic::{sinc, sinc_slope};
pub use polygamma::{MAX_POLYGAMMA, digamma, polygamma};

use super::special;
use crate::ir::Family;

/// `Some($apply!(function))`, if this member has a function that is generic over `Real`. An argument that comes
/// before x follows the function.
#[macro_export]
macro_rules! vectorised_member {
    ($family:expr, $order:expr, $apply:ident) => {{
        use $crate::{ir::Family, math::families};
        match ($family, $order) {
            (Family::Polygamma, 0) => Some($apply!(families::digamma)),
            (Family::Polygamma, 1) => Some($apply!(families::polygamma, 1)),
            (Family::Polygamma, 2) => Some($apply!(families::polygamma, 2)),
            (Family::Sinc, 0) => Some($apply!(families::sinc)),
            (Family::Sinc, 1) => Some($apply!(families::sinc_slope)),
            (Family::Erfcx, 0) => Some($apply!(families::erfcx)),
            (Family::Erfcx, 1) => Some($apply!(families::erfcx_slope)),
            (Family::Ndtri, 0) => Some($apply!(families::ndtri)),
            (Family::Ndtri, 1) => Some($apply!(families::ndtri_slope)),
            (Family::BesselI0, 0) => Some($apply!(families::i0)),
            (Family::BesselI0, 1) => Some($apply!(families::i1)),
            (Family::BesselI0e, 0) => Some($apply!(families::i0e)),
            (Family::BesselI1e, 0) => Some($apply!(families::i1e)),
            (Family::BesselK0, 0) => Some($apply!(families::k0)),
            (Family::BesselK0, 1) => Some($apply!(families::k0_slope)),
            _ => None,
        }
    }};
}
pub use crate::vectorised_member;

/// The derivative of this order of a family's first member.
pub fn member(family: Family, order: u8, x: f64) -> f64 {
    match family {
        _ if x.is_nan() => x,
        Family::Polygamma => special::polygamma(order, x),
        Family::Sinc => special::sinc(order, x),
        Family::Erfcx => normal::erfcx_derivative(order, x),
        Family::Ndtri => normal::ndtri_derivative(order, x),
        Family::BesselI0 => bessel::i0_derivative(order, x),
        Family::BesselI0e => bessel::i0e_derivative(order, x),
        Family::BesselI1e => bessel::i1e_derivative(order, x),
        Family::BesselJ0 => bessel::j0_derivative(order, x),
        Family::BesselY0 => bessel::y0_derivative(order, x),
        Family::BesselK0 => bessel::k0_derivative(order, x),
    }
}
