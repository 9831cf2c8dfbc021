//! `metald image inspect`

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::output::{Table, print};
use crate::media::iso::{Artifact, IsoError, Summary};

/// Show what a live ISO holds, and what can be made of it
#[derive(clap::Args)]
pub struct Inspect {
    iso: PathBuf,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let iso = super::open(&self.iso)?;
        let Summary { volume_id, size, ignition_room, has_embedded, kernel_arguments, takes_keyfiles } = iso.summary();
        let (arguments, room) = kernel_arguments.unzip();
        let verdict =
            |outcome: Result<(), IsoError>| outcome.map_or_else(|why| format!("no: {why}"), |()| "yes".into());
        let pxe = [Artifact::Kernel, Artifact::Initrd, Artifact::Rootfs].into_iter();
        let rows = [
            ("Volume ID:", volume_id),
            ("Size:", format!("{size} bytes")),
            ("Ignition area:", format!("{ignition_room} bytes, {}", if has_embedded { "in use" } else { "empty" })),
            ("Kernel arguments:", arguments.unwrap_or_else(|| "cannot be changed".into())),
            ("Room for more:", format!("{} bytes", room.unwrap_or(0))),
            ("Keyfiles:", if takes_keyfiles { "yes" } else { "no" }.into()),
            ("Minimal ISO:", verdict(iso.verify_minimal())),
            (
                "PXE artifacts:",
                verdict(pxe.map(|artifact| iso.artifact(artifact)).try_for_each(|found| found.map(drop))),
            ),
        ];
        print(&Table::default().render(&rows.map(|(label, value)| vec![label.to_owned(), value])))
    }
}
