//! The files that `image` and `ignition` read and write.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::output::note;
use crate::ignition::{Config, MAX_INPUT};

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let read = source.and_then(|source| source.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_INPUT, "{} is larger than {} MiB", path.display(), MAX_INPUT >> 20);
    Ok(bytes)
}

pub fn read_config(path: &Path) -> Result<Config> {
    let config = Config::parse(&read(path)?).with_context(|| path.display().to_string())?;
    for warning in config.warnings() {
        note(format_args!("warning: {}: {warning}", path.display()));
    }
    Ok(config)
}

/// A file that is whole on disk, and gets its name only from [`Self::publish`].
pub struct Staged {
    file: NamedTempFile,
    path: PathBuf,
}

impl Staged {
    /// A new file is its owner's alone, since it may hold secrets. One that is replaced keeps its mode.
    pub fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let stage = || {
            let existing = fs::metadata(path).ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
                return Err(io::Error::other("it is not a regular file"));
            }
            let path = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
            let mut file = NamedTempFile::with_prefix_in(".metald-partial-", path.parent().unwrap_or(&path))?;
            fill(file.as_file_mut())?;
            if let Some(existing) = existing {
                file.as_file().set_permissions(existing.permissions())?;
            }
            file.as_file().sync_all()?;
            Ok(Self { file, path })
        };
        stage().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn publish(self) -> Result<()> {
        let renamed = self.file.persist(&self.path).map_err(|failure| failure.error);
        renamed.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
