//! `metald bmc record`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Login, visit};
use crate::bmc::profiles::Profiles;
use crate::cli::output::{note, report};

const SHOWN_GAPS: usize = 5;

/// Save a BMC's Redfish tree for a bug report, without secrets and serial numbers. It changes nothing
#[derive(clap::Args)]
pub struct Record {
    #[command(flatten)]
    login: Login,
    /// A new folder for the tree, which `metald simulate` can replay
    folder: PathBuf,
}

impl Record {
    pub async fn run(self) -> Result<()> {
        let (folder, shown) = (&self.folder, self.folder.display());
        ensure!(folder.symlink_metadata().is_err(), "{shown} exists; name a new folder");
        let parent = std::path::absolute(folder)?.parent().map(PathBuf::from).unwrap_or_default();
        ensure!(parent.is_dir(), "there is no folder {} to make {shown} in", parent.display());

        let access = self.login.access()?;
        note(format_args!("Reading the tree of {}, which can take minutes.", access.address));
        let recording = visit(&self.login, &access, Profiles::load(None)?, async |bmc| bmc.record(&access).await).await;
        let recording = recording?.map_err(|fault| anyhow::anyhow!("{fault}\n`metald bmc check` says more"))?;

        let count = recording.save(folder).with_context(|| format!("cannot write {shown}"))?;
        if !recording.gaps.is_empty() {
            note(format_args!("{} linked resources could not be read, such as:", recording.gaps.len()));
            recording.gaps.iter().take(SHOWN_GAPS).for_each(|gap| note(format_args!("  {gap}")));
        }
        report(format_args!("Saved {count} resources in {shown}. Look through them before you share them."));
        recording.cut_short.map_or(Ok(()), |why| Err(anyhow::anyhow!("the recording is incomplete: {why}")))
    }
}
