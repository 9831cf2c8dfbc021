//! Builds the agent image from a distribution's kernel and boot loaders. It needs no privilege.

mod boot_loaders;
mod kernel;
mod modules;
mod ramdisk;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::boot_loaders::BootLoaders;
use self::kernel::Kernel;
use super::{AgentImage, FORMAT, INITRD, KERNEL, MANIFEST, Manifest, SETTINGS_AREA, is_plain_argument};

const ARCHITECTURE: &str = "x86_64";
const SETTINGS_ROOM: usize = 256 << 10;
const CONSOLES: [&str; 2] = ["console=tty0", "console=ttyS0,115200"];
/// A SCSI driver then has found its disks when it has loaded.
const ARGUMENTS: [&str; 2] = ["quiet", "scsi_mod.scan=sync"];
/// The kernel takes 2048 bytes, and boot loaders add some.
const MAX_ARGUMENTS: usize = 1500;

pub struct Recipe {
    pub agent: PathBuf,
    pub root: PathBuf,
    pub kernel_version: Option<String>,
    pub extra_modules: Vec<String>,
    pub kernel_arguments: Vec<String>,
    pub secure_boot: bool,
}

pub struct Built {
    pub size: u64,
    pub kernel_version: String,
    pub modules: usize,
    pub firmware_files: usize,
    pub warnings: Vec<String>,
}

/// `iso` is replaced at once, or not at all.
pub fn build(recipe: &Recipe, iso: &Path, netboot: Option<&Path>) -> Result<Built> {
    let kernel_arguments = command_line(&recipe.kernel_arguments)?;
    ensure!(!iso.exists() || iso.is_file(), "{} is not a regular file; name the ISO to write", iso.display());
    let agent = ramdisk::read_agent(&recipe.agent)?;
    let kernel = Kernel::find(&recipe.root, recipe.kernel_version.as_deref())?;
    let modules = modules::select(&kernel, &recipe.extra_modules)?;
    let boot_loaders = BootLoaders::find(&recipe.root, recipe.secure_boot)?;
    let (firmware, mut warnings) = kernel.firmware_for(&modules);
    if kernel.version.contains("-cloud-") {
        warnings.push("a cloud kernel has no drivers for most real servers; use that of linux-image-amd64".to_owned());
    }

    let folder = iso.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let work = tempfile::tempdir_in(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    let (tree, unfinished) = (work.path().join("tree"), work.path().join("agent.iso"));
    let manifest = Manifest {
        format: FORMAT,
        architecture: ARCHITECTURE.to_owned(),
        kernel_version: kernel.version.clone(),
        kernel_arguments,
        secure_boot: recipe.secure_boot,
    };
    put(&tree, KERNEL, &kernel.image)?;
    put(&tree, INITRD, &ramdisk::pack(&agent, &kernel.version, &modules, &firmware)?)?;
    put(&tree, SETTINGS_AREA, &vec![0; SETTINGS_ROOM])?;
    put(&tree, MANIFEST, &serde_json::to_vec_pretty(&manifest)?)?;
    boot_loaders.master(&tree, &manifest.kernel_arguments, &unfinished)?;
    AgentImage::open(&unfinished)?;
    if let Some(netboot) = netboot {
        put(netboot, "vmlinuz", &kernel.image)?;
        put(netboot, "initrd.img", &read(&tree.join(INITRD))?)?;
        put(netboot, "kernel-arguments.txt", format!("{}\n", manifest.kernel_arguments).as_bytes())?;
    }
    // It holds no secret, and the daemon runs as another user.
    fs::set_permissions(&unfinished, fs::Permissions::from_mode(0o644))?;
    fs::File::open(&unfinished)?.sync_all()?;
    fs::rename(&unfinished, iso).with_context(|| format!("cannot write {}", iso.display()))?;
    let (size, firmware_files) = (iso.metadata()?.len(), firmware.len());
    Ok(Built { size, kernel_version: kernel.version, modules: modules.len(), firmware_files, warnings })
}

/// The kernel uses only one serial port, so the user's consoles replace ours.
fn command_line(added: &[String]) -> Result<String> {
    let added: Vec<&str> = added.iter().flat_map(|arguments| arguments.split_whitespace()).collect();
    for argument in &added {
        ensure!(
            is_plain_argument(argument),
            "the kernel argument {argument:?} may hold only letters, digits and _-.,:=/+@"
        );
    }
    let consoles = if added.iter().any(|argument| argument.starts_with("console=")) { &[][..] } else { &CONSOLES };
    let line = [consoles, &ARGUMENTS, &added].concat().join(" ");
    ensure!(line.len() <= MAX_ARGUMENTS, "the kernel arguments take {} bytes, and {MAX_ARGUMENTS} fit", line.len());
    Ok(line)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn put(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = folder.join(name);
    let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, content));
    written.with_context(|| format!("cannot write {}", path.display()))
}
