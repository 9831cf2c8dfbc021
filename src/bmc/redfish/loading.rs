//! Puts an image into one slot, or takes it out, in the way that the slot needs.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::Instant;
use url::{Position, Url};

use super::Machine;
use super::answer::{Complaint, Failure, tolerate};
use super::json::Lenient;
use super::lessons::InsertForm;
use super::media::is_plain_http;
use super::request::{Effect, Request, secrets_in_url};
use super::slots::{Loading, READ_PURPOSE, Slot};
use crate::bmc::profiles::{ImageScheme, InsertParameter, Quirk};
use crate::resources::fault::FaultKind;
use crate::resources::text;

const PARAMETERS: [(InsertParameter, &str); 5] = [
    (InsertParameter::TransferProtocolType, "TransferProtocolType"),
    (InsertParameter::TransferMethod, "TransferMethod"),
    (InsertParameter::UserName, "UserName"),
    (InsertParameter::Inserted, "Inserted"),
    (InsertParameter::WriteProtected, "WriteProtected"),
];
const INSERT_PURPOSE: &str = "insert the image";
/// Asking again may restart the service that is starting.
const REMOTE_MEDIA_PATIENCE: Duration = Duration::from_mins(1);

/// The parameters of one insert. Each changes sides at most once, so the tries come to an end.
struct Negotiation {
    form: InsertForm,
    settled: Vec<InsertParameter>,
}

impl Negotiation {
    fn body(&self, url: &str) -> Value {
        let mut body = json!({"Image": url});
        for (parameter, name) in PARAMETERS.iter().filter(|(parameter, _)| self.form.parameters.contains(parameter)) {
            body[name] = match parameter {
                InsertParameter::TransferProtocolType => {
                    url.split(':').next().unwrap_or_default().to_ascii_uppercase().into()
                }
                InsertParameter::TransferMethod => "Stream".into(),
                InsertParameter::UserName => {
                    body["Password"] = "none".into();
                    "none".into()
                }
                InsertParameter::Inserted | InsertParameter::WriteProtected => true.into(),
            };
        }
        body
    }

    /// Adds or drops each parameter that `is_wrong(name, is_sent)` picks. Returns whether there was one.
    fn amend(&mut self, is_wrong: impl Fn(&str, bool) -> bool) -> bool {
        let before = self.settled.len();
        for (parameter, name) in PARAMETERS {
            let is_sent = self.form.parameters.contains(&parameter);
            let is_wrong =
                is_wrong(name, is_sent) || parameter == InsertParameter::UserName && is_wrong("Password", is_sent);
            if is_wrong && !self.settled.contains(&parameter) {
                self.settled.push(parameter);
                self.form.parameters.retain(|other| *other != parameter);
                self.form.parameters.extend((!is_sent).then_some(parameter));
            }
        }
        self.settled.len() > before
    }

    fn heed(&mut self, complaint: &Complaint) -> bool {
        self.amend(|name, is_sent| if is_sent { complaint.spurns(name) } else { complaint.misses(name) })
    }

    /// A PATCH changes only what it names, so it must name these.
    fn turn_to_patch(&mut self) {
        self.form.by_patch = true;
        self.form.parameters.extend([InsertParameter::Inserted, InsertParameter::WriteProtected]);
    }
}

