//! The fields of Ignition's specs 2 and 3.

use super::Spec;

#[derive(Clone, Copy)]
pub enum Shape {
    Text(Format),
    Flag,
    Number,
    Mode,
    Object(Kind, Fields),
    List(&'static Shape, Identity),
    /// Passed on unchecked, and merged as plain JSON.
    Any,
}

/// In groups, so that objects can share some.
pub type Fields = &'static [&'static [Field]];

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub is_required: bool,
    /// The minor version that brought it.
    pub since: u8,
}

#[derive(Clone, Copy)]
pub enum Format {
    Plain,
    /// Absolute, with no `.`, `..` or empty part.
    Path,
    Url,
    Hash,
    UnitName,
    DropinName,
    OneOf(&'static [&'static str]),
}

/// Objects that have rules across their fields.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Storage,
    File,
    Owner,
    Resource,
    Filesystem,
    KernelArguments,
}

/// What makes two items of a list the same item. In spec 3, such items clash in one config and merge across two.
#[derive(Clone, Copy)]
pub enum Identity {
    None,
    Itself,
    /// The first of these fields that is set.
    By(&'static [&'static str]),
}

pub fn root(spec: Spec) -> Shape {
    if spec.is_2() { SPEC_2 } else { SPEC_3 }
}

/// In any case, as Ignition's parser does.
pub fn find(fields: Fields, name: &str) -> Option<&'static Field> {
    fields.iter().copied().flatten().find(|field| field.name.eq_ignore_ascii_case(name))
}

impl Identity {
    pub fn of(self, item: &serde_json::Value) -> Option<String> {
        let key = match self {
            Self::None => return None,
            Self::Itself => item,
            Self::By(names) => names.iter().map(|name| &item[name]).find(|key| !key.is_null() && **key != 0)?,
        };
        Some(key.to_string())
    }
}

const fn field(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, is_required: false, since: 0 }
}

const fn required(name: &'static str, shape: Shape) -> Field {
    Field { is_required: true, ..field(name, shape) }
}

const fn since(minor: u8, name: &'static str, shape: Shape) -> Field {
    Field { since: minor, ..field(name, shape) }
}

const fn object(fields: Fields) -> Shape {
    Shape::Object(Kind::Plain, fields)
}

const fn keyed(key: &'static [&'static str], item: &'static Shape) -> Shape {
    Shape::List(item, Identity::By(key))
}

const fn sequence(item: &'static Shape) -> Shape {
    Shape::List(item, Identity::None)
}

const TEXT: Shape = Shape::Text(Format::Plain);
const PATH: Shape = Shape::Text(Format::Path);
const URL: Shape = Shape::Text(Format::Url);
const FLAG: Shape = Shape::Flag;
const NUMBER: Shape = Shape::Number;
const SET: Shape = Shape::List(&TEXT, Identity::Itself);
const OPTIONS: Shape = sequence(&TEXT);

const HEADERS: Shape = keyed(&["name"], &object(&[&[required("name", TEXT), field("value", TEXT)]]));
const FETCHING: &[Field] = &[
    field("compression", Shape::Text(Format::OneOf(&["gzip"]))),
    field("verification", object(&[&[field("hash", Shape::Text(Format::Hash))]])),
    since(1, "httpHeaders", HEADERS),
];
const RESOURCE: Shape = Shape::Object(Kind::Resource, &[&[field("source", URL)], FETCHING]);
const REFERENCES: Shape = keyed(&["source"], &Shape::Object(Kind::Resource, &[&[required("source", URL)], FETCHING]));
const IGNITION: &[Field] = &[
    field("version", TEXT),
    field("timeouts", object(&[&[field("httpResponseHeaders", NUMBER), field("httpTotal", NUMBER)]])),
    field("security", object(&[&[field("tls", object(&[&[field("certificateAuthorities", REFERENCES)]]))]])),
    since(1, "proxy", object(&[&[field("httpProxy", TEXT), field("httpsProxy", TEXT), field("noProxy", SET)]])),
];

const OWNER: Shape = Shape::Object(Kind::Owner, &[&[field("id", NUMBER), field("name", TEXT)]]);
const NODE: &[Field] = &[required("path", PATH), field("overwrite", FLAG), field("user", OWNER), field("group", OWNER)];
const MODE: &[Field] = &[field("mode", Shape::Mode)];
const CONTENTS: &[Field] = &[field("contents", RESOURCE)];
const LINK: &[Field] = &[required("target", TEXT), field("hard", FLAG)];

