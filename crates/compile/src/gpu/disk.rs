//! Machine code on disk, so that the next process need not compile it. Nothing depends on its being there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

const EXTENSION: &str = "kernels";
const DIGEST_BYTES: usize = 32;

/// Each file is called after the digest of its key, and starts with that of its contents, since a driver may crash on
/// damaged code. The files that were used longest ago go first.
pub struct Folder {
    path: PathBuf,
    max_bytes: usize,
    /// What may still be written before the folder is measured again.
    allowance: AtomicUsize,
}

impl Folder {
    pub fn new(path: PathBuf, max_bytes: usize) -> Self {
        Self { path, max_bytes, allowance: AtomicUsize::new(0) }
    }

    /// The one that `GRADSTACK_KERNEL_CACHE` names, or else one among the user's caches. `off` means none.
    pub fn from_environment() -> Option<Self> {
        let path = match std::env::var_os("GRADSTACK_KERNEL_CACHE").filter(|name| !name.is_empty()) {
            Some(name) if name == "off" => return None,
            Some(name) => name.into(),
            None => dirs::cache_dir()?.join("gradstack"),
        };
        Some(Self::new(path, 512 << 20))
    }

    fn file(&self, key: &str) -> PathBuf {
        self.path.join(format!("{:x}.{EXTENSION}", Sha256::digest(key)))
    }

    pub fn load(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.file(key);
        let contents = fs::read(&path).ok()?;
        let (digest, binary) = contents.split_at_checked(DIGEST_BYTES)?;
        _ = File::options().append(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (Sha256::digest(binary)[..] == *digest).then(|| binary.to_vec())
    }

    pub fn store(&self, key: &str, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.write_all(&[&Sha256::digest(binary)[..], binary].concat())?;
        draft.persist(self.file(key))?;
        if self.allowance.try_update(Relaxed, Relaxed, |left| left.checked_sub(DIGEST_BYTES + binary.len())).is_err() {
            self.trim()?;
        }
        Ok(())
    }

    fn trim(&self) -> io::Result<()> {
        let mut files = vec![];
        for entry in fs::read_dir(&self.path)?.flatten() {
            if entry.path().extension().is_some_and(|extension| extension == EXTENSION) {
                let metadata = entry.metadata()?;
                files.push((metadata.modified()?, metadata.len(), entry.path()));
            }
        }
        files.sort();
        let (allowance, mut newer_bytes) = (self.max_bytes / 8, 0);
        for (_, bytes, path) in files.into_iter().rev() {
            newer_bytes += bytes;
            if newer_bytes > (self.max_bytes - allowance) as u64 {
                fs::remove_file(path)?;
            }
        }
        self.allowance.store(allowance, Relaxed);
        Ok(())
    }
}
