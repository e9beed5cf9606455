//! The ways to read a file of named arrays, whatever its format.

use indexmap::IndexMap;

use super::entry::Entry;
use super::names::{dotted, named_leaves};
use super::structure::Structure;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::tensor::Tensor;
use crate::tree::{Tree, check_types, with_leaves};

pub(super) trait Archive {
    /// The format, as the names of its functions have it.
    const FORMAT: &str;

    fn entries(&mut self) -> Vec<Entry>;

    /// The names of the entries, in order.
    fn names(&self) -> Vec<String>;

    fn read(&mut self, at: usize) -> Result<Tensor>;

    /// It is empty in a file that holds leaves alone.
    fn structure(&mut self) -> Result<Structure>;

    fn read_all(&mut self) -> Result<IndexMap<String, Tensor>> {
        let way_out =
            |error: Error| error.detailed(format_args!("`read_{}_named` reads the other entries", Self::FORMAT));
        let names = self.names();
        let read = |(at, name)| match self.read(at) {
            Ok(tensor) => Ok((name, tensor)),
            Err(error) if error.kind() == ErrorKind::Format => Err(way_out(error)),
            Err(error) => Err(error),
        };
        names.into_iter().enumerate().map(read).collect()
    }

    fn read_named(&mut self, wanted: &[String]) -> Result<IndexMap<String, Tensor>> {
        let places = self.find(wanted)?;
        wanted.iter().zip(places).map(|(name, at)| Ok((name.clone(), self.read(at)?))).collect()
    }

    /// What could be no tensor is not missed in a tree.
    fn read_like<T: Tree>(&mut self, like: &T) -> Result<T> {
        let wanted: Vec<_> = named_leaves(like)?.into_keys().collect();
        let (places, entries) = (self.find(&wanted)?, self.entries());
        let mut is_taken = vec![false; entries.len()];
        for (name, &at) in wanted.iter().zip(&places) {
            ensure!(!is_taken[at], Format, "`{name}` and another leaf both name the tensor `{}`", entries[at].name());
            is_taken[at] = true;
        }
        if let Some((surplus, _)) =
            entries.iter().zip(is_taken).find(|(entry, is_taken)| !is_taken && entry.problem().is_none())
        {
            return Err(error!(
                Format,
                "the tree has no leaf for `{}`; `read_{}_named` reads a part",
                surplus.name(),
                Self::FORMAT
            ));
        }
        let tree = with_leaves(like, places.into_iter().map(|at| self.read(at)).collect::<Result<Vec<_>>>()?);
        check_types(like, &tree)?;
        self.structure()?.impose_on(tree)
    }

    /// The place of each name: of that very name, or else of its other spelling.
    fn find(&self, wanted: &[String]) -> Result<Vec<usize>> {
        let exact: IndexMap<_, _> = self.names().into_iter().zip(0..).collect();
        let respelled: IndexMap<_, _> = exact.iter().map(|(name, &at)| (dotted(name), at)).collect();
        let place = |name: &String| {
            let found = exact.get(name).or_else(|| respelled.get(&dotted(name))).copied();
            found.ok_or_else(|| error!(Format, "it has no tensor `{name}`; `list_{}` shows what it has", Self::FORMAT))
        };
        wanted.iter().map(place).collect()
    }
}

pub(super) fn owned(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}
