//! Changes the manifests that an OpenShift bootstrap node applies to the new cluster.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::edit::Node;
use super::tree::{Allowance, about, entries, resolve};
use super::{Config, Fault, Result, data_url, items, shown};

const INSTALLER_FOLDER: &str = "/opt/openshift/";
const MANIFESTS: &str = "/opt/openshift/manifests/";
const SCHEDULER_PREFIX: &str = "/opt/openshift/manifests/cluster-scheduler-";
const INSTALLERS_SCHEDULER: &str = "/opt/openshift/manifests/cluster-scheduler-02-config.yml";
const MANIFEST_MODE: u32 = 0o644;
const MAX_SCHEDULER: u64 = 1 << 20;

impl Config {
    /// Adds the `.yaml`, `.yml` and `.json` files directly in `folder`. Returns the names of its other visible entries.
    pub fn add_manifests(&mut self, folder: &Path) -> Result<Vec<String>> {
        self.require_bootstrap()?;
        let real_folder = folder.canonicalize().map_err(about(folder))?;
        let (mut nodes, mut others, mut allowance) = (BTreeMap::new(), Vec::new(), Allowance::new());
        for file in entries(folder)? {
            let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            } else if file.is_dir() || ![".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending)) {
                others.push(name);
                continue;
            }
            let mut node = resolve(&file, &real_folder).and_then(|real| allowance.read(&real)).map_err(about(&file))?;
            if let Node::File { content, mode } = &mut node {
                let text = super::decode(content).map_err(|fault| Fault::new(file.display(), fault))?;
                (*content, *mode) = (text.into_bytes(), MANIFEST_MODE);
            }
            nodes.insert(format!("{MANIFESTS}{name}"), node);
        }
        if nodes.is_empty() {
            return Err(Fault::new(folder.display(), "has no .yaml, .yml or .json file"));
        }
        self.put(nodes).map(|()| others)
    }

    /// Edits every scheduler manifest, so that nothing depends on which of them is applied first.
    pub fn make_control_plane_unschedulable(&mut self) -> Result<()> {
        self.require_bootstrap()?;
        let mut schedulers = BTreeMap::new();
        for (path, file) in self.files().filter(|(path, _)| path.starts_with(SCHEDULER_PREFIX)) {
            let scheduler = read_scheduler(&file["contents"]).ok_or_else(|| {
                Fault::new(
                    shown(path),
                    "is not one inline Scheduler object; set spec.mastersSchedulable in it yourself",
                )
            })?;
            schedulers.insert(path.to_owned(), scheduler);
        }
        if schedulers.is_empty() {
            let scheduler = json!({
                "apiVersion": "config.openshift.io/v1",
                "kind": "Scheduler",
                "metadata": {"name": "cluster"},
                "spec": {"policy": {"name": ""}},
            });
            schedulers.insert(INSTALLERS_SCHEDULER.to_owned(), scheduler);
        }
        schedulers.into_iter().try_for_each(|(path, mut scheduler)| {
            scheduler["spec"]["mastersSchedulable"] = false.into();
            let text = serde_saphyr::to_string(&scheduler).map_err(|error| Fault::new(shown(&path), error))?;
            self.add_file(&path, text.as_bytes(), MANIFEST_MODE)
        })
    }

    fn files(&self) -> impl Iterator<Item = (&str, &Value)> {
        items(&self.value["storage"]["files"]).iter().filter_map(|file| Some((file["path"].as_str()?, file)))
    }

    fn require_bootstrap(&self) -> Result<()> {
        if self.files().any(|(path, _)| path.starts_with(INSTALLER_FOLDER)) {
            return Ok(());
        }
        let problem = format!(
            "only the bootstrap node applies manifests, and this config has no file in {INSTALLER_FOLDER}; \
             start from the installer's bootstrap.ign"
        );
        Err(Fault::new("", problem))
    }
}

fn read_scheduler(contents: &Value) -> Option<Value> {
    let bytes = data_url::decode(contents["source"].as_str()?)?;
    let reader: Box<dyn Read> = match contents["compression"] == "gzip" {
        true => Box::new(GzDecoder::new(&bytes[..])),
        false => Box::new(&bytes[..]),
    };
    let text =
        io::read_to_string(reader.take(MAX_SCHEDULER)).ok().filter(|text| (text.len() as u64) < MAX_SCHEDULER)?;
    let object: Value = serde_saphyr::from_str(&text).ok()?;
    (object["kind"] == "Scheduler" && (object["spec"].is_object() || object["spec"].is_null())).then_some(object)
}
