//! Finds the ranges that a live ISO reserves for Ignition and for kernel arguments.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layout::{Overwrite, ReadAt, length_of, within};
use super::volume::Volume;
use super::{IsoError, Result, damaged};

pub const KARGS_JSON: &str = "coreos/kargs.json";
/// The legacy header: a signature, the areas' length, where the defaults are, and up to six areas.
pub const LEGACY_KARGS: Range<u64> = 32672..32744;
const MAX_JSON: u64 = 64 << 10;
const MAX_AREAS: usize = 8;
const MAX_AREA: u64 = 2048;
const MAX_PATH: usize = 64;

#[derive(Deserialize)]
struct IgnitionInfo {
    file: String,
    offset: Option<u64>,
    length: Option<u64>,
}

/// The fields are in coreos-installer's order, since our minimal ISO must equal its own.
#[derive(Clone, Deserialize, Serialize)]
pub struct KargsInfo {
    pub default: String,
    pub files: Vec<KargsFile>,
    size: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct KargsFile {
    pub path: String,
    pub offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pad: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<char>,
}

#[derive(Clone)]
pub struct Area {
    pub range: Range<u64>,
    end: u8,
    pad: u8,
}

/// Each boot loader has its own copy of the arguments, and all must agree.
#[derive(Clone)]
pub struct Kargs {
    pub areas: Vec<Area>,
    pub current: String,
    pub default: String,
    /// Lists the areas in the same order. Absent from ISOs that have only the legacy header.
    pub info: Option<KargsInfo>,
}

pub fn read_json<T: DeserializeOwned>(image: &dyn ReadAt, volume: &Volume, path: &str) -> Result<Option<T>> {
    let Some(range) = volume.file(image, path)? else { return Ok(None) };
    let parsed = serde_json::from_slice(&image.read(&range, MAX_JSON, path)?);
    parsed.map(Some).map_err(|error| damaged(format!("{path} cannot be read at line {}", error.line())))
}

fn named_file(image: &dyn ReadAt, volume: &Volume, path: &str) -> Result<Range<u64>> {
    let found = if path.len() <= MAX_PATH { volume.file(image, path)? } else { None };
    found
        .ok_or_else(|| damaged(format!("{:?} should hold an embed area, but is missing", format!("{path:.MAX_PATH$}"))))
}

pub fn find_ignition(image: &dyn ReadAt, volume: &Volume) -> Result<Range<u64>> {
    let area = match read_json::<IgnitionInfo>(image, volume, "coreos/igninfo.json")? {
        None => volume.file(image, "images/ignition.img")?,
        Some(info) => {
            let (file, offset) = (named_file(image, volume, &info.file)?, info.offset.unwrap_or(0));
            let area = within(&file, offset, info.length.unwrap_or(length_of(&file).saturating_sub(offset)));
            Some(area.ok_or_else(|| damaged("its Ignition area lies outside its file"))?)
        }
    };
    area.filter(|area| !area.is_empty()).ok_or(IsoError::NotLive("it has no embed area for Ignition"))
}

impl Kargs {
    pub fn find(image: &dyn ReadAt, volume: &Volume) -> Result<Option<Self>> {
        let (areas, default, info) = match read_json::<KargsInfo>(image, volume, KARGS_JSON)? {
            Some(info) => (info.areas(image, volume)?, info.default.clone(), Some(info)),
            None => match legacy_areas(image)?.split_first() {
                Some((defaults, areas)) => (areas.to_vec(), defaults.read(image)?, None),
                None => return Ok(None),
            },
        };
        let copies = areas.iter().map(|area| area.read(image)).collect::<Result<Vec<_>>>()?;
        let Some(current) = copies.first().cloned() else { return Ok(None) };
        if copies.iter().any(|copy| *copy != current) {
            return Err(damaged("its boot loaders have different kernel arguments"));
        }
        Ok(Some(Self { areas, current, default, info }))
    }

    /// The longest argument string that fits.
    fn capacity(&self) -> usize {
        self.areas.first().map_or(0, |area| length_of(&area.range).saturating_sub(1) as usize)
    }

    /// What is left once a space has followed `kept`.
    pub fn room_after(&self, kept: &str) -> usize {
        self.capacity().saturating_sub(kept.len() + 1)
    }

    /// Sets every area to `kept` and then `added`.
    pub fn overwrites(&self, kept: &str, added: &str) -> Result<Vec<Overwrite>> {
        let text = [kept, added].join(" ");
        let text = text.trim();
        if text.len() > self.capacity() {
            return Err(IsoError::ArgumentsTooLong { needed: added.len(), room: self.room_after(kept) });
        }
        Ok(self.areas.iter().map(|area| Overwrite::at(area.range.start, area.filled(text))).collect())
    }
}

impl KargsInfo {
    fn areas(&self, image: &dyn ReadAt, volume: &Volume) -> Result<Vec<Area>> {
        if self.files.len() > MAX_AREAS {
            return Err(damaged(format!("{KARGS_JSON} lists more than {MAX_AREAS} files")));
        }
        let byte = |given: Option<char>, usual| u8::try_from(given.unwrap_or(usual)).ok().filter(u8::is_ascii);
        let area = |file: &KargsFile| {
            let range = within(&named_file(image, volume, &file.path)?, file.offset, self.size);
            let area = || Some(Area { range: range?, end: byte(file.end, '\n')?, pad: byte(file.pad, '#')? });
            area().ok_or_else(|| damaged(format!("{KARGS_JSON} describes an area that its file cannot hold")))
        };
        self.files.iter().map(area).collect()
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(self).map_err(|error| damaged(format!("{KARGS_JSON} cannot be written: {error}")))
    }
}

/// The copy of the defaults, and then the areas.
fn legacy_areas(image: &dyn ReadAt) -> Result<Vec<Area>> {
    let header = image.read(&LEGACY_KARGS, MAX_AREA, "the legacy header")?;
    let Some(fields) = header.strip_prefix(b"coreKarg") else { return Ok(Vec::new()) };
    let mut numbers = fields.as_chunks().0.iter().map(|field| u64::from_le_bytes(*field));
    let length = numbers.next().unwrap_or(0);
    let area = |start| Ok(Area { range: image.span(start, length, "a kernel argument area")?, end: b'\n', pad: b'#' });
    numbers.take_while(|start| *start != 0).map(area).collect()
}

impl Area {
    fn read(&self, image: &dyn ReadAt) -> Result<String> {
        let text = String::from_utf8(image.read(&self.range, MAX_AREA, "a kernel argument area")?).ok();
        let text = text.as_deref().map(|text| text.trim_end_matches(char::from(self.pad)));
        let text = text.map(|text| text.trim_end_matches(char::from(self.end)).trim());
        let text = text.filter(|text| !text.contains(['\n', '\0']));
        text.map(str::to_owned).ok_or_else(|| damaged("a kernel argument area does not hold one line of text"))
    }

    fn filled(&self, text: &str) -> Bytes {
        let mut bytes = vec![self.pad; length_of(&self.range) as usize];
        for (slot, byte) in bytes.iter_mut().zip(text.bytes().chain([self.end])) {
            *slot = byte;
        }
        bytes.into()
    }
}
