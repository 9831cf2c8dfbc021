//! Open Session and RAKP 1 to 4, in which both sides prove that they know the password and derive a session's keys.

use super::packet::{self, Keys, Packet};
use super::suite::{Suite, are_equal};
use super::{Fields, Malformed};

pub const MAX_USERNAME_BYTES: usize = 16;
pub const MAX_PASSWORD_BYTES: usize = 20;

/// Finds the user by name alone, not by name and privilege.
const NAME_ONLY_LOOKUP: u8 = 0x10;
const WRONG_PROOF: u8 = 0x0f;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Privilege {
    Callback = 1,
    User = 2,
    Operator = 3,
    Administrator = 4,
}

impl Privilege {
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Callback, Self::User, Self::Operator, Self::Administrator];
        all.into_iter().find(|privilege| privilege.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Callback => "CALLBACK",
            Self::User => "USER",
            Self::Operator => "OPERATOR",
            Self::Administrator => "ADMINISTRATOR",
        }
    }
}

/// The values are the payload types of our packets. The BMC answers with the next one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Open = 0x10,
    Challenge = 0x12,
    Proof = 0x14,
}

/// The BMC's answer to a step.
#[derive(Debug, PartialEq)]
pub struct Answer<'a> {
    /// Repeats the tag of the packet that it answers.
    pub tag: u8,
    /// What follows the common fields, or the BMC's status code.
    pub body: Result<&'a [u8], u8>,
}

/// What is chosen before the first packet.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub suite: Suite,
    pub privilege: Privilege,
    pub username: &'a [u8],
    pub password: &'a [u8],
    pub our_id: u32,
    pub our_random: [u8; 16],
}

/// A session that the BMC has reserved.
#[derive(Clone, Copy)]
pub struct Opened<'a> {
    offer: Offer<'a>,
    bmc_id: u32,
}

/// A session whose BMC has shown that it holds the same password.
pub struct Challenged<'a> {
    opened: Opened<'a>,
    bmc_random: [u8; 16],
    guid: [u8; 16],
}

impl<'a> Offer<'a> {
    /// Some BMCs hash this packet's privilege in place of the next one's, so both name the same one.
    pub fn packet(&self, tag: u8) -> Vec<u8> {
        let mut payload = [[tag, self.privilege as u8, 0, 0], self.our_id.to_le_bytes()].concat();
        for (kind, algorithm) in (0..).zip(self.suite.algorithms()) {
            payload.extend([kind, 0, 0, 8, algorithm, 0, 0, 0]);
        }
        packet::unsigned(Step::Open as u8, &payload)
    }

    /// `None` if the packet answers another step or session.
    pub fn answer_in<'p>(&self, step: Step, packet: &'p Packet) -> Result<Option<Answer<'p>>, Malformed> {
        if packet.payload_type != step as u8 + 1 {
            return Ok(None);
        }
        let mut fields = Fields(&packet.payload);
        // A refusal may stop after its status.
        let [tag, status] = fields.array()?;
        if status != 0 {
            return Ok(Some(Answer { tag, body: Err(status) }));
        }
        fields.bytes(2)?;
        Ok((fields.u32()? == self.our_id).then_some(Answer { tag, body: Ok(fields.0) }))
    }

    /// A BMC may answer with another suite than was offered. `None` if that is not one of ours.
    pub fn opened(self, body: &[u8]) -> Result<Option<Opened<'a>>, Malformed> {
        let mut fields = Fields(body);
        let bmc_id = fields.u32()?;
        let chosen = [fields.array::<8>()?, fields.array()?, fields.array()?].map(|record| record[4] & 0x3f);
        let suite = [self.suite, self.suite.other()].into_iter().find(|suite| suite.algorithms() == chosen);
        Ok(suite.map(|suite| Opened { offer: Self { suite, ..self }, bmc_id }))
    }

    fn role(&self) -> u8 {
        self.privilege as u8 | NAME_ONLY_LOOKUP
    }

    /// Who logs in, as it is hashed.
    fn user(&self) -> Vec<u8> {
        [&[self.role(), self.username.len() as u8], self.username].concat()
    }
}

impl<'a> Opened<'a> {
    pub fn packet(&self, tag: u8) -> Vec<u8> {
        let Offer { our_random, username, .. } = &self.offer;
        let user = [self.offer.role(), 0, 0, username.len() as u8];
        self.step(Step::Challenge, tag, 0, &[&our_random[..], &user, username].concat())
    }

    /// `None` if the BMC holds another password.
    pub fn challenged(self, body: &[u8]) -> Result<Option<Challenged<'a>>, Malformed> {
        let Offer { suite, password, our_id, our_random, .. } = self.offer;
        let mut fields = Fields(body);
        let (bmc_random, guid, proof) = (fields.array()?, fields.array()?, fields.bytes(suite.hash_length())?);
        let ids = [our_id, self.bmc_id].map(u32::to_le_bytes).concat();
        let challenged = Challenged { opened: self, bmc_random, guid };
        let expected = suite.hmac(password, &[&ids, &our_random, &bmc_random, &guid, &self.offer.user()]);
        Ok(are_equal(proof, &expected).then_some(challenged))
    }

    /// Makes the BMC free the session.
    pub fn abandonment(&self) -> Vec<u8> {
        self.step(Step::Proof, 0, WRONG_PROOF, &[])
    }

    fn step(&self, step: Step, tag: u8, status: u8, rest: &[u8]) -> Vec<u8> {
        packet::unsigned(step as u8, &[&[tag, status, 0, 0], &self.bmc_id.to_le_bytes(), rest].concat())
    }
}

impl Challenged<'_> {
    pub fn packet(&self, tag: u8) -> Vec<u8> {
        let offer = &self.opened.offer;
        let proof = offer.suite.hmac(offer.password, &[&self.bmc_random, &offer.our_id.to_le_bytes(), &offer.user()]);
        self.opened.step(Step::Proof, tag, 0, &proof)
    }

    /// Whether the BMC has derived the same keys.
    pub fn is_confirmed_by(&self, body: &[u8]) -> Result<bool, Malformed> {
        let Opened { offer: Offer { suite, our_random, .. }, bmc_id } = self.opened;
        let expected = suite.signature(&self.master_key(), &[&our_random, &bmc_id.to_le_bytes(), &self.guid]);
        Ok(are_equal(Fields(body).bytes(expected.len())?, &expected))
    }

    pub fn keys(&self) -> Keys {
        let Opened { offer: Offer { suite, our_id, .. }, bmc_id } = self.opened;
        let master = self.master_key();
        let [signing, encrypting] = [1, 2].map(|byte| suite.hmac(&master, &[&[byte; 20]]));
        Keys { suite, our_id, bmc_id, signing, encrypting }
    }

    fn master_key(&self) -> Vec<u8> {
        let offer = &self.opened.offer;
        offer.suite.hmac(offer.password, &[&offer.our_random, &self.bmc_random, &offer.user()])
    }
}
