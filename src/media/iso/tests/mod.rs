//! The scenario `assisted` has coreos-installer, xorriso and QEMU read the same forms, made from real layouts.

mod forms;
mod pxe;
mod random;
mod refusals;
mod stored;

use std::io;

use super::*;
use crate::simulator::coreos;

const URL: &str = "https://images.example/boot-artifacts/rootfs?arch=x86_64&version=1";
const CONFIG: &str = r#"{"ignition":{"version":"3.1.0"}}"#;
const USUAL: &str = "ignition.firstboot ignition.platform.id=metal";

impl ReadAt for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

fn base() -> coreos::LiveIso {
    coreos::LiveIso::new("rhcos-test")
}

fn open(base: &coreos::LiveIso) -> LiveIso {
    LiveIso::open(base.build()).unwrap()
}

fn layout(iso: &LiveIso, wanted: &Customisation) -> Result<Layout> {
    iso.layout(&iso.patches(wanted)?, wanted.nmstate.as_ref())
}

fn bytes(layout: &Layout) -> Vec<u8> {
    let mut all = Vec::new();
    (layout as &dyn ReadAt).write_to(&mut all).unwrap();
    all
}

fn with_arguments(arguments: &[&str]) -> Customisation {
    Customisation { kernel_arguments: arguments.iter().map(|&text| text.to_owned()).collect(), ..Default::default() }
}

fn assisted() -> Form {
    Form::AssistedMinimal { rootfs_url: URL.to_owned() }
}

fn all_forms() -> [Form; 4] {
    [Form::Full, Form::Minimal { rootfs_url: Some(URL.to_owned()) }, assisted(), Form::Initrd]
}

/// All that a form can carry.
fn everything(form: Form) -> Customisation {
    let has_ramdisk = matches!(form, Form::AssistedMinimal { .. } | Form::Initrd);
    Customisation {
        ignition: Some(CONFIG.into()),
        kernel_arguments: if form == Form::Initrd { vec![] } else { vec!["console=ttyS0".to_owned()] },
        keyfiles: [("a.nmconnection".to_owned(), "[connection]\n".to_owned())].into(),
        ramdisk: if has_ramdisk { "ramdisk".into() } else { "".into() },
        nmstate: has_ramdisk.then(|| ExtraFile::new(b"nmstate".to_vec()).unwrap()),
        replace_embedded: false,
        form,
    }
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut state = 1_u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..length).map(next).collect()
}
