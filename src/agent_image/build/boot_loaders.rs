//! Makes a folder into an ISO that starts isolinux under BIOS and GRUB under UEFI, with Debian's builds of both.

use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{put, read};
use crate::agent_image::{INITRD, KERNEL, MANIFEST, SETTINGS_AREA};

const GRUB_MODULES: [&str; 6] = ["iso9660", "search", "linux", "boot", "efi_gop", "efi_uga"];
/// For the file system's own tables.
const FAT_OVERHEAD: usize = 128 << 10;

pub struct BootLoaders {
    isolinux: PathBuf,
    ldlinux: PathBuf,
    uefi: Uefi,
}

enum Uefi {
    Unsigned { modules: PathBuf },
    Signed { shim: PathBuf, grub: PathBuf },
}

impl BootLoaders {
    /// Looks under `root`, and then on this machine. An error names every package that is missing.
    pub fn find(root: &Path, secure_boot: bool) -> Result<Self> {
        let mut missing = Vec::new();
        let mut file = |path: &str, package| {
            let found = [root, Path::new("/")].into_iter().map(|root| root.join(path)).find(|path| path.exists());
            missing.extend(found.is_none().then_some(package));
            found.unwrap_or_default()
        };
        let found = Self {
            isolinux: file("usr/lib/ISOLINUX/isolinux.bin", "isolinux"),
            ldlinux: file("usr/lib/syslinux/modules/bios/ldlinux.c32", "syslinux-common"),
            uefi: match secure_boot {
                false => Uefi::Unsigned {
                    modules: file("usr/lib/grub/x86_64-efi/linux.mod", "grub-efi-amd64-bin").with_file_name(""),
                },
                true => Uefi::Signed {
                    shim: file("usr/lib/shim/shimx64.efi.signed", "shim-signed"),
                    grub: file("usr/lib/grub/x86_64-efi-signed/gcdx64.efi.signed", "grub-efi-amd64-signed"),
                },
            },
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let lacks = |program| !std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
        missing.extend(lacks("xorriso").then_some("xorriso"));
        missing.extend((!secure_boot && lacks("grub-mkimage")).then_some("grub-common"));
        ensure!(missing.is_empty(), "Debian packages are missing; run: apt-get install {}", missing.join(" "));
        Ok(found)
    }

    /// `tree`'s parent is used for scratch files.
    pub fn master(&self, tree: &Path, arguments: &str, iso: &Path) -> Result<()> {
        put(tree, "isolinux/isolinux.bin", &read(&self.isolinux)?)?;
        put(tree, "isolinux/ldlinux.c32", &read(&self.ldlinux)?)?;
        let config = format!(
            "default agent\nlabel agent\n  linux /{KERNEL}\n  initrd /{INITRD},/{SETTINGS_AREA}\n  append {arguments}\n"
        );
        put(tree, "isolinux/isolinux.cfg", config.as_bytes())?;
        let boot = format!("linux /{KERNEL} {arguments}\ninitrd /{INITRD} /{SETTINGS_AREA}\nboot\n");
        let programs = match &self.uefi {
            Uefi::Unsigned { modules } => {
                let (script, program) = (tree.with_file_name("grub.cfg"), tree.with_file_name("grub.efi"));
                std::fs::write(&script, format!("search --no-floppy --file /{MANIFEST} --set root\n{boot}"))?;
                let mut command = Command::new("grub-mkimage");
                command.args(["-O", "x86_64-efi", "-p", "/", "-d"]).arg(modules).arg("-c").arg(script);
                run(command.arg("-o").arg(&program).args(GRUB_MODULES))?;
                vec![("BOOTX64.EFI", read(&program)?)]
            }
            Uefi::Signed { shim, grub } => {
                // Its built-in script finds the medium by the first file, and runs the second.
                put(tree, ".disk/info", b"metald agent\n")?;
                put(tree, "boot/grub/grub.cfg", format!("insmod all_video\n{boot}").as_bytes())?;
                vec![("BOOTX64.EFI", read(shim)?), ("GRUBX64.EFI", read(grub)?)]
            }
        };
        put(tree, "efi.img", &system_partition(&programs)?)?;
        let mut command = Command::new("xorriso");
        command.args(["-no_rc", "-as", "mkisofs", "-r", "-J", "-V", "METALD_AGENT", "-c", "isolinux/boot.cat"]);
        command.args(["-b", "isolinux/isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]);
        command.args(["-eltorito-alt-boot", "-e", "efi.img", "-no-emul-boot", "-o"]);
        run(command.arg(std::path::absolute(iso)?).arg(".").current_dir(tree))
    }
}

fn system_partition(programs: &[(&str, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let size = programs.iter().map(|(_, program)| program.len()).sum::<usize>() + FAT_OVERHEAD;
    let mut image = vec![0; size.next_multiple_of(FAT_OVERHEAD)];
    fatfs::format_volume(Cursor::new(&mut image[..]), fatfs::FormatVolumeOptions::new())?;
    let volume = fatfs::FileSystem::new(Cursor::new(&mut image[..]), fatfs::FsOptions::new())?;
    for (name, program) in programs {
        volume.root_dir().create_dir("EFI")?.create_dir("BOOT")?.create_file(name)?.write_all(program)?;
    }
    volume.unmount()?;
    Ok(image)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => bail!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => bail!("cannot run {program}: {error}"),
    }
}
