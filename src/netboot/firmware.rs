//! The kinds of firmware that can be booted, and the distribution's iPXE binary for each.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::NetbootSetupError;

/// Debian's and Ubuntu's, and Fedora's and its kin's.
const FOLDERS: [&str; 2] = ["/usr/lib/ipxe", "/usr/share/ipxe"];
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Firmware {
    Bios,
    UefiX86,
    UefiArm,
}

impl Firmware {
    pub const ALL: [Self; 3] = [Self::Bios, Self::UefiX86, Self::UefiArm];

    /// The values of DHCP option 93 for PXE.
    pub fn pxe_architectures(self) -> &'static [u16] {
        match self {
            Self::Bios => &[0],
            Self::UefiX86 => &[7, 9],
            Self::UefiArm => &[11],
        }
    }

    pub fn http_architecture(self) -> Option<u16> {
        match self {
            Self::Bios => None,
            Self::UefiX86 => Some(16),
            Self::UefiArm => Some(19),
        }
    }

    pub fn of(architecture: u16) -> Option<Self> {
        let has = |it: &Self| it.pxe_architectures().contains(&architecture);
        Self::ALL.into_iter().find(|it| has(it) || it.http_architecture() == Some(architecture))
    }

    /// What its iPXE is served as. The names are Metal3's, so a DHCP server that was set up for that still fits.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Bios => "undionly.kpxe",
            Self::UefiX86 => "snponly-x86_64.efi",
            Self::UefiArm => "snponly-arm64.efi",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bios => "BIOS",
            Self::UefiX86 => "UEFI x86_64",
            Self::UefiArm => "UEFI arm64",
        }
    }

    /// Best first: one that drives the NIC through the firmware works with every NIC that can boot at all.
    fn packaged_names(self) -> &'static [&'static str] {
        match self {
            Self::Bios => &[],
            Self::UefiX86 => {
                &["ipxe-snponly-x86_64.efi", "snponly.efi", "ipxe-x86_64.efi", "ipxe-amd64.efi", "ipxe.efi"]
            }
            Self::UefiArm => {
                &["arm64-efi/snponly.efi", "snponly.efi", "ipxe-arm64.efi", "arm64-efi/ipxe.efi", "ipxe.efi"]
            }
        }
    }

    /// `snponly.efi` is for whichever architecture the package was built for.
    fn runs(self, program: &[u8]) -> bool {
        match self {
            Self::Bios => !program.is_empty(),
            Self::UefiX86 => machine_of(program) == Some(0x8664),
            Self::UefiArm => machine_of(program) == Some(0xaa64),
        }
    }
}

/// Read once, so that no request ever names a path.
pub(super) struct IpxeFiles {
    found: Vec<(Firmware, Bytes)>,
    /// Where they were looked for.
    place: String,
}

impl IpxeFiles {
    pub fn load(folder: Option<&Path>) -> Result<Self, NetbootSetupError> {
        let folders = folder.map_or_else(|| FOLDERS.map(PathBuf::from).to_vec(), |folder| vec![folder.to_owned()]);
        let place = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(" or ");
        let mut files = Self { found: Vec::new(), place };
        for firmware in Firmware::ALL {
            let names = [firmware.file_name()].into_iter().chain(firmware.packaged_names().iter().copied());
            for path in names.flat_map(|name| folders.iter().map(move |folder| folder.join(name))) {
                let unreadable = |error| NetbootSetupError(format!("cannot read {}: {error}", path.display()));
                if let Some(program) = read(&path).map_err(unreadable)?.filter(|program| firmware.runs(program)) {
                    files.found.push((firmware, program.into()));
                    break;
                }
            }
        }
        if files.found.is_empty() {
            return Err(NetbootSetupError(format!(
                "network boot needs iPXE, and there is none in {}; install the package ipxe (Debian, Ubuntu) or \
                 ipxe-bootimgs (Fedora, RHEL), or name its folder with --ipxe-dir",
                files.place
            )));
        }
        for lack in Firmware::ALL.into_iter().filter_map(|firmware| files.lack(firmware)) {
            tracing::warn!("{lack}");
        }
        Ok(files)
    }

    pub fn named(&self, name: &str) -> Option<Bytes> {
        self.found.iter().find(|(firmware, _)| firmware.file_name() == name).map(|(_, program)| program.clone())
    }

    /// What to tell the operator, if there is no iPXE for this firmware.
    pub fn lack(&self, firmware: Firmware) -> Option<String> {
        self.named(firmware.file_name()).is_none().then(|| {
            format!(
                "there is no iPXE for {} machines in {}; put one there as {} and restart metald",
                firmware.name(),
                self.place,
                firmware.file_name()
            )
        })
    }

    #[cfg(test)]
    pub fn only_for(firmwares: &[Firmware]) -> Self {
        Self { found: firmwares.iter().map(|firmware| (*firmware, Bytes::new())).collect(), place: "/ipxe".to_owned() }
    }
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(file) if !file.is_file() || file.len() > MAX_BYTES => {
            Err(io::Error::other("it is no file of at most 16 MiB"))
        }
        _ => {
            let mut program = Vec::new();
            File::open(path)?.read_to_end(&mut program)?;
            Ok(Some(program))
        }
    }
}

/// The machine type in a PE file's header.
fn machine_of(program: &[u8]) -> Option<u16> {
    let header = u32::from_le_bytes(*program.get(0x3c..)?.first_chunk()?);
    let after_signature = program.get(header as usize..)?.strip_prefix(b"PE\0\0")?;
    after_signature.first_chunk().copied().map(u16::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn efi_program(machine: u16) -> Vec<u8> {
        [&[0; 0x3c][..], &[0x40, 0, 0, 0], b"PE\0\0", &machine.to_le_bytes()].concat()
    }

    #[test]
    fn a_binary_is_served_for_the_architecture_in_its_header() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("snponly.efi"), efi_program(0xaa64)).unwrap();
        std::fs::write(folder.path().join("ipxe.efi"), efi_program(0x8664)).unwrap();
        let files = IpxeFiles::load(Some(folder.path())).unwrap();
        assert_eq!(files.named("snponly-arm64.efi").unwrap(), efi_program(0xaa64));
        assert_eq!(files.named("snponly-x86_64.efi").unwrap(), efi_program(0x8664));
        assert_eq!([files.named("snponly.efi"), files.named("./snponly-arm64.efi")], [None, None]);
        assert!(files.lack(Firmware::Bios).unwrap().contains("put one there as undionly.kpxe"));
    }

    #[test]
    fn a_folder_without_ipxe_is_refused_with_the_package_to_install() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("snponly.efi"), "<html>Not found</html>").unwrap();
        let error = IpxeFiles::load(Some(folder.path())).err().unwrap().to_string();
        assert!(error.contains("install the package ipxe") && error.contains("--ipxe-dir"), "{error}");
    }
}
