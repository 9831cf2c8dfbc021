use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::commands::{self, BootDevice, BootFlags};
use super::handshake::{Offer, Privilege, Step};
use super::message::Reply;
use super::packet::{self, Keys, Packet, ReplayWindow};
use super::suite::Suite;
use super::*;
use crate::resources::machine::{FirmwareMode, Reset};

/// A captured session. Each pair is a packet of ipmitool 1.8.19 and its answer.
struct Capture {
    suite: Suite,
    open: [&'static str; 2],
    challenge: [&'static str; 2],
    proof: [&'static str; 2],
    /// Set Session Privilege Level.
    request: [&'static str; 2],
}

const CAPTURES: [Capture; 2] = [
    // Answered by OpenIPMI's ipmi_sim 2.0.33.
    Capture {
        suite: Suite::Sha1,
        open: [
            "0600ff0706100000000000000000200000000000a4a3a2a0000000080100000001000008010000000200000801000000",
            "0600ff0706110000000000000000240000000000a4a3a2a002000000000000080100000001000008010000000200000801000000",
        ],
        challenge: [
            "0600ff070612000000000000000021000000000002000000c6edc1fddbec377681e397ad90a6fc901400000561646d696e",
            "0600ff07061300000000000000003c0000000000a4a3a2a066bcf6429b02800ad0f27e6e3ed52f1da123456789abcdefa1234567\
             89abcdef46abc1fbf3e5fca42a1f636e0ddb29f085ac1a78",
        ],
        proof: [
            "0600ff07061400000000000000001c000000000002000000a43ac4adf18ddd79b231e6f93f65dca8048d887b",
            "0600ff0706150000000000000000140000000000a4a3a2a03747cb808ce6705423ed783f",
        ],
        request: [
            "0600ff0706c002000000030000002000b0f5702f3836eda0f860b644f748a0b1cd533e11754af48db92c68554f0d1dd2ffff0207\
             abf20ad36436f4b8f5c4aa94",
            "0600ff0706c0a4a3a2a001000000200044451d04ab87eb520ffa8dfe49aa8147f6607129b19e9d06ba28fe74855078b5ffff0207\
             de50a7ba859931fa1af95836",
        ],
    },
    // Answered by our simulator, to ipmitool's satisfaction.
    Capture {
        suite: Suite::Sha256,
        open: [
            "0600ff0706100000000000000000200000000000a4a3a2a0000000080300000001000008040000000200000801000000",
            "0600ff0706110000000000000000240000000400a4a3a2a0b921ddb6000000080300000001000008040000000200000801000000",
        ],
        challenge: [
            "0600ff0706120000000000000000210000000000b921ddb684ed6e42666a844acaebc3d7e60ce2e31400000561646d696e",
            "0600ff0706130000000000000000480000000000a4a3a2a07e5475239aed54d04128b21f9aeeb3479801f3dd470d7f4080000000\
             000000003342a9863b80c0e3397bcf9a0a8493cd0fcc137f8944abfcb82b5a1d56234c02",
        ],
        proof: [
            "0600ff0706140000000000000000280000000000b921ddb68bb60b8df69855756e432f04002df2ec58ed3efa7ab83dc5be2f52f8\
             c100f807",
            "0600ff0706150000000000000000180000000000a4a3a2a041957615c5148af62f052fd5e1cedca5",
        ],
        request: [
            "0600ff0706c0b921ddb6030000002000dc7947578a6d143f19e4f7d50d219834dc7b674db8dd1cb4afd8a6b469f44a92ffff0207\
             1064d096d209cb5c0def05b5e0cdf884",
            "0600ff0706c0a4a3a2a001000000200012fc4721f05ddf2286b05ea5d900afd0f5b89313f3dd4c2b3a33e78dc1189c36ffff0207\
             15e943df61c168dd8937bd621e60089a",
        ],
    },
];

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text).unwrap()
}

impl Capture {
    fn offer(&self) -> Offer<'static> {
        Offer {
            suite: self.suite,
            privilege: Privilege::Administrator,
            username: b"admin",
            password: b"sim-password",
            our_id: 0xa0a2a3a4,
            our_random: bytes(self.challenge[0])[24..40].try_into().unwrap(),
        }
    }

    fn answers(&self) -> [Vec<u8>; 4] {
        [self.open, self.challenge, self.proof, self.request].map(|pair| bytes(pair[1]))
    }

    /// What we would have sent in ipmitool's place, with the keys and the last reply. `None` if an answer is not taken.
    fn replay(&self, offer: Offer, answers: &[Vec<u8>; 4]) -> Option<([Vec<u8>; 4], Keys, Reply)> {
        let body = |step, answer: &[u8]| {
            let packet = packet::parse(answer, None).ok()??;
            Some(offer.answer_in(step, &packet).ok()??.body.ok()?.to_vec())
        };
        let opened = offer.opened(&body(Step::Open, &answers[0])?).ok()??;
        let challenged = opened.challenged(&body(Step::Challenge, &answers[1])?).ok()??;
        challenged.is_confirmed_by(&body(Step::Proof, &answers[2])?).ok()?.then_some(())?;
        let (keys, request) = (challenged.keys(), commands::set_privilege(offer.privilege));
        let sealed = keys.seal(3, bytes(self.request[0])[16..32].try_into().unwrap(), &request.encode(1)).unwrap();
        let packet = packet::parse(&answers[3], Some(&keys)).ok()?.filter(|packet| packet.sequence.is_some())?;
        let reply = request.reply_in(1, &packet.payload).ok()??;
        Some(([offer.packet(0), opened.packet(0), challenged.packet(0), sealed], keys, reply))
    }
}

#[test]
fn a_session_has_the_same_bytes_as_ipmitools() {
    for capture in CAPTURES {
        let (sent, _, reply) = capture.replay(capture.offer(), &capture.answers()).unwrap();
        let mut expected = [capture.open, capture.challenge, capture.proof, capture.request].map(|pair| bytes(pair[0]));
        // ipmitool leaves the first packet's privilege to the BMC.
        expected[0][17] = 4;
        assert_eq!(sent.map(hex::encode), expected.map(hex::encode));
        assert_eq!(reply, Reply { code: 0, data: vec![4] });
    }
}

#[test]
fn the_probe_has_the_same_bytes_as_ipmitools() {
    let request = commands::get_capabilities(Privilege::Administrator);
    assert_eq!(packet::sessionless(&request.encode(0)), bytes("0600ff07000000000000000000092018c88100388e04b5"));
    let answer = packet::parse(&bytes("0600ff0700000000000000000010811c632000380001840403000000001c"), None);
    assert!(commands::offers_version_2(&request.reply_in(0, &answer.unwrap().unwrap().payload).unwrap().unwrap()));
}

#[test]
fn commands_have_the_specified_bytes() {
    let boot = |device: BootDevice, persistent, mode| {
        commands::set_boot_flags(BootFlags { selector: device as u8, persistent, mode })
    };
    let power = |reset| commands::control_power(reset).unwrap();
    for (request, expected) in [
        (commands::get_power(), "0001"),
        (power(Reset::ForceOff), "000200"),
        (power(Reset::On), "000201"),
        (power(Reset::ForceRestart), "000203"),
        (power(Reset::GracefulShutdown), "000205"),
        (commands::stop_boot_timer(), "00080308"),
        (boot(BootDevice::Pxe, false, FirmwareMode::Uefi), "000805a004000000"),
        (boot(BootDevice::Disk, true, FirmwareMode::Uefi), "000805e008000000"),
        (boot(BootDevice::Cd, true, FirmwareMode::Legacy), "000805c014000000"),
        (commands::get_boot_flags(), "0009050000"),
        (commands::close_session(0x01020304), "063c04030201"),
    ] {
        assert_eq!(hex::encode([&[request.function, request.command], &request.data[..]].concat()), expected);
    }
}

#[test]
fn another_password_is_noticed_before_we_prove_ours() {
    for capture in CAPTURES {
        let opened = Offer { password: b"sim-passworD", ..capture.offer() }.opened(&bytes(capture.open[1])[24..]);
        assert!(opened.unwrap().unwrap().challenged(&bytes(capture.challenge[1])[24..]).unwrap().is_none());
    }
}

#[test]
fn a_session_without_authentication_or_encryption_is_never_taken() {
    for algorithm in [32, 40, 48] {
        let mut answer = bytes(CAPTURES[0].open[1]);
        answer[algorithm] = 0;
        assert!(CAPTURES[0].offer().opened(&answer[24..]).unwrap().is_none());
    }
}

#[test]
fn a_reply_counts_only_for_its_own_request() {
    let message = bytes("81047b20140100010000ca");
    assert_eq!(commands::get_power().reply_in(5, &message), Ok(Some(Reply { code: 0, data: vec![1, 0, 0] })));
    assert!(commands::get_power().reply_in(64 + 5, &message).unwrap().is_some());
    for (request, number) in
        [(commands::get_power(), 6), (commands::get_device_id(), 5), (commands::get_boot_flags(), 5)]
    {
        assert_eq!(request.reply_in(number, &message), Ok(None));
    }
}

#[test]
fn no_changed_bit_of_a_signed_packet_passes_as_signed() {
    for capture in CAPTURES {
        let (sent, keys, _) = capture.replay(capture.offer(), &capture.answers()).unwrap();
        let is_signed =
            |packet: &[u8]| matches!(packet::parse(packet, Some(&keys)), Ok(Some(Packet { sequence: Some(_), .. })));
        let answer = bytes(capture.request[1]);
        assert!(is_signed(&answer) && !is_signed(&sent[3]));
        // The RMCP header is outside the signature.
        for bit in 4 * 8..answer.len() * 8 {
            let mut changed = answer.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_signed(&changed), "bit {bit}");
        }
    }
}

