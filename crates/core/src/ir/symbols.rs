//! Dynamic sizes: polynomials in named symbols, interned in a table that a trace or graph owns.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexSet;

use super::Size;
use crate::error::{Result, ensure, error, lock};

/// A sum of terms. Each key lists the symbols of one product, sorted; no coefficient is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(BTreeMap<Vec<usize>, i64>);

/// Bounds on an expression, so that a graph from a file cannot make one explode.
const MAX_TERMS: usize = 64;
const MAX_DEGREE: usize = 16;

impl Polynomial {
    /// `None` on overflow, or past the bounds above.
    pub fn from_terms(terms: impl IntoIterator<Item = (Vec<usize>, i64)>) -> Option<Self> {
        let mut sum = BTreeMap::<_, i64>::new();
        for (mut symbols, coefficient) in terms {
            symbols.sort_unstable();
            let total = sum.entry(symbols).or_default();
            *total = total.checked_add(coefficient)?;
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        (sum.len() <= MAX_TERMS && sum.keys().all(|symbols| symbols.len() <= MAX_DEGREE)).then_some(Self(sum))
    }

    pub fn terms(&self) -> impl Iterator<Item = (Vec<usize>, i64)> {
        self.0.iter().map(|(symbols, &coefficient)| (symbols.clone(), coefficient))
    }

    fn constant(value: i64) -> Self {
        Self((value != 0).then(|| (vec![], value)).into_iter().collect())
    }

    fn symbol(symbol: usize) -> Self {
        Self([(vec![symbol], 1)].into())
    }

    fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub(super) fn add(&self, other: &Self) -> Option<Self> {
        Self::from_terms(self.terms().chain(other.terms()))
    }

    pub(super) fn sub(&self, other: &Self) -> Option<Self> {
        self.add(&other.mul(&Self::constant(-1))?)
    }

    pub(super) fn mul(&self, other: &Self) -> Option<Self> {
        let pairs = self.0.iter().flat_map(|left| other.0.iter().map(move |right| (left, right)));
        let products = pairs.map(|((a, &p), (b, &q))| Some(([&a[..], b].concat(), p.checked_mul(q)?)));
        Self::from_terms(products.collect::<Option<Vec<_>>>()?)
    }

    /// Long division by leading terms; `None` if there is a remainder.
    pub(super) fn div(&self, divisor: &Self) -> Option<Self> {
        let leading = |p: &Self| p.terms().max_by_key(|(symbols, _)| (symbols.len(), symbols.clone()));
        let (factors, scale) = leading(divisor)?;
        let (mut quotient, mut remainder) = (Self::default(), self.clone());
        while let Some((mut symbols, coefficient)) = leading(&remainder) {
            for factor in &factors {
                symbols.remove(symbols.iter().position(|symbol| symbol == factor)?);
            }
            let exact = coefficient.checked_rem(scale)? == 0;
            let term = Self::from_terms([(symbols, exact.then(|| coefficient / scale)?)])?;
            (quotient, remainder) = (quotient.add(&term)?, remainder.sub(&term.mul(divisor)?)?);
        }
        Some(quotient)
    }
}

/// The symbols of one trace or graph, and every expression made from them.
#[derive(Debug)]
pub struct Symbols {
    /// Tells this table's handles from those of any other.
    id: usize,
    contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    names: Vec<String>,
    expressions: IndexSet<Polynomial>,
}

const INDEX_BITS: u32 = usize::BITS / 2;

thread_local!(static ACTIVE: RefCell<Vec<Arc<Symbols>>> = const { RefCell::new(Vec::new()) });

impl Symbols {
    pub fn new() -> Arc<Self> {
        static TABLES: AtomicUsize = AtomicUsize::new(0);
        let id = TABLES.fetch_add(1, Relaxed) % (1 << (INDEX_BITS - 1));
        Arc::new(Self { id, contents: Mutex::default() })
    }

    /// The table of the enclosing dynamic trace, which traces inside it share.
    pub fn current() -> Option<Arc<Self>> {
        ACTIVE.with_borrow(|tables| tables.last().cloned())
    }

