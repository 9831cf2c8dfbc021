//! What the reader of a watch has been told, so that deletions can be found after a gap.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Key, Notice, Object};

#[derive(Default)]
pub(super) struct Told(HashMap<Key, Arc<Object>>);

impl Told {
    pub fn tell(&mut self, notice: Notice) -> Notice {
        match &notice {
            Notice::Applied(object) => self.0.insert(object.key(), object.clone()),
            Notice::Deleted(object) => self.0.remove(&object.key()),
            Notice::Synced => None,
        };
        notice
    }

    /// The notices that bring the reader up to `objects`, which is all that there is.
    pub fn tell_all(&mut self, objects: Vec<Arc<Object>>) -> Vec<Notice> {
        let latest = objects.iter().map(|object| (object.key(), object.clone())).collect();
        let earlier = std::mem::replace(&mut self.0, latest);
        let is_gone = |(key, old): &(Key, Arc<Object>)| {
            self.0.get(key).is_none_or(|object| object.metadata.uid != old.metadata.uid)
        };
        let deleted = earlier.into_iter().filter(is_gone).map(|(_, old)| Notice::Deleted(old));
        deleted.chain(objects.into_iter().map(Notice::Applied)).collect()
    }
}
