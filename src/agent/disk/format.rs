//! Tells what a file is by its first bytes, and unpacks compressed ones.

use std::fmt;
use std::io::{self, BufRead, Read};

use anyhow::{Result, bail};
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::stream::Damaged;

/// The largest window or dictionary: 256 MiB, twice that of `zstd --long` and four times that of `xz -9`.
const WINDOW_BITS: u32 = 28;
/// The dictionary, and a MiB for the decoder itself.
const XZ_MEMORY_KIB: u32 = (1 << (WINDOW_BITS - 10)) + 1024;

const CONVERT: &str = "convert it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "unpack it, or compress the raw image with gzip, xz or zstd";
/// Offset, magic, name and remedy.
const REFUSED: &[(usize, &[u8], &str, &str)] = &[
    (0, b"KDMV", "a vmdk", CONVERT),
    (0, b"COWD", "a vmdk", CONVERT),
    (0, b"# Disk DescriptorFile", "a vmdk", CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a vdi", CONVERT),
    (0, b"vhdxfile", "a vhdx", CONVERT),
    (0, b"conectix", "a vhd", CONVERT),
    (0, b"QED\0", "a qed", CONVERT),
    (0, b"BZh", "a bzip2 file", UNPACK),
    (0, b"\x04\x22\x4d\x18", "an lz4 file", UNPACK),
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (257, b"ustar", "a tar archive", UNPACK),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Raw,
    Qcow2,
    Packed(Packing),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Gzip,
    Xz,
    Zstd,
}

impl Format {
    /// Refuses by name what is known not to be a disk that can be written.
    pub fn of(start: &[u8]) -> Result<Self> {
        Ok(match start {
            [] => bail!("the image is empty"),
            [b'Q', b'F', b'I', 0xfb, ..] => Self::Qcow2,
            [0x1f, 0x8b, 8, ..] => Self::Packed(Packing::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Packed(Packing::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Packed(Packing::Zstd),
            _ => {
                for (offset, magic, name, remedy) in REFUSED {
                    if start.get(*offset..).is_some_and(|rest| rest.starts_with(magic)) {
                        bail!("the image is {name}, which is not supported: {remedy}");
                    }
                }
                if is_markup(start) {
                    bail!("the image is an HTML or XML page: check that the URL is that of the file itself");
                }
                Self::Raw
            }
        })
    }
}

fn is_markup(start: &[u8]) -> bool {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let begins_with = |tag: &str| text.get(..tag.len()).is_some_and(|it| it.eq_ignore_ascii_case(tag.as_bytes()));
    ["<!doctype", "<html", "<head", "<?xml", "<!--"].into_iter().any(begins_with)
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
        })
    }
}

/// Reads all the members of a compressed file as one.
pub enum Unpacker<R: BufRead> {
    Gzip(Box<MultiGzDecoder<R>>),
    Xz(Box<XzReader<R>>),
    Zstd(zstd::Decoder<'static, R>),
}

impl<R: BufRead> Unpacker<R> {
    pub fn new(packing: Packing, packed: R) -> io::Result<Self> {
        Ok(match packing {
            Packing::Gzip => Self::Gzip(MultiGzDecoder::new(packed).into()),
            Packing::Xz => Self::Xz(XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB).into()),
            Packing::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(WINDOW_BITS)?;
                Self::Zstd(decoder)
            }
        })
    }

    pub fn packed(&self) -> &R {
        match self {
            Self::Gzip(decoder) => decoder.get_ref(),
            Self::Xz(decoder) => decoder.inner(),
            Self::Zstd(decoder) => decoder.get_ref(),
        }
    }

    /// Fills `buffer`, unless the content ends first.
    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, Damaged> {
        let (packing, decoder): (_, &mut dyn Read) = match self {
            Self::Gzip(decoder) => (Packing::Gzip, decoder),
            Self::Xz(decoder) => (Packing::Xz, decoder),
            Self::Zstd(decoder) => (Packing::Zstd, decoder),
        };
        let mut filled = 0;
        while filled < buffer.len()
            && let count @ 1.. = decoder.read(&mut buffer[filled..]).map_err(|error| damage(packing, &error))?
        {
            filled += count;
        }
        Ok(filled)
    }
}

fn damage(packing: Packing, error: &io::Error) -> Damaged {
    // Neither decoder has a type for this.
    Damaged(if error.to_string().contains("memory") {
        format!("the {packing} stream needs more than {} MiB to unpack: use a smaller window", 1 << (WINDOW_BITS - 20))
    } else {
        format!("the {packing} stream cannot be unpacked: {error}")
    })
}