const PARTITION: Shape = object(&[&[
    field("label", TEXT),
    field("number", NUMBER),
    field("sizeMiB", NUMBER),
    field("startMiB", NUMBER),
    field("typeGuid", TEXT),
    field("guid", TEXT),
    field("wipePartitionEntry", FLAG),
    field("shouldExist", FLAG),
    since(2, "resize", FLAG),
]]);
const DISK: Shape = object(&[&[
    required("device", PATH),
    field("wipeTable", FLAG),
    field("partitions", keyed(&["number", "label"], &PARTITION)),
]]);
const RAID: Shape = object(&[&[
    required("name", TEXT),
    required("level", TEXT),
    required("devices", Shape::List(&PATH, Identity::Itself)),
    field("spares", NUMBER),
    field("options", OPTIONS),
]]);
const FILESYSTEM: Shape = Shape::Object(
    Kind::Filesystem,
    &[&[
        required("device", PATH),
        field("format", Shape::Text(Format::OneOf(&["ext4", "btrfs", "xfs", "vfat", "swap", "none"]))),
        field("path", PATH),
        field("wipeFilesystem", FLAG),
        field("label", TEXT),
        field("uuid", TEXT),
        field("options", OPTIONS),
        since(1, "mountOptions", OPTIONS),
    ]],
);
const TANG: Shape = object(&[&[required("url", TEXT), required("thumbprint", TEXT), since(4, "advertisement", TEXT)]]);
const CLEVIS: Shape = object(&[&[
    field("tang", keyed(&["url"], &TANG)),
    field("tpm2", FLAG),
    field("threshold", NUMBER),
    field("custom", Shape::Any),
]]);
const LUKS: Shape = object(&[&[
    required("name", TEXT),
    required("device", PATH),
    field("keyFile", RESOURCE),
    field("label", TEXT),
    field("uuid", TEXT),
    field("options", OPTIONS),
    field("wipeVolume", FLAG),
    field("clevis", CLEVIS),
    since(4, "discard", FLAG),
    since(4, "openOptions", OPTIONS),
    since(5, "cex", Shape::Any),
]]);

const DROPIN: Shape = object(&[&[required("name", Shape::Text(Format::DropinName)), field("contents", TEXT)]]);
const UNIT: &[Field] = &[
    required("name", Shape::Text(Format::UnitName)),
    field("enabled", FLAG),
    field("mask", FLAG),
    field("contents", TEXT),
    field("dropins", keyed(&["name"], &DROPIN)),
];

const ACCOUNT: &[Field] =
    &[required("name", TEXT), field("passwordHash", TEXT), field("system", FLAG), since(2, "shouldExist", FLAG)];
const USER: &[Field] = &[
    field("sshAuthorizedKeys", SET),
    field("uid", NUMBER),
    field("gecos", TEXT),
    field("homeDir", TEXT),
    field("noCreateHome", FLAG),
    field("primaryGroup", TEXT),
    field("groups", SET),
    field("noUserGroup", FLAG),
    field("noLogInit", FLAG),
    field("shell", TEXT),
];
const GROUPS: Field = field("groups", keyed(&["name"], &object(&[ACCOUNT, &[field("gid", NUMBER)]])));

const FILE: Shape = Shape::Object(Kind::File, &[NODE, MODE, CONTENTS, &[field("append", sequence(&RESOURCE))]]);
const STORAGE: &[Field] = &[
    field("disks", keyed(&["device"], &DISK)),
    field("raid", keyed(&["name"], &RAID)),
    field("filesystems", keyed(&["device"], &FILESYSTEM)),
    field("files", keyed(&["path"], &FILE)),
    field("directories", keyed(&["path"], &object(&[NODE, MODE]))),
    field("links", keyed(&["path"], &object(&[NODE, LINK]))),
    since(2, "luks", keyed(&["name"], &LUKS)),
];
const CHILDREN: Shape = object(&[&[field("merge", REFERENCES), field("replace", RESOURCE)]]);
const SPEC_3: Shape = object(&[&[
    field("ignition", object(&[IGNITION, &[field("config", CHILDREN)]])),
    field("storage", Shape::Object(Kind::Storage, &[STORAGE])),
    field("systemd", object(&[&[field("units", keyed(&["name"], &object(&[UNIT])))]])),
    field("passwd", object(&[&[field("users", keyed(&["name"], &object(&[ACCOUNT, USER]))), GROUPS]])),
    since(
        3,
        "kernelArguments",
        Shape::Object(Kind::KernelArguments, &[&[field("shouldExist", SET), field("shouldNotExist", SET)]]),
    ),
]]);

const ON_FILESYSTEM: &[Field] = &[required("filesystem", TEXT)];
const STORAGE_2: &[Field] = &[
    field("disks", sequence(&Shape::Any)),
    field("raid", sequence(&Shape::Any)),
    field("filesystems", sequence(&Shape::Any)),
    field("files", sequence(&object(&[NODE, ON_FILESYSTEM, MODE, CONTENTS, &[field("append", FLAG)]]))),
    since(1, "directories", sequence(&object(&[NODE, ON_FILESYSTEM, MODE]))),
    since(1, "links", sequence(&object(&[NODE, ON_FILESYSTEM, LINK]))),
];
const CHILDREN_2: Shape = object(&[&[field("append", REFERENCES), field("replace", RESOURCE)]]);
const USER_2: Shape = object(&[ACCOUNT, USER, &[field("create", Shape::Any)]]);
const SPEC_2: Shape = object(&[&[
    field("ignition", object(&[IGNITION, &[field("config", CHILDREN_2)]])),
    field("storage", object(&[STORAGE_2])),
    field("systemd", object(&[&[field("units", sequence(&object(&[UNIT, &[field("enable", FLAG)]])))]])),
    field("networkd", Shape::Any),
    field("passwd", object(&[&[field("users", sequence(&USER_2)), GROUPS]])),
]]);
