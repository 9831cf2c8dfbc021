//! Adds a folder to a config as if it were the machine's root.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::edit::Node;
use super::{Config, Fault, MAX_INPUT, Result};

/// In base64, this much still leaves a config that can be read back.
const MAX_CONTENT: usize = MAX_INPUT / 2;
const MAX_ENTRIES: usize = 50_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Keep,
    /// A link to a file becomes a copy of that file, which must be in the same root.
    Dereference,
}

/// Reads files until they add up to too much.
pub(super) struct Allowance(usize);

impl Allowance {
    pub fn new() -> Self {
        Self(MAX_CONTENT)
    }

    pub fn read(&mut self, file: &Path) -> io::Result<Node> {
        let metadata = fs::metadata(file)?;
        if !metadata.is_file() {
            return Err(io::Error::other("is a device, pipe or socket, which Ignition cannot make; remove it"));
        }
        let mut content = Vec::new();
        File::open(file)?.take(self.0 as u64 + 1).read_to_end(&mut content)?;
        self.0 = self.0.checked_sub(content.len()).ok_or_else(|| {
            io::Error::other(format!("brings the files to over {} MiB; serve large ones over HTTP", MAX_CONTENT >> 20))
        })?;
        Ok(Node::File { content, mode: metadata.permissions().mode() & 0o7777 })
    }
}

pub(super) fn about(file: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| Fault::new(file.display(), error)
}

/// In name order.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let found =
        fs::read_dir(folder).and_then(|entries| entries.take(MAX_ENTRIES + 1).map(|entry| Ok(entry?.path())).collect());
    let mut found: Vec<PathBuf> = found.map_err(about(folder))?;
    if found.len() > MAX_ENTRIES {
        return Err(too_many(folder));
    }
    found.sort();
    Ok(found)
}

fn too_many(folder: &Path) -> Fault {
    Fault::new(folder.display(), format!("has more than {MAX_ENTRIES} entries"))
}

impl Config {
    /// Each file and link replaces whatever the config has at its path. Returns the empty folders, which are left out.
    pub fn add_tree(&mut self, root: &Path, links: Links) -> Result<Vec<PathBuf>> {
        let real_root = root.canonicalize().map_err(about(root))?;
        let (mut nodes, mut empty, mut allowance) = (BTreeMap::new(), Vec::new(), Allowance::new());
        let (mut folders, mut count) = (vec![(root.to_owned(), String::new())], 0);
        while let Some((folder, inside)) = folders.pop() {
            let found = entries(&folder)?;
            count += found.len();
            if count > MAX_ENTRIES {
                return Err(too_many(root));
            } else if found.is_empty() {
                empty.push(folder);
            }
            for file in found {
                let name = file.file_name().and_then(|name| name.to_str());
                let path =
                    format!("{inside}/{}", name.ok_or_else(|| Fault::new(file.display(), "is not named in UTF-8"))?);
                let kind = fs::symlink_metadata(&file).map_err(about(&file))?.file_type();
                if kind.is_dir() {
                    folders.push((file, path));
                    continue;
                }
                let node = if !kind.is_symlink() {
                    allowance.read(&file)
                } else if links == Links::Keep {
                    link(&file, &path)
                } else {
                    let target = resolve(&file, &real_root);
                    target.and_then(|target| if target.is_dir() { link(&file, &path) } else { allowance.read(&target) })
                };
                nodes.insert(path, node.map_err(about(&file))?);
            }
        }
        self.put(nodes).map(|()| empty)
    }
}

/// An absolute target is a path on the machine that boots, so only a relative one can leave the root.
fn link(file: &Path, path: &str) -> io::Result<Node> {
    let target = fs::read_link(file)?;
    let depth = target.components().try_fold(path.matches('/').count() - 1, |depth, part| match part {
        Component::RootDir => Some(0),
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    depth.ok_or_else(|| leaves_root(&target))?;
    let target =
        target.into_os_string().into_string().map_err(|_| io::Error::other("has a target that is not UTF-8"))?;
    Ok(Node::Link { target })
}

pub(super) fn resolve(file: &Path, real_root: &Path) -> io::Result<PathBuf> {
    let target =
        file.canonicalize().map_err(|error| io::Error::other(format!("is a link that leads nowhere: {error}")))?;
    if target.starts_with(real_root) { Ok(target) } else { Err(leaves_root(&target)) }
}

fn leaves_root(target: &Path) -> io::Error {
    io::Error::other(format!(
        "is a link that leaves its root, to {}; copy that file in, or remove the link",
        target.display()
    ))
}
