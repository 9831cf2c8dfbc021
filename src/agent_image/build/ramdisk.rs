//! The initrd: the agent, modules and firmware, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object};

use super::kernel::read_unpacked;
use super::modules::{self, Module};
use super::read;
use crate::agent_image::INITRD_ALIGNMENT;
use crate::media::iso::archive::{self, DIRECTORY, PRIVATE_FILE, PROGRAM};

const LINK: u32 = 0o120_777;
const NULL_DEVICE: (u64, u64) = (1, 3);
const COMPRESSION_LEVEL: i32 = 6;

pub fn read_agent(path: &Path) -> Result<Vec<u8>> {
    let remedy = "`cargo install` puts metald-agent beside metald, and --agent names one elsewhere";
    let (content, path) = (read(path).map_err(|error| anyhow::anyhow!("{error:#}; {remedy}"))?, path.display());
    let elf =
        ElfFile64::<Endianness>::parse(&content[..]).ok().filter(|elf| elf.architecture() == Architecture::X86_64);
    let elf = elf.with_context(|| format!("{path} is not a program for Linux on x86-64; {remedy}"))?;
    ensure!(
        elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != object::elf::PT_INTERP),
        "{path} needs shared libraries, and the ramdisk has none; install the Debian package libc6-dev \
         (glibc-static on Fedora), run `cargo clean -p metald`, and build metald again"
    );
    Ok(content)
}

pub fn pack(agent: &[u8], version: &str, modules: &[Module], firmware: &BTreeMap<String, PathBuf>) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut tree = Tree { archive: archive::Writer::new(encoder), folders: BTreeSet::new() };
    tree.add("init", PROGRAM, agent)?;
    tree.add("sbin/modprobe", LINK, b"/init")?;
    // The agent takes over a machine only where it finds this file.
    tree.add("metald-ramdisk", PRIVATE_FILE, b"")?;
    // glibc has these two sources built in, and would look for a library for any other.
    tree.add("etc/nsswitch.conf", PRIVATE_FILE, b"hosts: files dns\n")?;
    // Without a console, a Rust program aborts at its start unless it can open this.
    tree.add_parents("dev/null")?;
    tree.archive.add_character_device("dev/null", NULL_DEVICE)?;
    for (name, list) in modules::index(modules)? {
        tree.add(&format!("lib/modules/{version}/{name}"), PRIVATE_FILE, list.as_bytes())?;
    }
    for module in modules {
        tree.add(&format!("lib/modules/{version}/{}.ko", module.name), PRIVATE_FILE, &module.content)?;
    }
    for (name, path) in firmware {
        tree.add(&format!("lib/firmware/{name}"), PRIVATE_FILE, &read_unpacked(path)?)?;
    }
    let mut initrd = tree.archive.finish()?.finish()?;
    initrd.resize(initrd.len().next_multiple_of(INITRD_ALIGNMENT as usize), 0);
    Ok(initrd)
}

/// The kernel makes no folder that the archive does not list.
struct Tree<W> {
    archive: archive::Writer<W>,
    folders: BTreeSet<String>,
}

impl<W: Write> Tree<W> {
    fn add(&mut self, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
        self.add_parents(path)?;
        self.archive.add(path, mode, content.len() as u64, content)
    }

    fn add_parents(&mut self, path: &str) -> io::Result<()> {
        let parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        let mut new = parents.filter(|parent| self.folders.insert((*parent).to_owned()));
        new.try_for_each(|parent| self.archive.add(parent, DIRECTORY, 0, io::empty()))
    }
}
