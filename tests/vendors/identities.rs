//! Small trees that name themselves, and lay out their slots, as each vendor's BMC does.

use serde_json::{Value, json};

use crate::support::simulator::Tree;

pub const ROOT: &str = "/redfish/v1";
pub const CD: &[&str] = &["CD", "DVD"];
pub const STICK: &[&str] = &["Floppy", "USBStick"];
pub const ANY: &[&str] = &["CD", "DVD", "Floppy", "USBStick"];
const TARGETS: &str = "BootSourceOverrideTarget@Redfish.AllowableValues";

#[derive(Clone)]
pub struct Identity {
    /// The profile that metald should choose.
    pub profile: &'static str,
    pub tree: Tree,
    pub system: String,
    pub manager: String,
}

pub fn link(path: impl Into<String>) -> Value {
    json!({"@odata.id": path.into()})
}

impl Identity {
    /// With no virtual media.
    fn new(profile: &'static str, manufacturer: &str, system: &str, manager: &str) -> Self {
        let (system, manager) = (format!("{ROOT}/Systems/{system}"), format!("{ROOT}/Managers/{manager}"));
        let mut tree = Tree::standard(rand::random());
        tree.relink(|it| it.replace("/redfish/v1/Systems/1", &system).replace("/redfish/v1/Managers/1", &manager));
        for owner in [&system, &manager] {
            tree.remove(&format!("{owner}/VirtualMedia"));
            tree.patch(owner, json!({"Id": owner.rsplit('/').next(), "VirtualMedia": null}));
        }
        Self { profile, tree, system, manager }
            .root(json!({"Vendor": null}))
            .system(json!({"Manufacturer": manufacturer}))
    }

    pub fn patch(mut self, path: &str, patch: Value) -> Self {
        self.tree.patch(path, patch);
        self
    }

    pub fn root(self, patch: Value) -> Self {
        self.patch(ROOT, patch)
    }

    pub fn system(mut self, patch: Value) -> Self {
        self.tree.patch(&self.system, patch);
        self
    }

    pub fn manager(mut self, patch: Value) -> Self {
        self.tree.patch(&self.manager, patch);
        self
    }

    fn firmware(self, model: &str, version: &str) -> Self {
        self.manager(json!({"Model": model, "FirmwareVersion": version}))
    }

    pub fn system_slots(self, slots: &[(&str, &[&str])]) -> Self {
        let owner = self.system.clone();
        self.slots(&owner, slots)
    }

    pub fn manager_slots(self, slots: &[(&str, &[&str])]) -> Self {
        let owner = self.manager.clone();
        self.slots(&owner, slots)
    }

    fn slots(mut self, owner: &str, slots: &[(&str, &[&str])]) -> Self {
        let collection = format!("{owner}/VirtualMedia");
        self.tree.remove(&collection);
        for (id, types) in slots {
            let path = format!("{collection}/{id}");
            let action = |name| json!({"target": format!("{path}/Actions/VirtualMedia.{name}")});
            let actions = json!({
                "#VirtualMedia.InsertMedia": action("InsertMedia"),
                "#VirtualMedia.EjectMedia": action("EjectMedia"),
            });
            self.tree.patch(&path, json!({"MediaTypes": types, "Inserted": false, "Image": "", "Actions": actions}));
        }
        let members: Vec<Value> = slots.iter().map(|(id, _)| link(format!("{collection}/{id}"))).collect();
        self.patch(&collection, json!({"Members": members})).patch(owner, json!({"VirtualMedia": link(&collection)}))
    }

    /// The system's slot of that id if there is one, or else the manager's.
    pub fn slot(&self, id: &str) -> String {
        let own = format!("{}/VirtualMedia/{id}", self.system);
        if self.tree.has(&own) { own } else { format!("{}/VirtualMedia/{id}", self.manager) }
    }

    pub fn without_actions(mut self, ids: &[&str]) -> Self {
        for id in ids {
            self.tree.patch(&self.slot(id), json!({"Actions": null}));
        }
        self
    }

    pub fn running(self) -> Self {
        self.system(json!({"PowerState": "On"}))
    }

