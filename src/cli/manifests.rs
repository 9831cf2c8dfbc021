//! `metald manifests`

use anyhow::Result;
use url::Url;

use super::output::{note, print};
use crate::api::SYSTEM_NAMESPACE;
use crate::daemon::MediaUrl;
use crate::install::{Install, MEDIA_URL_VARIABLE, Shard};
use crate::resources::labels::LabelSelector;
use crate::resources::validation::names::dns_label;
use crate::webhook;

const DEFAULT_IMAGE: &str = concat!("metald:", env!("CARGO_PKG_VERSION"));
/// Leaves room for the rest of a Service's name.
const MAX_SHARD_NAME: usize = 50;

/// Print the YAML that installs metald in a Kubernetes cluster
#[derive(clap::Args)]
pub struct Manifests {
    /// The daemon's own namespace
    #[arg(long, short, value_name = "NS", default_value = SYSTEM_NAMESPACE, value_parser = parse_namespace)]
    namespace: String,
    /// Manage hosts only in this namespace. Repeatable [default: all]
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = parse_namespace)]
    watch_namespace: Vec<String>,
    /// The container image
    #[arg(long, default_value = DEFAULT_IMAGE, value_parser = parse_image)]
    image: String,
    /// How BMCs reach the shard's media Service [default: from the ConfigMap metald-SHARD]
    #[arg(long, value_name = "URL")]
    media_url: Option<MediaUrl>,
    /// How booted machines reach that Service, where that differs
    #[arg(long, value_name = "URL")]
    host_url: Option<MediaUrl>,
    /// Where the agent image is in the container image. With it, hosts have their disks erased
    #[arg(long, value_name = "PATH", value_parser = parse_container_path)]
    agent_image: Option<String>,
    /// Names this Deployment, so that several can share the hosts
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = parse_shard)]
    shard: String,
    /// The labels of the shard's hosts, such as site=east [default: every host]
    #[arg(long, value_name = "LABELS", value_parser = parse_selector)]
    selector: Option<String>,
    /// Leave out the Deployment and Services, for a daemon that runs beside the cluster
    #[arg(long, conflicts_with_all = ["image", "media_url", "host_url", "agent_image"])]
    rbac_and_crds_only: bool,
    /// Where the API server reaches such a daemon's --api-listen, to use it as the webhook
    #[arg(long, value_name = "URL", value_parser = parse_webhook_url)]
    webhook_url: Option<Url>,
}

impl Manifests {
    pub fn run(self) -> Result<()> {
        let media_url = self.media_url.map(|url| url.0);
        let shard = Shard {
            name: self.shard,
            selector: self.selector,
            image: self.image,
            media_url,
            host_url: self.host_url.map(|url| url.0),
            agent_image: self.agent_image,
        };
        let install = Install {
            namespace: self.namespace,
            watched: self.watch_namespace.into_iter().collect(),
            shard: (!self.rbac_and_crds_only).then_some(shard),
            webhook_url: self.webhook_url,
        };
        if let Some(shard) = install.shard.as_ref().filter(|shard| shard.media_url.is_none()) {
            let (namespace, name) = (&install.namespace, shard.object_name());
            note(format_args!(
                "note: without --media-url, the pods wait until they are told how BMCs reach Service {name}-media:\n  \
                 kubectl -n {namespace} create configmap {name} --from-literal={MEDIA_URL_VARIABLE}=http://ADDRESS:7180"
            ));
        }
        let documents =
            install.objects().into_iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(&object)?)));
        print(&documents.collect::<Result<String>>()?)
    }
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    dns_label(text).map(|()| text.to_owned())
}

fn parse_shard(text: &str) -> Result<String, String> {
    if text.len() > MAX_SHARD_NAME {
        return Err(format!("must be at most {MAX_SHARD_NAME} characters"));
    }
    Ok(parse_namespace(text)?)
}

fn parse_image(text: &str) -> Result<String, &'static str> {
    let is_usable = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    is_usable.then(|| text.to_owned()).ok_or("expected an image reference, such as REGISTRY/metald:TAG")
}

fn parse_container_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/')
        .then(|| text.to_owned())
        .ok_or("expected an absolute path in the container, such as /agent.iso")
}

fn parse_selector(text: &str) -> Result<String, String> {
    text.parse::<LabelSelector>().map(|_| text.to_owned())
}

fn parse_webhook_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        url.scheme() == "https" && url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@')
    };
    let url = Url::parse(text).ok().filter(is_plain);
    let mut url = url.ok_or("expected an https URL without a login or query, such as https://192.0.2.5:7443")?;
    if url.path() == "/" {
        url.set_path(webhook::PATH);
    }
    Ok(url)
}
