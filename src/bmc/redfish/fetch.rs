//! Plain readings, for tools that look at a whole tree.

use serde_json::Value;

use super::Machine;
use crate::resources::fault::Fault;

pub struct Unread {
    pub fault: Fault,
    /// Whether the BMC answered, and so may still show other resources.
    pub was_answered: bool,
}

impl Machine {
    pub async fn log_in(&self) -> Result<(), Fault> {
        self.client.root().await.map(drop)
    }

    pub async fn fetch(&self, link: &str) -> Result<Value, Unread> {
        let answer = self.client.get(link, "show a resource").await;
        answer.map(|it| it.body).map_err(|it| Unread { was_answered: it.status.is_some(), fault: it.fault })
    }
}
