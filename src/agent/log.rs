//! What the agent says: to the console at once, and to the daemon when it can.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::proto::LogLine;

const MAX_BACKLOG: usize = 1000;
const MAX_LINES_PER_REPORT: usize = 200;
/// The kernel's log refuses a line of about 1000 bytes.
const MAX_LINE_BYTES: usize = 900;

#[derive(Clone)]
pub struct Log(Arc<Mutex<Backlog>>);

struct Backlog {
    lines: VecDeque<LogLine>,
    last_sequence: u64,
}

impl Log {
    /// The first line follows `last_sequence`.
    pub fn after(last_sequence: u64) -> Self {
        Self(Arc::new(Mutex::new(Backlog { lines: VecDeque::new(), last_sequence })))
    }

    /// Takes the events of `tracing`, and shows each with `show` too.
    pub fn capture(&self, show: fn(&str)) {
        let log = self.clone();
        let layer = tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_target(false);
        let layer = layer.with_level(false).with_writer(move || Event { log: log.clone(), show });
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
        tracing_subscriber::registry().with(layer).with(own).init();
    }

    /// When the backlog is full, the oldest line goes, and the daemon sees a gap in the numbers.
    pub fn push(&self, text: &str) {
        let mut backlog = self.0.lock();
        if backlog.lines.len() == MAX_BACKLOG {
            backlog.lines.pop_front();
        }
        backlog.last_sequence += 1;
        let line = LogLine { sequence: backlog.last_sequence, text: one_line(text) };
        backlog.lines.push_back(line);
    }

    pub fn unacknowledged(&self) -> Vec<LogLine> {
        self.0.lock().lines.iter().take(MAX_LINES_PER_REPORT).cloned().collect()
    }

    pub fn acknowledge(&self, sequence: u64) {
        self.0.lock().lines.retain(|line| line.sequence > sequence);
    }

    pub fn last_sequence(&self) -> u64 {
        self.0.lock().last_sequence
    }
}

struct Event {
    log: Log,
    show: fn(&str),
}

impl Write for Event {
    /// `tracing` writes an event in one piece.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        (self.show)(&one_line(&text));
        self.log.push(&text);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Through the kernel's log, which reaches the screen and the serial ports alike. Level 3 shows in spite of `quiet`.
pub fn to_console(line: &str) {
    let line = format!("metald-agent: {}\n", one_line(line));
    let kernel_log = File::options().write(true).open("/dev/kmsg");
    if kernel_log.and_then(|mut file| file.write_all(format!("<3>{line}").as_bytes())).is_err() {
        to_stderr(line.trim_end());
    }
}

pub fn to_stderr(line: &str) {
    // Unlike `eprintln!`, this does not panic when nothing is there to write to.
    let _ = writeln!(io::stderr(), "{line}");
}

fn one_line(text: &str) -> String {
    let mut line = text.trim().replace(char::is_control, " ");
    line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_keeps_the_newest_lines_until_they_are_acknowledged() {
        let log = Log::after(0);
        (1..=1005).for_each(|number| log.push(&format!("line\n{number}\n")));
        let first = log.unacknowledged();
        assert_eq!((first.len(), first[0].sequence, first[0].text.as_str()), (200, 6, "line 6"));
        log.acknowledge(1004);
        log.push(&"é".repeat(1000));
        let rest: Vec<_> = log.unacknowledged().iter().map(|line| (line.sequence, line.text.len())).collect();
        assert_eq!(rest, [(1005, 9), (1006, 900)]);
    }
}
