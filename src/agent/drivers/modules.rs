//! Finds and loads kernel modules by depmod's three lists. The image's modules are already unpacked.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use tracing::info;

use crate::sysfs::Attributes;

#[derive(Default)]
pub struct Modules {
    /// By name, with `_` for `-`.
    modules: BTreeMap<String, Module>,
    /// Each pattern, and its module.
    aliases: Vec<(String, String)>,
    command_line: String,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// Names or aliases.
    before: Vec<String>,
    after: Vec<String>,
}

impl Modules {
    pub fn of_this_kernel() -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        Self::read(&Path::new("/lib/modules").join(release), Path::new("/proc").text("cmdline"))
    }

    fn read(folder: &Path, command_line: String) -> Self {
        let mut index = Self { command_line, ..Self::default() };
        for (file, needs) in folder.text("modules.dep").lines().filter_map(|line| line.split_once(':')) {
            let before = needs.split_whitespace().map(name_of).collect();
            index.modules.insert(name_of(file), Module { file: folder.join(file), before, after: Vec::new() });
        }
        for line in folder.text("modules.softdep").lines() {
            let mut words = line.split_whitespace().skip(1);
            let Some(module) = words.next().and_then(|name| index.modules.get_mut(name)) else { continue };
            let mut is_after = false;
            for word in words {
                match word {
                    "pre:" | "post:" => is_after = word == "post:",
                    _ if is_after => module.after.push(word.to_owned()),
                    _ => module.before.push(word.to_owned()),
                }
            }
        }
        let aliases = folder.text("modules.alias");
        let pairs = aliases.lines().filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '));
        index.aliases = pairs.map(|(pattern, name)| (pattern.to_owned(), name.to_owned())).collect();
        index
    }

    /// The modules that answer to a name or to a device's alias, but for those in `modprobe.blacklist=`.
    pub fn named(&self, wanted: &str) -> Vec<&str> {
        let mut names: Vec<&str> = match self.modules.get_key_value(&wanted.replace('-', "_")) {
            Some((name, _)) => vec![name],
            None => self.aliases.iter().filter(|(pattern, _)| fits(pattern, wanted)).map(|(_, name)| &**name).collect(),
        };
        names.dedup();
        let lists = self.command_line.split_whitespace().filter_map(|word| word.strip_prefix("modprobe.blacklist="));
        let barred: Vec<String> = lists.flat_map(|list| list.split(',')).map(name_of).collect();
        names.retain(|name| barred.iter().all(|barred| barred != name));
        names
    }

    /// What to load for `wanted`, in order.
    fn plan(&self, wanted: &str) -> Vec<&str> {
        let mut order = Vec::new();
        self.visit(wanted, &mut Vec::new(), &mut order);
        order
    }

    fn visit<'a>(&'a self, wanted: &str, seen: &mut Vec<&'a str>, order: &mut Vec<&'a str>) {
        for name in self.named(wanted) {
            if let Some(module) = self.modules.get(name).filter(|_| !seen.contains(&name)) {
                seen.push(name);
                module.before.iter().for_each(|other| self.visit(other, seen, order));
                order.push(name);
                module.after.iter().for_each(|other| self.visit(other, seen, order));
            }
        }
    }

    /// One that fails does not stop the rest: it may be optional, and the kernel refuses any that need it.
    pub fn load(&self, wanted: &str) -> Result<()> {
        let failures: Vec<String> = self
            .plan(wanted)
            .into_iter()
            .filter_map(|name| Some(format!("{name}: {:#}", self.insert(name).err()?)))
            .collect();
        ensure!(failures.is_empty(), "cannot load the driver {}", failures.join("; "));
        Ok(())
    }

    pub fn load_or_say(&self, wanted: &str) {
        if let Err(error) = self.load(wanted) {
            info!("{error}");
        }
    }

    fn insert(&self, name: &str) -> Result<()> {
        if Path::new("/sys/module").join(name).text("initstate") == "live" {
            return Ok(());
        }
        let file = File::open(&self.modules.get(name).context("it is not in the image")?.file)?;
        match rustix::system::finit_module(file, &CString::new(self.parameters(name))?, 0) {
            // A module for another processor says that there is no such device.
            Ok(()) | Err(Errno::EXIST | Errno::NODEV) => Ok(()),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    /// The kernel leaves `MODULE.NAME=VALUE` to whoever loads the module.
    fn parameters(&self, name: &str) -> String {
        let pairs = self.command_line.split_whitespace().filter_map(|word| word.split_once('.'));
        let own = pairs.filter(|(module, _)| module.replace('-', "_") == name).map(|(_, parameter)| parameter);
        own.collect::<Vec<_>>().join(" ")
    }
}

fn name_of(file: &str) -> String {
    Path::new(file).name().trim_end_matches(".ko").replace('-', "_")
}

fn fits(pattern: &str, alias: &str) -> bool {
    // Nearly all of some thousand patterns fail here, before they are compiled.
    let plain = pattern.bytes().take_while(|byte| !b"*?[".contains(byte));
    plain.zip(alias.bytes()).all(|(one, other)| one == other)
        && glob::Pattern::new(&pattern.replace("**", "*")).is_ok_and(|pattern| pattern.matches(alias))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn modules(command_line: &str) -> Modules {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write(
            "modules.dep",
            "net/bnx2x.ko: lib/libcrc32c.ko\nlib/libcrc32c.ko:\nx86/crc32c-intel.ko:\nlate.ko: net/bnx2x.ko\nusb-storage.ko:",
        );
        write("modules.softdep", "softdep libcrc32c pre: crc32c absent\nsoftdep bnx2x post: late");
        write(
            "modules.alias",
            "alias pci:v000014E4d0000168Esv*sd*bc*sc*i* bnx2x\nalias crc32c crc32c_intel\nalias usb:v03EBp2002d0[0-2]* usb_storage",
        );
        Modules::read(folder.path(), command_line.to_owned())
    }

    #[test]
    fn a_device_gets_its_driver_between_what_that_needs_before_and_after() {
        let modules = modules("");
        let card = "pci:v000014E4d0000168Esv0000103Csd0000339Dbc02sc00i00";
        assert_eq!(modules.plan(card), ["crc32c_intel", "libcrc32c", "bnx2x", "late"]);
        assert_eq!(modules.plan("usb:v03EBp2002d0100dc00"), ["usb_storage"]);
        for unknown in [&card.replace("168E", "168F"), "usb:v03EBp2002d0300dc00", "crc32", "crc32cd"] {
            assert!(modules.plan(unknown).is_empty(), "{unknown}");
        }
    }

    #[test]
    fn the_kernels_command_line_bars_modules_and_gives_them_parameters() {
        let modules = modules("quiet modprobe.blacklist=late,crc32c-intel usb-storage.delay_use=0 bnx2x.a=1.5 bnx2x.b");
        assert_eq!(modules.plan("bnx2x"), ["libcrc32c", "bnx2x"]);
        assert_eq!([modules.parameters("bnx2x"), modules.parameters("usb_storage")], ["a=1.5 b", "delay_use=0"]);
    }
}