    /// Lets this thread compute with and print the table's sizes, until the guard is dropped.
    pub fn enter(self: &Arc<Self>) -> impl Drop + use<> {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                ACTIVE.with_borrow_mut(Vec::pop);
            }
        }
        ACTIVE.with_borrow_mut(|tables| tables.push(self.clone()));
        Leave
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        lock(&self.contents)
    }

    /// A new symbol. Symbols are numbered from 0 in the order of their declaration.
    pub fn declare(&self, name: &str) -> Result<Size> {
        let symbol = self.contents().names.len();
        self.contents().names.push(name.to_owned());
        self.intern(Polynomial::symbol(symbol))
    }

    pub fn names(&self) -> Vec<String> {
        self.contents().names.clone()
    }

    pub fn intern(&self, expression: Polynomial) -> Result<Size> {
        if let Some(value) = expression.as_constant() {
            return usize::try_from(value).map_err(|_| error!(Shape, "a size came out as {value}")).and_then(Size::new);
        }
        let mut contents = self.contents();
        let is_declared = expression.0.keys().flatten().all(|&symbol| symbol < contents.names.len());
        ensure!(is_declared, Shape, "a size uses a symbol that was never declared");
        Ok(Size::from_handle(self.id << INDEX_BITS | contents.expressions.insert_full(expression).0))
    }

    /// `None` for a dynamic size of another table.
    pub fn expression(&self, size: Size) -> Option<Polynomial> {
        match size.get() {
            Some(length) => Some(Polynomial::constant(length as i64)),
            None if size.handle() >> INDEX_BITS != self.id => None,
            None => self.contents().expressions.get_index(size.handle() % (1 << INDEX_BITS)).cloned(),
        }
    }

    /// Evaluates `size`, given values for some symbols; the others stand for themselves.
    pub fn substitute(&self, size: Size, values: &[(Size, Size)]) -> Result<Size> {
        let Some(expression) = self.expression(size).filter(|_| size.get().is_none()) else {
            return Ok(size);
        };
        let (mut added, mut subtracted) = (Size::ZERO, Size::ZERO);
        for (symbols, coefficient) in expression.terms() {
            let mut term = Size::new(coefficient.unsigned_abs() as usize)?;
            for symbol in symbols {
                let symbol = self.intern(Polynomial::symbol(symbol))?;
                let value = values.iter().find(|(bound, _)| *bound == symbol).map_or(symbol, |pair| pair.1);
                term = term.checked_mul(value)?;
            }
            let total = if coefficient > 0 { &mut added } else { &mut subtracted };
            *total = total.checked_add(term)?;
        }
        added.checked_sub(subtracted).map_err(|error| error.within(self.print(&expression)))
    }

    fn owner_of(size: Size) -> Option<Arc<Self>> {
        ACTIVE.with_borrow(|tables| tables.iter().find(|table| size.handle() >> INDEX_BITS == table.id).cloned())
    }

    /// Arithmetic on two sizes, of which at least one is dynamic.
    #[cold]
    pub(super) fn combine(
        a: Size,
        b: Size,
        operation: fn(&Polynomial, &Polynomial) -> Option<Polynomial>,
    ) -> Result<Option<Size>> {
        let escaped = || error!(Escaped, "a dynamic size was used outside the trace that declared it");
        let table = Self::owner_of(if a.get().is_none() { a } else { b }).ok_or_else(escaped)?;
        let (a, b) = table.expression(a).zip(table.expression(b)).ok_or_else(escaped)?;
        operation(&a, &b).map(|expression| table.intern(expression)).transpose()
    }

    pub(super) fn describe(size: Size) -> String {
        let described = Self::owner_of(size).and_then(|table| Some(table.print(&table.expression(size)?)));
        described.unwrap_or_else(|| "?".into())
    }

    fn print(&self, expression: &Polynomial) -> String {
        let names = &self.contents().names;
        let (constant, products): (Vec<_>, Vec<_>) = expression.terms().partition(|term| term.0.is_empty());
        let terms = products.into_iter().chain(constant).map(|(symbols, coefficient)| {
            let scale = (coefficient != 1 || symbols.is_empty()).then(|| coefficient.to_string());
            scale.into_iter().chain(symbols.iter().map(|&symbol| names[symbol].clone())).collect::<Vec<_>>().join("*")
        });
        terms.collect::<Vec<_>>().join(" + ").replace("+ -", "- ")
    }
}
