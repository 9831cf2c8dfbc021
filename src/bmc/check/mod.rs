//! Finds out whether a BMC is fit for metald, one layer after another, and changes nothing.

mod tls;

use super::redfish::Breakdown;
pub use super::redfish::{Finding, Verdict};
use super::{Access, Bmc, Protocol, Trust, ipmi};
use crate::net::guard::NetworkGuard;
use crate::resources::fault::Fault;
use crate::resources::machine::{FirmwareMode, Power};

/// What a manifest for the machine is made from.
pub struct Found {
    /// `None` over IPMI.
    pub system_path: Option<String>,
    pub power: Power,
    pub firmware_mode: Option<FirmwareMode>,
}

struct Check<'a> {
    access: &'a Access,
    tell: &'a mut dyn FnMut(Finding),
}

impl Bmc {
    /// Tells each finding as it is made. Returns `None` if one of them kept it from the machine.
    pub async fn check(
        &mut self,
        access: &Access,
        guard: &NetworkGuard,
        tell: &mut dyn FnMut(Finding),
    ) -> Option<Found> {
        let mut check = Check { access, tell };
        let machine = match &mut self.0 {
            Protocol::Ipmi(machine) => return check.ipmi(machine).await,
            Protocol::Redfish(machine) => machine,
        };
        check.connection(guard).await?;
        check.step("login", machine.log_in().await)?;
        check.good("login", format!("accepted for {}", access.username));
        let survey = check.step("machine", Box::pin(machine.survey()).await)?;
        survey.findings.into_iter().for_each(&mut check.tell);
        if survey.has_virtual_cd && !access.address.driver.has_virtual_media() {
            let remedy = "to boot ISOs, begin the address with redfish-virtualmedia";
            check.say("address", Verdict::Doubtful, "this scheme does not use the virtual CD drive", remedy);
        }
        let reading = survey.reading;
        Some(Found {
            system_path: Some(survey.system_path),
            power: reading.power,
            firmware_mode: reading.firmware_mode,
        })
    }
}

impl Check<'_> {
    fn say(&mut self, topic: &'static str, verdict: Verdict, seen: impl Into<String>, remedy: &str) {
        (self.tell)(Finding { topic, verdict, seen: seen.into(), remedy: remedy.to_owned() });
    }

    fn good(&mut self, topic: &'static str, seen: impl Into<String>) {
        self.say(topic, Verdict::Good, seen, "");
    }

    fn step<T>(&mut self, topic: &'static str, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| (self.tell)(Finding::of_fault(topic, Verdict::Bad, &fault.message))).ok()
    }

    /// Over UDP, only the start of a login shows that the BMC is there.
    async fn ipmi(&mut self, machine: &mut ipmi::Machine) -> Option<Found> {
        self.step("login", machine.vet_login())?;
        let survey = machine.survey().await;
        if !machine.has_had_an_answer() {
            return self.step("reachability", survey).and(None);
        }
        self.good("reachability", format!("{} answers over IPMI", self.access.address));
        let survey = self.step("login", survey)?;
        let ipmi::Survey { suite, privilege, manufacturer_id, product_id, firmware, power, .. } = &survey;
        let login = format!("accepted for {} as {privilege}, with cipher suite {suite}", self.access.username);
        match survey.may_control {
            true => self.good("login", login),
            false => self.say("login", Verdict::Bad, login, "power commands need the privilege OPERATOR or higher"),
        }
        self.good("machine", format!("UUID {}", survey.uuid.as_deref().unwrap_or("not shown")));
        self.good("bmc", format!("manufacturer {manufacturer_id}, product {product_id}, firmware {firmware}"));
        self.good("profile", survey.profile.as_deref().unwrap_or("generic"));
        let remedy = "to boot ISOs, use the BMC's redfish-virtualmedia:// address";
        self.say("virtual media", Verdict::Doubtful, "IPMI has none, so metald manages only power", remedy);
        match survey.has_boot_flags {
            true => self.good("boot", "the BMC shows its boot flags"),
            false => {
                self.say("boot", Verdict::Doubtful, "the BMC shows no boot flags", "set the boot order in the BIOS")
            }
        }
        self.good("power", format!("{power:?}"));
        Some(Found { system_path: None, power: *power, firmware_mode: None })
    }

    async fn connection(&mut self, guard: &NetworkGuard) -> Option<()> {
        let Access { address: bmc, trust, .. } = self.access;
        let worded = |breakdown: Breakdown| breakdown.connection_fault(bmc);
        let stream = self.step("reachability", tls::connect(bmc, guard).await.map_err(worded))?;
        self.good("reachability", format!("{bmc} accepts connections"));
        if !bmc.tls {
            let remedy = "use the BMC's HTTPS port, if it has one";
            self.say("TLS", Verdict::Doubtful, "not used, so the password travels in the clear", remedy);
            return Some(());
        }
        let presented = match tls::handshake(stream, bmc, &Trust::Unchecked).await {
            Err(Breakdown::HandshakeCut) => {
                let remedy = "check that this is the BMC's HTTPS port, and that it offers TLS 1.2 or later; \
                              for a plain HTTP port, end the scheme in +http";
                self.say("TLS", Verdict::Bad, "the BMC broke off the handshake", remedy);
                return None;
            }
            result => self.step("TLS", result.map_err(worded))?,
        };
        let fingerprint = presented.fingerprint;
        let seen = |verdict: &str| format!("{verdict}\n{}\nSHA-256 fingerprint {fingerprint}", presented.description);
        let pin = format!("if the BMC's console shows the same fingerprint, run this with --fingerprint {fingerprint}");
        if *trust == Trust::Unchecked {
            self.say("TLS", Verdict::Doubtful, seen("the certificate is not verified"), &pin);
            return Some(());
        }
        let stream = self.step("TLS", tls::connect(bmc, guard).await.map_err(worded))?;
        let (cause, remedy) = match tls::handshake(stream, bmc, trust).await {
            Ok(_) => {
                self.good("TLS", seen("the certificate is trusted"));
                return Some(());
            }
            Err(Breakdown::OtherCertificate(_)) => ("the certificate is not the pinned one".to_owned(), pin),
            Err(why @ Breakdown::UnprovenKey) => {
                (why.brief(), "renew an RSA key of under 2048 bits; otherwise look for an impostor".to_owned())
            }
            Err(why @ (Breakdown::UntrustedCertificate | Breakdown::ForeignCertificate)) => {
                (why.brief(), format!("give its CA with --ca-file; or, {pin}"))
            }
            Err(why @ (Breakdown::CertificateForAnotherName | Breakdown::CertificateOutOfDate)) => {
                (why.brief(), format!("reissue it for {}; or, {pin}", bmc.host))
            }
            Err(other) => return self.step("TLS", Err(worded(other))),
        };
        self.say("TLS", Verdict::Bad, seen(&format!("{cause}, so the password was not sent")), &remedy);
        None
    }
}
