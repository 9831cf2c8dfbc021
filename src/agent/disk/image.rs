//! An image on a server, as the disk that it stands for.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};

use super::checksum::Checksum;
use super::device::{Device, END};
use super::download::{Download, Source};
use super::format::{Format, Packing, Unpacker};
use super::qcow2::Qcow2;
use super::stream::{self, Stream};
use super::{MIB, Monitor, size_text};
use crate::proto::ImageFormat;

pub struct Image {
    download: Download,
    content: Content,
    head: Vec<u8>,
}

enum Content {
    Raw,
    Packed(Packing),
    Qcow2(Qcow2),
}

impl Image {
    /// Reads just enough to refuse an image of the wrong kind or size.
    pub fn open(mut download: Download, declared: i32, disk_size: u64, monitor: &Monitor) -> Result<Self> {
        let declared = ImageFormat::try_from(declared).ok().context("this agent does not know the image's format")?;
        let mut head = vec![0; END as usize];
        let count = download.read_at(0, &mut head)?;
        let format = Format::of(&head[..count])?;
        if let Format::Packed(packing) = format {
            head.fill(0);
            let unpack = |stream: &mut Stream| Ok(Unpacker::new(packing, stream)?.fill(&mut head)?);
            let count = stream::glance(&mut download, monitor, unpack)?;
            match Format::of(&head[..count]).with_context(|| format!("inside the {packing} stream"))? {
                Format::Raw => {}
                Format::Qcow2 => bail!(
                    "the image is a qcow2 inside a {packing} stream, which cannot be converted as it arrives: unpack \
                     it, and use `qemu-img convert -c` to keep it small"
                ),
                Format::Packed(inner) => bail!("the image is compressed twice, with {inner} and then with {packing}"),
            }
        }
        match (declared, format) {
            (ImageFormat::Raw, Format::Qcow2) => bail!("the image is declared as raw, but it is a qcow2"),
            (ImageFormat::Qcow2, Format::Raw | Format::Packed(_)) => {
                bail!("the image is declared as qcow2, but is raw")
            }
            _ => {}
        }
        let content = match format {
            Format::Packed(packing) => Content::Packed(packing),
            Format::Raw => {
                check_fit(download.size().unwrap_or(0), disk_size)?;
                Content::Raw
            }
            Format::Qcow2 => {
                let qcow2 = Qcow2::open(&head[..count], &mut download, disk_size)?;
                head = qcow2.peek(&mut download, 0..END)?;
                Content::Qcow2(qcow2)
            }
        };
        Ok(Self { download, content, head })
    }

    /// The first MiB of the disk, unverified.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Any part of the disk, unverified. `None` if that would take unpacking all that comes before it.
    pub fn peek(&mut self, offset: u64, length: u64) -> Result<Option<Vec<u8>>> {
        match &self.content {
            Content::Packed(_) => Ok(None),
            Content::Qcow2(qcow2) => qcow2.peek(&mut self.download, offset..offset + length).map(Some),
            Content::Raw => {
                let mut bytes = vec![0; length as usize];
                self.download.read_at(offset, &mut bytes)?;
                Ok(Some(bytes))
            }
        }
    }

    /// Returns the size of what was written. An error follows any writes if the checksum is wrong.
    pub fn copy(&mut self, checksum: &Checksum, device: &mut Device, monitor: &Monitor) -> Result<u64> {
        let total = self.download.size().unwrap_or(0);
        let report = |stream: &Stream| monitor.set_bytes(stream.offset(), total);
        match &mut self.content {
            Content::Qcow2(qcow2) => qcow2.copy(&mut self.download, checksum, device, monitor),
            Content::Raw => stream::pass(&mut self.download, checksum, monitor, |stream| {
                let mut size = 0;
                while let block @ [_, ..] = stream.fill_buf()? {
                    let count = append(device, &mut size, block)?;
                    stream.consume(count);
                    report(stream);
                }
                Ok(size)
            }),
            Content::Packed(packing) => stream::pass(&mut self.download, checksum, monitor, |stream| {
                let mut unpacker = Unpacker::new(*packing, stream)?;
                let (mut size, mut block) = (0, vec![0; MIB as usize]);
                while let count @ 1.. = unpacker.fill(&mut block)? {
                    append(device, &mut size, &block[..count])?;
                    report(unpacker.packed());
                }
                report(unpacker.packed());
                Ok(size)
            }),
        }
    }
}

pub fn check_fit(size: u64, disk_size: u64) -> Result<()> {
    ensure!(size <= disk_size, "the image needs {}, but the disk holds {}", size_text(size), size_text(disk_size));
    Ok(())
}

fn append(device: &mut Device, size: &mut u64, block: &[u8]) -> Result<usize> {
    let end = *size + block.len() as u64;
    ensure!(end <= device.size(), "the image overruns the disk, which holds {}", size_text(device.size()));
    device.write_at(*size, block)?;
    *size = end;
    Ok(block.len())
}
