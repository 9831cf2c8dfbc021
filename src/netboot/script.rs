//! iPXE scripts.
//!
//! iPXE splits a line at white space, looks for its operators among the words, and only then expands `${...}` in each.
//! It has no quoting.

use super::site::{OPEN_SCRIPT, Site};

/// Under UEFI, the kernel asks iPXE for its initrd by this name.
pub(super) const INITRD: &str = "initrd";
pub(super) const KERNEL: &str = "kernel";
pub(super) const ISO: &str = "image.iso";
/// With the pause, five minutes: enough for metald to restart or for another replica to take over.
const MAX_TRIES: u32 = 60;
const PAUSE_SECONDS: u32 = 5;
/// Expands to nothing, but keeps the word around it from being taken for an operator, a comment or a line's end.
const NOTHING: &str = "${}";

/// For a site's DHCP server, which names one script for all. `exit 1` makes the firmware try its next device.
pub(super) fn entry(site: &Site) -> String {
    let own = site.url(&format!("${{netX/mac:hexhyp}}/{OPEN_SCRIPT}"));
    format!("#!ipxe\nchain --autofree --replace {own} || exit 1\n")
}

/// The kernel comes last, so that a machine that has it has everything.
pub(super) fn linux(script_url: &str, files_url: &str, arguments: &str) -> String {
    let arguments = as_text(arguments);
    let commands = format!(
        "imgfree\n\
         initrd {files_url}/{INITRD} || goto retry\n\
         kernel {files_url}/{KERNEL} initrd={INITRD} {arguments} || goto retry\n\
         boot || exit 1"
    );
    with_retries(&commands, script_url)
}

pub(super) fn sanboot(script_url: &str, files_url: &str) -> String {
    with_retries(&format!("sanboot --no-describe {files_url}/{ISO} || goto retry\nexit"), script_url)
}

/// An error would make the firmware give up on the network.
pub(super) fn try_later(script_url: &str) -> String {
    with_retries("echo The image is not ready", script_url)
}

/// A retry asks for the script again, since the URLs in this one do not outlast a restart.
fn with_retries(commands: &str, script_url: &str) -> String {
    format!(
        "#!ipxe\n{commands}\n\
         :retry\n\
         inc metald-tries\n\
         iseq ${{metald-tries}} {MAX_TRIES} && exit 1 ||\n\
         sleep {PAUSE_SECONDS}\n\
         chain --autofree --replace {script_url} || goto retry\n"
    )
}

/// Spells kernel arguments so that iPXE passes them on, and acts on nothing in them.
///
/// A word with `${` cannot be spelt, and is left out. Only an ISO's own can have one, which GRUB would expand too.
fn as_text(arguments: &str) -> String {
    let is_possible = |word: &&str| !word.contains("${") && word.bytes().all(|byte| byte.is_ascii_graphic());
    let words = arguments.trim().split(' ').filter(is_possible).map(|word| {
        let is_syntax = matches!(word, "" | "||" | "&&" | ";") || word.starts_with('#') || word.ends_with('\\');
        if is_syntax { format!("{NOTHING}{word}{NOTHING}") } else { word.to_owned() }
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn operators_in_a_quoted_value_stay_text() {
        assert_eq!(as_text(r#"a=1 note="x || shell""#), r#"a=1 note="x ${}||${} shell""#);
        assert_eq!(as_text("url=\"http://a/?b&c\" #x y\\"), "url=\"http://a/?b&c\" ${}#x${} ${}y\\${}");
        assert_eq!(as_text("a ${password} b\nshell c"), "a c");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_argument_adds_a_line_an_operator_or_a_setting(arguments in r"([ \n\r\t\x00;#${}\\aé]|\|\||&&){0,16}") {
            let text = as_text(&arguments);
            prop_assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && !text.ends_with('\\'));
            for word in text.split(' ') {
                prop_assert!(!matches!(word, "||" | "&&" | ";") && !word.starts_with('#'), "{text}");
                prop_assert!(!word.replace(NOTHING, "").contains("${"), "{text}");
            }
        }
    }
}
