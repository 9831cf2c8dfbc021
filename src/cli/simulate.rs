//! `metald simulate`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::output::{Table, note, print};
use crate::files::write_private;
use crate::simulator::ipmi::{IpmiBmc, IpmiOptions};
use crate::simulator::{ImageServer, Options, Quirk, REPORT, SimulatedBmc, Tree};

/// Run simulated machines until Ctrl-C, and print a manifest for them
#[derive(clap::Args)]
pub struct Simulate {
    /// How many machines, each with a BMC of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=10_000))]
    machines: u16,
    /// Run the machine that is recorded in this folder, as by `metald bmc record`
    #[arg(long, value_name = "DIR", conflicts_with = "machines")]
    replay: Option<PathBuf>,
    /// Give the BMCs a defect (repeatable, or separated by commas)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    quirk: Vec<Quirk>,
    /// Describe each quirk, and exit
    #[arg(long, exclusive = true)]
    list_quirks: bool,
    /// Delay each request by this long, such as 200ms or 3s
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    latency: Duration,
    /// Answer this share of requests with a 503 or a dropped connection; with --ipmi, lose this share of packets
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    flaky: u8,
    /// Decides which requests fail
    #[arg(long, value_name = "N", default_value_t = 1, requires = "flaky")]
    seed: u64,
    /// The first BMC's address; the others take the next ports. Port 0 picks free ones
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Serve HTTPS, with a self-signed certificate
    #[arg(long)]
    tls: bool,
    /// Speak IPMI, not Redfish. Such machines can be powered, but boot nothing
    #[arg(long, conflicts_with_all = ["replay", "quirk", "tls"])]
    ipmi: bool,
    /// Write the manifest to this file, once every BMC is up, and not to standard output
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    signed.and_then(|signed| signed.try_into().ok()).ok_or("expected a time such as 200ms or 3s")
}

impl Simulate {
    pub async fn run(self) -> Result<()> {
        if self.list_quirks {
            let rows = Quirk::ALL.iter().map(|quirk| vec![quirk.name().to_owned(), quirk.summary().to_owned()]);
            return print(&Table::default().render(&rows.collect::<Vec<_>>()));
        }
        ensure!(!self.listen.ip().is_unspecified(), "--listen needs one address, since the manifest names it");
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut options = Options { tls: self.tls, ..Options::default() };
        if !self.listen.ip().is_loopback() {
            // Whoever can log in can have a machine fetch a URL.
            options.password = hex::encode(rand::random::<[u8; 10]>());
        }
        let (mut bmcs, mut ipmi_bmcs) = (Vec::new(), Vec::new());
        for number in 0..self.machines {
            match self.ipmi {
                true => ipmi_bmcs.push(self.start_ipmi(number, &options).await?),
                false => bmcs.push(self.start(number, options.clone()).await?),
            }
        }
        let images = ImageServer::start().await?;
        let iso = images.add_iso("SIMULATED");

        let hosts = bmcs.iter().map(|bmc| self.objects(bmc.socket_address(), &bmc.address(0), &options));
        let hosts =
            hosts.chain(ipmi_bmcs.iter().map(|bmc| self.objects(bmc.socket_address(), &bmc.address(), &options)));
        let documents = hosts.flatten().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(&object)?)));
        let manifest = documents.collect::<Result<String>>()?;
        match &self.manifest {
            Some(path) => {
                write_private(path, manifest.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?
            }
            None => print(&manifest)?,
        }
        if let Some(first) = bmcs.first() {
            note(format!("Running until Ctrl-C. An ISO to boot is at {iso}"));
            note(format!("Each BMC tells what its machine did, to the same login, as at {}{REPORT}", first.origin()));
        } else {
            note("Running until Ctrl-C");
        }
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        Ok(())
    }

    /// A BMC's address and its machine's identity. A fixed address keeps its machine across restarts, so that its
    /// host need not be made anew.
    fn place(&self, number: u16) -> Result<(SocketAddr, u64)> {
        if self.listen.port() == 0 {
            return Ok((self.listen, rand::random()));
        }
        let mut address = self.listen;
        address.set_port(address.port().checked_add(number).context("--listen leaves too few ports")?);
        Ok((address, crate::simulator::hash(address)))
    }

    async fn start_ipmi(&self, number: u16, login: &Options) -> Result<IpmiBmc> {
        let (listen, identity) = self.place(number)?;
        let uuid = uuid::Builder::from_random_bytes(u128::from(identity).to_le_bytes()).into_uuid();
        let options = IpmiOptions {
            listen,
            username: login.username.clone(),
            password: login.password.clone(),
            guid: Some(uuid.to_bytes_le()),
            seed: self.seed.wrapping_add(number.into()),
            ..IpmiOptions::default()
        };
        let bmc =
            IpmiBmc::start(options).await.with_context(|| format!("cannot start BMC {} on {listen}", number + 1))?;
        bmc.set_faults(|faults| (faults.delay, faults.loss) = (self.latency, f64::from(self.flaky) / 100.0));
        Ok(bmc)
    }

    async fn start(&self, number: u16, mut options: Options) -> Result<SimulatedBmc> {
        let identity;
        (options.listen, identity) = self.place(number)?;
        let tree = self.replay.as_deref().map_or_else(|| Ok(Tree::standard(identity)), Tree::load)?;
        let address = options.listen;
        let started = SimulatedBmc::replay(options, tree, &self.quirk).await;
        let bmc = started.with_context(|| format!("cannot start BMC {} on {address}", number + 1))?;
        bmc.set_faults(|faults| {
            (faults.latency, faults.flaky_percent) = (self.latency, self.flaky);
            faults.seed = self.seed.wrapping_add(number.into());
        });
        Ok(bmc)
    }

    /// Named for the port, so that several simulators can serve one daemon.
    fn objects(&self, socket: SocketAddr, address: &str, options: &Options) -> [Value; 2] {
        let name = format!("sim-{}", socket.port());
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": format!("{name}-bmc")},
            "stringData": {"username": options.username, "password": options.password},
        });
        let mut bmc = json!({"address": address, "credentialsName": secret["metadata"]["name"]});
        if self.tls {
            bmc["disableCertificateVerification"] = json!(true);
        }
        let host = json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BareMetalHost",
            "metadata": {"name": name},
            "spec": {"online": true, "automatedCleaningMode": "disabled", "bmc": bmc},
        });
        [secret, host]
    }
}
