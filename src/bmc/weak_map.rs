//! Values that are shared by key for as long as someone holds them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get_or_insert_with(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let Ok(value) = self.get_or_try_insert_with(key, || Ok::<_, Infallible>(make()));
        value
    }

    pub fn get_or_try_insert_with<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        // Sweeping only when the table is full keeps the cost per insertion constant.
        if entries.len() == entries.capacity() {
            entries.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(make()?);
        entries.insert(key, Arc::downgrade(&value));
        Ok(value)
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_held_and_forgotten_afterwards() {
        let map = WeakMap::default();
        let held = map.get_or_insert_with(0, || "first");
        (1..1000).for_each(|key| drop(map.get_or_insert_with(key, || "passing")));
        assert!(Arc::ptr_eq(&held, &map.get_or_insert_with(0, || "second")));
        assert!(map.0.lock().len() < 20);
    }
}
