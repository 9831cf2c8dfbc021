//! A daemon with one host, whose BMC is an identity with quirks.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::identities::Identity;
use crate::lab::{Lab, booting, condition, secret, state, text};
use crate::naive::Naive;
use crate::support::simulator::{Boot, ImageServer, Options, Quirk, SimulatedBmc, Write};
use crate::support::{Daemon, SECRETS, eventually};

pub const HOST: &str = "a";

pub struct Rig {
    lab: Lab,
    pub identity: Identity,
    quirks: Vec<Quirk>,
    profiles_are_off: bool,
}

impl Deref for Rig {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// Runs a test with the BMC's own profile, and with profiles off.
pub async fn both_ways(identity: Identity, quirks: &[Quirk], test: impl AsyncFn(&Rig)) {
    let run =
        async |profiles_are_off| test(&Rig { profiles_are_off, ..Rig::start(identity.clone(), quirks).await }).await;
    tokio::join!(run(false), run(true));
}

pub fn iso(label: &str) -> Boot {
    Boot::Iso { label: label.into() }
}

impl Rig {
    pub async fn start(identity: Identity, quirks: &[Quirk]) -> Self {
        let bmc = SimulatedBmc::replay(Options::default(), identity.tree.clone(), quirks).await.unwrap();
        let lab = Lab { daemon: Daemon::start().await, bmc, images: ImageServer::start().await.unwrap() };
        lab.api().create(SECRETS, &secret("login", json!({"username": "admin", "password": lab.bmc.password()}))).await;
        Self { lab, identity, quirks: quirks.to_vec(), profiles_are_off: false }
    }

    /// A naive client, with a new BMC of the same kind.
    pub async fn twin(&self) -> Naive {
        Naive::start(&self.identity, &self.quirks).await
    }

    /// Adds a host that is off and has no image, changed by a merge patch.
    pub async fn add_named(&self, name: &str, patch: Value) {
        let mut host = json!({"spec": {"bootMACAddress": null}});
        if self.profiles_are_off {
            host["metadata"] = json!({"annotations": {"metald.io/bmc-profile": "generic"}});
        }
        json_patch::merge(&mut host, &patch);
        if patch["spec"]["bootMACAddress"].is_null() {
            host["spec"]["bootMACAddress"] = Value::Null;
        }
        self.lab.add(name, 0, host).await;
    }

    /// Adds the host, with the ISO `FIRST`.
    pub async fn ask_for_iso(&self, patch: Value) {
        let mut host = booting(&self.images.add_iso("FIRST"));
        json_patch::merge(&mut host, &patch);
        self.add_named(HOST, host).await;
    }

    pub async fn provision(&self) -> Value {
        self.provision_with(json!({})).await
    }

    pub async fn provision_with(&self, patch: Value) -> Value {
        self.ask_for_iso(patch).await;
        self.expect_boots(&[iso("FIRST")]).await
    }

    /// After [`Self::provision`].
    pub async fn change_image(&self) {
        self.patch(HOST, booting(&self.images.add_iso("SECOND"))).await;
        self.expect_boots(&[iso("FIRST"), iso("SECOND")]).await;
    }

    /// After [`Self::provision`].
    pub async fn reboot_into(&self, boot: Boot) {
        self.annotate(HOST, "reboot.metal3.io", "").await;
        self.expect_boots(&[iso("FIRST"), boot]).await;
    }

    /// Waits until the machine has booted exactly so, and the host is provisioned with no error on the way.
    pub async fn expect_boots(&self, boots: &[Boot]) -> Value {
        let host = eventually("the boots", async || {
            let (host, seen) = (self.host(HOST).await, self.bmc.machine(0).boots);
            assert_eq!(text(&host["status"]["errorMessage"]), "");
            assert!(boots.starts_with(&seen), "the machine booted {seen:?}");
            let is_done =
                seen == boots && state(&host) == "provisioned" && condition(&host, "Waiting")["status"] == "False";
            if is_done { Ok(host) } else { Err(condition(&host, "Waiting").to_string()) }
        })
        .await;
        let profile = if self.profiles_are_off { "generic" } else { self.identity.profile };
        let shown = text(&condition(&host, "BmcProfile")["message"]);
        let name = shown.strip_prefix("profile ").and_then(|rest| rest.split([' ', ',', ':', ';']).next());
        assert_eq!(name, Some(profile), "{shown}");
        host
    }

    /// Waits until the host's error, or its reason for retrying, has these words in any case, and returns it.
    pub async fn complaint(&self, words: &str) -> String {
        eventually(words, async || {
            let host = self.host(HOST).await;
            let (error, waiting) = (text(&host["status"]["errorMessage"]), condition(&host, "Waiting"));
            let said = if error.is_empty() { text(&waiting["message"]) } else { error };
            let is_found = said.to_lowercase().contains(&words.to_lowercase());
            assert!(is_found || (error.is_empty() && waiting["reason"] != "Settled"), "no {words:?} in {said:?}");
            if is_found { Ok(said.to_owned()) } else { Err(said.to_owned()) }
        })
        .await
    }

    pub fn assert_met(&self, quirk: Quirk) {
        assert!(self.bmc.times_shown(quirk) > 0, "metald never met {quirk:?}");
    }

    pub fn assert_booted_from(&self, slot: &str) {
        assert_eq!(self.bmc.boot_slot(), Some(self.identity.slot(slot)));
    }

    pub fn writes_to(&self, ending: &str) -> Vec<Write> {
        self.bmc.machine_writes().into_iter().filter(|write| write.path.ends_with(ending)).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the BMC's writes:");
            for Write { method, path, body, status } in self.bmc.machine_writes() {
                eprintln!("  {status} {method} {path} {body}");
            }
        }
    }
}
