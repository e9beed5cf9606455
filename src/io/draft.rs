//! A new file that takes the place of another once it is whole.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Error, Result, ensure, error};

pub(super) struct Draft {
    pub file: File,
    /// A draft without a name vanishes even if the process is killed.
    name: Option<TempPath>,
    target: PathBuf,
    /// The old file, if it has to be overwritten because a new one could not have its other names or its owner.
    irreplaceable: Option<File>,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Self> {
        let target = behind_links(path)?;
        let old = open_old(&target)?;
        let (file, name) = match unnamed::create(folder_of(&target)) {
            Some(file) => (file, None),
            None => {
                let (file, name) = hidden_beside(&target, |name| File::create_new(name))?;
                (file, Some(name))
            }
        };
        let mut irreplaceable = None;
        if let Some(old) = old {
            let metadata = old.metadata()?;
            irreplaceable = (!take_identity(&file, &metadata)).then_some(old);
            file.set_permissions(metadata.permissions())?;
        }
        Ok(Self { file, name, target, irreplaceable })
    }

    /// When this returns, the target has the draft's contents, on the disk.
    pub fn publish(self) -> Result<()> {
        let Self { file, name, target, irreplaceable } = self;
        file.sync_all()?;
        let name = match name {
            Some(name) => name,
            None => hidden_beside(&target, |name| unnamed::link(&file, name))?.1,
        };
        let Some(old) = irreplaceable else {
            name.persist(&target).map_err(io::Error::from)?;
            return Ok(sync_folder(folder_of(&target))?);
        };
        // Overwriting is not atomic, so meanwhile the draft has a name on the disk, and after a failure it stays.
        sync_folder(folder_of(&target))?;
        overwrite(old, file).map_err(|error| match name.keep() {
            Ok(name) => Error::from(error).detailed(format_args!("the new contents are in {}", name.display())),
            Err(_) => error.into(),
        })
    }
}

/// Where symbolic links lead, whether or not a file is there yet. Replacing that leaves the links as they are.
fn behind_links(path: &Path) -> Result<PathBuf> {
    /// Linux's own limit.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = fs::read_link(&path)?;
        path.pop();
        path.push(target);
    }
    Err(error!(Io, "its symbolic links form a loop"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Renaming asks only the folder for permission, so this asks the file. A read-only one is refused to root too.
fn open_old(target: &Path) -> Result<Option<File>> {
    let Ok(metadata) = fs::metadata(target) else { return Ok(None) };
    ensure!(metadata.is_file(), Io, "it exists, and is not a regular file");
    if metadata.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only").into());
    }
    match File::options().write(true).open(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

/// What `make` gives for an unused name, and that name, which is removed on drop.
fn hidden_beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().make_in(folder_of(target), make)?.into_parts())
}

/// Gives the draft the old file's owner and group, and tells whether it can then stand in for that.
#[cfg(unix)]
fn take_identity(draft: &File, old: &Metadata) -> bool {
    use std::os::unix::fs::{MetadataExt, fchown};

    let is_alike = draft.metadata().is_ok_and(|new| (new.uid(), new.gid()) == (old.uid(), old.gid()));
    old.nlink() <= 1 && (is_alike || fchown(draft, Some(old.uid()), Some(old.gid())).is_ok())
}

#[cfg(not(unix))]
fn take_identity(_: &File, _: &Metadata) -> bool {
    true
}

fn overwrite(mut old: File, mut draft: File) -> io::Result<()> {
    draft.rewind()?;
    old.set_len(0)?;
    io::copy(&mut draft, &mut old)?;
    old.sync_all()
}

/// A new name is on the disk only once its folder is. Some systems cannot open a folder, or cannot sync one.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// Linux's `O_TMPFILE`. Without privileges, such a file can be given a name only by its link in `/proc`.
#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// `None` if the file system has no such files.
    pub fn create(folder: &Path) -> Option<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666)).ok()?.into();
        in_proc(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, in_proc(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn in_proc(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_draft_has_no_name_to_leave_behind() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let _draft = Draft::new(&folder.path().join("new"))?;
        assert_eq!(fs::read_dir(folder.path())?.count(), usize::from(unnamed::create(folder.path()).is_none()));
        Ok(())
    }
}
