//! The digest that a download must have.

use anyhow::{Context as _, Result, bail, ensure};
use aws_lc_rs::digest::{Context, SHA256, SHA512};
use md5::{Digest, Md5};

use crate::proto::{self, DigestAlgorithm};

pub struct Checksum {
    pub algorithm: &'static str,
    pub expected: String,
    fresh: Hasher,
}

#[derive(Clone)]
pub enum Hasher {
    Md5(Md5),
    Sha2(Box<Context>),
}

impl Checksum {
    pub fn new(digest: Option<&proto::Digest>) -> Result<Self> {
        let digest = digest.context("the job gives no checksum")?;
        let (algorithm, digits, fresh) = match digest.algorithm() {
            DigestAlgorithm::Md5 => ("MD5", 32, Hasher::Md5(Md5::new())),
            DigestAlgorithm::Sha256 => ("SHA-256", 64, Hasher::Sha2(Context::new(&SHA256).into())),
            DigestAlgorithm::Sha512 => ("SHA-512", 128, Hasher::Sha2(Context::new(&SHA512).into())),
            DigestAlgorithm::Unspecified => bail!("this agent knows only MD5, SHA-256 and SHA-512 checksums"),
        };
        let is_hex = digest.hex.len() == digits && hex::decode(&digest.hex).is_ok();
        ensure!(is_hex, "the {algorithm} checksum is not {digits} hexadecimal digits");
        Ok(Self { algorithm, expected: digest.hex.to_ascii_lowercase(), fresh })
    }

    pub fn hasher(&self) -> Hasher {
        self.fresh.clone()
    }
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        match self {
            Self::Md5(state) => state.update(data),
            Self::Sha2(state) => state.update(data),
        }
    }

    pub fn finish(self) -> String {
        match self {
            Self::Md5(state) => hex::encode(state.finalize()),
            Self::Sha2(state) => hex::encode(state.finish()),
        }
    }
}