    pub fn settings(self, name: &str, boot: Value) -> Self {
        let path = format!("{}/{name}", self.system);
        self.patch(&path, json!({"Boot": boot})).system(json!({"@Redfish.Settings": {"SettingsObject": link(&path)}}))
    }

    /// A settings object with every boot key. Only it lists the targets.
    pub fn boot_in_settings(self, name: &str) -> Self {
        let boot = self.tree.get(&self.system)["Boot"].clone();
        self.settings(name, boot).system(json!({"Boot": {TARGETS: null}}))
    }

    pub fn expanding(self) -> Self {
        let query = json!({"NoLinks": true, "Levels": true, "MaxLevels": 1});
        self.root(json!({"ProtocolFeaturesSupported": {"ExpandQuery": query}}))
    }
}

/// Of a vendor that no profile knows.
pub fn unknown() -> Identity {
    Identity::new("generic", "Acme", "1", "1").manager_slots(&[("Stick", STICK), ("Disc", CD)])
}

fn idrac(profile: &'static str, model: &str, version: &str, name: &str, target: &str) -> Identity {
    let dell = Identity::new(profile, "Dell Inc.", "System.Embedded.1", "iDRAC.Embedded.1");
    let import = json!({"target": format!("{}/Actions/Oem/{target}.ImportSystemConfiguration", dell.manager)});
    dell.root(json!({"Vendor": "Dell", "Oem": {"Dell": {}}}))
        .firmware(model, version)
        .manager(json!({"Actions": {"Oem": {format!("{name}.ImportSystemConfiguration"): import}}}))
}

fn with_attributes(dell: Identity) -> Identity {
    let attributes = link(format!("{}/Oem/Dell/DellAttributes/iDRAC.Embedded.1", dell.manager));
    dell.manager(json!({"Links": {"Oem": {"Dell": {"DellAttributes": [attributes]}}}}))
}

const IDRAC_SLOTS: &[(&str, &[&str])] = &[("RemovableDisk", STICK), ("CD", CD)];

pub fn idrac8() -> Identity {
    idrac("dell-idrac8", "13G Monolithic", "2.83.83.83", "OemManager.v1_0_0#OemManager", "EID_674_Manager")
        .root(json!({"Vendor": null}))
        .manager_slots(IDRAC_SLOTS)
}

pub fn early_idrac9() -> Identity {
    with_attributes(idrac("dell-idrac9-early", "14G Monolithic", "5.10.50.00", "#OemManager", "EID_674_Manager"))
        .manager_slots(IDRAC_SLOTS)
}

pub fn idrac9() -> Identity {
    with_attributes(idrac("dell-idrac9", "15G Monolithic", "7.00.00.00", "#OemManager", "EID_674_Manager"))
        .manager_slots(IDRAC_SLOTS)
        .system_slots(&[("1", ANY), ("2", ANY)])
}

pub fn idrac10() -> Identity {
    with_attributes(idrac("dell-idrac10", "17G Monolithic", "1.20.25.00", "#OemManager", "OemManager"))
        .system_slots(&[("2", ANY), ("1", ANY)])
        .boot_in_settings("Settings")
}

fn ilo(profile: &'static str, model: &str) -> Identity {
    Identity::new(profile, "HPE", "1", "1")
        .root(json!({"Vendor": "HPE", "Oem": {"Hpe": {}}}))
        .system(json!({"Oem": {"Hpe": {"PostState": "PowerOff"}}}))
        .firmware(model, &format!("{model} v1.60"))
        .manager_slots(&[("1", STICK), ("2", CD)])
}

pub fn ilo5() -> Identity {
    ilo("hpe-ilo5", "iLO 5")
}

pub fn ilo6() -> Identity {
    ilo("hpe-ilo6", "iLO 6")
}

pub fn supermicro() -> Identity {
    Identity::new("supermicro", "Supermicro", "1", "1")
        .root(json!({"Oem": {"Supermicro": {}}}))
        .system(json!({"Model": "SYS-120U-TNR", "Boot": {TARGETS: ["None", "Pxe", "Cd", "Hdd", "UsbCd"]}}))
        .firmware("ASPEED", "01.01.10")
        .manager_slots(&[("CD1", CD)])
}

pub fn supermicro_ars() -> Identity {
    Identity { profile: "supermicro-ars", ..supermicro().system(json!({"Model": "ARS-111GL-NHR"})) }
}

