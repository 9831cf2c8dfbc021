//! Reads an InfraEnv from assisted-service, with the caller's credential.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HeaderName, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use url::Url;

use super::Refusal;
use super::routes::{Credential, IsoType, Order, Product};
use crate::media::client::{Client, Target};
use crate::media::{content, refused, transient};
use crate::resources::fault::Fault;

const MAX_ANSWER_MIB: usize = 16;

pub struct Upstream {
    client: Client,
    url: Url,
}

pub struct InfraEnv {
    pub ignition: Bytes,
    /// Empty if there is none, or the product takes none.
    pub ramdisk: Bytes,
    pub kernel_arguments: Vec<String>,
    pub modified: SystemTime,
}

impl Upstream {
    pub fn new(client: Client, url: Url) -> Self {
        Self { client, url }
    }

    pub async fn read(&self, order: &Order) -> Result<InfraEnv, Refusal> {
        let mut file = "/downloads/files?file_name=discovery.ign".to_owned();
        if let Product::Iso(iso_type) = order.product {
            file += &format!("&discovery_iso_type={}-iso", iso_type.name());
        }
        let (ignition, modified) = self.get(order, &file).await?;
        if ignition.is_empty() || content::is_web_page(&ignition) {
            let why =
                "assisted-service gave a web page or nothing for an Ignition config; check --assisted-service-url";
            return Err(Refusal::failed(refused(why)));
        }
        let ramdisk = match order.product {
            Product::Iso(IsoType::Full | IsoType::Disconnected) => Bytes::new(),
            _ => self.get(order, "/downloads/minimal-initrd").await?.0,
        };
        let kernel_arguments = match order.product {
            Product::Iso(_) => kernel_arguments(&self.get(order, "").await?.0).map_err(Refusal::failed)?,
            _ => Vec::new(),
        };
        Ok(InfraEnv { ignition, ramdisk, kernel_arguments, modified: modified.unwrap_or_else(SystemTime::now) })
    }

    async fn get(&self, order: &Order, resource: &str) -> Result<(Bytes, Option<SystemTime>), Refusal> {
        let unreachable = |fault| Refusal::private(StatusCode::INTERNAL_SERVER_ERROR, fault);
        let root = self.url.as_str().trim_end_matches('/');
        let url = format!("{root}/api/assisted-install/v2/infra-envs/{}{resource}", order.id);
        let mut target = Target::parse("InfraEnv", &url).map_err(unreachable)?;
        let headers = present(&order.credential, &mut target.url)?;
        let answer = self.client.get_directly(&target, headers).await.map_err(unreachable)?;
        match answer.response.status() {
            StatusCode::OK => {}
            StatusCode::NO_CONTENT => return Ok((Bytes::new(), None)),
            status => return Err(relayed(status, order)),
        }
        let modified = answer.response.headers().get(LAST_MODIFIED);
        let modified = modified.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        let body = answer.read(&target, MAX_ANSWER_MIB << 20).await.map_err(unreachable)?;
        let too_large = || unreachable(refused(target.cannot(format!("a part of it has over {MAX_ANSWER_MIB} MiB"))));
        Ok((body.ok_or_else(too_large)?.into_boxed_slice().into(), modified))
    }
}

/// Puts the credential into the URL, or into the headers that are returned.
fn present(credential: &Credential, url: &mut Url) -> Result<HeaderMap, Refusal> {
    let header = match credential {
        Credential::None => None,
        Credential::ApiKey(key) => {
            url.query_pairs_mut().append_pair("api_key", key);
            None
        }
        Credential::ImageToken(token) => {
            let unusable = |_| Refusal::new(StatusCode::BAD_REQUEST, "the image token holds a control character");
            Some((HeaderName::from_static("image-token"), HeaderValue::from_str(token).map_err(unusable)?))
        }
        Credential::Authorization(value) => Some((AUTHORIZATION, value.clone())),
    };
    Ok(header.into_iter().collect())
}

/// The answer's body is left out, since it may repeat the credential.
fn relayed(status: StatusCode, order: &Order) -> Refusal {
    let answered = |remedy: &str| format!("assisted-service answered {status} for InfraEnv {}; {remedy}", order.id);
    let fault = match status.as_u16() {
        401 | 403 => refused(answered("the URL's token may have expired, so copy the InfraEnv's isoDownloadURL again")),
        404 | 410 => refused(answered("check that it still exists")),
        408 | 409 | 429 | 500..=599 => transient(answered("if that lasts, look at its log")),
        400..=499 => refused(answered("look at its log")),
        _ => return Refusal::failed(refused(answered("redirects are not followed, so check --assisted-service-url"))),
    };
    Refusal::private(status, fault)
}

fn kernel_arguments(infra_env: &[u8]) -> Result<Vec<String>, Fault> {
    #[derive(Deserialize)]
    struct Document {
        kernel_arguments: Option<String>,
    }
    #[derive(Deserialize)]
    struct Change {
        operation: String,
        value: String,
    }
    let unreadable = |_| refused("cannot read the InfraEnv's kernel arguments; check --assisted-service-url");
    let document: Document = serde_json::from_slice(infra_env).map_err(unreadable)?;
    let Some(list) = document.kernel_arguments.filter(|list| !list.is_empty()) else { return Ok(Vec::new()) };
    let changes: Option<Vec<Change>> = serde_json::from_str(&list).map_err(unreadable)?;
    let appended = |change: Change| match change.operation.as_str() {
        "append" => Ok(change.value),
        _ => Err(refused("kernel arguments can only be appended; remove the other operations from the InfraEnv")),
    };
    changes.into_iter().flatten().map(appended).collect()
}
