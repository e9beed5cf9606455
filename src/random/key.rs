//! Keys, and the random bits that they stand for.

use crate::error::{OrRaise, require};
use crate::ir::{Binary, DType, Primitive, Size, element_count};
use crate::ops::{Operand, Position, operation};
use crate::tensor::{Tensor, Tensors, bind, bind_all};
use crate::tree::{Nest, Tree, Visitor};

/// A stateless generator: the same key gives the same numbers under every transform.
///
/// Use a key once, and [`fork`](Self::fork) or [`split`](Self::split) it for more. It is a tree of one frozen
/// `i64` leaf, so it can be mapped, carried through a loop, or kept in a model that is differentiated.
/// A descent step by [`Tree::map_leaves`] or [`Tree::zip_leaves`], which would turn it to floats, leaves it as it is.
///
/// ```
/// use gradstack::{prelude::*, random::Key};
///
/// let [for_weights, for_noise] = Key::new(0).fork();
/// let weights = for_weights.normal([3], DType::F64);
/// let noisy = vmap(|key: &Key| &weights + key.normal([3], DType::F64));
/// assert_eq!(noisy.call(&for_noise.split(5)).shape(), [5, 3]);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Key(pub(crate) Tensor);

fn threefry(key: &Tensor, counter: Tensor) -> Tensor {
    bind(Primitive::Binary(Binary::Threefry), [key.clone(), counter])
}

impl Key {
    /// The key of a seed. Any two seeds give independent numbers.
    pub fn new(seed: u64) -> Self {
        Self(Tensor::scalar(seed.cast_signed()))
    }

    /// The next key of the thread's generator.
    pub(super) fn draw() -> Self {
        let state = bind_all(&Primitive::Reserve(Size::ONE).into(), Tensors::new());
        Self(threefry(&state[0], state[1].clone()))
    }

    /// `n` keys along a new first dimension, to `vmap` or `scan` over.
    #[track_caller]
    pub fn split(&self, n: usize) -> Self {
        operation("split", &[], || {
            let mut column = vec![1; 1 + self.0.ndim()];
            column[0] = n;
            self.child(Tensor::iota(n.into()).reshape(column))
        })
    }

    /// The keys of `split(N)`, each on its own: `let [a, b] = key.fork();`
    #[track_caller]
    pub fn fork<const N: usize>(&self) -> [Self; N] {
        operation("fork", &[], || std::array::from_fn(|index| self.child(Tensor::scalar(index as i64))))
    }

    /// The key that this one has for `data`, such as the number of a step. Different data give independent keys,
    /// which are also independent of those of [`split`](Self::split) and [`fork`](Self::fork).
    ///
    /// `data` is an integer or an `i64` tensor. A tensor with dimensions gives a batch of keys.
    ///
    /// # Panics
    /// If `data` is a float, or does not broadcast with a batch of keys.
    ///
    /// ```
    /// use gradstack::{prelude::*, random::Key};
    ///
    /// let key = Key::new(0);
    /// let walk = for_loop(2, &Tensor::scalar(0.0), |step, x| x + key.fold_in(step).normal([], DType::F64));
    /// assert_eq!(walk, key.fold_in(0).normal([], DType::F64) + key.fold_in(1).normal([], DType::F64));
    /// ```
    #[track_caller]
    pub fn fold_in(&self, data: impl Operand) -> Self {
        operation("fold_in", &[], || {
            let data = Tensor::scalar(0_i64) + data;
            require!(data.dtype() == DType::I64, DType, "it takes integers, not {}", data.dtype());
            // No split reaches the last child, so all of that one's counters are free.
            Self(threefry(&self.child(Tensor::scalar(i64::MAX)).0, data))
        })
    }

    /// Children take the negative counters, so that none is among the key's own bits.
    /// Key `index` of a batch, such as [`split`](Self::split) gives.
    ///
    /// # Panics
    /// If there is no such key.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let [first, _] = Key::new(0).fork();
    /// assert_eq!(Key::new(0).split(2).at(0), first);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn at(&self, index: impl Position) -> Self {
        Self(self.0.at(index))
    }

    fn child(&self, index: Tensor) -> Self {
        Self(threefry(&self.0, -index - 1))
    }

    /// 64 random bits for each element, whose counter is its position in row-major order.
    pub(super) fn bits(&self, shape: &[Size]) -> Tensor {
        self.bits_at(Tensor::iota(element_count(shape).or_raise()).reshape(shape))
    }

    pub(super) fn bits_at(&self, counters: Tensor) -> Tensor {
        let keys = self.0.sizes();
        require!(keys.is_empty(), Shape, "this is a batch of {keys:?} keys; `vmap` or `scan` over it, or use `fork`");
        threefry(&self.0, counters)
    }
}

impl Tree for Key {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.freeze();
        visitor.key();
        visitor.leaf(&self.0);
        visitor.thaw();
    }

    fn rebuild(&self, leaf: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(leaf(&self.0))
    }

    fn same_structure(&self, _: &Self) -> bool {
        true
    }
}

impl Nest for Key {
    type Of<X: Tree> = X;

    fn nest<X: Tree>(&self, block: &mut dyn FnMut(&Tensor) -> X) -> X {
        self.0.nest(block)
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        self.0.nested_leaves(flags);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random123's known answers for threefry2x32 with 20 rounds, with word 0 in the low half.
    #[test]
    fn the_generator_gives_the_published_answers() {
        let known: [[u64; 3]; 3] = [
            [0, 0, 0x99ba4efe_6b200159],
            [u64::MAX, u64::MAX, 0xbb002be7_1cb996fc],
            [0x03707344_13198a2e, 0x85a308d3_243f6a88, 0x483df7a0_c4923a9c],
        ];
        for words in known {
            let [key, counter, answer] = words.map(|word| Tensor::scalar(word.cast_signed()));
            assert_eq!(threefry(&key, counter), answer);
        }
        assert_eq!(Key::new(0).bits(&[]).item::<i64>().cast_unsigned(), known[0][2]);
    }
}
