//! Follows objects across expired watches and restarts of the server.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use reqwest::StatusCode;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::{Client, Query, REQUEST_TIMEOUT, Refusal};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Asking the server to end each watch lets us notice a connection that died in silence.
const WATCH_LENGTH: Duration = Duration::from_secs(300);
const MAX_EVENT_BYTES: u64 = 16 << 20;

pub enum Change {
    /// Everything that there is now. It comes first, and again after a gap.
    Listed(Vec<Value>),
    Put(Value),
    Deleted(Value),
    /// The server stopped answering, and why. The watch keeps trying.
    Interrupted(String),
}

pub struct Watch {
    client: Client,
    query: Query,
    /// Where to resume. Without it, the next step is a list.
    version: Option<String>,
    events: Option<Box<dyn AsyncBufRead + Send + Unpin>>,
    must_pause: bool,
}

impl Watch {
    pub(super) fn new(client: Client, query: Query) -> Self {
        Self { client, query, version: None, events: None, must_pause: false }
    }

    /// Fails only when the server refuses the request for good.
    pub async fn next(&mut self) -> Result<Change> {
        loop {
            let error = match self.advance().await {
                Ok(Some(change)) => return Ok(change),
                Ok(None) => continue,
                Err(error) => error,
            };
            (self.version, self.events, self.must_pause) = (None, None, true);
            match error.downcast_ref::<Refusal>().map(|refusal| refusal.code) {
                Some(StatusCode::GONE) => {}
                Some(code) if code.is_client_error() && code != StatusCode::TOO_MANY_REQUESTS => return Err(error),
                _ => return Ok(Change::Interrupted(error.to_string())),
            }
        }
    }

    async fn advance(&mut self) -> Result<Option<Change>> {
        if std::mem::take(&mut self.must_pause) {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let Some(version) = &self.version else {
            let listing = self.client.list(&self.query).await?;
            self.version = Some(listing.resource_version);
            return Ok(Some(Change::Listed(listing.items)));
        };
        let Some(events) = &mut self.events else {
            let request = self.client.query(&self.query)?.timeout(WATCH_LENGTH + REQUEST_TIMEOUT);
            let request = request.query(&[("watch", "true"), ("allowWatchBookmarks", "true")]);
            let request = request.query(&[("resourceVersion", version)]);
            let response = self.client.start(request.query(&[("timeoutSeconds", WATCH_LENGTH.as_secs())])).await?;
            self.events = Some(Box::new(StreamReader::new(response.bytes_stream().map_err(io::Error::other))));
            return Ok(None);
        };

        let lost = || format!("the connection to {} was lost", self.client.server());
        let mut line = String::new();
        if events.take(MAX_EVENT_BYTES).read_line(&mut line).await.with_context(lost)? == 0 {
            (self.events, self.must_pause) = (None, true);
            return Ok(None);
        }
        let mut event: serde_json::Map<String, Value> = serde_json::from_str(&line).with_context(lost)?;
        let object = event.remove("object").filter(Value::is_object).with_context(lost)?;
        self.version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        match event.get("type").and_then(Value::as_str) {
            Some("ADDED" | "MODIFIED") => Ok(Some(Change::Put(object))),
            Some("DELETED") => Ok(Some(Change::Deleted(object))),
            Some("ERROR") => {
                let code = if object["code"] == 410 { StatusCode::GONE } else { StatusCode::INTERNAL_SERVER_ERROR };
                Err(Refusal { code, message: object["message"].as_str().unwrap_or_default().to_owned() }.into())
            }
            _ => Ok(None),
        }
    }
}
