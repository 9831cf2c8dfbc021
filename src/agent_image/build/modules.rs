//! Chooses the image's modules. Each is asked itself what it needs, since an unpacked package has no `modules.dep`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use super::kernel::{Kernel, matching, read_unpacked, without_compression};

/// The starts of paths under `kernel/`.
const WANTED: [&str; 27] = [
    "drivers/acpi/button.",
    "drivers/ata/",
    "drivers/block/mtip32xx/",
    "drivers/block/virtio_blk.",
    "drivers/block/xen-blkfront.",
    "drivers/input/evdev.",
    "drivers/message/fusion/",
    "drivers/mmc/",
    "drivers/net/bonding/",
    "drivers/net/ethernet/",
    "drivers/net/hyperv/",
    "drivers/net/mdio/",
    "drivers/net/phy/",
    "drivers/net/virtio_net.",
    "drivers/net/vmxnet3/",
    "drivers/net/xen-netfront.",
    "drivers/nvme/host/nvme.",
    "drivers/pci/controller/",
    "drivers/scsi/",
    "drivers/usb/host/",
    "drivers/usb/storage/",
    "drivers/virtio/virtio_mmio.",
    "drivers/virtio/virtio_pci.",
    "fs/efivarfs/",
    "net/8021q/",
    "net/ipv6/ipv6.",
    "net/packet/af_packet.",
];
/// Switch chips, tapes, CDs and cards for laptops.
const UNWANTED: [&str; 6] = ["/mlxsw/", "/pcmcia/", "/scsi/ch.", "/scsi/scsi_debug.", "/scsi/sr_mod.", "/scsi/st."];
/// Where a soft dependency such as `crc32c` may have its providers.
const PROVIDERS: [&str; 2] = ["crypto/crc", "arch/x86/crypto/crc"];

pub struct Module {
    /// With `_` for `-`.
    pub name: String,
    pub content: Vec<u8>,
    /// `KEY=VALUE`, each ended by a zero.
    info: String,
}

impl Module {
    fn read(name: &str, path: &Path) -> Result<Self> {
        let content = read_unpacked(path)?;
        let section =
            object::File::parse(&content[..]).ok().and_then(|elf| elf.section_by_name(".modinfo")?.data().ok());
        let info =
            String::from_utf8_lossy(section.with_context(|| format!("{} is not a kernel module", path.display()))?);
        Ok(Self { name: name.to_owned(), info: info.into_owned(), content })
    }

    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.info.split('\0').filter_map(move |entry| entry.strip_prefix(key)?.strip_prefix('='))
    }

    fn needs(&self) -> impl Iterator<Item = String> {
        self.values("depends").flat_map(|list| list.split(',')).filter(|name| !name.is_empty()).map(name_of)
    }
}

pub fn select(kernel: &Kernel, extra: &[String]) -> Result<Vec<Module>> {
    let (mut paths, mut pending) = (BTreeMap::new(), Vec::new());
    // A module in `updates` comes after the kernel's own, and so replaces it.
    for path in
        ["kernel", "extra", "updates"].iter().flat_map(|folder| matching(&kernel.modules.join(folder), "**/*.ko*"))
    {
        let relative = path.strip_prefix(&kernel.modules)?.to_string_lossy().into_owned();
        let Some(stem) = without_compression(&relative).strip_suffix(".ko") else { continue };
        let is_under = |start: &&str| relative.strip_prefix("kernel/").is_some_and(|rest| rest.starts_with(start));
        if WANTED.iter().chain(&PROVIDERS).any(is_under) && !UNWANTED.iter().any(|part| relative.contains(part)) {
            pending.push(name_of(stem));
        }
        paths.insert(name_of(stem), path);
    }
    let built_in = std::fs::read_to_string(kernel.modules.join("modules.builtin")).unwrap_or_default();
    let built_in: BTreeSet<String> = built_in.lines().map(name_of).collect();
    for name in extra.iter().map(|name| name_of(name)).filter(|name| !built_in.contains(name)) {
        ensure!(paths.contains_key(&name), "Linux {} has no module {name}", kernel.version);
        pending.push(name);
    }
    let mut chosen = BTreeMap::new();
    while let Some(name) = pending.pop() {
        if chosen.contains_key(&name) {
            continue;
        }
        let path = paths.get(&name).with_context(|| {
            format!("{} lacks the module {name}, which others need; install the kernel again", kernel.modules.display())
        })?;
        let module = Module::read(&name, path)?;
        let soft =
            ["softdep", "weakdep"].into_iter().flat_map(|key| module.values(key)).flat_map(str::split_whitespace);
        pending.extend(module.needs().chain(soft.map(name_of).filter(|name| paths.contains_key(name))));
        chosen.insert(name, module);
    }
    Ok(chosen.into_values().collect())
}

/// depmod's three lists, for modules that lie in one folder as `NAME.ko`. Only direct needs are listed.
pub fn index(modules: &[Module]) -> Result<[(&'static str, String); 3]> {
    let [mut needs, mut soft, mut aliases] = [const { String::new() }; 3];
    for module @ Module { name, .. } in modules {
        writeln!(needs, "{name}.ko:{}", module.needs().map(|other| format!(" {other}.ko")).collect::<String>())?;
        module.values("softdep").try_for_each(|others| writeln!(soft, "softdep {name} {others}"))?;
        module.values("alias").try_for_each(|alias| writeln!(aliases, "alias {alias} {name}"))?;
    }
    Ok([("modules.dep", needs), ("modules.softdep", soft), ("modules.alias", aliases)])
}

fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(".ko").replace('-', "_")
}
