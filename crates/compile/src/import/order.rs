//! The order in which to multiply the factors of a sum of products, and to sum each axis.

/// A set of axes or of factors, as bits.
pub type Set = u64;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..(Set::BITS - set.leading_zeros()) as usize).filter(move |at| set >> at & 1 == 1)
}

/// The set of `0..count`.
pub fn first(count: usize) -> Set {
    (1 << count) - 1
}

/// The number of points that these axes span.
pub fn volume(shape: &[usize], axes: Set) -> f64 {
    members(axes).map(|axis| shape[axis] as f64).product()
}

/// Takes the chosen entries out of a list.
pub fn take<T>(list: &mut Vec<T>, chosen: Set) -> Vec<T> {
    let mut positions = 0..;
    list.extract_if(.., |_| positions.next().is_some_and(|at| chosen >> at & 1 == 1)).collect()
}

/// Replaces one factor, or the product of two, by its sum along some axes. That goes to the end of the list.
pub struct Pairing {
    pub factors: Set,
    pub summed: Set,
}

/// For each factor, the axes along which it moves.
struct Factors {
    axes: Vec<Set>,
    /// The axes that the result has.
    of_result: Set,
}

impl Factors {
    fn axes_of(&self, chosen: Set) -> Set {
        members(chosen).fold(0, |axes, at| axes | self.axes[at])
    }

    /// The axes that can be summed once these factors are multiplied, since nothing else needs them.
    fn private_axes(&self, chosen: Set) -> Set {
        let others = first(self.axes.len()) & !chosen;
        self.axes_of(chosen) & !self.axes_of(others) & !self.of_result
    }

    /// Each factor that has something to sum by itself, and then each pair.
    fn choices(&self) -> impl Iterator<Item = Set> {
        let singles = (0..self.axes.len()).map(|at| 1 << at).filter(|&single| self.private_axes(single) != 0);
        singles.chain((0..self.axes.len()).flat_map(|i| (0..i).map(move |j| 1 << i | 1 << j)))
    }
}

/// Always takes the step with the fewest multiplications. Gives the steps, and that number for all of them.
pub fn greedy_order(axes: Vec<Set>, shape: &[usize], rank: usize) -> (Vec<Pairing>, f64) {
    let (mut factors, mut pairings, mut total) = (Factors { axes, of_result: first(rank) }, vec![], 0.0);
    loop {
        let costs = factors.choices().map(|chosen| (chosen, volume(shape, factors.axes_of(chosen))));
        let Some((chosen, cost)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return (pairings, total) };
        let (axes, summed) = (factors.axes_of(chosen), factors.private_axes(chosen));
        take(&mut factors.axes, chosen);
        factors.axes.push(axes & !summed);
        pairings.push(Pairing { factors: chosen, summed });
        total += cost;
    }
}
