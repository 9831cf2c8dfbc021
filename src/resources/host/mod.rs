//! The BareMetalHost kind. Its schema is Metal3's, field for field.

mod raid;
mod spec;
mod status;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::spec::*;
pub use self::status::*;
use super::meta::{ObjectMeta, OwnerReference};
use crate::resources::kind::Kind;

pub const HOST_FINALIZER: &str = "baremetalhost.metal3.io";

/// A physical server, managed through its BMC.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BareMetalHost {
    pub metadata: ObjectMeta,
    #[schemars(extend("x-optional" = true))]
    pub spec: HostSpec,
    #[schemars(extend("x-optional" = true))]
    pub status: HostStatus,
}

impl BareMetalHost {
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Kind::BareMetalHost.api_version(),
            kind: Kind::BareMetalHost.name().to_owned(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            ..OwnerReference::default()
        }
    }
}
