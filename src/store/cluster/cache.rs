//! What is known of one kind, and the readers who follow it.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::broadcast;

use super::scope::Share;
use super::shelf::{Shelf, Version};
use crate::store::told::Told;
use crate::store::{Key, Notice, Object};

/// A reader that falls further behind starts again from all objects.
pub(super) const BACKLOG: usize = 1024;

pub(super) struct Cache {
    pub shares: Vec<Share>,
    /// One for each share.
    shelves: Mutex<Vec<Shelf>>,
    notices: broadcast::Sender<Notice>,
}

impl Cache {
    pub fn new(shares: Vec<Share>) -> Self {
        let shelves = Mutex::new(shares.iter().map(|_| Shelf::default()).collect());
        Self { shares, shelves, notices: broadcast::Sender::new(BACKLOG) }
    }

    pub fn get(&self, key: &Key) -> Option<Version> {
        self.shelves.lock().iter().find_map(|shelf| shelf.get(key)).cloned()
    }

    pub fn vouches_for(&self, key: &Key) -> bool {
        self.shares.iter().any(|share| share.vouches_for(key))
    }

    pub fn list(&self, namespace: Option<&str>) -> Vec<Arc<Object>> {
        let shelves = self.shelves.lock();
        let objects = shelves.iter().flat_map(Shelf::objects);
        objects.filter(|object| namespace.is_none_or(|name| name == object.metadata.namespace)).cloned().collect()
    }

    pub fn change<T>(&self, share: usize, change: impl FnOnce(&mut Shelf) -> T) -> T {
        let shelf = &mut self.shelves.lock()[share];
        let result = change(shelf);
        for notice in std::mem::take(&mut shelf.news) {
            // Fails only when nobody is watching.
            let _ = self.notices.send(notice);
        }
        result
    }

    /// Hands an answer to the shelf that it belongs on, and takes it off any other.
    pub fn place(&self, object: &Value, version: &Version, put: fn(&mut Shelf, Version)) {
        for (index, share) in self.shares.iter().enumerate() {
            match share.reaches(&version.stored.metadata.namespace) {
                true if share.selects(object) => self.change(index, |shelf| put(shelf, version.clone())),
                true => self.change(index, |shelf| shelf.answer_was_outside(version)),
                false => {}
            }
        }
    }

    pub fn is_gone(&self, key: &Key, uid: &str) {
        (0..self.shares.len()).for_each(|index| self.change(index, |shelf| shelf.is_gone(key, uid)));
    }

    pub fn follow(self: Arc<Self>) -> BoxStream<'static, Notice> {
        let mut told = Told::default();
        let (objects, changes) = self.subscribe();
        let mut first = told.tell_all(objects);
        first.push(Notice::Synced);
        let later = stream::unfold((self, told, changes), |(cache, mut told, mut changes)| async move {
            let notices = match changes.recv().await {
                Ok(notice) => vec![told.tell(notice)],
                Err(_) => {
                    let objects;
                    (objects, changes) = cache.subscribe();
                    told.tell_all(objects)
                }
            };
            Some((stream::iter(notices), (cache, told, changes)))
        });
        stream::iter(first).chain(later.flatten()).boxed()
    }

    fn subscribe(&self) -> (Vec<Arc<Object>>, broadcast::Receiver<Notice>) {
        let shelves = self.shelves.lock();
        (shelves.iter().flat_map(Shelf::objects).cloned().collect(), self.notices.subscribe())
    }
}
