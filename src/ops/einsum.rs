//! `einsum`: reading the equation, and choosing the order of its contractions.

use std::collections::BTreeMap;

use std::borrow::Borrow;

use super::assemble::borrowed;
use super::operation;
use super::products::{Labelled, as_factors};
use super::viewing::Viewable;
use crate::error::{raise, require};
use crate::ir::{Labels, Size};
use crate::tensor::Tensor;

/// A letter's label is its ASCII code. The dimensions under `...` take the labels below the letters,
/// counted from the right so that they line up as in broadcasting.
const ELLIPSIS_LABELS: u8 = b'A';

/// Up to this many operands, every order of contraction is tried.
const SEARCHED_OPERANDS: usize = 6;

/// What a dynamic size is taken for when orders are compared.
const TYPICAL_SIZE: usize = 1000;

/// Sums of products, in Einstein's notation: `"ij,jk->ik"` is a matrix product.
///
/// Each operand has a letter for each dimension. Letters that are not after `->` are summed over, and one
/// that an operand has twice takes its diagonal. Without `->`, the result has the letters that occur once,
/// in alphabetical order. `...` stands for any further dimensions, and sizes of 1 broadcast.
///
/// Operands are contracted in pairs, in the order that takes the fewest multiplications. Above six
/// operands, the cheapest pair that shares a letter goes first.
///
/// # Panics
/// If the equation is malformed or does not fit the ranks, the dtypes differ, or a letter has two sizes.
///
/// ```
/// # use gradstack::prelude::*;
/// let (a, x) = (tensor![[1, 2], [3, 4]], tensor![1, 1]);
/// assert_eq!(einsum("i,ij,j", &[&x, &a, &x]).item::<i64>(), 10);
/// assert_eq!(einsum("...ii->...i", &[&a]), tensor![1, 4]);
/// ```
#[track_caller]
pub fn einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Tensor {
    evaluate(equation, &borrowed(operands))
}

#[track_caller]
fn evaluate(equation: &str, operands: &[&Tensor]) -> Tensor {
    operation("einsum", operands, || {
        let (inputs, output) = parse(equation, operands);
        let sizes = sizes_of_labels(&inputs, operands);
        let operands = as_factors(operands);
        let mut terms: Vec<_> = operands.iter().zip(inputs).map(|(x, labels)| without_repeats(x, labels)).collect();
        let planner = Planner { sizes, output: set_of(&output) };
        while terms.len() > 1 {
            let (first, second) = planner.next_pair(&terms.iter().map(|term| set_of(&term.labels)).collect::<Vec<_>>());
            let (b, a) = (terms.remove(second), terms.remove(first));
            let is_needed = |label: &u8| output.contains(label) || terms.iter().any(|term| term.labels.contains(label));
            let labels = a.labels.iter().chain(b.labels.iter().filter(|label| !a.labels.contains(label)));
            let kept = if terms.is_empty() { output.clone() } else { labels.copied().filter(is_needed).collect() };
            terms.push(a.contract(b, kept));
        }
        let last = terms.remove(0).without(|label, _| !output.contains(&label));
        let order = output.iter().filter_map(|&label| last.dim_of(label)).collect();
        let sum = last.tensor.permuted(order);
        if operands.len() > 2 { planner.zero_if_empty(sum) } else { sum }
    })
}

/// The labels of each operand, and those of the result.
fn parse(equation: &str, operands: &[&Tensor]) -> (Vec<Labels>, Labels) {
    let text = equation.replace(char::is_whitespace, "");
    let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
    let (terms, given) = (left.split(',').count(), operands.len());
    require!(terms == given, Value, "\"{equation}\" has {terms} operands, but {given} were given");

    let read = |(term, operand): (&str, &&Tensor)| {
        let letters = term.replacen("...", "", 1).len();
        let labels = labels_of(term, operand.ndim().saturating_sub(letters));
        require!(labels.len() == operand.ndim(), Shape, "\"{term}\" does not fit the rank of {}", operand.ty());
        labels
    };
    let inputs: Vec<Labels> = left.split(',').zip(operands).map(read).collect();
    let uses = |label: u8| inputs.iter().flatten().filter(|&&used| used == label).count();
    let unnamed = (0..ELLIPSIS_LABELS).filter(|&label| uses(label) > 0).count();
    let once = (ELLIPSIS_LABELS..=b'z').filter(|&label| uses(label) == 1);
    let output = right
        .map_or_else(|| labels_of("...", unnamed).into_iter().chain(once).collect(), |term| labels_of(term, unnamed));
    for (at, &label) in output.iter().enumerate() {
        let letter = char::from(label);
        require!(uses(label) > 0, Value, "the result of \"{equation}\" has {letter}, which no operand has");
        require!(!output[..at].contains(&label), Value, "the result of \"{equation}\" has {letter} twice");
    }
    (inputs, output)
}