#[test]
fn a_damaged_answer_is_dropped_or_changes_nothing() {
    let mut dice = StdRng::seed_from_u64(1);
    for capture in CAPTURES {
        let (sent, _, reply) = capture.replay(capture.offer(), &capture.answers()).unwrap();
        let mut dropped = 0;
        for _ in 0..2000 {
            let mut answers = capture.answers();
            let answer = &mut answers[dice.random_range(0..4)];
            let at = dice.random_range(0..answer.len());
            match dice.random_range(0..4) {
                0 => answer.truncate(at),
                1 => answer[at] = dice.random(),
                2 => answer.insert(at, dice.random()),
                _ => dice.fill(&mut answer[at..]),
            }
            match capture.replay(capture.offer(), &answers) {
                Some((sent_now, _, reply_now)) => assert_eq!((&sent_now, &reply_now), (&sent, &reply)),
                None => dropped += 1,
            }
        }
        assert!(dropped > 1500, "{dropped}");
    }
}

#[test]
fn signed_nonsense_is_malformed_or_answers_nothing() {
    let mut dice = StdRng::seed_from_u64(2);
    let (_, keys, _) = CAPTURES[0].replay(CAPTURES[0].offer(), &CAPTURES[0].answers()).unwrap();
    for length in (0..70).cycle().take(2000) {
        let mut packet = bytes("0600ff0706c0a4a3a2a001000000");
        packet.extend([length, 0].into_iter().chain((0..length).map(|_| dice.random())));
        packet.extend(keys.suite.signature(&keys.signing, &[&packet[4..]]));
        match packet::parse(&packet, Some(&keys)) {
            Ok(packet) => assert!(!matches!(commands::get_power().reply_in(0, &packet.unwrap().payload), Ok(Some(_)))),
            Err(flaw) => assert_eq!(flaw, Malformed::BadCiphertext),
        }
    }
}

#[test]
fn each_sequence_number_is_admitted_once_and_old_ones_never() {
    let mut window = ReplayWindow::default();
    let last = u32::MAX;
    let steps = [(last - 1, true), (last - 1, false), (1, true), (last, true), (last, false), (last - 1, false)];
    for (sequence, admitted) in steps.into_iter().chain([(100, true), (69, true), (68, false), (69, false), (1, false)])
    {
        assert_eq!(window.admit(sequence), admitted, "{sequence}");
    }
}
