//! The scenario `assisted` compares these verdicts with ignition-validate's, and gives keyfiles to NetworkManager.

mod building;
mod merging;
mod network;
mod reading;

use super::*;

/// A config of this version, with these sections besides `ignition`.
fn config(version: &str, mut sections: Value) -> Result<Config> {
    sections["ignition"]["version"] = version.into();
    Config::parse(sections.to_string().as_bytes())
}

#[track_caller]
fn assert_says<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("should have been refused").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

fn content(config: &Config, path: &str) -> String {
    let file = items(&config.value["storage"]["files"]).iter().find(|file| file["path"] == path).unwrap();
    String::from_utf8(data_url::decode(file["contents"]["source"].as_str().unwrap()).unwrap()).unwrap()
}
