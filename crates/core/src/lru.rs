//! A least-recently-used cache that threads share, bounded in entries and in bytes.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crate::ir::{DeviceId, sort_by_key};
use rustc_hash::FxHashSet;

/// The values of the keys that were used last: `CAPACITY` at most.
///
/// The latest entry stays however large it is. The others stay while together they hold no more than `BYTES`
/// besides what it holds. Values may grow, so each insertion measures them all.
///
/// A clone starts empty, since its owner may then change.
pub struct LruCache<K, V, const CAPACITY: usize, const BYTES: usize = { 128 << 20 }> {
    entries: RwLock<Vec<Entry<K, V>>>,
    /// Advances when another entry is used than the time before. So threads that keep to one never wait.
    clock: AtomicUsize,
}

struct Entry<K, V> {
    key: K,
    value: V,
    last_use: AtomicUsize,
}

/// What can tell about how much memory it keeps alive.
pub trait Footprint {
    /// Adds what it holds on the heap. Parts of a small and fixed size may be left out.
    fn add_to(&self, tally: &mut Tally);

    fn footprint(&self) -> usize {
        let mut tally = Tally::default();
        self.add_to(&mut tally);
        tally.bytes
    }
}

/// A sum of bytes, in which memory that is shared counts once.
#[derive(Default)]
pub struct Tally {
    bytes: usize,
    seen: FxHashSet<usize>,
}

impl Tally {
    pub fn add(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

impl<K, V, const CAPACITY: usize, const BYTES: usize> LruCache<K, V, CAPACITY, BYTES> {
    pub const fn new() -> Self {
        Self { entries: RwLock::new(Vec::new()), clock: AtomicUsize::new(0) }
    }

    fn entries(&self) -> RwLockReadGuard<'_, Vec<Entry<K, V>>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn tick(&self) -> usize {
        self.clock.fetch_add(1, Relaxed) + 1
    }
}

impl<K: Footprint, V: Footprint + Clone, const CAPACITY: usize, const BYTES: usize> LruCache<K, V, CAPACITY, BYTES> {
    /// Uses the entry that passes the test.
    pub fn find(&self, is_wanted: impl Fn(&K, &V) -> bool) -> Option<V> {
        let entries = self.entries();
        let entry = entries.iter().find(|entry| is_wanted(&entry.key, &entry.value))?;
        if entry.last_use.load(Relaxed) != self.clock.load(Relaxed) {
            entry.last_use.store(self.tick(), Relaxed);
        }
        Some(entry.value.clone())
    }

    /// The value that was used last.
    pub fn latest(&self) -> Option<V> {
        self.entries().iter().max_by_key(|entry| entry.last_use.load(Relaxed)).map(|entry| entry.value.clone())
    }

    /// Adds an entry, in place of any for which `is_twin` holds, given its key, its value and the new key.
    pub fn replace(&self, key: K, value: V, is_twin: impl Fn(&K, &V, &K) -> bool) {
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        let twins: Vec<_> = entries.extract_if(.., |entry| is_twin(&entry.key, &entry.value, &key)).collect();
        sort_by_key(&mut entries, |entry| Reverse(entry.last_use.load(Relaxed)));
        entries.insert(0, Entry { key, value, last_use: self.tick().into() });
        let kept = Self::count_fitting(&entries);
        let evicted = entries.split_off(kept);
        // Dropping a value may run the user's code, which must not find the cache locked.
        drop(entries);
        drop((twins, evicted));
    }

    /// How many of the entries may stay. The latest comes first.
    fn count_fitting(entries: &[Entry<K, V>]) -> usize {
        if entries.len() == 1 {
            return 1;
        }
        let mut tally = Tally::default();
        entries[0].add_to(&mut tally);
        tally.bytes = 0;
        let fits = |entry: &&Entry<K, V>| {
            entry.add_to(&mut tally);
            tally.bytes <= BYTES
        };
        1 + entries[1..].iter().take(CAPACITY - 1).take_while(fits).count()
    }
}

impl<K, V, const CAPACITY: usize, const BYTES: usize> LruCache<K, V, CAPACITY, BYTES>
where
    K: Footprint + PartialEq,
    V: Footprint + Clone,
{
    pub fn get(&self, key: &K) -> Option<V> {
        self.find(|known, _| known == key)
    }

    pub fn insert(&self, key: K, value: V) {
        self.replace(key, value, |known, _, key| known == key);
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

impl<K, V, const CAPACITY: usize, const BYTES: usize> Default for LruCache<K, V, CAPACITY, BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V, const CAPACITY: usize, const BYTES: usize> Clone for LruCache<K, V, CAPACITY, BYTES> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl<K: Footprint, V: Footprint, const CAPACITY: usize, const BYTES: usize> Footprint
    for LruCache<K, V, CAPACITY, BYTES>
{
    fn add_to(&self, tally: &mut Tally) {
        for entry in self.entries().iter() {
            entry.add_to(tally);
        }
    }
}

impl<K: Footprint, V: Footprint> Footprint for Entry<K, V> {
    fn add_to(&self, tally: &mut Tally) {
        self.key.add_to(tally);
        self.value.add_to(tally);
    }
}

impl<T: Footprint + ?Sized> Footprint for Arc<T> {
    fn add_to(&self, tally: &mut Tally) {
        if tally.seen.insert(Self::as_ptr(self).addr()) {
            T::add_to(self, tally);
        }
    }
}

impl<T: Footprint> Footprint for Option<T> {
    fn add_to(&self, tally: &mut Tally) {
        if let Some(value) = self {
            value.add_to(tally);
        }
    }
}

impl<A: Footprint, B: Footprint> Footprint for (A, B) {
    fn add_to(&self, tally: &mut Tally) {
        self.0.add_to(tally);
        self.1.add_to(tally);
    }
}

impl<T: Copy> Footprint for Vec<T> {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.capacity() * size_of::<T>());
    }
}

macro_rules! without_heap {
    ($($T:ty),*) => {$(
        impl Footprint for $T {
            fn add_to(&self, _: &mut Tally) {}
        }
    )*};
}
without_heap!((), bool, usize, u64, DeviceId);

#[cfg(test)]
mod tests {
    use super::*;

    type Cache = LruCache<usize, Arc<Vec<u8>>, 4, 100>;

    fn keys(cache: &Cache) -> Vec<usize> {
        cache.entries().iter().map(|entry| entry.key).collect()
    }

    #[test]
    fn the_entry_that_was_used_longest_ago_goes_first() {
        let cache = Cache::new();
        for key in 0..4 {
            cache.insert(key, Arc::default());
        }
        assert!(cache.get(&0).is_some());
        cache.insert(4, Arc::default());
        cache.insert(3, Arc::default());
        assert_eq!(keys(&cache), [3, 4, 0, 2]);
    }

    #[test]
    fn bytes_bound_all_entries_but_the_latest() {
        let cache = Cache::new();
        for key in 0..4 {
            cache.insert(key, vec![0; 40].into());
        }
        assert_eq!(keys(&cache), [3, 2, 1]);
        cache.insert(4, vec![0; 1000].into());
        assert_eq!(keys(&cache), [4, 3, 2]);
        cache.insert(5, Arc::default());
        assert_eq!(keys(&cache), [5]);
    }

    #[test]
    fn what_entries_share_counts_once() {
        let (cache, shared) = (Cache::new(), Arc::new(vec![0; 1000]));
        for key in 0..4 {
            cache.insert(key, shared.clone());
        }
        assert_eq!(keys(&cache), [3, 2, 1, 0]);
    }
}
