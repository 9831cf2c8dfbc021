//! One owner per machine. The first host to reach a machine keeps it, across restarts too.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::resources::bmc_address::BmcAddress;
use crate::resources::host::BareMetalHost;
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
        Ok(claims)
    }

    /// Fails with a message for the host if another one has the machine.
    pub fn take(&self, key: &Key, host: &BareMetalHost, machine: &Machine) -> Result<(), String> {
        let endpoint = host.spec.bmc_address().parse::<BmcAddress>().ok();
        let wanted = [
            endpoint.map(|address| Claim::System { endpoint: address.to_string(), path: machine.path.clone() }),
            machine.uuid.clone().map(|uuid| Claim::Identity { uuid, serial_number: machine.serial_number.clone() }),
            host.spec.boot_mac_address.parse().ok().map(Claim::BootMac),
        ];
        let wanted: Vec<Claim> = wanted.into_iter().flatten().collect();
        let mut ledger = self.0.lock();
        for claim in &wanted {
            if let Some(Key { namespace, name, .. }) = ledger.owners.get(claim).filter(|owner| *owner != key) {
                let what = match claim {
                    Claim::System { .. } => "this system".to_owned(),
                    Claim::Identity { uuid, .. } => format!("this machine (UUID {uuid}), at another address"),
                    Claim::BootMac(mac) => format!("the machine with boot MAC address {mac}"),
                };
                return Err(format!(
                    "host {namespace}/{name} already manages {what}; correct or delete this host, or detach that one"
                ));
            }
        }
        ledger.release(key);
        ledger.owners.extend(wanted.iter().map(|claim| (claim.clone(), key.clone())));
        ledger.held.insert(key.clone(), wanted);
        Ok(())
    }

    pub fn release(&self, key: &Key) {
        self.0.lock().release(key);
    }

    pub fn is_owner(&self, key: &Key) -> bool {
        self.0.lock().held.contains_key(key)
    }
}

impl Ledger {
    fn release(&mut self, key: &Key) {
        for claim in self.held.remove(key).into_iter().flatten() {
            self.owners.remove(&claim);
        }
    }
}
