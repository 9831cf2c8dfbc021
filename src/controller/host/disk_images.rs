//! A host's part in a disk image: checking what the download is, and giving it a URL for the agent.

use super::HostTask;
use super::inputs::Inputs;
use crate::controller::attachments::{Served, media_source};
use crate::lifecycle::{Attachment, DiskFormat, ImageSource};
use crate::media::iso::ReadAt;
use crate::media::{CachedImage, DISK_SUFFIX, Media};
use crate::resources::annotations::Delivery;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::text::url_origin;

const HEAD_LENGTH: usize = 104;

impl HostTask {
    /// `image` is absent only if the source is to go unchecked.
    pub(super) async fn disk_attachment(
        &self,
        source: &ImageSource,
        image: Option<&CachedImage>,
        inputs: &Inputs,
    ) -> Result<(Attachment, Option<Served>), Fault> {
        let media = &self.shared.media;
        let digest = match image {
            Some(image) => image.digest().to_owned(),
            None if source.delivery == Delivery::DirectUnchecked => media.stated_digest(&media_source(source)).await?,
            None => return Err(Fault::new(FaultKind::Transient, "the image has not been fetched")),
        };
        let (url, served) = if source.delivery.is_direct() {
            (source.url.clone(), None)
        } else {
            let bmc = inputs.host.spec.bmc_address().parse().map_err(|error| Fault::new(FaultKind::Refused, error))?;
            let token = Media::new_token();
            let url = match self.site_for_agent(&bmc).filter(|_| source.delivery == Delivery::Http) {
                Some(site) => format!("{}/{token}{DISK_SUFFIX}", site.origin()),
                None => media.disk_url(&token, &bmc, source.delivery == Delivery::Https).await?,
            };
            (url, Some(Served { token, digest: digest.clone(), base_url: None }))
        };
        Ok((Attachment { digest: Some(digest.into()), ..Attachment::new(source.clone(), url) }, served))
    }
}

/// The agent checks all this and more. Here it spares a running machine that the image is to replace.
pub(super) async fn check_format(image: &CachedImage, source: &ImageSource) -> Result<(), Fault> {
    let Some(declared) = source.disk else { return Ok(()) };
    let problem = format_problem(&image.head(HEAD_LENGTH).await?, declared);
    let message =
        |problem| format!("the image from {} ({} bytes) {problem}", url_origin(&source.url), ReadAt::size(image));
    problem.map_or(Ok(()), |problem| Err(Fault::new(FaultKind::Refused, message(problem))))
}

fn format_problem(head: &[u8], declared: DiskFormat) -> Option<&'static str> {
    let is_qcow2 = head.starts_with(b"QFI\xfb");
    let has_data_file = head.get(7) == Some(&3) && head.get(79).is_some_and(|features| features & 4 != 0);
    Some(match declared {
        _ if head.starts_with(b"KDMV") || head.starts_with(b"# Disk DescriptorFile") => {
            "is a vmdk, which metald does not write; convert it to raw or qcow2"
        }
        _ if head.get(64..68) == Some(b"\x7f\x10\xda\xbe") => {
            "is a vdi, which metald does not write; convert it to raw or qcow2"
        }
        DiskFormat::Raw if is_qcow2 => "is a qcow2, but spec.image.format says raw; correct that",
        DiskFormat::Qcow2 if !is_qcow2 => {
            "is not a qcow2, as spec.image.format says; correct that, or unpack the file if it is a compressed qcow2"
        }
        _ if is_qcow2 && (has_data_file || head.get(8..16).is_some_and(|offset| offset != [0; 8])) => {
            "is a qcow2 with a backing file or an external data file; make it whole with `qemu-img convert`"
        }
        _ => return None,
    })
}
