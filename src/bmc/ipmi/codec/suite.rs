//! The cipher suites that metald speaks. Both sign and encrypt, and differ only in their hash.

use aws_lc_rs::{constant_time, hmac};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Suite {
    #[default]
    Sha256 = 17,
    Sha1 = 3,
}

impl Suite {
    pub fn other(self) -> Self {
        match self {
            Self::Sha256 => Self::Sha1,
            Self::Sha1 => Self::Sha256,
        }
    }

    /// The numbers for authentication, integrity and confidentiality.
    pub(super) fn algorithms(self) -> [u8; 3] {
        match self {
            Self::Sha256 => [3, 4, 1],
            Self::Sha1 => [1, 1, 1],
        }
    }

    pub(super) fn hash_length(self) -> usize {
        self.hash().digest_algorithm().output_len()
    }

    /// How much of an HMAC signs a packet.
    pub(super) fn signature_length(self) -> usize {
        match self {
            Self::Sha256 => 16,
            Self::Sha1 => 12,
        }
    }

    pub(super) fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hash(), key), &parts.concat()).as_ref().to_vec()
    }

    pub(super) fn signature(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let mut signature = self.hmac(key, parts);
        signature.truncate(self.signature_length());
        signature
    }

    fn hash(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        }
    }
}

pub(super) fn are_equal(a: &[u8], b: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(a, b).is_ok()
}
