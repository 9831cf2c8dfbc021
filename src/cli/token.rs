//! `metald token`

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, Connection, Query, Refusal};
use super::output::{Table, note, print, report};
use crate::api::SYSTEM_NAMESPACE;
use crate::api::access::token::{self, SECRET_TYPE, TokenRecord};
use crate::api::access::{Grant, Role};
use crate::api::kubeconfig::Cluster;
use crate::daemon::Period;
use crate::resources::core::Secret;
use crate::resources::kind::Kind;
use crate::resources::validation::names::dns_label;

/// Create, list and revoke tokens for the API
#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    Create(Create),
    /// List the tokens, without their values
    List,
    /// End a token at once
    Revoke {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

/// Make a token and print it. It cannot be shown again
#[derive(clap::Args)]
struct Create {
    /// Names the token in the list and in the log
    #[arg(value_parser = parse_name)]
    name: String,
    /// What the token may do
    #[arg(long)]
    role: Role,
    /// Limit it to this namespace. Repeatable
    #[arg(long, short, value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,
    /// How long it is valid, such as 12h or 90d [default: until it is revoked]
    #[arg(long, value_name = "TIME")]
    lifetime: Option<Period>,
    /// Print the bare token, or a whole kubeconfig with it
    #[arg(long, short, value_name = "FORMAT", default_value = "token")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Token,
    Kubeconfig,
}

impl Token {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.open()?;
        match self.action {
            Action::Create(create) => create.run(&client).await,
            Action::List => list(&client).await,
            Action::Revoke { name } => {
                let existed = client.delete(&token::key_of(&name), None).await?;
                ensure!(existed, "there is no token named {name}; see `metald token list`");
                report(format!("token {name} revoked"));
                Ok(())
            }
        }
    }
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let Self { name, role, namespace: namespaces, lifetime, output } = self;
        let grant = Grant { role, namespaces: (!namespaces.is_empty()).then(|| namespaces.iter().cloned().collect()) };
        grant.check().map_err(|why| anyhow!(why))?;
        let expires = lifetime.map(|lifetime| Timestamp::now().checked_add(lifetime.0)).transpose()?;
        let value = token::generate(&name);
        let record = TokenRecord { sha256: token::digest(&value), grant, expires: expires.map(Into::into) };
        match client.create(&token::key_of(&name), &serde_json::to_value(record.to_secret(&name)?)?).await {
            Err(error) if Refusal::is(&error, StatusCode::CONFLICT) => {
                Err(anyhow!("a token named {name} exists; revoke it first, or choose another name"))
            }
            other => other.context("cannot store the token"),
        }?;
        print(&match output {
            Output::Token => format!("{value}\n"),
            Output::Kubeconfig => {
                let namespace = namespaces.first().map_or("default", String::as_str);
                Cluster::new(client.server(), client.tls_server_name(), client.ca_pem())
                    .kubeconfig(&name, &value, namespace)
            }
        })
    }
}

async fn list(client: &Client) -> Result<()> {
    let query = Query { fields: Some(format!("type={SECRET_TYPE}")), ..Query::all(Kind::Secret, SYSTEM_NAMESPACE) };
    let rows: Vec<_> = client.list(&query).await?.items.iter().filter_map(row).collect();
    if rows.is_empty() {
        note("There are no tokens but the admin's.");
        return Ok(());
    }
    let header = ["NAME", "ROLE", "NAMESPACES", "CREATED", "EXPIRES"].map(str::to_owned).to_vec();
    print(&Table::default().render(&[vec![header], rows].concat()))
}

fn row(secret: &Value) -> Option<Vec<String>> {
    let secret = Secret::deserialize(secret).ok()?;
    let record = TokenRecord::from_secret(&secret)?;
    let expires = match record.expires {
        None => "never".to_owned(),
        Some(_) if record.has_expired(Timestamp::now()) => "expired".to_owned(),
        Some(time) => time.to_string(),
    };
    let Grant { role, namespaces } = record.grant;
    let namespaces = namespaces.map_or_else(|| "*".to_owned(), |names| Vec::from_iter(names).join(","));
    let created = secret.metadata.creation_timestamp?.to_string();
    Some(vec![token::name_of(&secret)?.to_owned(), role.to_string(), namespaces, created, expires])
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    if name == "admin" {
        return Err("that is the name of the token in admin.kubeconfig; to replace it, delete admin.token and restart");
    }
    dns_label(name).map(|()| name.to_owned())
}
