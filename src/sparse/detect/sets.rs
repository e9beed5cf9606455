//! Sets of columns, shared by number.
//!
//! A small set lists its members. A large one is a *bundle*, which the sets that contain it list as one member. So a
//! union costs a constant, however long the sum that it is a part of, and only the sets of the result are spelled out.

use std::ops::Range;

use crate::error::{OrRaise, reserve};

/// The number of a set. It is an `i64`, so that kernels can move it about.
pub(super) type Set = i64;

/// The empty set, for an element that is known to be 0. That may be NaN, if it came from 0 · ∞.
pub(super) const ZERO: Set = 0;
/// The empty set, for an element of any value.
pub(super) const FREE: Set = 1;
const FIRST_COLUMN: Set = 2;

/// A set with more members is a bundle.
const MAX_LIST: usize = 32;

struct List {
    members: Range<usize>,
    is_bundle: bool,
}

pub(super) struct Sets {
    /// The number of the first set that is more than a column.
    first_list: Set,
    lists: Vec<List>,
    /// Columns and bundles, ascending in each list.
    members: Vec<Set>,
    scratch: Vec<Set>,
}

impl Sets {
    pub fn new(columns: usize) -> Self {
        Self { first_list: Self::column(columns), lists: vec![], members: vec![], scratch: vec![] }
    }

    /// The set of one column.
    pub fn column(column: usize) -> Set {
        FIRST_COLUMN + column as Set
    }

    fn list(&self, set: Set) -> Option<&List> {
        usize::try_from(set - self.first_list).ok().map(|at| &self.lists[at])
    }

    /// What a set that contains this one lists for it.
    pub fn listed<'a>(&'a self, set: &'a Set) -> &'a [Set] {
        match self.list(*set) {
            Some(List { members, is_bundle: false }) => &self.members[members.clone()],
            _ if *set <= FREE => &[],
            _ => std::slice::from_ref(set),
        }
    }

    /// For a sum.
    pub fn union(&mut self, a: Set, b: Set) -> Set {
        if a == b || a.min(b) <= FREE { a.max(b) } else { self.union_of(&[a, b]) }
    }

    /// For a product.
    pub fn product(&mut self, a: Set, b: Set) -> Set {
        if a.min(b) == ZERO { ZERO } else { self.union(a, b) }
    }

    pub fn union_of(&mut self, sets: &[Set]) -> Set {
        let mut all = std::mem::take(&mut self.scratch);
        all.clear();
        let mut widest = (0, ZERO);
        for run in sets.chunk_by(Set::eq) {
            let listed = self.listed(&run[0]);
            all.extend_from_slice(listed);
            widest = widest.max((listed.len(), run[0]));
        }
        all.sort_unstable();
        all.dedup();
        let union = if all.len() == widest.0 { widest.1 } else { self.add(&all, all.len() > MAX_LIST) };
        self.scratch = all;
        union
    }

    fn add(&mut self, members: &[Set], is_bundle: bool) -> Set {
        let members = self.store(members);
        reserve(&mut self.lists, 1).or_raise();
        self.lists.push(List { members, is_bundle });
        self.first_list + self.lists.len() as Set - 1
    }

    fn store(&mut self, members: &[Set]) -> Range<usize> {
        reserve(&mut self.members, members.len()).or_raise();
        self.members.extend_from_slice(members);
        self.members.len() - members.len()..self.members.len()
    }

    /// A bundle that is filled later, perhaps with sets that contain it.
    pub fn promise(&mut self) -> Set {
        self.add(&[], true)
    }

    pub fn fulfil(&mut self, promise: Set, contents: Set) {
        let listed = self.listed(&contents).to_vec();
        self.lists[(promise - self.first_list) as usize].members = self.store(&listed);
    }

    pub fn reader(&self) -> Reader<'_> {
        let visits = vec![0; self.first_list as usize + self.lists.len()];
        Reader { sets: self, visits, visit: 0, latest: ZERO, columns: vec![], pending: vec![] }
    }
}

/// Spells out sets.
pub(super) struct Reader<'a> {
    sets: &'a Sets,
    /// For each column and set, the last visit that met it.
    visits: Vec<usize>,
    visit: usize,
    latest: Set,
    columns: Vec<usize>,
    pending: Vec<Set>,
}

impl Reader<'_> {
    /// Each column once, in any order.
    pub fn columns_of(&mut self, set: Set) -> &[usize] {
        if std::mem::replace(&mut self.latest, set) == set {
            return &self.columns;
        }
        self.columns.clear();
        self.visit += 1;
        self.meet(self.sets.listed(&set));
        while let Some(List { members, .. }) = self.pending.pop().and_then(|bundle| self.sets.list(bundle)) {
            self.meet(&self.sets.members[members.clone()]);
        }
        &self.columns
    }

    fn meet(&mut self, members: &[Set]) {
        for &member in members {
            match std::mem::replace(&mut self.visits[member as usize], self.visit) == self.visit {
                true => {}
                false if member < self.sets.first_list => self.columns.push((member - FIRST_COLUMN) as usize),
                false => self.pending.push(member),
            }
        }
    }
}
