//! The data folder: where it is, who has it, and which format it is in.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, bail};

use crate::files;

/// Covers everything in the folder. A later format must come with a migration from this one.
const FORMAT: u32 = 1;

pub fn default_data_dir() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    // systemd joins several state folders with colons.
    let from_systemd = variable("STATE_DIRECTORY").and_then(|folders| env::split_paths(&folders).next());
    let state_home = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    from_systemd.or_else(|| Some(state_home.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("metald")))
}

/// Keeps other daemons out for as long as it lives.
pub(super) struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let unusable = || format!("cannot write to the data folder {shown} (choose another with --data-dir)");
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = File::create(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another metald is using the data folder {shown}"),
            result => result.map_err(io::Error::from).with_context(unusable)?,
        }

        let format_file = path.join("format");
        match fs::read_to_string(&format_file) {
            Ok(text) if text.trim().parse() == Ok(FORMAT) => {}
            Ok(text) => bail!(
                "the data folder {shown} has format {:?}, and this metald reads only format {FORMAT}; upgrade metald",
                text.trim()
            ),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).with_context(unusable),
            Err(_) if path.join("store").exists() => {
                bail!("{} is missing; restore it from a backup", format_file.display())
            }
            Err(_) => files::write_private(&format_file, format!("{FORMAT}\n").as_bytes()).with_context(unusable)?,
        }
        // The folder itself may be someone else's choice, and open to all.
        for private in ["keys", "store"] {
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(private)).with_context(unusable)?;
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }
}