pub fn supermicro_x10() -> Identity {
    let collection = "/redfish/v1/Managers/1/VM1";
    let form = json!({"Supermicro": {"VirtualMediaConfig": link(format!("{collection}/CfgCD"))}});
    Identity::new("supermicro", "Supermicro", "1", "1")
        .system(json!({"Boot": {TARGETS: ["None", "Pxe", "Hdd", "CD/DVD", "UsbCd"], "BootSourceOverrideMode": null}}))
        .firmware("ASPEED", "3.88")
        .manager(json!({"VirtualMedia": link(collection)}))
        .patch(collection, json!({"Members@odata.count": 0, "Oem": form}))
}

pub fn xcc() -> Identity {
    let ids = ["RDOC1", "RDOC2", "Remote1", "Remote2", "Remote3", "Remote4", "EXT1", "EXT2", "EXT3", "EXT4"];
    Identity::new("lenovo-xcc", "Lenovo", "1", "1")
        .root(json!({"Vendor": "Lenovo"}))
        .system(json!({"Boot": {"BootSourceOverrideEnabled@Redfish.AllowableValues": ["Once", "Disabled"]}}))
        .settings("Pending", json!({"BootOrder": []}))
        .firmware("Lenovo XClarity Controller", "TGBT42S 2.83 2023-07-05")
        .manager_slots(&ids.map(|id| (id, ANY)))
        .without_actions(&ids)
}

pub fn megarac() -> Identity {
    Identity::new("ami-megarac", "ASRockRack", "Self", "Self")
        .root(json!({"Vendor": "AMI", "Oem": {"Ami": {}}}))
        .manager_slots(&[("CD1", CD)])
}

pub fn megarac_without_remote_media() -> Identity {
    let enable = json!({"target": "/redfish/v1/Managers/Self/Actions/Oem/AMIVirtualMedia.EnableRMedia"});
    megarac().manager_slots(&[]).manager(json!({
        "Oem": {"Ami": {"VirtualMedia": {"RMediaStatus": "Disabled"}}},
        "Actions": {"Oem": {"#AMIVirtualMedia.EnableRMedia": enable}},
    }))
}

pub fn cimc() -> Identity {
    Identity::new("cisco-cimc", "Cisco Systems Inc", "FCH0000", "CIMC").manager_slots(&[
        ("0", &["DVD"]),
        ("1", &["DVD"]),
        ("2", &["DVD"]),
    ])
}

pub fn irmc() -> Identity {
    Identity::new("fujitsu-irmc", "FUJITSU", "0", "iRMC")
        .root(json!({"Oem": {"ts_fujitsu": {}}}))
        .manager_slots(&[("1", ANY), ("0", ANY)])
}

pub fn ibmc() -> Identity {
    Identity::new("huawei-ibmc", "Huawei", "1", "1").root(json!({"Oem": {"Huawei": {}}})).manager_slots(&[("CD", CD)])
}

pub fn ibmc_without_insert() -> Identity {
    let slot = ibmc().slot("CD");
    let control = json!({"target": format!("{slot}/Oem/Huawei/Actions/VirtualMedia.VmmControl")});
    ibmc().patch(&slot, json!({"Actions": null, "Oem": {"Huawei": {"Actions": {"#VirtualMedia.VmmControl": control}}}}))
}

pub fn nokia() -> Identity {
    Identity::new("nokia", "Nokia", "Self", "Self").manager_slots(&[("CD1", CD)]).boot_in_settings("SD")
}

pub fn stock_openbmc() -> Identity {
    Identity::new("openbmc", "Acme", "system", "bmc").firmware("OpenBmc", "2.16.0")
}

pub fn openbmc() -> Identity {
    let either: &[&str] = &["CD", "USBStick"];
    stock_openbmc().manager_slots(&[("Slot_0", either), ("Slot_2", either)]).without_actions(&["Slot_0"])
}

pub fn sushy_tools() -> Identity {
    Identity::new("sushy-tools", "Sushy Emulator", "1", "1")
        .root(json!({"Links": null, "SessionService": null}))
        .system_slots(&[("Floppy", STICK), ("Cd", CD)])
}
