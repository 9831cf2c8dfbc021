//! What a site's own DHCP server must be told, so that it leads machines to metald.

use serde_json::json;

use super::firmware::Firmware;
use super::site::{OPEN_SCRIPT, Site};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum SiteServer {
    Dnsmasq,
    Kea,
    /// ISC dhcpd
    Isc,
}

/// One kind of firmware that is not yet iPXE.
struct Rule {
    architecture: u16,
    file: String,
    /// A UEFI HTTP client takes an offer only if it echoes this class.
    is_http: bool,
}

pub fn snippet(server: SiteServer, site: &Site) -> String {
    let rules = Firmware::ALL.into_iter().flat_map(|firmware| {
        let name = firmware.file_name();
        let pxe = firmware.pxe_architectures().iter().map(move |number| (*number, name.to_owned(), false));
        pxe.chain(firmware.http_architecture().map(|number| (number, site.url(name), true)))
    });
    let rules: Vec<_> = rules.map(|(architecture, file, is_http)| Rule { architecture, file, is_http }).collect();
    match server {
        SiteServer::Dnsmasq => dnsmasq(site, &rules),
        SiteServer::Kea => kea(site, &rules),
        SiteServer::Isc => isc(site, &rules),
    }
}

fn dnsmasq(site: &Site, rules: &[Rule]) -> String {
    let mut lines = vec![
        "# For dnsmasq.conf".to_owned(),
        "dhcp-userclass=set:metald-ipxe,iPXE".to_owned(),
        format!("dhcp-boot=tag:metald-ipxe,{}", site.url(OPEN_SCRIPT)),
    ];
    for Rule { architecture, file, is_http } in rules {
        let tags = format!("tag:!metald-ipxe,tag:metald-{architecture}");
        lines.push(format!("dhcp-match=set:metald-{architecture},option:client-arch,{architecture}"));
        lines.push(format!("dhcp-boot={tags},{file},,{}", site.address));
        lines.extend(is_http.then(|| format!("dhcp-option-force={tags},60,HTTPClient")));
    }
    lines.join("\n")
}

fn kea(site: &Site, rules: &[Rule]) -> String {
    let ipxe = json!({
        "name": "metald-ipxe",
        "test": "substring(option[77].hex, 0, 4) == 'iPXE'",
        "boot-file-name": site.url(OPEN_SCRIPT),
    });
    let classes = rules.iter().map(|Rule { architecture, file, is_http }| {
        let mut class = json!({
            "name": format!("metald-{architecture}"),
            "test": format!("not member('metald-ipxe') and option[93].hex == 0x{architecture:04x}"),
            "next-server": site.address,
            "boot-file-name": file,
        });
        if *is_http {
            class["option-data"] =
                json!([{"name": "vendor-class-identifier", "data": "HTTPClient", "always-send": true}]);
        }
        class
    });
    let classes: Vec<_> = [ipxe].into_iter().chain(classes).map(|class| format!("  {class}")).collect();
    format!("# For kea-dhcp4.conf, inside \"Dhcp4\"\n\"client-classes\": [\n{}\n],", classes.join(",\n"))
}

/// Goes by the vendor class, since a second definition of option 93 would clash with the site's own.
fn isc(site: &Site, rules: &[Rule]) -> String {
    let mut lines = vec![
        "# For dhcpd.conf, at the top level or inside a subnet".to_owned(),
        "if exists user-class and option user-class = \"iPXE\" {".to_owned(),
        format!("  filename \"{}\";", site.url(OPEN_SCRIPT)),
    ];
    for Rule { architecture, file, is_http } in rules {
        let class = format!("{}Client:Arch:{architecture:05}", if *is_http { "HTTP" } else { "PXE" });
        lines.push(format!("}} elsif substring(option vendor-class-identifier, 0, {}) = \"{class}\" {{", class.len()));
        lines.push(match is_http {
            true => "  option vendor-class-identifier \"HTTPClient\";".to_owned(),
            false => format!("  next-server {};", site.address),
        });
        lines.push(format!("  filename \"{file}\";"));
    }
    lines.push("}".to_owned());
    lines.join("\n")
}
