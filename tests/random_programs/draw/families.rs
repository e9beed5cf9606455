//! Which family of operations each step comes from.

use gradstack::prelude::*;

use super::drawer::{Drawer, Lens};
use crate::program::Flavour;
use Family::*;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Unary,
    Binary,
    View,
    Reduction,
    Product,
    Indexing,
    Assembly,
    Matrices,
    Windows,
    Fourier,
    Integers,
    Control,
    Chain,
}

const FAMILIES: [Family; 13] =
    [Unary, Binary, View, Reduction, Product, Indexing, Assembly, Matrices, Windows, Fourier, Integers, Control, Chain];

impl Drawer {
    /// Adds about so many steps to the body that is being drawn.
    pub fn grow(&mut self, steps: usize) {
        let weighted = FAMILIES.into_iter().zip(self.weights());
        let families: Vec<Family> = weighted.flat_map(|(family, times)| vec![family; times]).collect();
        for _ in 0..steps {
            let x = self.recent();
            let drawn = (0..8).find_map(|_| {
                let family = self.rng.pick(&families);
                self.lens = self.lens_for(family);
                let drawn = self.step(family, x);
                self.lens = Lens::Own;
                drawn
            });
            self.scope.extend(drawn);
        }
    }

    /// How often each of `FAMILIES` is drawn.
    fn weights(&self) -> [usize; 13] {
        match self.program.flavour {
            Flavour::Shards | Flavour::Loops if self.depth == 0 => [2, 3, 1, 1, 1, 2, 1, 1, 0, 0, 1, 14, 0],
            Flavour::Shards => [3, 4, 2, 2, 2, 5, 2, 2, 0, 1, 1, 6, 0],
            Flavour::Loops => [2, 6, 2, 5, 3, 4, 2, 0, 0, 0, 1, 4, 0],
            Flavour::Stencil => [2, 5, 4, 2, 1, 1, 14, 0, 1, 0, 0, 2, 0],
            Flavour::Grids => [1, 5, 3, 7, 2, 2, 12, 0, 1, 0, 0, 1, 0],
            Flavour::Products => [1, 7, 4, 6, 9, 1, 1, 0, 1, 0, 0, 1, 0],
            Flavour::Matrices => [2, 3, 2, 2, 2, 1, 1, 9, 0, 3, 0, 2, 0],
            Flavour::Chains => [2, 3, 1, 3, 2, 2, 1, 0, 1, 1, 0, 1, 16],
            _ => [3, 4, 4, 3, 2, 3, 3, 1, 1, 1, 1, 3, 0],
        }
    }

    fn lens_for(&mut self, family: Family) -> Lens {
        let dtype = self.program.dtype;
        match self.rng.below(24) {
            _ if !self.counters.is_empty() || matches!(family, Control | Matrices | Chain) => Lens::Own,
            0 if matches!(family, View | Reduction | Assembly) || family == Indexing && !self.is_integer() => {
                Lens::Masks
            }
            1 if dtype.is_differentiable() && !matches!(family, Windows | Fourier | Integers) => Lens::Integers,
            2 if matches!(dtype, DType::F32 | DType::C64) => Lens::OtherWidth,
            3..9 if dtype.is_complex() => Lens::Reals,
            _ => Lens::Own,
        }
    }

    fn step(&mut self, family: Family, x: usize) -> Option<usize> {
        match family {
            Unary | Binary if self.is_integer() => self.integers(x),
            Unary => self.unary(x),
            Binary => self.binary(x),
            View => self.view(x),
            Reduction => self.reduction(x),
            Product => self.product(x),
            Indexing if !self.counters.is_empty() && self.rng.one_in(2) => self.counted(x),
            Indexing => self.indexing(x),
            Assembly => self.assembly(x),
            Matrices if self.is_integer() => None,
            Matrices => self.matrices(x),
            Windows => self.windows(x),
            Fourier => self.fourier(x),
            Integers => self.integers(x),
            Chain => self.chain(x),
            Control if self.rng.one_in(7) => self.guarded(x),
            Control if self.rng.one_in(12) => self.short_loop(x),
            Control => self.control(x),
        }
    }
}
