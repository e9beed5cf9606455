//! Records the functions and folds of a program, and leaves out what known numbers make needless.

use smallvec::SmallVec;

use super::function::{Function, Typed};
use super::inst::Reg;
use super::recorder::Recorder;
use crate::ir::{Binary, Comparison, Unary};
use crate::program::{Elementwise, Fold, Shortcut, shortcut};
use crate::thresholds::MAX_CHAIN;

/// A value, and perhaps a factor for it.
pub type Term = (Reg, Option<Reg>);

impl Recorder {
    pub fn function(&self, function: Elementwise, args: &[Reg]) -> Reg {
        if let Some(shortened) = self.shortened(function, args) {
            return shortened;
        }
        let map = |function, args: &[Reg]| self.apply(Function::Map(function), args);
        match function {
            Elementwise::Copy | Elementwise::Active => args[0],
            Elementwise::Assume => {
                self.require(args[1]);
                args[0]
            }
            Elementwise::CheckedValue => {
                self.require(map(Elementwise::Compare(Comparison::Eq), &[args[0]; 2]));
                map(Elementwise::Unary(Unary::AsValue), args)
            }
            Elementwise::Unmasked(Binary::StrongDiv) => map(Elementwise::Binary(Binary::Div), args),
            Elementwise::Unmasked(_) => map(Elementwise::TIMES, args),
            _ => map(function, args),
        }
    }

    fn shortened(&self, function: Elementwise, args: &[Reg]) -> Option<Reg> {
        let known: SmallVec<[_; 3]> = args.iter().map(|&reg| self.known(reg)).collect();
        let operand = if function == Elementwise::Select { args[1] } else { args[0] };
        let dtype = Typed { function: Function::Map(function), dtype: self.dtype(operand) }.result();
        Some(match shortcut(function, dtype, &known)? {
            Shortcut::Known(value) => self.number(value),
            Shortcut::Arg(at) => args[at],
        })
    }

    /// Folds terms. `times` multiplies those that have a factor.
    pub fn fold(&self, fold: Fold, times: Elementwise, terms: &[Term]) -> Reg {
        let join = |a, b| match fold {
            Fold::Least => self.apply(Function::Least, &[a, b]),
            _ => self.function(Elementwise::Binary(fold.binary()), &[a, b]),
        };
        if terms.len() > MAX_CHAIN {
            let (first, second) = terms.split_at(terms.len() / 2);
            return join(self.fold(fold, times, first), self.fold(fold, times, second));
        }
        let add_term = |total: Option<Reg>, &(value, factor): &Term| {
            let Some(factor) = factor else { return Some(total.map_or(value, |total| join(total, value))) };
            Some(match (total, self.shortened(times, &[value, factor])) {
                (Some(total), None) if fold == Fold::Dot || self.known(total).is_none() => {
                    self.apply(Function::MulAdd, &[value, factor, total])
                }
                (_, product) => {
                    let product =
                        product.unwrap_or_else(|| self.apply(Function::Map(Elementwise::TIMES), &[value, factor]));
                    total.map_or(product, |total| join(total, product))
                }
            })
        };
        let start = (fold == Fold::Dot).then(|| self.number(fold.identity(self.dtype(terms[0].0))));
        terms.iter().fold(start, add_term).expect("nothing empty is reduced")
    }
}
