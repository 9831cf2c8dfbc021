//! Finds a kernel and the firmware for its modules, where packages have put them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lzma_rust2::XzReader;

use super::modules::Module;
use super::read;

const LIBRARIES: [&str; 2] = ["usr/lib", "lib"];
const COMPRESSIONS: [&str; 4] = ["", ".xz", ".zst", ".gz"];
/// The server cards that do not work without firmware, and Debian's package of it.
const FIRMWARE_PACKAGES: [(&str, &str); 7] = [
    ("bnx2", "firmware-bnx2"),
    ("bnx2x", "firmware-bnx2x"),
    ("cxgb4", "firmware-misc-nonfree"),
    ("ice", "firmware-misc-nonfree"),
    ("nfp", "firmware-netronome"),
    ("qed", "firmware-qlogic"),
    ("qla2xxx", "firmware-qlogic"),
];

pub struct Kernel {
    root: PathBuf,
    pub version: String,
    pub image: Vec<u8>,
    pub modules: PathBuf,
}

impl Kernel {
    /// The newest, unless `wanted` names one.
    pub fn find(root: &Path, wanted: Option<&str>) -> Result<Self> {
        let mut found = BTreeMap::new();
        for modules in LIBRARIES.iter().flat_map(|library| matching(&root.join(library), "modules/*")) {
            let version = modules.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let images = [root.join(format!("boot/vmlinuz-{version}")), modules.join("vmlinuz")];
            found.extend(images.into_iter().find(|image| image.is_file()).map(|image| (version, (image, modules))));
        }
        let numbers = |version: &&String| -> Vec<u64> {
            version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
        };
        // Of two with the same numbers, the plain one sorts before `cloud` and `rt`.
        let Some(newest) = found.keys().rev().max_by_key(numbers) else {
            bail!(
                "there is no kernel under {}; install the Debian package linux-image-amd64, \
                 or unpack a kernel's package and name the folder with --kernel-root",
                root.display()
            );
        };
        let version = wanted.unwrap_or(newest).to_owned();
        let Some((image, modules)) = found.get(&version).cloned() else {
            let versions = found.into_keys().collect::<Vec<_>>().join(", ");
            bail!("there is no kernel {version} under {}; it has {versions}", root.display());
        };
        let (path, image) = (image.display(), read(&image)?);
        ensure!(
            image.get(0x202..0x206) == Some(b"HdrS"),
            "{path} is not a kernel for x86-64, the only kind that is built"
        );
        if let Ok(config) = std::fs::read_to_string(root.join(format!("boot/config-{version}"))) {
            ensure!(config.contains("CONFIG_RD_ZSTD=y"), "{path} cannot unpack a zstd initrd; use Linux 5.9 or later");
        }
        Ok(Self { root: root.to_owned(), version, image, modules })
    }

    /// The files that modules ask for, by name, and a warning if well-known cards will lack theirs.
    pub fn firmware_for(&self, modules: &[Module]) -> (BTreeMap<String, PathBuf>, Vec<String>) {
        let folders =
            ["firmware/updates", "firmware"].map(|folder| LIBRARIES.map(|lib| self.root.join(lib).join(folder)));
        let (mut files, mut drivers, mut packages) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for module in modules {
            let mut has_any = false;
            for folder in folders.as_flattened() {
                let patterns =
                    module.values("firmware").flat_map(|name| COMPRESSIONS.map(|end| format!("{name}{end}")));
                for pattern in patterns {
                    for path in matching(folder, &pattern).filter(|path| path.is_file()) {
                        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
                        files.entry(without_compression(&name).to_owned()).or_insert(path);
                        has_any = true;
                    }
                }
            }
            if let Some((driver, package)) =
                FIRMWARE_PACKAGES.iter().find(|(driver, _)| *driver == module.name && !has_any)
            {
                drivers.push(*driver);
                packages.insert(*package);
            }
        }
        let warning = (!drivers.is_empty()).then(|| {
            format!(
                "there is no firmware for the drivers {}; if a machine has such a card, install {} from Debian's \
                 non-free-firmware and build again",
                drivers.join(", "),
                Vec::from_iter(packages).join(", ")
            )
        });
        (files, Vec::from_iter(warning))
    }
}

pub fn matching(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten()
}

pub fn without_compression(name: &str) -> &str {
    COMPRESSIONS[1..].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// Not every kernel can unpack what its distribution ships. A module's signature is inside, so it still holds.
pub fn read_unpacked(path: &Path) -> Result<Vec<u8>> {
    let (packed, mut content) = (read(path)?, Vec::new());
    let unpacked = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => XzReader::new(&packed[..], true).read_to_end(&mut content).map(drop),
        Some("zst") => zstd::stream::copy_decode(&packed[..], &mut content),
        Some("gz") => flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut content).map(drop),
        _ => return Ok(packed),
    };
    unpacked.map(|()| content).with_context(|| format!("cannot unpack {}", path.display()))
}
