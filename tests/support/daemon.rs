//! Runs `metald serve` on loopback, in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Api, eventually};

const READY_LINE: &str = "metald is ready";

/// The binary, with none of the caller's settings.
pub fn metald() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_metald"));
    command.env_clear().kill_on_drop(true);
    command
}

/// Killed when dropped.
pub struct Daemon {
    pub api: Api,
    pub flags: Vec<String>,
    media_address: String,
    child: Child,
    folder: TempDir,
}

impl Daemon {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let flags: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        // A loopback address of its own, so that nothing takes the port during a restart.
        let address =
            format!("127.{}.{}.{}:0", rand::random_range(2..255), rand::random::<u8>(), rand::random_range(1..255));
        let (child, api, media_address) = launch(&folder, &flags, &address).await;
        Self { api, flags, media_address, child, folder }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.data_dir().join("admin.kubeconfig")
    }

    /// Since the last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
        self.child.wait().await.unwrap()
    }

    /// After [`Self::kill`] or [`Self::terminate`]. The media address stays; the API's changes.
    pub async fn start_again(&mut self) {
        (self.child, self.api, _) = launch(&self.folder, &self.flags, &self.media_address).await;
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}

async fn launch(folder: &TempDir, flags: &[String], media_address: &str) -> (Child, Api, String) {
    let (data_dir, log) = (folder.path().join("data"), folder.path().join("log"));
    let mut child = metald()
        .env("METALD_API_LISTEN", "127.0.0.1:0")
        .args(["serve", "--allow-network", "127.0.0.0/8"])
        .args(["--media-listen", media_address, "--media-tls-listen", "127.0.0.1:0", "--data-dir"])
        .arg(&data_dir)
        .args(flags)
        .stderr(File::create(&log).unwrap())
        .spawn()
        .unwrap();
    let bound = eventually("the daemon start", async || {
        let log = fs::read_to_string(&log).unwrap();
        assert!(child.try_wait().unwrap().is_none(), "the daemon ended: {log}");
        let line = log.split_inclusive('\n').find(|line| line.contains(READY_LINE) && line.ends_with('\n'));
        let address = line.and_then(|line| line.split(' ').find_map(|field| field.strip_prefix("media=")));
        address.map(str::to_owned).ok_or(log.clone())
    })
    .await;
    (child, Api::from_kubeconfig(&data_dir.join("admin.kubeconfig")), bound)
}
