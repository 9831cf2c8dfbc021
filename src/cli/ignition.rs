//! `metald ignition`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files::{Staged, read_config};
use super::output::{note, print};
use crate::ignition::{Config, Links, Spec};

/// Work with Ignition configs. Needs no daemon
#[derive(clap::Args)]
pub struct Ignition {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Build(Build),
}

/// Add folder trees and manifests to a config, as filetranspiler does
#[derive(clap::Args)]
#[command(version, group = clap::ArgGroup::new("additions").required(true).multiple(true))]
struct Build {
    /// The config to start from, or - for standard input [default: an empty one of spec 2.3.0]
    #[arg(long, short, value_name = "FILE")]
    ignition: Option<PathBuf>,
    /// A folder that stands for the machine's root. Repeatable: later ones win
    #[arg(long, short, value_name = "DIR", group = "additions")]
    fake_root: Vec<PathBuf>,
    /// A folder of manifests for an OpenShift bootstrap config. Repeatable
    #[arg(long, value_name = "DIR", group = "additions")]
    manifests: Vec<PathBuf>,
    /// Keep workloads off the control plane, in an OpenShift bootstrap config
    #[arg(long, group = "additions")]
    unschedulable_control_plane: bool,
    /// Embed the file that a link points to, which must be in the same root
    #[arg(long)]
    dereference_symlinks: bool,
    /// [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Indent the JSON
    #[arg(long, short)]
    pretty: bool,
    /// Ignition itself reads only JSON
    #[arg(long, value_enum, default_value = "json")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Ignition {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::Build(command) => command.run(),
        }
    }
}

impl Build {
    fn run(self) -> Result<()> {
        let config = self.config()?;
        let text = match (self.format, self.pretty) {
            (Format::Yaml, _) => serde_saphyr::to_string(config.as_value())?,
            (Format::Json, true) => format!("{:#}\n", config.as_value()),
            (Format::Json, false) => format!("{}\n", config.as_value()),
        };
        match self.output.filter(|path| !["-", "/dev/stdout"].map(Path::new).contains(&path.as_path())) {
            Some(path) => Staged::write(&path, |file| file.write_all(text.as_bytes()))?.publish(),
            None => print(&text),
        }
    }

    fn config(&self) -> Result<Config> {
        let mut config = match &self.ignition {
            Some(path) => read_config(path)?,
            None => {
                note("note: without --ignition this writes spec 2.3.0, which FCOS and RHCOS 4.6 or later do not read");
                Config::empty(Spec::V2_3)
            }
        };
        let links = if self.dereference_symlinks { Links::Dereference } else { Links::Keep };
        for root in &self.fake_root {
            for folder in config.add_tree(root, links)? {
                note(format_args!("warning: {} is empty, and is left out", folder.display()));
            }
        }
        for folder in &self.manifests {
            for name in config.add_manifests(folder)? {
                note(format_args!(
                    "warning: {} is not a .yaml, .yml or .json file, and is left out",
                    folder.join(name).display()
                ));
            }
        }
        if self.unschedulable_control_plane {
            config.make_control_plane_unschedulable()?;
        }
        config.check().context("Ignition would refuse the result")?;
        Ok(config)
    }
}
