//! A host's part in the ISOs that metald builds: what they are made from, and starting and checking a build.

use tokio::sync::watch;

use super::HostTask;
use super::disk_images::check_format;
use super::inputs::Inputs;
use crate::controller::Shared;
use crate::controller::attachments::media_source;
use crate::controller::live_images::{self, Destination, Ingredients};
use crate::controller::overlays::Overlay;
use crate::lifecycle::{ImageSource, Recipe};
use crate::media::{FetchState, Media};
use crate::resources::host::BareMetalHost;
use crate::resources::live_image;
use crate::resources::machine::Drive;
use crate::resources::progress::Progress;
use crate::store::{Key, StoreError};

/// Empty for a host with an ordinary image.
#[derive(Default)]
pub(super) struct BuiltImages {
    pub recipes: Vec<Recipe>,
    ingredients: Vec<Ingredients>,
}

impl BuiltImages {
    /// A running image may have to be built again while the next one is checked, so both count.
    pub async fn load(
        shared: &Shared,
        key: &Key,
        host: &BareMetalHost,
        progress: Option<&Progress>,
    ) -> Result<Self, StoreError> {
        let deployed = progress.and_then(|progress| progress.deployment.as_ref()).map(|deployment| &deployment.image);
        let images = [host.spec.image.as_ref(), host.status.provisioning.image.as_ref(), deployed];
        let mut found = Self::default();
        for (index, url) in images.iter().enumerate().filter_map(|(index, image)| Some((index, &(*image)?.url))) {
            if images[..index].iter().flatten().any(|earlier| earlier.url == *url) {
                continue;
            }
            if live_image::name_in(url).is_some() {
                let ingredients = Box::pin(shared.live_images.gather(key, url, Some(host))).await?;
                found.recipes.push(ingredients.recipe.clone());
                found.ingredients.push(ingredients);
            } else if shared.media.is_own_route(url) {
                found.recipes.push(Recipe { url: url.clone(), revision: Ok(String::new()), is_installer: true });
            }
        }
        shared.live_images.index.keep_only(key, |used| found.ingredients.iter().any(|it| it.uses(used)));
        Ok(found)
    }

    pub fn lacks_a_secret(&self) -> bool {
        self.ingredients.iter().any(Ingredients::lacks_a_secret)
    }

    fn ingredients_of(&self, source: &ImageSource) -> Option<&Ingredients> {
        self.ingredients.iter().find(|it| it.recipe.url == source.url && source.drive == Drive::Boot)
    }
}

impl HostTask {
    pub(super) async fn label_ingredients(&self, inputs: &Inputs) -> Result<(), StoreError> {
        for ingredients in inputs.built.ingredients.iter().filter(|_| !inputs.is_paused()) {
            Box::pin(self.shared.live_images.label_secrets(ingredients)).await?;
        }
        Ok(())
    }

    pub(super) fn start_fetch(&mut self, source: &ImageSource, inputs: &Inputs) -> watch::Receiver<FetchState> {
        let media = &self.shared.media;
        self.reserved_token = None;
        if let Some(ingredients) = inputs.built.ingredients_of(source) {
            let token = self.reserved_token.insert(Media::new_token()).clone();
            let destination = inputs.host.spec.bmc_address().parse().ok().map(|bmc| Destination { token, bmc });
            return live_images::build(media, ingredients.clone(), destination);
        }
        let fetch = media.fetch(media_source(source));
        let is_snapshot = media.is_own_route(&source.url) && !source.delivery.is_direct();
        if is_snapshot || source.disk.is_some() { checked(fetch, source.clone()) } else { fetch }
    }

    pub(super) fn note_fetch(&self, source: &ImageSource, inputs: &Inputs, state: &FetchState) {
        if let Some(ingredients) = inputs.built.ingredients_of(source) {
            self.shared.live_images.note_build(ingredients, matches!(state, FetchState::Assembled(_)));
        }
    }
}

/// A snapshot that cannot be stored, or a disk image in another format, must fail while the image that it is to replace still runs.
fn checked(mut fetch: watch::Receiver<FetchState>, source: ImageSource) -> watch::Receiver<FetchState> {
    let (state, receiver) = watch::channel(FetchState::Running { done: 0, total: None });
    tokio::spawn(async move {
        loop {
            let latest = fetch.borrow_and_update().clone();
            let fault = match &latest {
                FetchState::Assembled(snapshot) => Overlay::of(snapshot).await.err(),
                FetchState::Ready(image) => check_format(image, &source).await.err(),
                _ => None,
            };
            let has_ended = live_images::has_ended(&latest);
            state.send_replace(fault.map_or(latest, FetchState::Failed));
            if has_ended
                || tokio::select! { changed = fetch.changed() => changed.is_err(), () = state.closed() => true }
            {
                return;
            }
        }
    });
    receiver
}
