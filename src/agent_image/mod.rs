//! The ISO that boots the agent, and each host's copy of it. No network, and everything here blocks.
//!
//! The boot loaders pass the kernel two initrds. The second is all zeros, which the kernel skips, until a host's
//! settings are laid over it. They are not compressed, so the same settings give the same bytes in every release.

pub mod build;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::media::iso::{IsoError, Layout, OpenFile, Overwrite, ReadAt, Volume, archive};
use crate::proto::BootSettings;

const MANIFEST: &str = "metald/image.txt";
const KERNEL: &str = "metald/vmlinuz";
const INITRD: &str = "metald/initrd.img";
const SETTINGS_AREA: &str = "metald/settings.img";
/// Where the agent looks, in its root folder.
const SETTINGS_FILE: &str = "settings.pb";
const FORMAT: u32 = 1;
const MAX_MANIFEST: u64 = 64 << 10;
/// The kernel wants each of several initrds to start on such a boundary.
const INITRD_ALIGNMENT: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub enum AgentImageError {
    #[error("cannot read the agent image {}: {cause}", .path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is not an agent image: {reason}; name the ISO that `metald agent-image build` wrote", .path.display())]
    NotAgentImage { path: PathBuf, reason: String },
    #[error(
        "the agent's settings and network data take {needed} bytes, but the agent image has room for {room}; \
         shorten the Secret that spec.preprovisioningNetworkDataName names"
    )]
    SettingsTooLarge { needed: u64, room: u64 },
    #[error("cannot add the host's settings to the agent image: {0}")]
    Patch(String),
}

/// What an image says of itself, as JSON.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    format: u32,
    /// As `uname -m` gives it.
    pub architecture: String,
    pub kernel_version: String,
    kernel_arguments: String,
    /// Whether its boot loaders are signed.
    #[serde(default)]
    pub secure_boot: bool,
}

/// Keeps its file open, so the image may be rebuilt meanwhile.
#[derive(Debug)]
pub struct AgentImage {
    whole: Layout,
    digest: String,
    manifest: Manifest,
    kernel: Range<u64>,
    initrd: Range<u64>,
    settings_area: Range<u64>,
}

impl AgentImage {
    /// Reads the whole file, for its digest.
    pub fn open(path: &Path) -> Result<Self, AgentImageError> {
        let unreadable = |cause| AgentImageError::Read { path: path.to_owned(), cause };
        let file = OpenFile::open(path).map_err(unreadable)?;
        Self::parse(Layout::whole(Arc::new(file))).map_err(|error| {
            let reason = match error {
                IsoError::Read(cause) => return unreadable(cause),
                IsoError::NotLive(reason) => reason.to_owned(),
                IsoError::Damaged(reason) => reason,
                other => other.to_string(),
            };
            AgentImageError::NotAgentImage { path: path.to_owned(), reason }
        })
    }

    fn parse(whole: Layout) -> Result<Self, IsoError> {
        let image: &dyn ReadAt = &whole;
        let volume = Volume::read(image)?;
        let locate = |path| volume.file(image, path)?.ok_or_else(|| IsoError::Invalid(format!("it has no {path}")));
        let manifest: Manifest = serde_json::from_slice(&image.read(&locate(MANIFEST)?, MAX_MANIFEST, MANIFEST)?)
            .map_err(|error| IsoError::Invalid(format!("its {MANIFEST} is damaged: {error}")))?;
        if manifest.format != FORMAT {
            let found = manifest.format;
            return Err(IsoError::Invalid(format!("it is in format {found}, and this metald reads format {FORMAT}")));
        }
        if !manifest.kernel_arguments.split(' ').all(is_plain_argument) {
            return Err(IsoError::Invalid(format!("the kernel arguments in its {MANIFEST} are damaged")));
        }
        let settings_area = locate(SETTINGS_AREA)?;
        if image.read(&settings_area, 16 << 20, SETTINGS_AREA)?.iter().any(|byte| *byte != 0) {
            return Err(IsoError::Invalid("it is one host's copy, with that host's token in it".to_owned()));
        }
        let (kernel, initrd) = (locate(KERNEL)?, locate(INITRD)?);
        let digest = hex::encode(image.sha256().map_err(IsoError::Read)?);
        Ok(Self { whole, digest, manifest, kernel, initrd, settings_area })
    }

    /// The file's sha256, in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// One host's ISO.
    pub fn iso(&self, settings: &BootSettings) -> Result<Layout, AgentImageError> {
        let patch = Overwrite { range: self.settings_area.clone(), bytes: self.pack(settings)?.into() };
        self.whole.overwritten(vec![patch]).map_err(|error| AgentImageError::Patch(error.to_string()))
    }

    pub fn kernel(&self) -> Layout {
        self.whole.builder().copy(&self.whole, self.kernel.clone()).finish()
    }

    /// One host's only initrd, for network boot.
    pub fn initrd(&self, settings: &BootSettings) -> Result<Layout, AgentImageError> {
        let mut initrd = self.whole.builder();
        Ok(initrd.copy(&self.whole, self.initrd.clone()).align(INITRD_ALIGNMENT).bytes(self.pack(settings)?).finish())
    }

    /// Without `initrd=`. They hold only letters, digits, spaces and `_-.,:=/+@`.
    pub fn kernel_arguments(&self) -> &str {
        &self.manifest.kernel_arguments
    }

    fn pack(&self, settings: &BootSettings) -> Result<Vec<u8>, AgentImageError> {
        let content = settings.encode_to_vec();
        let mut writer = archive::Writer::new(Vec::new());
        let packed = writer
            .add(SETTINGS_FILE, archive::PRIVATE_FILE, content.len() as u64, &content[..])
            .and_then(|()| writer.finish())
            .map_err(|error| AgentImageError::Patch(error.to_string()))?;
        let (needed, room) = (packed.len() as u64, self.settings_area.end - self.settings_area.start);
        if needed > room { Err(AgentImageError::SettingsTooLarge { needed, room }) } else { Ok(packed) }
    }
}

/// No boot loader's script gives any of these a meaning.
fn is_plain_argument(argument: &str) -> bool {
    argument.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:=/+@".contains(c))
}
