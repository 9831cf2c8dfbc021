//! `metald serve`

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::daemon::{Daemon, LogLevel, Settings};

/// Run the daemon
#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file with settings, named like these flags
    #[arg(long, env = "METALD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let settings = match &self.config {
            Some(file) => self.settings.or_file(file)?,
            None => self.settings,
        };
        let settings = settings.or_image_service_variables(|name| std::env::var(name).ok())?;
        start_logging(settings.log_level.unwrap_or(LogLevel::Info));
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

        let mut daemon = Daemon::start(settings).await?;
        tell_systemd(NotifyState::Ready);
        let result = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            error = daemon.failure() => Err(error),
        };
        tracing::info!("stopping");
        tell_systemd(NotifyState::Stopping);
        daemon.stop().await;
        result
    }
}

fn start_logging(level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Other crates' debug lines can hold URLs and headers, which are secrets here.
    let filter = Targets::new().with_target("metald", level).with_default(Level::ERROR);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal()).with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot reach systemd");
    }
}
