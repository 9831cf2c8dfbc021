//! What runs one shard: its pods, and the Service at which its BMCs read images.

use serde_json::{Value, json};
use url::Url;

use super::{Install, NAME, NAME_LABEL, object, webhook};

pub const MEDIA_URL_VARIABLE: &str = "METALD_MEDIA_URL";
const SHARD_LABEL: &str = "app.kubernetes.io/instance";
const DATA_DIR: &str = "/var/lib/metald";
const API_PORT: u16 = 7443;
const MEDIA_PORT: u16 = 7180;
const MEDIA_TLS_PORT: u16 = 7181;
const AGENT_PORT: u16 = 7182;

pub struct Shard {
    pub name: String,
    pub selector: Option<String>,
    pub image: String,
    /// Without one, the pods wait for it to appear in their ConfigMap.
    pub media_url: Option<Url>,
    pub host_url: Option<Url>,
    /// A path in the container image.
    pub agent_image: Option<String>,
}

impl Shard {
    /// Of its Deployment, and of the ConfigMap in which users keep further settings.
    pub fn object_name(&self) -> String {
        format!("{NAME}-{}", self.name)
    }

    fn labels(&self) -> Value {
        json!({NAME_LABEL: NAME, SHARD_LABEL: self.name})
    }
}

pub(super) fn objects(install: &Install, shard: &Shard) -> [Value; 3] {
    let (name, labels) = (shard.object_name(), shard.labels());
    let make = |api_version, kind, name: &str, spec: Value| {
        object(api_version, kind, name, Some(&install.namespace), json!({"metadata": {"labels": labels}, "spec": spec}))
    };
    let deployment = json!({
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": labels}, "spec": pod(install, shard)},
    });
    let budget =
        json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    let mut ports = media_ports(shard.media_url.as_ref());
    ports.extend(
        shard.agent_image.as_ref().map(|_| json!({"name": "agent", "port": AGENT_PORT, "targetPort": "agent"})),
    );
    let media = json!({"type": "LoadBalancer", "selector": labels, "ports": ports});
    [
        make("apps/v1", "Deployment", &name, deployment),
        make("policy/v1", "PodDisruptionBudget", &name, budget),
        make("v1", "Service", &format!("{name}-media"), media),
    ]
}

fn pod(install: &Install, shard: &Shard) -> Value {
    let spread = json!({
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": shard.labels()},
    });
    json!({
        "serviceAccountName": NAME,
        // Our Services' variables would start with METALD_, like settings.
        "enableServiceLinks": false,
        // The user is the image's, or the one that OpenShift assigns.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 40,
        "topologySpreadConstraints": [spread],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "containers": [container(install, shard)],
    })
}

fn container(install: &Install, shard: &Shard) -> Value {
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "api", "scheme": "HTTPS"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": period, "failureThreshold": failures})
    };
    let ports = [("api", API_PORT), ("media", MEDIA_PORT), ("media-tls", MEDIA_TLS_PORT)];
    let ports = ports.into_iter().chain(shard.agent_image.as_ref().map(|_| ("agent", AGENT_PORT)));
    let mut container = json!({
        "name": NAME,
        "image": shard.image,
        "args": arguments(install, shard),
        "envFrom": [{"configMapRef": {"name": shard.object_name(), "optional": true}}],
        "ports": ports.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"})).collect::<Value>(),
        "startupProbe": probe("/healthz", 2, 150),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 3, 2),
        // Services go on sending requests for a moment after a pod is told to stop.
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": DATA_DIR}],
    });
    if shard.media_url.is_none() {
        let source = json!({"configMapKeyRef": {"name": shard.object_name(), "key": MEDIA_URL_VARIABLE}});
        container["env"] = json!([{"name": MEDIA_URL_VARIABLE, "valueFrom": source}]);
    }
    container
}

fn arguments(install: &Install, shard: &Shard) -> Vec<String> {
    let webhook_host = match install.webhook_url.as_ref().and_then(Url::host_str) {
        Some(host) => host.trim_matches(['[', ']']).to_owned(),
        None => webhook::service_host(install),
    };
    let mut flags = vec![
        ("data-dir", DATA_DIR),
        ("own-namespace", &install.namespace),
        ("shard", &shard.name),
        ("webhook-name", NAME),
        ("api-name", &webhook_host),
    ];
    flags.extend(install.watched.iter().map(|namespace| ("watch-namespace", namespace.as_str())));
    flags.extend(shard.selector.as_deref().map(|selector| ("selector", selector)));
    flags.extend(shard.media_url.as_ref().map(|url| ("media-url", url.as_str())));
    flags.extend(shard.host_url.as_ref().map(|url| ("host-url", url.as_str())));
    flags.extend(shard.agent_image.as_deref().map(|path| ("agent-image", path)));
    // The kubelet would replace `$(NAME)` with a variable's value.
    let flags = flags.into_iter().map(|(flag, value)| format!("--{flag}={}", value.replace('$', "$$")));
    ["serve".to_owned(), "--in-cluster".to_owned()].into_iter().chain(flags).collect()
}

/// The ports that the daemon puts in image URLs.
fn media_ports(url: Option<&Url>) -> Vec<Value> {
    let port = |name, number: u16| json!({"name": name, "port": number, "targetPort": name});
    match url.and_then(|url| Some((url.scheme(), url.port_or_known_default()?))) {
        Some(("https", number)) => vec![port("media-tls", number)],
        Some((_, MEDIA_TLS_PORT)) => vec![port("media", MEDIA_TLS_PORT)],
        plain => vec![port("media", plain.map_or(MEDIA_PORT, |(_, number)| number)), port("media-tls", MEDIA_TLS_PORT)],
    }
}
