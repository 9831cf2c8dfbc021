//! One owner per machine. The first host to reach a machine keeps it, across restarts too.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::resources::annotations::{DETACHED, HOLD, PAUSED};
use crate::resources::bmc_address::BmcAddress;
use crate::resources::host::{BareMetalHost, State};
use crate::resources::kind::Kind;
use crate::resources::mac::Mac;
use crate::resources::progress::{HostProgress, Machine};
use crate::store::{Key, Store, StoreError};

/// A machine can be named in several ways: one BMC may have two addresses.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Claim {
    System { endpoint: String, path: String },
    Identity { uuid: String, serial_number: Option<String> },
    BootMac(Mac),
}

#[derive(Default)]
pub(super) struct Claims(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    owners: HashMap<Claim, Key>,
    held: HashMap<Key, Vec<Claim>>,
}

impl Claims {
    pub async fn restore(store: &dyn Store) -> Result<Self, StoreError> {
        let claims = Self::default();
        for record in store.list(Kind::HostProgress, None).await? {
            let key = record.key().sibling(Kind::BareMetalHost);
            if let Ok(record) = record.parse::<HostProgress>()
                && let Some(machine) = &record.spec.machine
                && let Some(Ok(host)) = store.get(&key).await?.map(|host| host.parse::<BareMetalHost>())
                && host.metadata.uid == record.spec.host_uid
            {
                // A host that loses here is told why at its first reading.
                let _ = claims.take(&key, &host, machine);
            }
        }
        for host in store.list(Kind::BareMetalHost, None).await? {
            if let Ok(parsed) = host.parse::<BareMetalHost>()
                && !claims.is_owner(&host.key())
            {
                claims.release_or_reserve(&host.key(), &parsed);
            }
        }
        Ok(claims)
    }

    /// Fails with a message for the host if another one has the machine.
    pub fn take(&self, key: &Key, host: &BareMetalHost, machine: &Machine) -> Result<(), String> {
        let mut wanted = claims_in_spec(host, Some(&machine.path));
        wanted.extend(
            machine.uuid.clone().map(|uuid| Claim::Identity { uuid, serial_number: machine.serial_number.clone() }),
        );
        let whole_bmc = claims_in_spec(host, Some(""));
        let mut ledger = self.0.lock();
        for claim in wanted.iter().chain(&whole_bmc) {
            if let Some(owner) = ledger.owners.get(claim).filter(|owner| *owner != key) {
                tracing::debug!(host = %key, %owner, "another host has this machine");
                return Err(refusal(key, owner, claim));
            }
        }
        ledger.hold(key, wanted);
        Ok(())
    }

    /// For a host whose BMC has not been read. One that is paused or held keeps what its spec names, if that is free.
    pub fn release_or_reserve(&self, key: &Key, host: &BareMetalHost) {
        let has = |annotation| host.metadata.annotation(annotation).is_some();
        let mut ledger = self.0.lock();
        ledger.release(key);
        if (has(PAUSED) || has(HOLD)) && !has(DETACHED) {
            let mut free = claims_in_spec(host, None);
            free.retain(|claim| !ledger.owners.contains_key(claim));
            ledger.hold(key, free);
        }
    }

    /// For a host that this daemon does not drive. Once registered it keeps what its spec names, if that is free.
    pub fn reserve_for_another(&self, key: &Key, host: &BareMetalHost) {
        let has_no_machine = host.metadata.annotation(DETACHED).is_some()
            || matches!(
                host.status.provisioning.state,
                State::New | State::Unmanaged | State::Registering | State::Deleting
            );
        let mut ledger = self.0.lock();
        ledger.release(key);
        if !has_no_machine {
            let mut free = claims_in_spec(host, None);
            free.retain(|claim| !ledger.owners.contains_key(claim));
            ledger.hold(key, free);
        }
    }

    pub fn release(&self, key: &Key) {
        self.0.lock().release(key);
    }

    /// In words, which are the same in every shard.
    pub fn held_by(&self, key: &Key) -> Vec<String> {
        let in_words = |claim: &Claim| match claim {
            Claim::System { endpoint, path } => format!("system {endpoint}{path}"),
            Claim::Identity { uuid, serial_number } => {
                format!("the machine with UUID {uuid} and serial number {:?}", serial_number.as_deref().unwrap_or(""))
            }
            Claim::BootMac(mac) => format!("the machine with boot MAC address {mac}"),
        };
        self.0.lock().held.get(key).into_iter().flatten().map(in_words).collect()
    }

    pub fn is_owner(&self, key: &Key) -> bool {
        self.0.lock().held.contains_key(key)
    }
}

/// Without a `path`, the address's own is used. An empty one stands for whichever system the BMC has.
fn claims_in_spec(host: &BareMetalHost, path: Option<&str>) -> Vec<Claim> {
    let system = host.spec.bmc_address().parse::<BmcAddress>().ok().map(|address| Claim::System {
        path: path.or(address.system.as_deref()).unwrap_or_default().to_lowercase(),
        endpoint: address.to_string(),
    });
    system.into_iter().chain(host.spec.boot_mac_address.parse().ok().map(Claim::BootMac)).collect()
}

fn refusal(host: &Key, owner: &Key, claim: &Claim) -> String {
    let what = match claim {
        Claim::System { .. } => "this system".to_owned(),
        Claim::Identity { uuid, .. } => format!("this machine (UUID {uuid}), at another address"),
        Claim::BootMac(mac) => format!("the machine with boot MAC address {mac}"),
    };
    // This host's readers may have no access to the other namespace.
    let who = match owner.namespace == host.namespace {
        true => format!("host {}/{}", owner.namespace, owner.name),
        false => "a host in another namespace".to_owned(),
    };
    format!("{who} already manages {what}; correct or delete this host, or detach that one")
}

impl Ledger {
    fn hold(&mut self, key: &Key, claims: Vec<Claim>) {
        self.release(key);
        self.owners.extend(claims.iter().map(|claim| (claim.clone(), key.clone())));
        self.held.insert(key.clone(), claims);
    }

    fn release(&mut self, key: &Key) {
        for claim in self.held.remove(key).into_iter().flatten() {
            self.owners.remove(&claim);
        }
    }
}
