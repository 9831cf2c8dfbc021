//! The annotations that name disks.

use super::meta::ObjectMeta;
use super::text::quoted;

/// Disks that are never cleaned or written.
pub const PROTECT_DISKS: &str = "metald.io/protect-disks";
/// Disks that are cleaned although they are not local.
pub const ERASE_DISKS: &str = "metald.io/erase-disks";

/// The serial numbers, WWNs and paths under `/dev/disk/by-path/` that one of the two annotations lists.
pub fn listed<'a>(metadata: &'a ObjectMeta, key: &str) -> Result<Vec<&'a str>, String> {
    let Some(value) = metadata.annotation(key) else { return Ok(Vec::new()) };
    let names: Vec<_> = value.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()).collect();
    let forms = "serial numbers, WWNs or paths under /dev/disk/by-path/, separated by commas";
    // Linux may call another disk `/dev/sda` at the next boot.
    match names.iter().find(|name| name.starts_with("/dev/") && !name.starts_with("/dev/disk/by-path/")) {
        Some(name) => Err(format!("annotation {key} cannot name a disk as {}; list {forms}", quoted(name))),
        None if names.is_empty() => Err(format!("annotation {key} names no disk; list {forms}")),
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(value: &str) -> Result<Vec<String>, String> {
        let metadata = ObjectMeta { annotations: [(PROTECT_DISKS.into(), value.into())].into(), ..Default::default() };
        listed(&metadata, PROTECT_DISKS).map(|names| names.into_iter().map(str::to_owned).collect())
    }

    #[test]
    fn commas_or_lines_part_the_names() {
        assert_eq!(
            names(" S 1 ,0x5000\r\n/dev/disk/by-path/pci-1,\n").unwrap(),
            ["S 1", "0x5000", "/dev/disk/by-path/pci-1"]
        );
    }

    #[test]
    fn a_list_that_is_empty_or_has_a_kernel_name_is_refused() {
        assert!(names(" , ").unwrap_err().contains("names no disk"));
        assert!(names("S1,/dev/sdb").unwrap_err().contains("cannot name a disk as /dev/sdb"));
    }
}
