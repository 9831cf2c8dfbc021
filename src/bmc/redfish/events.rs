//! Event subscriptions.

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::Machine;
use super::answer::{Answer, Failure, tolerate};
use super::json::{Lenient, canonical, last_segment};
use super::request::{Request, secrets_in_url};
use crate::resources::fault::{Fault, FaultKind};

const LIST_PURPOSE: &str = "list its event subscriptions";

impl Machine {
    pub async fn subscribe(
        &mut self,
        destination: &str,
        context: &str,
        headers: &[(String, SecretString)],
    ) -> Result<String, Fault> {
        let Some(collection) = self.subscriptions().await? else {
            let what = "has no event service; update its firmware, or delete the subscription";
            return Err(self.client.fault(FaultKind::Refused, what));
        };
        if let Some(id) = self.find_subscription(&collection, destination, context).await? {
            return Ok(id);
        }

        let mut body = json!({"Destination": destination, "Protocol": "Redfish", "Context": context});
        if !headers.is_empty() {
            body["HttpHeaders"] = headers.iter().map(|(name, value)| json!({name: value.expose_secret()})).collect();
        }
        let mut secrets = secrets_in_url(destination);
        // The last word of a header is its token, as in `Bearer ...`.
        let values = headers.iter().map(|(_, value)| value.expose_secret());
        secrets.extend(values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)]).map(str::to_owned));
        let answer = loop {
            let request = Request::post(&collection, &body, "add an event subscription")
                .remedy("check the destination, and that the BMC has room for another subscription")
                .hiding(&secrets);
            match self.client.write(&request).await {
                Err(failure)
                    if failure.is_rejection()
                        && failure.complaint.misses("EventTypes")
                        && body["EventTypes"].is_null() =>
                {
                    body["EventTypes"] = json!(["Alert"]);
                }
                result => break result?,
            }
        };

        let inside = format!("{}/", canonical(&collection));
        if let Some(link) = answer.header("location").filter(|link| canonical(link).starts_with(&inside)) {
            return Ok(last_segment(link).to_owned());
        }
        self.find_subscription(&collection, destination, context).await.ok().flatten().ok_or_else(|| {
            let what = "accepted an event subscription but does not list it; check its event service";
            self.client.fault(FaultKind::Unanswered, what)
        })
    }

    /// The id is looked up, never put into a path, since it comes from a status that users can edit.
    pub async fn unsubscribe(&mut self, id: &str) -> Result<(), Fault> {
        let Some(collection) = self.subscriptions().await? else { return Ok(()) };
        let links = self.client.members(&collection, LIST_PURPOSE).await?;
        if let Some(link) = links.iter().find(|link| last_segment(link) == id) {
            let request =
                Request::delete(link, "remove an event subscription").remedy("remove it in the BMC's own interface");
            tolerate(self.client.write(&request).await, |failure| failure.has_status(&[404, 410]))?;
        }
        Ok(())
    }

    async fn subscriptions(&mut self) -> Result<Option<String>, Fault> {
        self.known_system().await?;
        let Some(service) = self.client.root().await?.event_service else { return Ok(None) };
        let service = tolerate(self.client.get(&service, "show its event service").await, Failure::is_absent)?;
        Ok(service.and_then(|service| service.body["Subscriptions"].link()))
    }

    /// BMCs never show a subscription's headers, and some do not show its context.
    async fn find_subscription(
        &self,
        collection: &str,
        destination: &str,
        context: &str,
    ) -> Result<Option<String>, Fault> {
        let links = self.client.members(collection, LIST_PURPOSE).await?;
        let fields = |link, answer: &Answer| {
            let field = |key: &str| answer.body[key].as_str().map(str::to_owned);
            (link, field("Destination"), field("Context"))
        };
        let listed = self.client.get_each(links, LIST_PURPOSE, Failure::is_absent, fields).await?;
        let equal = listed.iter().find(|(_, its_destination, its_context)| {
            its_destination.as_deref() == Some(destination) && its_context.as_ref().is_none_or(|its| its == context)
        });
        Ok(equal.map(|(link, ..)| last_segment(link).to_owned()))
    }
}
