//! `metald agent-image`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output;
use crate::agent_image::build::{self, Recipe};
use crate::resources::text::byte_size;

/// Build the image that machines boot to be inspected, cleaned and written
#[derive(clap::Args)]
pub struct AgentImage {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Build(Build),
}

/// Make an ISO for UEFI and BIOS from the distribution's kernel, modules and firmware, and metald-agent
#[derive(clap::Args)]
struct Build {
    /// The ISO to write, for `metald serve --agent-image`
    #[arg(short, long, value_name = "FILE", default_value = "metald-agent.iso")]
    output: PathBuf,
    /// Also write the kernel, the initrd and the kernel's arguments into this folder
    #[arg(long, value_name = "DIR")]
    netboot_dir: Option<PathBuf>,
    /// Where the kernel and firmware packages are installed or unpacked
    #[arg(long, value_name = "DIR", default_value = "/")]
    kernel_root: PathBuf,
    /// As `uname -r` gives it [default: the newest]
    #[arg(long, value_name = "VERSION")]
    kernel_version: Option<String>,
    /// Add a module to those for storage and Ethernet. Repeatable
    #[arg(long = "module", value_name = "NAME", value_delimiter = ',')]
    modules: Vec<String>,
    /// Add to the kernel's command line. Repeatable
    #[arg(long = "kernel-argument", value_name = "ARGUMENT")]
    kernel_arguments: Vec<String>,
    /// Boot through Debian's signed shim and GRUB, as machines with Secure Boot need
    #[arg(long)]
    secure_boot: bool,
    /// The agent's program [default: metald-agent beside metald]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
}

impl AgentImage {
    pub fn run(self) -> Result<()> {
        let Action::Build(flags) = self.action;
        let agent = match flags.agent {
            Some(agent) => agent,
            None => std::env::current_exe().context("cannot find metald's folder")?.with_file_name("metald-agent"),
        };
        let recipe = Recipe {
            agent,
            root: flags.kernel_root,
            kernel_version: flags.kernel_version,
            extra_modules: flags.modules,
            kernel_arguments: flags.kernel_arguments,
            secure_boot: flags.secure_boot,
        };
        let built = build::build(&recipe, &flags.output, flags.netboot_dir.as_deref())?;
        built.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        output::report(format!(
            "wrote {} ({}): Linux {} with {} modules and {} firmware files",
            flags.output.display(),
            byte_size(built.size),
            built.kernel_version,
            built.modules,
            built.firmware_files
        ));
        Ok(())
    }
}
