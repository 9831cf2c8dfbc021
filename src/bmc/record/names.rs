//! What a property's name says about its value.

/// From the least to the most private.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privacy {
    Public,
    /// Tells whose machine it is. Its stand-in has the same shape.
    Identifying,
    /// Not even its length is kept.
    Secret,
}

const SECRET_PARTS: &str = "password passwd passphrase secret token community credential certificatestring httpheaders";
const SECRET_ENDS: &str = "key keys keystring pwd salt hash image imagename imagefile filename";
const IDENTIFYING_PARTS: &str = "serialn uuid guid assettag servicetag servicecode hostname fqdn domainname email \
                                 contact username entitlement wwn wwpn postaladdress postmessage banner";
const IDENTIFYING_ENDS: &str = "serial sn sku ppid ppin nodeid durablename eui iqn nqn address addresses addr mac \
                                gateway servers server host domain domains racname servername commonname sharename \
                                initiatorname targetname identification identificationnumber uniqueidentifier \
                                uniqueid duid otherinfo user owner adminname phone datacenter rack rackname room \
                                roomname building aisle latitude longitude licenseid confirmationnumber organization";
/// Such a property says how something is set up, whatever else its name holds.
const SETTING_ENDS: &str = "status state type types mode format enable enabled control protection policy origin \
                            supported length count seconds";
/// Properties that a client recognises a BMC or a state by.
const VOCABULARY_ENDS: &str = "manufacturer vendor model product version revision type types state health enabled \
                               mode target protocol allowablevalues connectedvia";

/// In lower case, without punctuation, and without the number or code that firmware appends.
fn plain(name: &str) -> String {
    let is_code = |end: &str| end.len() == 4 && end.starts_with(|c: char| c.is_ascii_digit());
    let name = name.rsplit_once('_').filter(|(_, end)| is_code(end)).map_or(name, |(start, _)| start);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit());
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn ends_with_any(name: &str, ends: &str) -> bool {
    ends.split_whitespace().any(|end| name.ends_with(end))
}

pub fn privacy(name: &str) -> Privacy {
    // Elsewhere than at its start, `#` only joins a group's name to an attribute's.
    let is_markup = name.contains('@') || name.starts_with('#');
    let name = plain(name);
    let has =
        |parts: &str, ends| parts.split_whitespace().any(|part| name.contains(part)) || ends_with_any(&name, ends);
    if is_markup || ends_with_any(&name, SETTING_ENDS) {
        Privacy::Public
    } else if has(SECRET_PARTS, SECRET_ENDS) || name == "path" {
        Privacy::Secret
    } else if has(IDENTIFYING_PARTS, IDENTIFYING_ENDS) {
        Privacy::Identifying
    } else {
        Privacy::Public
    }
}

/// Whether the fields of this object are as private as its name, whatever their own.
pub fn covers_fields(name: &str) -> bool {
    ["postaladdress", "contacts", "httpheaders"].contains(&plain(name).as_str())
}

pub fn holds_vocabulary(name: &str) -> bool {
    ends_with_any(&plain(name), VOCABULARY_ENDS)
}

pub fn holds_version(name: &str) -> bool {
    let name = plain(name);
    ["version", "revision", "firmware", "registry"].iter().any(|part| name.contains(part))
}
