//! baremetal-operator's metrics, under its names, so that existing dashboards and alerts keep working.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::lifecycle::{Credentials, HostEvent};
use crate::resources::host::{HostStatus, OperationHistory, OperationTimes, State};
use crate::resources::machine::Reset;
use crate::store::Key;

type Labels<const N: usize> = [(&'static str, String); N];
type Durations = Family<Labels<2>, Histogram, fn() -> Histogram>;

const OPERATIONS: [&str; 4] = ["register", "inspect", "provision", "deprovision"];
const SECONDS: [f64; 10] = [1.0, 5.0, 30.0, 90.0, 180.0, 360.0, 720.0, 1440.0, 2880.0, 5760.0];

/// Counts of things that cannot happen to a virtual-media host without Ironic. They exist, and stay at 0.
const NEVER_RAISED: [(&str, &str); 6] = [
    ("delayed__provisioning", "Provisionings that waited for capacity"),
    ("delayed__deprovisioning", "Deprovisionings that waited for capacity"),
    ("host_config_data_error", "Failures to read a config drive's data"),
    ("credentials_unhandled_error", "Secrets that could not be read for an unforeseen reason"),
    ("host_registration_required", "Hosts that the provisioner had forgotten"),
    ("provisioner_not_ready", "Passes that found the provisioner not ready"),
];

pub(super) struct Metrics {
    passes: Family<Labels<2>, Counter>,
    durations: [Durations; 4],
    power_changes: Family<Labels<3>, Counter>,
    state_changes: Family<Labels<2>, Counter>,
    errors: Family<Labels<1>, Counter>,
    credentials_missing: Counter,
    credentials_invalid: Counter,
    credentials_updated: Counter,
    unmanaged: Counter,
    deleted_as_is: Counter,
    pub no_management_access: Counter,
    pub deletion_delayed: Counter,
    pub failed_passes: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone + Default>(
            to: &mut Registry,
            name: &str,
            help: &str,
        ) -> M {
            let metric = M::default();
            to.register(name, help, metric.clone());
            metric
        }
        let to = registry.sub_registry_with_prefix("metal3");
        for (name, help) in NEVER_RAISED {
            add::<Counter>(to, name, help);
        }
        let durations = OPERATIONS.map(|operation| {
            let family = Durations::new_with_constructor(|| Histogram::new(SECONDS));
            let help = format!("How long it took to {operation} a host");
            to.register(format!("operation_{operation}_duration_seconds"), help, family.clone());
            family
        });
        Self {
            durations,
            passes: add(to, "reconcile", "Passes over a host"),
            power_changes: add(to, "operation_power_change", "Power commands sent"),
            state_changes: add(to, "provisioning_state_change", "Moves from one state to another"),
            errors: add(to, "host_error", "Errors set on hosts"),
            credentials_missing: add(to, "credentials_missing", "Hosts found without their Secret"),
            credentials_invalid: add(to, "credentials_invalid", "Hosts found with an empty username or password"),
            credentials_updated: add(to, "credentials_updated", "New versions of a Secret that a host tried"),
            unmanaged: add(to, "host_unmanaged", "Hosts found without BMC details"),
            deleted_as_is: add(to, "delete_without_deprovisioning", "Deletions that gave up deprovisioning"),
            no_management_access: add(to, "credentials_no_management_access", "Failures to get access to a BMC"),
            deletion_delayed: add(to, "delete_delayed_for_detached", "Deletions held by the detached annotation"),
            failed_passes: add(to, "reconcile_error", "Passes that could not use the store"),
        }
    }

    pub fn count_pass(&self, host: &Key) {
        self.passes.get_or_create(&labels_of(host)).inc();
    }

    pub fn count_power_command(&self, host: &Key, reset: Reset) {
        let direction = if matches!(reset, Reset::ForceOff | Reset::GracefulShutdown) { "off" } else { "on" };
        self.power_changes.get_or_create(&power_labels_of(host, direction)).inc();
    }

    pub fn count_change(&self, host: &Key, before: &HostStatus, after: &HostStatus) {
        let (from, to) = (before.provisioning.state, after.provisioning.state);
        if from != to {
            self.state_changes.get_or_create(&[("prev_state", from.to_string()), ("new_state", to.to_string())]).inc();
        }
        if before.tried_credentials.is_some() && before.tried_credentials != after.tried_credentials {
            self.credentials_updated.inc();
        }
        let operations = times_of(before).into_iter().zip(times_of(after)).zip(&self.durations);
        for ((earlier, times), family) in operations.filter(|_| from != to) {
            if let (None, Some(start), Some(end), true) = (earlier.end, times.start, times.end, earlier.start.is_some())
            {
                let seconds = end.timestamp().duration_since(start.timestamp()).as_secs_f64();
                family.get_or_create(&labels_of(host)).observe(seconds);
            }
        }
    }

    pub fn count_event(&self, event: &HostEvent, state: State, credentials: &Credentials) {
        match (event.reason, credentials) {
            ("BMCCredentialError", Credentials::Missing) => self.credentials_missing.inc(),
            ("BMCCredentialError", _) => self.credentials_invalid.inc(),
            ("Discovered", _) => self.unmanaged.inc(),
            ("DeletionStepAbandoned", _) if state == State::Deprovisioning => self.deleted_as_is.inc(),
            (reason, _) if reason.ends_with("Error") => {
                self.errors.get_or_create(&[("error_type", reason.to_owned())]).inc()
            }
            _ => 0,
        };
    }

    pub fn forget(&self, host: &Key) {
        self.passes.remove(&labels_of(host));
        for family in &self.durations {
            family.remove(&labels_of(host));
        }
        for direction in ["on", "off"] {
            self.power_changes.remove(&power_labels_of(host, direction));
        }
    }
}

fn labels_of(host: &Key) -> Labels<2> {
    [("namespace", host.namespace.clone()), ("host", host.name.clone())]
}

fn power_labels_of(host: &Key, direction: &str) -> Labels<3> {
    let [namespace, name] = labels_of(host);
    [namespace, name, ("on_off", direction.to_owned())]
}

/// In the order of [`OPERATIONS`].
fn times_of(status: &HostStatus) -> [OperationTimes; 4] {
    let OperationHistory { register, inspect, provision, deprovision } =
        status.operation_history.clone().unwrap_or_default();
    [register, inspect, provision, deprovision].map(Option::unwrap_or_default)
}
