//! Whether a profile is meant for a BMC.

use serde::Deserialize;

/// What a Redfish BMC says about itself. A field that it leaves out is empty.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The service root's `Vendor`, else the keys under its `Oem`, else the system's `Manufacturer`.
    pub vendors: Vec<String>,
    pub manufacturer: String,
    pub model: String,
    pub manager_model: String,
    pub firmware: String,
}

/// Lists of patterns. Each list that is given must have one that fits.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct Patterns {
    vendor: Vec<String>,
    manufacturer: Vec<String>,
    model: Vec<String>,
    manager_model: Vec<String>,
    firmware: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Patterns")]
pub struct Rule(Patterns);

impl TryFrom<Patterns> for Rule {
    type Error = &'static str;

    fn try_from(patterns: Patterns) -> Result<Self, Self::Error> {
        let rule = Self(patterns);
        if rule.system_keys() + rule.manager_keys() == 0 {
            return Err("this [[match]] has no pattern; to match every BMC, write vendor = [\"*\"]");
        }
        Ok(rule)
    }
}

impl Rule {
    pub fn fits(&self, bmc: &Identity) -> bool {
        self.fits_system(bmc)
            && allows(&self.0.manager_model, &bmc.manager_model)
            && allows(&self.0.firmware, &bmc.firmware)
    }

    /// As far as can be told without reading the manager.
    pub fn fits_system(&self, bmc: &Identity) -> bool {
        let Patterns { vendor, manufacturer, model, .. } = &self.0;
        (allows(vendor, "") || bmc.vendors.iter().any(|name| allows(vendor, name)))
            && allows(manufacturer, &bmc.manufacturer)
            && allows(model, &bmc.model)
    }

    pub fn names_firmware(&self) -> bool {
        !self.0.firmware.is_empty()
    }

    pub fn system_keys(&self) -> usize {
        [&self.0.vendor, &self.0.manufacturer, &self.0.model].iter().filter(|list| !list.is_empty()).count()
    }

    pub fn manager_keys(&self) -> usize {
        [&self.0.manager_model, &self.0.firmware].iter().filter(|list| !list.is_empty()).count()
    }
}

/// Whether there is no pattern, or one that fits. Case does not count, and `*` stands for any text.
pub fn allows(patterns: &[String], text: &str) -> bool {
    let text = text.to_lowercase();
    patterns.is_empty() || patterns.iter().any(|pattern| fits(&pattern.trim().to_lowercase(), &text))
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}
