//! Adds files, links, SSH keys and a hostname to a config itself. A child config that it names can still override them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::checks::{NODE_LISTS, path_problem};
use super::{Config, Fault, Result, Spec, data_url, list, shown};

const SSH_USER: &str = "core";
const SPECIAL_BITS: u32 = 0o7000;
const MAX_HOSTNAME: usize = 64;
const MAX_LABEL: usize = 63;

pub(super) enum Node {
    File { content: Vec<u8>, mode: u32 },
    Link { target: String },
}

impl Config {
    /// Replaces whatever the config has at `path`.
    pub fn add_file(&mut self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        self.put([(path.to_owned(), Node::File { content: content.to_vec(), mode })].into())
    }

    /// For the user `core`. Each line is a key, as in `authorized_keys`.
    pub fn add_ssh_keys(&mut self, lines: &str) -> Result<()> {
        self.refuse_if_replaced()?;
        let keys: Vec<&str> =
            lines.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        if let Some(index) = keys.iter().position(|key| !is_public_key(key)) {
            let problem = match lines.contains("PRIVATE KEY") {
                true => "is a private key; give the .pub file beside it",
                false => "is not an OpenSSH public key on one line, such as `ssh-ed25519 AAAA...`",
            };
            return Err(Fault::new("", format!("SSH key {} {problem}", index + 1)));
        }
        if keys.is_empty() {
            return Ok(());
        }
        let users = list(&mut self.edit()["passwd"]["users"]);
        let index = users.iter().position(|user| user["name"] == SSH_USER).unwrap_or_else(|| {
            users.push(json!({"name": SSH_USER}));
            users.len() - 1
        });
        let present = list(&mut users[index]["sshAuthorizedKeys"]);
        present.extend(keys.into_iter().map(Value::from));
        let mut seen = std::collections::HashSet::new();
        present.retain(|key| seen.insert(key.to_string()));
        Ok(())
    }

    pub fn set_hostname(&mut self, name: &str) -> Result<()> {
        let is_label = |label: &str| {
            (1..=MAX_LABEL).contains(&label.len())
                && label.trim_matches('-') == label
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if name.len() > MAX_HOSTNAME || !name.split('.').all(is_label) {
            let rule = format!("use at most {MAX_HOSTNAME} letters, digits, hyphens and dots");
            return Err(Fault::new("", format!("{} cannot be a hostname; {rule}", shown(name))));
        }
        self.add_file("/etc/hostname", format!("{name}\n").as_bytes(), 0o644)
    }

    /// Adds all of them or none.
    pub(super) fn put(&mut self, nodes: BTreeMap<String, Node>) -> Result<()> {
        self.refuse_if_replaced()?;
        let entries = nodes.iter().map(|(path, node)| entry(path, node, self.spec)).collect::<Result<Vec<_>>>()?;
        self.remove_nodes(|path| nodes.contains_key(path));
        for (name, entry) in entries {
            list(&mut self.edit()["storage"][name]).push(entry);
        }
        Ok(())
    }

    pub(super) fn remove_nodes(&mut self, is_taken: impl Fn(&str) -> bool) {
        let is_displaced = |old: &Value| {
            let is_on_root = old["filesystem"].as_str().is_none_or(|filesystem| filesystem == "root");
            is_on_root && old["path"].as_str().is_some_and(&is_taken)
        };
        for name in NODE_LISTS {
            if let Some(Value::Array(old)) = self.edit().pointer_mut(&format!("/storage/{name}")) {
                old.retain(|old| !is_displaced(old));
            }
        }
    }

    fn refuse_if_replaced(&self) -> Result<()> {
        if self.is_replaced() {
            let problem = "makes Ignition drop the rest of this config; add to the config that it names, or use merge";
            return Err(Fault::new("ignition.config.replace", problem));
        }
        Ok(())
    }
}

/// The list that a node belongs in, and its entry there.
fn entry(path: &str, node: &Node, spec: Spec) -> Result<(&'static str, Value)> {
    let refuse = |problem: &str| Err(Fault::new(shown(path), problem));
    if let Some(problem) = path_problem(path, spec).or((path == "/").then_some("must name a file")) {
        return refuse(problem);
    }
    let (list, mut entry) = match node {
        Node::File { mode: 0o10000.., .. } => return refuse("has a mode above 07777"),
        Node::File { mode, .. } if mode & SPECIAL_BITS != 0 && !spec.is_2() && spec < Spec(3, 4) => {
            return refuse("has a setuid, setgid or sticky bit, which needs a config of version 3.4.0 or later");
        }
        Node::File { content, mode } => {
            ("files", json!({"mode": mode, "contents": {"source": data_url::encode(content)}}))
        }
        Node::Link { .. } if spec < Spec(2, 1) => {
            return refuse("is a link, which needs a config of version 2.1.0 or later");
        }
        Node::Link { target } => ("links", json!({"target": target, "hard": false})),
    };
    entry["path"] = path.into();
    if spec.is_2() {
        entry["filesystem"] = "root".into();
    } else {
        entry["overwrite"] = true.into();
    }
    Ok((list, entry))
}

/// Options may come first. Every key's base64 starts with the length of its type's name, hence the four letters.
fn is_public_key(line: &str) -> bool {
    let words: Vec<&str> = line.split_ascii_whitespace().collect();
    let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    words.windows(2).any(|pair| is_type(pair[0]) && pair[1].starts_with("AAAA"))
}
