//! Builds hosts' ISOs from LiveImages, and reports on each LiveImage.

mod build;
mod config;
mod index;
mod ingredients;
pub mod status;

use std::sync::Arc;

use tokio::sync::broadcast;

pub use self::build::{Destination, build, has_ended};
use self::index::Index;
pub use self::ingredients::Ingredients;
use crate::store::{Key, Store};

const HINTS_KEPT: usize = 64;

pub struct LiveImages {
    store: Arc<dyn Store>,
    pub index: Index,
    hints: broadcast::Sender<Hint>,
}

/// What a host has learnt about a LiveImage, whose status may be out of date.
#[derive(Clone)]
struct Hint {
    image: Key,
    was_built_at_once: bool,
}

impl LiveImages {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, index: Index::default(), hints: broadcast::Sender::new(HINTS_KEPT) }
    }

    pub fn note_build(&self, ingredients: &Ingredients, was_built_at_once: bool) {
        if let Some(image) = &ingredients.image {
            // Fails only when nobody is listening.
            let _ = self.hints.send(Hint { image: image.key(), was_built_at_once });
        }
    }
}
