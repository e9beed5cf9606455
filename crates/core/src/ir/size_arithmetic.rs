//! What is done with a size alike whether it is a number or an expression: checked arithmetic, and printing.

use std::fmt;

use super::size::Size;
use super::symbols::{Polynomial, Symbols};
use crate::error::{Result, error};

impl Size {
    #[inline]
    fn combine(
        self,
        sign: char,
        other: Self,
        numbers: impl Fn(usize, usize) -> Option<usize>,
        expressions: fn(&Polynomial, &Polynomial) -> Option<Polynomial>,
    ) -> Result<Self> {
        let size = match (self.get(), other.get()) {
            (Some(a), Some(b)) => numbers(a, b).and_then(Self::if_possible),
            _ => Symbols::combine(self, other, expressions)?,
        };
        size.ok_or_else(|| error!(Shape, "{self} {sign} {other} is not a possible size"))
    }

    #[doc(hidden)]
    pub fn checked_add(self, other: Self) -> Result<Self> {
        self.combine('+', other, usize::checked_add, Polynomial::add)
    }

    #[doc(hidden)]
    pub fn checked_sub(self, other: Self) -> Result<Self> {
        self.combine('-', other, usize::checked_sub, Polynomial::sub)
    }

    #[inline]
    #[doc(hidden)]
    pub fn checked_mul(self, other: Self) -> Result<Self> {
        self.combine('*', other, usize::checked_mul, Polynomial::mul)
    }

    /// Fails unless `other` divides this size, whatever the dynamic sizes turn out to be.
    #[doc(hidden)]
    pub fn exact_div(self, other: Self) -> Result<Self> {
        self.combine('/', other, |a, b| (a.checked_rem(b)? == 0).then(|| a / b), Polynomial::div)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.get() {
            Some(length) => write!(f, "{length}"),
            None => f.write_str(&Symbols::describe(*self)),
        }
    }
}
