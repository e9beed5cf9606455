//! A small cache that threads share.

use std::sync::Mutex;

use crate::error::lock;

/// The values of the `CAPACITY` keys that were used last. A clone starts empty, since its owner may then change.
pub(crate) struct Recent<K, V, const CAPACITY: usize>(Mutex<Vec<(K, V)>>);

impl<K, V, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }
}

impl<K: PartialEq, V: Clone, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    pub fn get(&self, key: &K) -> Option<V> {
        let mut entries = lock(&self.0);
        let at = entries.iter().rposition(|(known, _)| known == key)?;
        entries[at..].rotate_left(1);
        entries.last().map(|(_, value)| value.clone())
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = lock(&self.0);
        let twin = entries.iter().position(|(known, _)| *known == key);
        let replaced = twin.or((entries.len() == CAPACITY).then_some(0)).map(|at| entries.remove(at));
        entries.push((key, value));
        // Dropping a value may run the user's code, which must not find the cache locked.
        drop(entries);
        drop(replaced);
    }

    /// The cache is not locked while `make` runs.
    pub fn get_or_insert_with(&self, key: K, make: impl FnOnce() -> V) -> V {
        self.get(&key).unwrap_or_else(|| {
            let value = make();
            self.insert(key, value.clone());
            value
        })
    }
}

impl<K, V, const CAPACITY: usize> Default for Recent<K, V, CAPACITY> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V, const CAPACITY: usize> Clone for Recent<K, V, CAPACITY> {
    fn clone(&self) -> Self {
        Self::new()
    }
}