/// The labels of one term, in which `...` stands for `unnamed` dimensions.
fn labels_of(term: &str, unnamed: usize) -> Labels {
    let (before, unnamed, after) =
        term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, unnamed, after));
    let is_letters = before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic());
    require!(is_letters, Value, "\"{term}\" may only have letters and one `...`");
    let Ok(unnamed @ ..=ELLIPSIS_LABELS) = u8::try_from(unnamed) else {
        raise!(Shape, "`...` stands for too many dimensions");
    };
    before.bytes().chain((0..unnamed).rev()).chain(after.bytes()).collect()
}

/// The size of each label after broadcasting.
fn sizes_of_labels(inputs: &[Labels], operands: &[&Tensor]) -> BTreeMap<u8, Size> {
    let mut sizes = BTreeMap::new();
    for (&label, &size) in inputs.iter().zip(operands).flat_map(|(labels, x)| labels.iter().zip(x.sizes())) {
        let known = sizes.entry(label).or_insert(size);
        if *known == 1 {
            *known = size;
        }
        let name = if label < ELLIPSIS_LABELS { "...".into() } else { char::from(label).to_string() };
        require!(size == *known || size == 1, Shape, "`{name}` has the sizes {known} and {size}");
    }
    sizes
}

/// Takes the diagonal wherever a label is repeated.
fn without_repeats(operand: &Tensor, mut labels: Labels) -> Labelled {
    let mut tensor = operand.clone();
    let repeat = |labels: &[u8]| {
        (0..labels.len()).find_map(|second| Some((labels[..second].iter().position(|&l| l == labels[second])?, second)))
    };
    while let Some((first, second)) = repeat(&labels) {
        let (letter, a, b) = (char::from(labels[first]), tensor.size(first), tensor.size(second));
        require!(a == b, Shape, "`{letter}` has the sizes {a} and {b} in one operand");
        tensor = tensor.diagonal_at(0, first, second);
        labels.remove(second);
        let label = labels.remove(first);
        labels.push(label);
    }
    Labelled { tensor, labels }
}

/// A bit for each label.
type LabelSet = u128;

fn set_of(labels: &[u8]) -> LabelSet {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|second| (0..second).map(move |first| (first, second)))
}

struct Planner {
    sizes: BTreeMap<u8, Size>,
    output: LabelSet,
}

impl Planner {
    /// A sum of no terms is 0. Contracted in pairs, that 0 may have met a NaN in a later factor.
    fn zero_if_empty(&self, sum: Tensor) -> Tensor {
        let summed = self.sizes.iter().filter(|&(label, _)| self.output >> label & 1 == 0).map(|(_, &size)| size);
        let may_be_empty = summed.filter(|size| size.get().is_none_or(|size| size == 0));
        may_be_empty.fold(sum, |sum, size| Tensor::of_operand(size).equal(0).if_else(sum.zeros_like(), sum))
    }

    /// Which two of at least two terms to contract now.
    fn next_pair(&self, terms: &[LabelSet]) -> (usize, usize) {
        let score = |(first, second): (usize, usize)| match self.contract(terms, (first, second)) {
            (work, rest) if terms.len() <= SEARCHED_OPERANDS => work + self.least_work(&rest),
            // An outer product is cheap now and dear later.
            _ if terms[first] & terms[second] == 0 => f64::INFINITY,
            (work, _) => work,
        };
        let scored = pairs(terms.len()).map(|pair| (score(pair), pair));
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are two terms").1
    }

    fn least_work(&self, terms: &[LabelSet]) -> f64 {
        let steps = pairs(terms.len()).map(|pair| self.contract(terms, pair));
        steps.map(|(work, rest)| work + self.least_work(&rest)).reduce(f64::min).unwrap_or(0.0)
    }

    /// The multiplications that a pair takes, and the terms that are left, with its result last.
    fn contract(&self, terms: &[LabelSet], (first, second): (usize, usize)) -> (f64, Vec<LabelSet>) {
        let mut rest = terms.to_vec();
        let (b, a) = (rest.remove(second), rest.remove(first));
        let kept = (a | b) & rest.iter().fold(self.output, |needed, term| needed | term);
        rest.push(kept);
        (self.volume(kept | a & b), rest)
    }

    fn volume(&self, labels: LabelSet) -> f64 {
        let sizes = self.sizes.iter().filter(|&(label, _)| labels >> label & 1 == 1);
        sizes.map(|(_, size)| size.get().unwrap_or(TYPICAL_SIZE) as f64).product()
    }
}
