//! Makes `nmstate.img` from the `nmstatectl` in a rootfs, which an external tool reads where it lies in the ISO.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use flate2::Crc;

use super::layout::ReadAt;
use super::{IsoError, Result, archive};

const PROGRAM: &str = "usr/bin/nmstatectl";
const SQUASHFS: &str = "root.squashfs";
const EROFS: &str = "root.erofs";
/// An OSTree system lies in `ostree/deploy/OS/deploy/COMMIT`.
const SYSTEMS: &str = "ostree/deploy";
const MAX_DEPLOYMENTS: usize = 4;
const MAX_PROGRAM: u64 = 128 << 20;
const MAX_LISTING: u64 = 1 << 20;
const MAX_COMPLAINT: u64 = 300;
const PATIENCE: Duration = Duration::from_secs(120);

struct Tool<'a> {
    program: &'static str,
    package: &'static str,
    offset: Vec<String>,
    image: &'a Path,
}

/// The program, in a file without a name.
pub fn extract(image: &dyn ReadAt, rootfs: &Range<u64>, base: &Path) -> Result<File> {
    let (kind, Range { start, .. }) = archive::find(image, rootfs, &[SQUASHFS, EROFS])?
        .ok_or_else(|| IsoError::Nmstate(format!("it holds neither {SQUASHFS} nor {EROFS}")))?;
    let extracted = std::path::absolute(base).and_then(|image| {
        if kind == SQUASHFS {
            let offset = vec!["-offset".to_owned(), start.to_string()];
            from_squashfs(&Tool { program: "unsquashfs", package: "squashfs-tools 4.5", offset, image: &image })
        } else {
            let offset = vec![format!("--offset={start}")];
            from_erofs(&Tool { program: "dump.erofs", package: "erofs-utils 1.8.6", offset, image: &image })
        }
    });
    extracted.map_err(|error| IsoError::Nmstate(error.to_string()))
}

fn absent() -> io::Error {
    io::Error::other(format!("it has no /{PROGRAM}"))
}

fn from_squashfs(tool: &Tool) -> io::Result<File> {
    let deployed = format!("{SYSTEMS}/*/deploy/*/{PROGRAM}");
    let listing = io::read_to_string(tool.run(&["-dest", "", "-ls"], &[PROGRAM, &deployed], MAX_LISTING)?)?;
    let path = listing.lines().find(|line| line.starts_with('/') && line.ends_with(PROGRAM)).ok_or_else(absent)?;
    tool.run(&["-no-wildcards", "-cat"], &[path], MAX_PROGRAM)
}

fn from_erofs(tool: &Tool) -> io::Result<File> {
    // Rows are an inode number, a type and a name. A path that is missing has none.
    let entries = |path: &str, kind: &str| -> io::Result<Vec<String>> {
        let listing = io::read_to_string(tool.run(&["--ls", &format!("--path={path}/")], &[], MAX_LISTING)?)?;
        let names = listing.lines().filter_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [inode, found, name] if inode.parse::<u64>().is_ok() && found == kind && !name.starts_with('.') => {
                Some(format!("{path}/{name}"))
            }
            _ => None,
        });
        Ok(names.collect())
    };
    let (file, folder) = ("1", "2");
    let mut roots = Vec::new();
    if entries("", folder)?.iter().any(|path| path == "/ostree") {
        for system in entries(&format!("/{SYSTEMS}"), folder)?.iter().take(MAX_DEPLOYMENTS) {
            roots.extend(entries(&format!("{system}/deploy"), folder)?.into_iter().take(MAX_DEPLOYMENTS));
        }
    } else {
        roots.push(String::new());
    }
    for root in roots {
        let path = format!("{root}/{PROGRAM}");
        if entries(&format!("{root}/usr/bin"), file)?.contains(&path) {
            return tool.run(&["--cat", &format!("--path={path}")], &[], MAX_PROGRAM);
        }
    }
    Err(absent())
}

impl Tool<'_> {
    /// Its output, in a file without a name.
    fn run(&self, options: &[&str], paths: &[&str], limit: u64) -> io::Result<File> {
        let Self { program, package, .. } = self;
        let (mut output, mut complaints) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new(program);
        command.args(&self.offset).args(options).arg(self.image).args(paths);
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn();
        let mut child = child
            .map_err(|error| io::Error::other(format!("cannot run {program}: {error}; install {package} or later")))?;
        let mut pipe = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.take(limit + 1);
        let (done, outcome) = mpsc::channel();
        let mut spool = output.try_clone()?;
        thread::spawn(move || done.send(io::copy(&mut pipe, &mut spool)));
        let outcome = match outcome.recv_timeout(PATIENCE) {
            Ok(Ok(size)) if size > limit => Err(io::Error::other(format!("{program} gave over {} MiB", limit >> 20))),
            Ok(copied) => copied,
            Err(_) => Err(io::Error::other(format!("{program} took over {} s", PATIENCE.as_secs()))),
        };
        if outcome.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        if outcome? == 0 || !status.success() {
            let mut said = Vec::new();
            complaints.rewind()?;
            complaints.take(MAX_COMPLAINT).read_to_end(&mut said)?;
            let said = String::from_utf8_lossy(&said);
            let said = said.lines().next().unwrap_or_default();
            return Err(io::Error::other(format!(
                "{program} failed, saying {said:?}; it must be from {package} or later"
            )));
        }
        output.rewind()?;
        Ok(output)
    }
}

pub fn pack(program: &mut File, out: &mut impl Write) -> io::Result<()> {
    // No name, no time, made on Unix.
    out.write_all(b"\x1f\x8b\x08\0\0\0\0\0\0\x03")?;
    let blocks = StoredBlocks { out: BufWriter::new(out), block: Vec::new(), crc: Crc::new() };
    let mut archive = archive::Writer::new(blocks);
    archive.add("usr", archive::DIRECTORY, 0, io::empty())?;
    archive.add("usr/bin", archive::DIRECTORY, 0, io::empty())?;
    archive.add(PROGRAM, archive::PROGRAM, program.metadata()?.len(), program)?;
    archive.finish()?.finish()
}

/// The body of a gzip file that compresses nothing, so that its bytes depend on no library's version: the archive may
/// have to be made again while a BMC is reading an ISO that holds it.
struct StoredBlocks<W> {
    out: W,
    block: Vec<u8>,
    crc: Crc,
}

impl<W: Write> StoredBlocks<W> {
    const LARGEST: usize = u16::MAX as usize;

    fn write_block(&mut self, is_last: bool) -> io::Result<()> {
        let length = self.block.len() as u16;
        self.crc.update(&self.block);
        self.out.write_all(&[&[u8::from(is_last)][..], &length.to_le_bytes(), &(!length).to_le_bytes()].concat())?;
        self.out.write_all(&self.block)?;
        self.block.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.write_block(true)?;
        self.out.write_all(&[self.crc.sum().to_le_bytes(), self.crc.amount().to_le_bytes()].concat())?;
        self.out.flush()
    }
}

impl<W: Write> Write for StoredBlocks<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == Self::LARGEST {
            self.write_block(false)?;
        }
        let taken = bytes.len().min(Self::LARGEST - self.block.len());
        self.block.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
