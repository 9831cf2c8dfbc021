//! A value that follows the files it was read from.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Parser<T> = fn(&[String]) -> Result<T, String>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot use {files}: {why}")]
pub struct FileError {
    files: String,
    why: String,
}

/// Looks at its files when it is used, at most once a second. While they are unusable, the last good value stays.
pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    parse: Parser<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    last_read: Result<Vec<String>, FileError>,
    checked: Instant,
}

impl<T> Reloading<T> {
    /// `parse` gets the text of each file, in order.
    pub fn open(paths: Vec<PathBuf>, parse: Parser<T>) -> Result<Self, FileError> {
        let texts = read(&paths)?;
        let value = Arc::new(parse(&texts).map_err(|why| error(&paths, why))?);
        Ok(Self { paths, parse, state: Mutex::new(State { value, last_read: Ok(texts), checked: Instant::now() }) })
    }

    pub fn current(&self) -> Arc<T> {
        self.current_at(Instant::now())
    }

    pub(super) fn current_at(&self, now: Instant) -> Arc<T> {
        let mut state = self.state.lock();
        if now >= state.checked + CHECK_INTERVAL {
            state.checked = now;
            let texts = read(&self.paths);
            if texts != state.last_read {
                state.last_read = texts.clone();
                match texts.and_then(|texts| (self.parse)(&texts).map_err(|why| error(&self.paths, why))) {
                    Ok(value) => {
                        tracing::info!(files = names(&self.paths), "reloaded");
                        state.value = Arc::new(value);
                    }
                    Err(error) => tracing::warn!(%error, "keeping what was loaded before"),
                }
            }
        }
        state.value.clone()
    }
}

/// Leaves the content out, since it may be a key.
impl<T> std::fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&names(&self.paths))
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<String>, FileError> {
    let read_one = |path: &PathBuf| match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(why) => Err(error(std::slice::from_ref(path), why.to_string())),
    };
    paths.iter().map(read_one).collect()
}

fn error(paths: &[PathBuf], why: String) -> FileError {
    FileError { files: names(paths), why }
}

fn names(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and ")
}
