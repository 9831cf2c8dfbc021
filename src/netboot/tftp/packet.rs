//! TFTP's packets (RFC 1350 and 2347).

const READ: u8 = 1;
const WRITE: u8 = 2;
const DATA: u8 = 3;
const ACK: u8 = 4;
const ERROR: u8 = 5;
const OPTION_ACK: u8 = 6;

#[derive(Debug, PartialEq)]
pub enum Packet {
    Read(ReadRequest),
    Write,
    Ack(u16),
    Error,
}

#[derive(Debug, PartialEq)]
pub struct ReadRequest {
    pub name: String,
    pub is_binary: bool,
    /// Those with a number for a value, by their names in lower case.
    pub options: Vec<(String, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NotFound,
    ReadOnly,
    NotBinary,
}

impl Packet {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        match packet {
            [0, READ, fields @ ..] => ReadRequest::parse(fields).map(Self::Read),
            [0, WRITE, fields @ ..] => ReadRequest::parse(fields).map(|_| Self::Write),
            [0, ACK, high, low, ..] => Some(Self::Ack(u16::from_be_bytes([*high, *low]))),
            [0, ERROR, _, _, ..] => Some(Self::Error),
            _ => None,
        }
    }
}

impl ReadRequest {
    fn parse(fields: &[u8]) -> Option<Self> {
        // Some firmware leaves rubbish after the last field.
        let ended = &fields[..fields.iter().rposition(|byte| *byte == 0)?];
        let fields: Vec<_> = ended.split(|byte| *byte == 0).map(String::from_utf8_lossy).collect();
        let [name, mode, options @ ..] = &fields[..] else { return None };
        let options = options.chunks_exact(2).filter_map(|pair| Some((pair[0].to_lowercase(), pair[1].parse().ok()?)));
        Some(Self { name: name.to_string(), is_binary: mode.eq_ignore_ascii_case("octet"), options: options.collect() })
    }

    pub fn option(&self, name: &str) -> Option<u64> {
        self.options.iter().find(|(given, _)| given == name).map(|(_, value)| *value)
    }
}

pub fn data(block: u16, bytes: &[u8]) -> Vec<u8> {
    [&[0, DATA], &block.to_be_bytes(), bytes].concat()
}

pub fn option_ack(options: &[(&str, u64)]) -> Vec<u8> {
    let fields = options.iter().flat_map(|(name, value)| format!("{name}\0{value}\0").into_bytes());
    [0, OPTION_ACK].into_iter().chain(fields).collect()
}

pub fn error(refusal: Refusal) -> Vec<u8> {
    let (code, words) = match refusal {
        Refusal::NotFound => (1, "only iPXE is served here"),
        Refusal::ReadOnly => (2, "this server is read-only"),
        Refusal::NotBinary => (0, "use binary mode"),
    };
    [&[0, ERROR, 0, code], words.as_bytes(), &[0]].concat()
}