impl Machine {
    pub(super) async fn insert_into(&mut self, slot: &Slot, url: &str) -> Result<(), Failure> {
        let (secrets, remedy) = (secrets_in_url(url), self.insert_remedy(slot, url));
        let dress = |request| Request::effect(request, Effect::Transfer).remedy(&remedy).hiding(&secrets);
        match (&slot.loading, &slot.insert) {
            (Loading::Dormant, action) => Err(self.enable_remote_media(action.as_deref()).await),
            (Loading::VmmControl(action), _) if self.client.quirks().has(Quirk::ConnectByVmmControl) => {
                let body = json!({"VmmControlType": "Connect", "Image": url});
                self.client.act(&dress(Request::post(action, &body, INSERT_PURPOSE)), &slot.link).await
            }
            (Loading::IsoConfig { .. }, Some(mount)) => {
                let parsed = Url::parse(url).ok();
                let parts = parsed.as_ref().map(|url| (&url[..Position::BeforePath], &url[Position::BeforePath..]));
                let (host, path) = parts.unwrap_or((url, ""));
                let (share, nothing) = (json!({"Host": host, "Path": path}), json!({}));
                let request = Request::patch(&slot.link, &share, INSERT_PURPOSE).remedy(&remedy).hiding(&secrets);
                self.client.patch(&request, slot.etag.as_deref()).await?;
                let request = Request::post(mount, &nothing, INSERT_PURPOSE).effect(Effect::Transfer);
                self.client.act(&request.remedy(&remedy).hiding(&secrets), &slot.link).await
            }
            _ => self.negotiate_insert(slot, url, &remedy, &secrets).await,
        }
    }

    /// Starts with the URL alone, since some BMCs refuse more, and follows what the BMC says is missing or too much.
    async fn negotiate_insert(&self, slot: &Slot, url: &str, remedy: &str, secrets: &[String]) -> Result<(), Failure> {
        let usual = InsertForm { by_patch: false, parameters: self.client.quirks().insert_parameters.clone() };
        let mut talk = Negotiation { form: self.client.lessons().insert.unwrap_or(usual), settled: Vec::new() };
        if slot.insert.is_none() && !talk.form.by_patch {
            talk.turn_to_patch();
        }
        let (first, mut may_turn, mut may_look) = (talk.form.clone(), slot.insert.is_some(), true);
        loop {
            let body = talk.body(url);
            let dress = |request| Request::effect(request, Effect::Transfer).remedy(remedy).hiding(secrets);
            let result = match slot.insert.as_deref().filter(|_| !talk.form.by_patch) {
                Some(action) => self.client.act(&dress(Request::post(action, &body, INSERT_PURPOSE)), &slot.link).await,
                None => {
                    let request = dress(Request::patch(&slot.link, &body, INSERT_PURPOSE));
                    self.client.patch(&request, slot.etag.as_deref()).await
                }
            };
            let Err(failure) = result else {
                if talk.form != first {
                    self.client.learn(|lessons| lessons.insert = Some(talk.form));
                }
                return Ok(());
            };
            if failure.fault.kind != FaultKind::Refused || failure.is_unlicensed() {
                return Err(failure);
            }
            if talk.heed(&failure.complaint) {
                continue;
            }
            if failure.is_absent() && std::mem::take(&mut may_turn) {
                match talk.form.by_patch {
                    true => talk.form = InsertForm { by_patch: false, parameters: Vec::new() },
                    false => talk.turn_to_patch(),
                }
                continue;
            }
            if failure.is_rejection() && std::mem::take(&mut may_look) {
                let required = self.required_parameters(slot).await;
                if talk.amend(|name, is_sent| !is_sent && required.iter().any(|other| other == name)) {
                    continue;
                }
            }
            return Err(failure);
        }
    }

    /// For a BMC whose refusal names nothing. A list that cannot be read must not hide that refusal.
    async fn required_parameters(&self, slot: &Slot) -> Vec<String> {
        let Some(link) = &slot.insert_info else { return Vec::new() };
        let Ok(info) = self.client.get(link, READ_PURPOSE).await else { return Vec::new() };
        let required = info.body["Parameters"].items().iter().filter(|it| it["Required"].flag() == Some(true));
        required.filter_map(|parameter| parameter["Name"].text()).map(str::to_owned).collect()
    }

