//! The options of a create, update or patch.

use http::HeaderMap;
use http::header::USER_AGENT;

use crate::api::error::{ApiError, ApiResult};
use crate::api::ownership::Manager;
use crate::api::request::Action;

const MAX_MANAGER_LENGTH: usize = 128;

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    Ignore,
    Warn,
    Refuse,
}

pub struct WriteOptions {
    pub dry_run: bool,
    pub strictness: Strictness,
    pub manager: Manager,
}

impl WriteOptions {
    pub fn parse(action: &Action, headers: &HeaderMap) -> ApiResult<Self> {
        let query = &action.query;
        let strictness = match query.text("fieldValidation") {
            Some("Ignore") => Strictness::Ignore,
            None | Some("Warn") => Strictness::Warn,
            Some("Strict") => Strictness::Refuse,
            Some(_) => return Err(ApiError::unprocessable("fieldValidation must be Ignore, Warn or Strict")),
        };
        let name = match query.text("fieldManager") {
            Some(name) if name.len() > MAX_MANAGER_LENGTH || name.contains(char::is_control) => {
                let rule = format!("fieldManager must be at most {MAX_MANAGER_LENGTH} printable characters");
                return Err(ApiError::unprocessable(rule));
            }
            Some(name) => name.to_owned(),
            None => program_name(headers),
        };
        let manager = Manager { name, kind: action.key.kind, part: action.part };
        Ok(Self { dry_run: is_dry_run(query.all("dryRun"))?, strictness, manager })
    }
}

pub fn is_dry_run<'a>(mut values: impl Iterator<Item = &'a str>) -> ApiResult<bool> {
    values.try_fold(false, |_, value| match value {
        "All" => Ok(true),
        _ => Err(ApiError::unprocessable("dryRun must be All")),
    })
}

fn program_name(headers: &HeaderMap) -> String {
    let agent = headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or("unknown");
    agent.chars().take_while(|c| *c != '/').take(MAX_MANAGER_LENGTH).collect()
}
