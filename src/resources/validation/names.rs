//! Kubernetes' grammars for names. Each error says what the text must be.

pub type Verdict = Result<(), &'static str>;

pub fn dns_label(name: &str) -> Verdict {
    require(
        name.len() <= 63 && is_dns_part(name),
        "must be at most 63 lower-case letters, digits or '-', and start and end with a letter or digit",
    )
}

pub fn dns_subdomain(name: &str) -> Verdict {
    require(
        name.len() <= 253 && name.split('.').all(is_dns_part),
        "must be at most 253 lower-case letters, digits, '-' or '.', and start and end with a letter or digit",
    )
}

/// Anything that can stand in a URL's path.
pub fn path_segment(name: &str) -> Verdict {
    require(
        name.len() <= 1024 && !matches!(name, "." | "..") && !name.contains(['/', '%']),
        "must be at most 1024 bytes without '/' or '%', and not '.' or '..'",
    )
}

/// The key of a label or annotation, or a finalizer.
pub fn qualified_name(text: &str) -> Verdict {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    require(
        prefix.is_none_or(|prefix| dns_subdomain(prefix).is_ok()) && is_word(name),
        "must be at most 63 letters, digits, '-', '_' or '.' that start and end with a letter or digit, \
         after an optional prefix such as 'example.com/'",
    )
}

pub fn label_value(value: &str) -> Verdict {
    require(
        value.is_empty() || is_word(value),
        "must be empty, or at most 63 letters, digits, '-', '_' or '.' that start and end with a letter or digit",
    )
}

pub fn secret_key(key: &str) -> Verdict {
    require(
        (1..=253).contains(&key.len()) && key.chars().all(is_word_char) && key != "." && !key.starts_with(".."),
        "must be at most 253 letters, digits, '-', '_' or '.', and not be '.' or start with '..'",
    )
}

fn require(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

fn is_dns_part(part: &str) -> bool {
    has_plain_ends(part) && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn is_word(text: &str) -> bool {
    text.len() <= 63 && has_plain_ends(text) && text.chars().all(is_word_char)
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn has_plain_ends(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain)
}
