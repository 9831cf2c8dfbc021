//! Shows on standard error how a wait is going: live lines on a terminal, and plain ones elsewhere.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::{note, one_line};
use super::situation;
use super::target::Found;
use crate::store::Key;

/// More would scroll off a small terminal, which could then not be redrawn.
const MAX_LIVE_LINES: usize = 16;
const TICK: Duration = Duration::from_millis(120);

#[derive(Default)]
pub struct Progress {
    screen: MultiProgress,
    lines: HashMap<Key, ProgressBar>,
    /// Counts the objects, when there are more than lines.
    total: Option<ProgressBar>,
    milestones: HashMap<Key, String>,
}

impl Progress {
    pub fn new(objects: usize) -> Self {
        let mut progress = Self::default();
        if objects > MAX_LIVE_LINES {
            let total = progress.add_line(objects as u64);
            total.set_style(style("[{bar:30}] {pos} of {len} done"));
            progress.total = Some(total);
        }
        progress
    }

    pub fn update(&mut self, found: &Found) {
        let (key, summary) = (&found.key, one_line(&situation::summary(found)));
        if self.screen.is_hidden() {
            let milestone = situation::milestone(found);
            if self.milestones.insert(key.clone(), milestone.clone()) != Some(milestone) {
                note(format!("{}: {summary}", key.name));
            }
            return;
        }
        if !self.lines.contains_key(key) && self.lines.len() < MAX_LIVE_LINES {
            self.lines.insert(key.clone(), self.add_line(100).with_prefix(one_line(&key.name)));
        }
        let Some(line) = self.lines.get(key) else { return };
        let percent = situation::download_percent(&found.object);
        let bar = if percent.is_some() { "[{bar:20}] " } else { "" };
        line.set_style(style(&format!("{{spinner}} {{prefix:.bold}} {bar}{{wide_msg}}")));
        line.set_position(percent.unwrap_or_default());
        line.set_message(summary);
    }

    pub fn finish(&mut self, key: &Key) {
        if let Some(line) = self.lines.remove(key) {
            line.finish_and_clear();
            self.screen.remove(&line);
        }
        self.total.iter().for_each(|total| total.inc(1));
    }

    /// Runs something that prints, above the live lines.
    pub fn interject(&self, print: impl FnOnce()) {
        self.screen.suspend(print);
    }

    fn add_line(&self, length: u64) -> ProgressBar {
        let line = self.screen.add(ProgressBar::new(length).with_finish(ProgressFinish::AndClear));
        line.enable_steady_tick(TICK);
        line
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()).progress_chars("=> ")
}