    fn insert_remedy(&self, slot: &Slot, url: &str) -> String {
        let quirks = self.client.quirks();
        let scheme = match (is_plain_http(url), quirks.image_scheme) {
            (true, _) if self.needs_https_images() => Some("it needs HTTPS: see annotation metald.io/image-delivery"),
            (true, _) => None,
            (false, _) if slot.verifies_certificate => {
                Some("it checks the server's certificate: give it the CA, or turn off the slot's VerifyCertificate")
            }
            (false, Some(ImageScheme::Https)) => None,
            (false, _) => Some("some BMCs take only plain HTTP: see annotation metald.io/image-delivery"),
        };
        let usual = format!(
            "check that the BMC can reach {}, or change --media-url; check that it is licensed for virtual media",
            text::url_origin(url)
        );
        let advice = quirks.insert_remedy.as_deref().map(text::quoted);
        [Some(&*usual), scheme, advice.as_deref()].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// The slots take a while to appear, so at best the insert is put off.
    async fn enable_remote_media(&mut self, action: Option<&str>) -> Failure {
        self.slots = None;
        let remedy = "turn remote media on in the BMC's own interface";
        let is_due = self.asked_for_remote_media.is_none_or(|at| at.elapsed() > REMOTE_MEDIA_PATIENCE);
        if let Some(action) = action.filter(|_| is_due) {
            let body = json!({"RMediaState": "Enable"});
            let request = Request::post(action, &body, "enable remote media, which is disabled").remedy(remedy);
            if let Err(failure) = self.client.write(&request).await {
                return failure;
            }
            self.asked_for_remote_media = Some(Instant::now());
        }
        let what = format!("is starting its remote media, and shows no virtual CD drive yet; if this lasts, {remedy}");
        self.client.fault(FaultKind::Transient, what).into()
    }

    /// Sets those of the profile's attributes that the manager has, and that differ.
    pub(super) async fn set_media_attributes(&self) -> Result<(), Failure> {
        let wanted = &self.client.quirks().media_attributes;
        let Some(manager) = self.manager.as_ref().filter(|_| !wanted.is_empty()) else { return Ok(()) };
        let (link, purpose) = (manager.attributes(), "attach its virtual media to the machine");
        let Some(current) = tolerate(self.client.get(&link, purpose).await, Failure::is_local)? else { return Ok(()) };
        let differs = |name: &str, value: &str| current.body["Attributes"].get(name).is_some_and(|now| !now.is(value));
        let changes = wanted.iter().filter(|(name, value)| differs(name, value));
        let changes: Map<_, _> = changes.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        if !changes.is_empty() {
            let body = json!({"Attributes": changes});
            let request = Request::patch(&link, &body, purpose).remedy("attach it in the BMC's own interface");
            // An account that may insert images but not change settings often does well without.
            tolerate(self.client.patch(&request, current.etag().as_deref()).await, |why| why.has_status(&[403]))?;
        }
        Ok(())
    }

    pub(super) async fn eject_from(&self, slot: &Slot) -> Result<(), Failure> {
        let secrets = secrets_in_url(slot.image.as_deref().unwrap_or_default());
        let (purpose, remedy) = ("eject the image", "eject it in the BMC's own interface");
        let action = match &slot.loading {
            Loading::VmmControl(action) if self.client.quirks().has(Quirk::ConnectByVmmControl) => {
                Some((action, json!({"VmmControlType": "Disconnect"})))
            }
            _ => slot.eject.as_ref().map(|action| (action, json!({}))),
        };
        if let Some((action, body)) = action {
            let request = Request::post(action, &body, purpose).remedy(remedy).hiding(&secrets);
            match self.client.act(&request, &slot.link).await {
                Err(failure) if failure.is_absent() && slot.loading == Loading::Standard => {}
                result => return result,
            }
        }
        let patch = |body: Value| {
            let secrets = &secrets;
            async move {
                let request = Request::patch(&slot.link, &body, purpose).remedy(remedy).hiding(secrets);
                self.client.patch(&request, slot.etag.as_deref()).await
            }
        };
        match patch(json!({"Image": null, "Inserted": false})).await {
            Err(failure) if failure.is_rejection() && failure.complaint.spurns("Inserted") => {
                patch(json!({"Image": null})).await
            }
            result => result,
        }
    }
}
