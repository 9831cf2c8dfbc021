//! The HostProgress kind: what metald must remember about a host that Metal3's schema has no room for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::meta::ObjectMeta;

/// metald's own record of its work on the host with the same name. Do not edit or copy it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostProgress {
    pub metadata: ObjectMeta,
}
