use prost::Message;

use super::*;
use crate::simulator::{agent_image as simulated, coreos};

fn open(content: &[u8]) -> Result<AgentImage, AgentImageError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    AgentImage::open(file.path())
}

fn bytes(layout: &dyn ReadAt) -> Vec<u8> {
    let mut bytes = Vec::new();
    layout.write_to(&mut bytes).unwrap();
    bytes
}

fn settings(network_bytes: usize) -> BootSettings {
    BootSettings { token: "secret".to_owned(), network_data: vec![b' '; network_bytes], ..Default::default() }
}

#[test]
fn a_hosts_iso_and_initrd_hold_its_settings() {
    let base = simulated::tiny().build();
    let image = open(&base).unwrap();
    let (iso, initrd) = (bytes(&image.iso(&settings(5)).unwrap()), bytes(&image.initrd(&settings(5)).unwrap()));
    for found in [simulated::settings_in_iso(&iso), simulated::settings_in_initrd(&initrd)] {
        assert_eq!(BootSettings::decode(found.unwrap()).unwrap(), settings(5));
    }
    assert_eq!(iso.len(), base.len());
    assert!(initrd.starts_with(simulated::INITRD.as_bytes()));
    assert_eq!(bytes(&image.kernel()), simulated::KERNEL.as_bytes());
    assert_eq!(image.kernel_arguments(), simulated::KERNEL_ARGUMENTS);
    assert_ne!(image.digest(), open(&simulated::tiny().with(KERNEL, "another").build()).unwrap().digest());
}

#[test]
fn settings_that_do_not_fit_are_refused_with_both_sizes() {
    let image = open(&simulated::tiny().build()).unwrap();
    assert!(image.iso(&settings(261_884)).is_ok());
    let error = image.iso(&settings(261_885)).unwrap_err().to_string();
    assert!(error.contains("take 262148 bytes, but the agent image has room for 262144"), "{error}");
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let base = simulated::tiny().build();
    let newer = r#"{"format": 2, "architecture": "", "kernelVersion": "", "kernelArguments": ""}"#;
    for (content, reason) in [
        (b"a kernel".to_vec(), "no ISO 9660 signature"),
        (coreos::LiveIso::new("fedora").build(), "it has no metald/image.txt"),
        (base[..base.len() - 2048].to_vec(), "but its header says"),
        (simulated::tiny().without(KERNEL).build(), "it has no metald/vmlinuz"),
        (simulated::tiny().with(MANIFEST, newer).build(), "it is in format 2"),
        (bytes(&open(&base).unwrap().iso(&settings(0)).unwrap()), "one host's copy"),
    ] {
        let error = open(&content).unwrap_err().to_string();
        assert!(error.contains(reason) && error.contains("metald agent-image build"), "{error}");
    }
}
