//! Saves a BMC's Redfish tree as a DMTF mockup, without what would identify its owner or let anyone in.

mod crawl;
mod names;
mod scrub;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use secrecy::ExposeSecret;
use serde_json::Value;

use self::scrub::Scrubber;
use super::{Access, Bmc};
use crate::resources::fault::Fault;

const FILE_NAME: &str = "index.json";
const MAX_SEGMENT_BYTES: usize = 200;
const MAX_DEPTH: usize = 16;

pub struct Recording {
    /// By path, such as `/redfish/v1/Systems`.
    documents: BTreeMap<String, Value>,
    /// The links that the BMC would not show, each with the reason.
    pub gaps: Vec<String>,
    /// Why the rest of the tree was not read.
    pub cut_short: Option<String>,
}

impl Bmc {
    /// Apart from the login it sends only GETs.
    pub async fn record(&mut self, access: &Access) -> Result<Recording, Fault> {
        let machine = &*self.redfish("a recording")?;
        machine.log_in().await?;
        let mut recording = crawl::crawl(async |link: String| machine.fetch(&link).await).await?;
        let (host, password) = (access.address.host.to_string(), access.password.expose_secret());
        recording.scrub(&[&host, &access.username], password);
        Ok(recording)
    }
}

impl Recording {
    fn scrub(&mut self, names: &[&str], password: &str) {
        let scrubber = Scrubber::learn(self.documents.values(), names, password);
        let documents = std::mem::take(&mut self.documents).into_iter();
        self.documents =
            documents.map(|(path, document)| (scrubber.text(&path), scrubber.document(&document))).collect();
        self.gaps = self.gaps.iter().map(|gap| scrubber.text(gap)).collect();
    }

    /// Returns how many files it wrote. The folder must be new, so that nothing in it can lead elsewhere.
    pub fn save(&self, folder: &Path) -> io::Result<usize> {
        fs::create_dir(folder)?;
        let mut count = 0;
        for (place, document) in self.documents.iter().filter_map(|(path, it)| Some((place_of(path)?, it))) {
            let place = folder.join(place);
            fs::create_dir_all(&place)?;
            fs::write(place.join(FILE_NAME), format!("{document:#}\n"))?;
            count += 1;
        }
        Ok(count)
    }
}

/// A resource's folder within the mockup. `None` for a path that is not a plain descent from the service root.
fn place_of(path: &str) -> Option<PathBuf> {
    let segments: Vec<_> = path.strip_prefix('/')?.split('/').collect();
    let is_plain = |segment: &&str| {
        !["", ".", "..", FILE_NAME].contains(&segment.to_ascii_lowercase().as_str())
            && segment.len() <= MAX_SEGMENT_BYTES
            && !segment.contains(|c: char| c == '\\' || c.is_control())
    };
    let is_usable = segments.starts_with(&["redfish", "v1"]) && segments.len() <= MAX_DEPTH;
    (is_usable && segments.iter().all(is_plain)).then(|| segments.into_iter().collect())
}
