//! Which products to take for a pattern, and where each entry is among their results.

use std::cmp::Reverse;

use super::colouring::Colouring;
use super::pattern::Pattern;
use crate::ir::sort_by_key;

/// A product for each colour of the columns, by forward mode, and for each colour of the rows, by reverse mode.
pub(super) struct Compression {
    pub columns: Colouring,
    pub rows: Colouring,
    /// For each entry, its place in the results of all products, laid end to end.
    pub sources: Vec<usize>,
}

/// The modes of differentiation that a function has rules for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Modes {
    Forward,
    Reverse,
    Both,
}

/// Flags the few longest rows, if each is worth a product of its own because the rest then need so many fewer.
/// It also gives an estimate of the products in all.
fn long_rows(pattern: &Pattern) -> (Vec<bool>, usize) {
    let mut rows: Vec<_> = (0..pattern.shape[0]).collect();
    sort_by_key(&mut rows, |&row| Reverse(pattern.row(row).len()));
    let products = |count: usize| count + rows.get(count).map_or(0, |&row| pattern.row(row).len());
    let count = (0..=rows.len()).rev().min_by_key(|&count| products(count)).unwrap_or(0);
    let mut is_long = vec![false; rows.len()];
    for &row in &rows[..count] {
        is_long[row] = true;
    }
    (is_long, products(count))
}

impl Compression {
    pub fn products(&self) -> usize {
        self.columns.count + self.rows.count
    }

    pub fn of_jacobian(pattern: &Pattern, modes: Modes) -> Self {
        if modes != Modes::Both {
            return Self::split(pattern, &vec![modes == Modes::Reverse; pattern.shape[0]]);
        }
        // No colouring has fewer colours than a row has entries, so most ways need not be tried.
        let (forward, reverse) = (pattern.longest_row(), pattern.t().longest_row());
        let mut ways = vec![(forward, vec![false; pattern.shape[0]]), (reverse, vec![true; pattern.shape[0]])];
        // A dense row and a dense column defeat either mode alone. Both run the function twice, which must pay.
        let (is_long, by_both) = long_rows(pattern);
        ways.extend((2 * by_both < forward.min(reverse)).then_some((by_both, is_long)));
        sort_by_key(&mut ways, |way| way.0);
        ways[1..].iter().fold(Self::split(pattern, &ways[0].1), |best, (least, in_reverse)| {
            let other = (*least < best.products()).then(|| Self::split(pattern, in_reverse));
            other.filter(|other| other.products() < best.products()).unwrap_or(best)
        })
    }

    /// Takes the flagged rows by reverse mode, and the others by forward mode.
    fn split(pattern: &Pattern, in_reverse: &[bool]) -> Self {
        let [height, width] = pattern.shape;
        let (columns, rows) = match (in_reverse.contains(&false), in_reverse.contains(&true)) {
            (_, false) => (Colouring::distinct_in_rows(pattern), Colouring::new(vec![])),
            (false, true) => (Colouring::new(vec![]), Colouring::distinct_in_rows(pattern.t())),
            (true, true) => (
                Colouring::distinct_in_rows(&pattern.filtered(|row, _| !in_reverse[row])),
                Colouring::distinct_in_rows(&pattern.t().filtered(|_, row| in_reverse[row])),
            ),
        };
        let source = |(row, column): (usize, usize)| match in_reverse[row] {
            false => columns.of(column) * height + row,
            true => columns.count * height + rows.of(row) * width + column,
        };
        Self { sources: pattern.places().map(source).collect(), columns, rows }
    }

    /// For a symmetric matrix. An entry and its mirror image are read from one place, so they are exactly equal.
    pub fn of_hessian(pattern: &Pattern) -> Self {
        // A dense column gets a product of its own, and gives the dense row too.
        let (is_hub, _) = long_rows(pattern);
        let rest = pattern.filtered(|row, column| !is_hub[row] && !is_hub[column]);
        let star = Colouring::star(&rest);
        let plain = (rest.longest_row() < star.count).then(|| Colouring::distinct_in_rows(&rest));
        let of_rest = plain.filter(|plain| plain.count < star.count).unwrap_or(star);

        // Hubs come first, since an entry is read from the product of the lower of its colours.
        let hubs: Vec<_> = (0..is_hub.len()).filter(|&column| is_hub[column]).collect();
        let mut colours: Vec<_> = of_rest.colours.iter().map(|colour| colour.map(|own| hubs.len() + own)).collect();
        for (colour, &hub) in hubs.iter().enumerate() {
            colours[hub] = Some(colour);
        }
        let rank = |column: usize| (colours[column].unwrap_or(usize::MAX), column);
        let source = |(row, column): (usize, usize)| {
            let ((colour, _), (_, read_in)) = (rank(row).min(rank(column)), rank(row).max(rank(column)));
            colour * pattern.shape[0] + read_in
        };
        let sources = pattern.places().map(source).collect();
        Self { sources, columns: Colouring::new(colours), rows: Colouring::new(vec![]) }
    }
}
