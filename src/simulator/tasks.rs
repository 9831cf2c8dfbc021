//! Writes that are answered with a 202 and end later.

use std::sync::Arc;
use std::time::Duration;

use super::documents::{self, TASK_MONITORS, TASKS};
use super::quirks::Quirk;
use super::reply::Reply;
use super::state::{Shared, State, later};

#[derive(Default)]
pub struct Task {
    result: Option<Reply>,
    was_asked_for: bool,
}

/// Returns the task's id.
pub fn start(
    shared: &Arc<Shared>,
    state: &mut State,
    duration: Duration,
    work: impl FnOnce(&Arc<Shared>, &mut State) -> Reply + Send + 'static,
) -> String {
    let id = state.new_id();
    state.tasks.insert(id.clone(), Task::default());
    let own_id = id.clone();
    later(shared, duration, move |shared, state| {
        let result = work(shared, state);
        state.tasks.entry(own_id).or_default().result = Some(result);
    });
    id
}

pub fn running(id: &str) -> Reply {
    Reply::json(202, documents::task(id, None)).with("Location", format!("{TASK_MONITORS}/{id}"))
}

/// `None` if the path is neither a task's nor its monitor's.
pub fn read(state: &mut State, path: &str) -> Option<Reply> {
    let (parent, id) = path.rsplit_once('/').filter(|(parent, _)| [TASKS, TASK_MONITORS].contains(parent))?;
    let Some(task) = state.tasks.get_mut(id) else { return Some(Reply::not_found()) };
    let is_first_read = !std::mem::replace(&mut task.was_asked_for, true);
    Some(match &task.result {
        _ if is_first_read && state.quirks.shows(Quirk::TaskAppearsLate) => Reply::not_found(),
        result if parent == TASKS => Reply::document(documents::task(id, result.as_ref())),
        Some(result) => result.clone(),
        None => running(id),
    })
}
