//! What firmware reports when nobody has filled a field in. Many machines share these, so they identify none.

use uuid::{Uuid, uuid};

const UUIDS: [Uuid; 5] = [
    uuid!("03000200-0400-0500-0006-000700080009"),
    uuid!("00020003-0004-0005-0006-000700080009"),
    uuid!("12345678-1234-5678-90ab-cddeefaabbcc"),
    uuid!("4c4c4544-0000-2010-8020-80c04f202020"),
    // From the sample configuration of OpenIPMI's simulator.
    uuid!("a1234567-89ab-cdef-a123-456789abcdef"),
];

pub fn is_placeholder_uuid(uuid: &Uuid) -> bool {
    UUIDS.contains(uuid) || uuid.as_bytes().iter().all(|byte| *byte == uuid.as_bytes()[0])
}
