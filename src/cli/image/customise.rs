//! `metald image customise`

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use crate::cli::files::{Staged, read, read_config};
use crate::cli::output::report;
use crate::ignition;
use crate::media::iso::{Artifact, Customisation, ExtraFile, Form, Layout, LiveIso, OpenFile, ReadAt};

/// Write a customised ISO, a minimal ISO or PXE artifacts
#[derive(clap::Args)]
pub struct Customise {
    /// A CoreOS live ISO
    iso: PathBuf,
    /// The file to write, - for standard output, or the folder for PXE artifacts
    #[arg(long, short, value_name = "PATH")]
    output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "full")]
    form: Wanted,
    /// The Ignition config for the live system, or - for standard input
    #[arg(long, short, value_name = "FILE")]
    ignition: Option<PathBuf>,
    /// Kernel arguments to add. Repeatable
    #[arg(long, short, value_name = "ARGS")]
    kernel_argument: Vec<String>,
    /// A NetworkManager keyfile, NAME.nmconnection. Repeatable
    #[arg(long, value_name = "FILE")]
    keyfile: Vec<PathBuf>,
    /// OpenStack's network_data.json, or the same in YAML, to convert to keyfiles
    #[arg(long, value_name = "FILE")]
    network_data: Option<PathBuf>,
    /// Where a minimal ISO gets its rootfs
    #[arg(long, value_name = "URL")]
    rootfs_url: Option<String>,
    /// One more initrd, for assisted-minimal and pxe
    #[arg(long, value_name = "FILE")]
    ramdisk: Option<PathBuf>,
    /// Add the rootfs's nmstatectl to the initrd, for assisted-minimal and pxe
    #[arg(long)]
    nmstate: bool,
    /// Replace existing output, and an Ignition config or keyfiles that the ISO already holds
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Wanted {
    /// The whole ISO
    Full,
    /// Without the rootfs
    Minimal,
    /// Without the rootfs, and with the assisted installer's custom ramdisk
    AssistedMinimal,
    /// The kernel, initrd and rootfs as separate files
    Pxe,
}

impl Customise {
    pub fn run(self) -> Result<()> {
        let is_piped = self.output == Path::new("-");
        ensure!(!is_piped || self.form != Wanted::Pxe, "PXE artifacts are several files; give --output a folder");
        ensure!(!is_piped || !io::stdout().is_terminal(), "standard output is a terminal; redirect it, or name a file");
        let iso = super::open(&self.iso)?;
        let wanted = self.customisation(&iso)?;
        let image = iso.layout(&iso.patches(&wanted)?, wanted.nmstate.as_ref())?;
        if matches!(self.form, Wanted::Minimal | Wanted::AssistedMinimal) {
            iso.verify_minimal()?;
        }
        if is_piped {
            let mut out = io::stdout().lock();
            let written = (&image as &dyn ReadAt).write_to(&mut out).and_then(|()| out.flush());
            return written.context("cannot write the output");
        }
        let files = match self.form {
            Wanted::Pxe => self.pxe_files(&iso, image)?,
            _ => vec![(self.output.clone(), image)],
        };
        for (path, _) in &files {
            ensure!(self.force || !path.is_file(), "{} exists; add --force to replace it", path.display());
        }
        if self.form == Wanted::Pxe {
            fs::create_dir_all(&self.output).with_context(|| format!("cannot make {}", self.output.display()))?;
        }
        let staged =
            files.iter().map(|(path, layout)| Staged::write(path, |file| (layout as &dyn ReadAt).write_to(file)));
        staged.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::publish)?;
        for (path, layout) in &files {
            report(format_args!("wrote {} ({} bytes)", path.display(), layout.size()));
        }
        Ok(())
    }

    fn customisation(&self, iso: &LiveIso) -> Result<Customisation> {
        let form = match (self.form, self.rootfs_url.clone()) {
            (Wanted::Full, None) => Form::Full,
            (Wanted::Pxe, None) => Form::Initrd,
            (Wanted::Minimal, rootfs_url) => Form::Minimal { rootfs_url },
            (Wanted::AssistedMinimal, Some(rootfs_url)) => Form::AssistedMinimal { rootfs_url },
            (Wanted::AssistedMinimal, None) => bail!("--form assisted-minimal needs --rootfs-url"),
            (Wanted::Full | Wanted::Pxe, Some(_)) => bail!("--rootfs-url needs --form minimal or assisted-minimal"),
        };
        let has_ramdisks = matches!(self.form, Wanted::AssistedMinimal | Wanted::Pxe);
        ensure!(
            has_ramdisks || (self.ramdisk.is_none() && !self.nmstate),
            "--ramdisk and --nmstate need --form assisted-minimal or pxe"
        );
        Ok(Customisation {
            form,
            ignition: self.ignition()?,
            kernel_arguments: self.kernel_argument.clone(),
            keyfiles: self.keyfiles()?,
            ramdisk: self.ramdisk.as_deref().map(read).transpose()?.unwrap_or_default().into(),
            nmstate: self.nmstate.then(|| self.extract_nmstate(iso)).transpose()?,
            replace_embedded: self.force,
        })
    }

    fn ignition(&self) -> Result<Option<Bytes>> {
        let Some(path) = &self.ignition else { return Ok(None) };
        let config = read_config(path)?;
        config.check_for_live_iso().with_context(|| path.display().to_string())?;
        Ok(Some(config.to_json().into()))
    }

    fn keyfiles(&self) -> Result<BTreeMap<String, String>> {
        let mut keyfiles = match &self.network_data {
            Some(path) => ignition::keyfiles(&read(path)?).with_context(|| path.display().to_string())?,
            None => BTreeMap::new(),
        };
        for path in &self.keyfile {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let text = ignition::read_keyfile(&read(path)?).with_context(|| path.display().to_string())?;
            ensure!(keyfiles.insert(name.to_string(), text).is_none(), "two keyfiles are called {name}; rename one");
        }
        Ok(keyfiles)
    }

    fn extract_nmstate(&self, iso: &LiveIso) -> Result<ExtraFile> {
        let mut archive = tempfile::tempfile().context("cannot make a temporary file")?;
        iso.extract_nmstate(&self.iso, &mut archive)?;
        Ok(ExtraFile::new(OpenFile::new(archive)?)?)
    }

    fn pxe_files(&self, iso: &LiveIso, initrd: Layout) -> Result<Vec<(PathBuf, Layout)>> {
        let kernel = if iso.is_s390x() { "kernel.img" } else { "vmlinuz" };
        let mut files =
            vec![(kernel, iso.artifact(Artifact::Kernel)?), ("rootfs.img", iso.artifact(Artifact::Rootfs)?)];
        if iso.is_s390x() {
            files.extend([
                ("generic.ins", iso.artifact(Artifact::InsFile)?),
                ("initrd.addrsize", iso.addrsize(&initrd)?),
            ]);
        }
        files.push(("initrd.img", initrd));
        Ok(files.into_iter().map(|(name, layout)| (self.output.join(name), layout)).collect())
    }
}
