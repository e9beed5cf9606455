//! Compiled kernels by their text: from memory, from disk, or else from the driver, several modules at a time.

use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::disk::Folder;
use super::driver::{Driver, Function, Module};
use super::render::{KernelText, kernel_name, module};
use crate::error::Result;
use crate::lru::{Footprint, LruCache, Tally};

/// Starting a compiler takes about as long as it needs for this much text.
const MIN_MODULE_BYTES: usize = 16 << 10;

pub struct Kernel {
    pub function: Box<Function>,
    /// The length of its text, which stands for that of its code.
    bytes: usize,
}

/// With a hash that tells most texts apart at once.
#[derive(PartialEq)]
struct Key(u64, KernelText);

pub struct Kernels {
    loaded: LruCache<Key, Arc<Kernel>, 1024>,
    folder: Option<Folder>,
}

impl Footprint for Kernel {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.bytes);
    }
}

impl Footprint for Key {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.1.code.len());
    }
}

impl Key {
    fn of(text: &KernelText) -> Self {
        Self(std::hash::BuildHasher::hash_one(&FxBuildHasher, text), text.clone())
    }
}

impl Kernels {
    pub fn from_environment() -> Self {
        Self { loaded: LruCache::new(), folder: Folder::from_environment() }
    }

    /// The texts must differ from each other.
    pub fn load(&self, texts: &[&KernelText], driver: &dyn Driver) -> Result<Vec<Arc<Kernel>>> {
        let known: Vec<_> = texts.iter().map(|text| self.loaded.get(&Key::of(text))).collect();
        let missing: Vec<_> =
            texts.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(&text, _)| text).collect();

        let bytes: usize = missing.iter().map(|text| text.code.len()).sum();
        let modules = (bytes / MIN_MODULE_BYTES).clamp(1, std::thread::available_parallelism().map_or(1, usize::from));
        let mut parts = missing.chunks(missing.len().div_ceil(modules).max(1));
        let compiled: Result<Vec<_>> = std::thread::scope(|scope| {
            let own = parts.next();
            let others: Vec<_> = parts.map(|part| scope.spawn(move || self.load_module(part, driver))).collect();
            let own = own.map(|part| self.load_module(part, driver));
            own.into_iter().chain(others.into_iter().map(|thread| thread.join().expect("no driver panics"))).collect()
        });
        let mut compiled = compiled?.into_iter().flatten();
        Ok(known.into_iter().filter_map(|known| known.or_else(|| compiled.next())).collect())
    }

    fn load_module(&self, texts: &[&KernelText], driver: &dyn Driver) -> Result<Vec<Arc<Kernel>>> {
        let module = self.module(&module(texts.iter().copied()), driver)?;
        let kernel = |(at, &text): (usize, &&KernelText)| {
            let kernel = Arc::new(Kernel { function: module.function(&kernel_name(at))?, bytes: text.code.len() });
            self.loaded.insert(Key::of(text), kernel.clone());
            Ok(kernel)
        };
        texts.iter().enumerate().map(kernel).collect()
    }

    fn module(&self, text: &str, driver: &dyn Driver) -> Result<Box<dyn Module>> {
        let Some(folder) = &self.folder else { return driver.compile(text) };
        let key = format!("{}\n{text}", driver.identity());
        if let Some(Ok(module)) = folder.load(&key).map(|binary| driver.restore(binary)) {
            return Ok(module);
        }
        let module = driver.compile(text)?;
        if let Ok(binary) = module.binary() {
            // A folder that is full or read-only only costs the next process time.
            _ = folder.store(&key, &binary);
        }
        Ok(module)
    }
}
