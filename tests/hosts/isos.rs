//! Reads the customised ISO that a machine has in its drive.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::lab::Lab;
use crate::support::simulator::coreos;

pub async fn download(url: &str) -> Vec<u8> {
    let response = reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
    response.error_for_status().unwrap().bytes().await.unwrap().into()
}

pub async fn inserted(lab: &Lab, system: usize) -> Vec<u8> {
    download(&lab.bmc.machine(system).cd.unwrap()).await
}

pub fn ignition(iso: &[u8]) -> Value {
    serde_json::from_slice(&coreos::embedded(iso).unwrap()["config.ign"]).unwrap()
}

pub fn arguments(iso: &[u8]) -> String {
    coreos::kernel_arguments(iso).unwrap().remove(0)
}

/// The content and mode that a config gives a file.
pub fn file(config: &Value, path: &str) -> (Vec<u8>, u64) {
    let file = config["storage"]["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
    let (header, data) = file["contents"]["source"].as_str().unwrap().split_once(',').unwrap();
    let content = if header.ends_with(";base64") { BASE64_STANDARD.decode(data).unwrap() } else { data.into() };
    (content, file["mode"].as_u64().unwrap())
}

/// The same bytes each time, which do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    use rand::{Rng, SeedableRng};
    let mut bytes = vec![0; length];
    rand::rngs::StdRng::seed_from_u64(1).fill_bytes(&mut bytes);
    bytes
}
