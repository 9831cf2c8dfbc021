//! `metald bmc check`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Login, visit};
use crate::bmc::check::{Finding, Found, Verdict};
use crate::bmc::profiles::Profiles;
use crate::bmc::{Access, Trust};
use crate::cli::output::{note, print};
use crate::resources::annotations::{BMC_CA_SECRET, BMC_FINGERPRINT, BMC_PROFILE};
use crate::resources::bmc_address::Driver;
use crate::resources::bmc_trust::CA_KEY;
use crate::resources::machine::{FirmwareMode, Power};
use crate::resources::validation::names::dns_label;

const MAX_NAME_CHARS: usize = 63;
const TOPIC_WIDTH: usize = 15;

/// Say whether metald can work with a BMC, and print a manifest for its machine. It changes nothing
///
/// The report goes to standard error, and the manifest to standard output. The exit code is 1 if a check failed.
#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    login: Login,
    /// Use this profile, in place of the one that fits what the BMC reports
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// A folder of BMC profiles, as for `metald serve`
    #[arg(long, env = "METALD_BMC_PROFILES", value_name = "DIR")]
    bmc_profiles: Option<PathBuf>,
    /// The host's name in the manifest [default: made from the address]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Put the Secret, with the password, in the manifest
    #[arg(long)]
    with_password: bool,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let profiles = Profiles::load(self.bmc_profiles.as_deref())?;
        let profile = self.profile.as_ref().map(|name| {
            let known = profiles.named(name).map(|profile| profile.name.clone());
            known.with_context(|| format!("there is no profile {name:?}; use one of {}", profiles.names().join(", ")))
        });
        let access = Access { profile: profile.transpose()?, ..self.login.access()? };
        let guard = self.login.guard();
        if !access.address.driver.is_redfish() && !self.login.spelling().contains("://") {
            note("An address without a scheme means IPMI. For Redfish, put https:// before it.");
        }

        let mut failed = Vec::new();
        let mut tell = |finding: Finding| {
            note(line(&finding));
            failed.extend((finding.verdict == Verdict::Bad).then_some(finding.topic));
        };
        let found =
            visit(&self.login, &access, profiles, async |bmc| bmc.check(&access, &guard, &mut tell).await).await;
        match found? {
            Some(found) => print(&self.manifest(&access, &found)?)?,
            None => note("The later checks depend on that one."),
        }
        ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
        Ok(())
    }

    fn manifest(&self, access: &Access, found: &Found) -> Result<String> {
        let name = self.name.clone().unwrap_or_else(|| name_for(access, found));
        let (login_name, ca_name) = (format!("{name}-bmc"), format!("{name}-bmc-ca"));
        let secret = |name: &str, values: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
        let spelling = self.login.spelling();
        let address = match (&found.system_path, spelling.split_once("://")) {
            (Some(path), Some((scheme, _))) => format!("{scheme}://{}{path}", access.address),
            _ => spelling,
        };
        let online = !matches!(found.power, Power::Off | Power::PoweringOff);
        let mut host = json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BareMetalHost",
            "metadata": {"name": name},
            "spec": {"online": online, "bmc": {"address": address, "credentialsName": login_name}},
        });
        match &access.trust {
            Trust::Usual => {}
            Trust::Ca(_) => host["metadata"]["annotations"][BMC_CA_SECRET] = json!(ca_name),
            Trust::Pinned(pin) => host["metadata"]["annotations"][BMC_FINGERPRINT] = json!(pin.to_string()),
            Trust::Unchecked => host["spec"]["bmc"]["disableCertificateVerification"] = json!(true),
        }
        if let Some(profile) = &access.profile {
            host["metadata"]["annotations"][BMC_PROFILE] = json!(profile);
        }
        if found.firmware_mode == Some(FirmwareMode::Legacy) {
            host["spec"]["bootMode"] = json!("legacy");
        }

        let mut text =
            "# online is the machine's present state. To boot an ISO, set it to true and add spec.image.\n".to_owned();
        if access.address.driver == Driver::Libvirt {
            text += "# A libvirt address also needs spec.bootMACAddress.\n";
        }
        let login = json!({"username": access.username, "password": access.password.expose_secret()});
        let login = self.with_password.then(|| secret(&login_name, login));
        if login.is_none() {
            text +=
                &format!("# Create Secret {login_name} with the keys username and password, or use --with-password.\n");
        }
        let ca = self.login.ca_pem()?.map(|pem| secret(&ca_name, json!({CA_KEY: certificates_in(&pem)})));
        for object in login.into_iter().chain(ca).chain([host]) {
            text += &format!("---\n{}", serde_saphyr::to_string(&object)?);
        }
        Ok(text)
    }
}

/// A CA's file may hold its private key too.
fn certificates_in(pem: &str) -> String {
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = pem.match_indices("-----BEGIN CERTIFICATE-----").filter_map(|(at, _)| pem[at..].split_once(END));
    blocks.map(|(block, _)| format!("{}{END}\n", block.replace("\r\n", "\n").replace('\r', "\n"))).collect()
}

fn line(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Good => "ok",
        Verdict::Doubtful => "warn",
        Verdict::Bad => "FAIL",
    };
    let remedy = if finding.remedy.is_empty() { String::new() } else { format!("\nremedy: {}", finding.remedy) };
    let head = format!("{verdict:6}{:TOPIC_WIDTH$}", finding.topic);
    let indent = format!("\n{}", " ".repeat(head.len()));
    head + &format!("{}{remedy}", finding.seen).replace('\n', &indent)
}

/// Differs for each system, so that two manifests never name the same host.
fn name_for(access: &Access, found: &Found) -> String {
    let bmc = &access.address;
    let port = if [443, 623].contains(&bmc.port) { String::new() } else { bmc.port.to_string() };
    let system = found.system_path.as_deref().and_then(|path| path.trim_end_matches('/').rsplit('/').next());
    let words = format!("host {} {port} {}", bmc.host, system.unwrap_or_default()).to_ascii_lowercase();
    let words: Vec<_> = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("-");
    if name.len() <= MAX_NAME_CHARS {
        return name;
    }
    let digest = hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(&name)[..4]);
    format!("{}{digest}", &name[..MAX_NAME_CHARS - digest.len()])
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    dns_label(name).map(|()| name.to_owned())
}
