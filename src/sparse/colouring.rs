//! Colourings: groups of columns that one product can compute together.

use std::cmp::Reverse;

use super::pattern::Pattern;

/// A set of up to 64 colours.
type Palette = u64;

pub(super) struct Colouring {
    /// A column without entries needs none.
    pub colours: Vec<Option<usize>>,
    pub count: usize,
}

impl Colouring {
    pub fn new(colours: Vec<Option<usize>>) -> Self {
        Self { count: colours.iter().flatten().max().map_or(0, |last| last + 1), colours }
    }

    pub fn of(&self, column: usize) -> usize {
        self.colours[column].expect("a column with an entry has a colour")
    }

    /// No two columns of one colour share a row.
    pub fn distinct_in_rows(pattern: &Pattern) -> Self {
        let in_order = first_fit(pattern);
        let may_improve = pattern.longest_row() < in_order.count && in_order.count <= Palette::BITS as usize;
        may_improve.then(|| by_saturation(pattern, in_order.count - 1)).flatten().unwrap_or(in_order)
    }

    /// For a symmetric pattern: neighbours differ, and if two columns of one colour share a row, the row's own
    /// colour is lower. So an entry can be read in the row of the higher of its two colours.
    ///
    /// This is the restricted star colouring of Gebremedhin, Manne and Pothen.
    pub fn star(pattern: &Pattern) -> Self {
        let mut colours = vec![None; pattern.shape[0]];
        let mut forbidden_to = vec![usize::MAX; pattern.shape[0] + 1];
        for (column, neighbours) in pattern.rows().enumerate().filter(|(_, row)| !row.is_empty()) {
            for &row in neighbours.iter().filter(|&&row| row != column) {
                let sharing = pattern.row(row).iter().filter_map(|&other| colours[other]);
                let clashing = sharing.filter(|&colour| colours[row].is_none_or(|own| colour < own));
                clashing.chain(colours[row]).for_each(|colour: usize| forbidden_to[colour] = column);
            }
            colours[column] = forbidden_to.iter().position(|&to| to != column);
        }
        Self::new(colours)
    }
}

fn columns_with_entries(pattern: &Pattern) -> Vec<usize> {
    (0..pattern.shape[1]).filter(|&column| !pattern.t().row(column).is_empty()).collect()
}

/// Gives each column in turn the lowest colour that its rows have left, one palette at a time.
fn first_fit(pattern: &Pattern) -> Colouring {
    let (mut colours, mut waiting, mut first) = (vec![None; pattern.shape[1]], columns_with_entries(pattern), 0);
    while !waiting.is_empty() {
        let mut taken: Vec<Palette> = vec![0; pattern.shape[0]];
        waiting.retain(|&column| {
            let rows = pattern.t().row(column);
            let with_row = |all: Palette, &row: &usize| Some(all | taken[row]).filter(|&all| all != Palette::MAX);
            let Some(colour) = rows.iter().try_fold(0, with_row).map(Palette::trailing_ones) else { return true };
            for &row in rows {
                taken[row] |= 1 << colour;
            }
            colours[column] = Some(first + colour as usize);
            false
        });
        first += Palette::BITS as usize;
    }
    Colouring::new(colours)
}

/// Brélaz's order: next is the column that has lost the most colours, and of those the one that lost one last.
/// On a grid each choice then forces the next, which finds the periodic colouring. `None` if `most` do not suffice.
fn by_saturation(pattern: &Pattern, most: usize) -> Option<Colouring> {
    let (mut colours, mut lost) = (vec![None; pattern.shape[1]], vec![0 as Palette; pattern.shape[1]]);
    let mut by_losses = vec![vec![]; most + 1];
    by_losses[0] = columns_with_entries(pattern);
    by_losses[0].sort_by_key(|&column| (pattern.t().row(column).len(), Reverse(column)));
    while let Some(column) = by_losses.iter_mut().rev().find_map(Vec::pop) {
        if colours[column].is_some() {
            continue;
        }
        let colour = Some(lost[column].trailing_ones() as usize).filter(|&colour| colour < most)?;
        (colours[column], lost[column]) = (Some(colour), Palette::MAX);
        for &other in pattern.t().row(column).iter().flat_map(|&row| pattern.row(row)) {
            if lost[other] & 1 << colour == 0 {
                lost[other] |= 1 << colour;
                by_losses[lost[other].count_ones() as usize].push(other);
            }
        }
    }
    Some(Colouring::new(colours))
}
