//! Logins from an htpasswd file with bcrypt hashes.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::token::{Digest, digest};
use crate::net::reloading::{FileError, Reloading};

/// bcrypt is slow on purpose, and guesses must not take the processor from the hosts.
const CONCURRENT_CHECKS: usize = 1;

pub(super) struct Passwords {
    hashes: Reloading<BTreeMap<String, String>>,
    /// For each user, a digest of the last hash and password that matched.
    matched: Mutex<HashMap<String, Digest>>,
    turns: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct Login {
    pub user: String,
    hash: String,
}

impl Passwords {
    pub fn follow(file: &Path) -> Result<Self, FileError> {
        let hashes = Reloading::open(vec![file.into()], |texts| parse(&texts[0]))?;
        Ok(Self { hashes, matched: Mutex::default(), turns: Arc::new(Semaphore::new(CONCURRENT_CHECKS)) })
    }

    pub async fn verify(&self, user: &str, password: &str) -> Option<Login> {
        let hashes = self.hashes.current();
        // An unknown user costs a check too, so that timing does not tell who exists.
        let hash = hashes.get(user).or_else(|| hashes.values().next())?.clone();
        let attempt = digest(&format!("{hash}{password}"));
        if self.matched.lock().get(user) != Some(&attempt) {
            let turn = self.turns.clone().acquire_owned().await.ok()?;
            let (password, hash) = (password.to_owned(), hash.clone());
            let check = move || (bcrypt::verify(password, &hash), turn).0;
            let matches = tokio::task::spawn_blocking(check).await.ok()?.ok()?;
            if !matches || !hashes.contains_key(user) {
                return None;
            }
            self.matched.lock().insert(user.to_owned(), attempt);
        }
        Some(Login { user: user.to_owned(), hash })
    }

    pub fn still_accept(&self, login: &Login) -> bool {
        self.hashes.current().get(&login.user) == Some(&login.hash)
    }
}

fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut hashes = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let entry =
            line.split_once(':').filter(|(user, hash)| !user.is_empty() && hash.parse::<bcrypt::HashParts>().is_ok());
        let (user, hash) = entry
            .ok_or_else(|| format!("line {number} is not a name and a bcrypt hash; write it with `htpasswd -B`"))?;
        if hashes.insert(user.to_owned(), hash.to_owned()).is_some() {
            return Err(format!("line {number} repeats the user {user:?}"));
        }
    }
    Ok(hashes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_line_ends_do_not_matter_but_the_hash_does() {
        let hash = bcrypt::hash("x", 4).unwrap();
        assert_eq!(parse(&format!("# staff\r\n\r\nalice:{hash}\r\n")), parse(&format!("alice:{hash}")));
        assert!(parse("\nalice:$apr1$salt$digest").unwrap_err().starts_with("line 2 is not"));
        assert!(parse(&format!("a:{hash}\na:{hash}")).unwrap_err().starts_with("line 2 repeats"));
    }
}
