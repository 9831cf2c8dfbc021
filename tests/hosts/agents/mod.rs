//! The daemon with the real agent, run as a process on a made-up machine. The tests play the firmware that starts it.

mod interruptions;
mod provisioning;
mod refusals;

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::lab::*;
use crate::support::simulator::sysfs::{Bus, Sysfs};
use crate::support::simulator::{Options, Power, agent_image};
use crate::support::{PATIENCE, eventually};

const MIB: usize = 1 << 20;
const AGENT: &str = "METALD_AGENT";
const OLD_DATA: [u8; 4096] = [0xa5; 4096];
const DISKS: [(&str, &str, Bus); 3] =
    [("sda", "FIRST", Bus::Raid), ("sdb", "SECOND", Bus::Raid), ("sdc", "SHARED", Bus::FibreChannel)];

/// Two machines. Each has the three disks, with old data at their starts.
struct Site {
    lab: Lab,
    folder: TempDir,
}

impl Site {
    async fn start(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let image = folder.path().join("agent.iso");
        fs::write(&image, agent_image::tiny().build()).unwrap();
        // A loopback address of its own, so that the port is the same after a restart.
        let [a, b, c] = [(); 3].map(|()| rand::random_range(2..255));
        let own = [format!("--agent-image={}", image.display()), format!("--agent-listen=127.{a}.{b}.{c}:7182")];
        let flags = [&own.each_ref().map(String::as_str), flags].concat();
        let site = Self { lab: Lab::with(Options { systems: 2, ..Options::default() }, &flags).await, folder };
        for system in 0..2 {
            let machine = site.lab.bmc.machine(system);
            let mut tree = Sysfs::new(&site.root(system), &machine.uuid, &machine.serial);
            tree.nic(&machine.macs[0]);
            for (name, serial, bus) in DISKS {
                let path = tree.disk(name, 128 << 20, serial, bus);
                File::options().write(true).open(path).unwrap().write_all_at(&OLD_DATA, 0).unwrap();
            }
        }
        site
    }

    fn root(&self, system: usize) -> PathBuf {
        self.folder.path().join(format!("machine-{system}"))
    }

    /// Waits for the first machine's boot of the agent with this number, and returns the settings in its ISO.
    async fn settings_of_boot(&self, number: usize) -> PathBuf {
        self.lab.booted(0, &vec![AGENT; number]).await;
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let iso = client.get(self.lab.bmc.machine(0).cd.unwrap()).send().await.unwrap().bytes().await.unwrap();
        let file = self.folder.path().join(format!("settings-{number}"));
        fs::write(&file, agent_image::settings_in_iso(&iso).unwrap()).unwrap();
        file
    }

    /// Each run is a boot of its own.
    fn run_agent(&self, system: usize, settings: &Path) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_metald-agent"));
        command.env_clear().kill_on_drop(true).stderr(Stdio::piped());
        command.arg("lab").arg("--root").arg(self.root(system)).arg("--settings").arg(settings).spawn().unwrap()
    }

    async fn boot(&self, number: usize) -> Child {
        self.run_agent(0, &self.settings_of_boot(number).await)
    }

    fn read(&self, disk: &str, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        File::open(self.root(0).join("dev").join(disk)).unwrap().read_exact_at(&mut bytes, offset as u64).unwrap();
        bytes
    }

    fn disks_with_old_data(&self) -> Vec<&str> {
        DISKS.iter().map(|(name, ..)| *name).filter(|name| self.read(name, 0, OLD_DATA.len()) == OLD_DATA).collect()
    }

    /// The partition table differs, by the config drive.
    fn holds(&self, disk: &str, image: &[u8]) -> bool {
        self.read(disk, 0, 462) == image[..462] && self.read(disk, 510, image.len() - 510) == image[510..]
    }

    fn config_file(&self, disk: &str, name: &str) -> String {
        let start = u32::from_le_bytes(self.read(disk, 470, 4).try_into().unwrap()) as usize * 512;
        let partition = Cursor::new(self.read(disk, start, (128 * MIB) - start));
        let drive = fatfs::FileSystem::new(partition, fatfs::FsOptions::new()).unwrap();
        let mut text = String::new();
        drive.root_dir().open_file(&format!("openstack/latest/{name}")).unwrap().read_to_string(&mut text).unwrap();
        text
    }

    async fn messages(&self, reason: &str) -> Vec<String> {
        let events = self.lab.events("a").await.into_iter().filter(|event| event["reason"] == reason);
        events.map(|event| text(&event["message"]).to_owned()).collect()
    }

    async fn await_power(&self, power: Power) {
        eventually("the power change", async || {
            (self.lab.bmc.machine(0).power == power).then_some(()).ok_or(String::new())
        })
        .await;
    }
}

/// 8 MiB, with an MBR and one partition.
fn disk_image() -> Vec<u8> {
    let mut image: Vec<u8> = (0..8 * MIB).map(|at| (at % 251) as u8).collect();
    image[440..512].fill(0);
    image[446..462]
        .copy_from_slice(&[[0x80, 0, 0, 0], [0x83, 0, 0, 0], 2048_u32.to_le_bytes(), 14336_u32.to_le_bytes()].concat());
    image[510..512].copy_from_slice(&[0x55, 0xaa]);
    image
}

fn writing(url: &str, image: &[u8]) -> Value {
    let image = json!({"url": url, "format": "raw", "checksum": hex::encode(Sha256::digest(image))});
    json!({"spec": {"online": true, "image": image, "rootDeviceHints": {"serialNumber": "SECOND"}}})
}

fn merged(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

/// What the agent said before it gave up.
async fn last_words(agent: Child) -> String {
    let output = tokio::time::timeout(PATIENCE, agent.wait_with_output()).await.unwrap().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}
