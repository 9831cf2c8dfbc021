//! Turns the arguments of `-f` into text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MAX_FILE_MIB: u64 = 128;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Source {
    pub name: String,
    pub text: String,
}

/// Replaces each folder by the manifests directly in it, in name order.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if is_standard_input(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut found: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
        found.retain(|file| is_manifest(file));
        ensure!(!found.is_empty(), "{} has no .yaml, .yml or .json file", path.display());
        found.sort();
        files.append(&mut found);
    }
    Ok(files)
}

/// Hidden files are an editor's locks, or the `._*` companions that macOS leaves.
fn is_manifest(file: &Path) -> bool {
    let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let fits = file.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
    fits && !is_hidden && !file.is_dir()
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn read(path: &Path) -> Result<Source> {
    if is_standard_input(path) {
        return decode("standard input".to_owned(), io::stdin().lock());
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(path.display().to_string(), file)
}

fn decode(name: String, reader: impl Read) -> Result<Source> {
    let mut bytes = Vec::new();
    reader.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_MIB << 20, "{name} is larger than {MAX_FILE_MIB} MiB; split it");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // YAML takes a NUL for the end of the text, which would drop the rest in silence.
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(Source { text: text.into_owned(), name })
}
