//! Tokens, passwords and certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::{Certificate, Client, Identity};

use super::*;
use crate::support::{HOSTS, SECRETS, eventually};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "test CA");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for 127.0.0.1 and its key, in one PEM text.
fn issue(authority: &Authority, user: &str, group: &str) -> String {
    let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, user);
    parameters.distinguished_name.push(DnType::OrganizationName, group);
    let key = KeyPair::generate().unwrap();
    parameters.signed_by(&key, authority).unwrap().pem() + &key.serialize_pem()
}

fn client_trusting(pem: &[u8]) -> reqwest::ClientBuilder {
    Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(pem).unwrap())
}

fn authority_in_kubeconfig(daemon: &Daemon) -> Vec<u8> {
    let config: Value = serde_json::from_slice(&fs::read(daemon.kubeconfig()).unwrap()).unwrap();
    BASE64_STANDARD.decode(config["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap()).unwrap()
}

fn write(folder: &Path, name: &str, text: &str) -> String {
    fs::write(folder.join(name), text).unwrap();
    folder.join(name).display().to_string()
}

async fn until_code(expected: u16, request: impl Fn() -> RequestBuilder) {
    eventually(&format!("status {expected}"), async || match request().send().await {
        Ok(response) if response.status() == expected => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

#[tokio::test]
async fn only_health_needs_no_credential() {
    let daemon = Daemon::start().await;
    let get = |path: &str| daemon.api.client.get(format!("{}{path}", daemon.api.server));
    for path in ["/healthz", "/readyz"] {
        assert_eq!(code_of(get(path)).await, 200);
    }
    for path in [HOSTS, "/api", "/metrics", "/openapi/v3", "/nothing"] {
        assert_eq!(code_of(get(path)).await, 401, "{path}");
        assert_eq!(code_of(get(path).bearer_auth("admin.wrong")).await, 401, "{path}");
        assert_eq!(code_of(get(path).basic_auth("admin", Some(&daemon.api.token))).await, 401, "{path}");
    }
    assert_eq!(code_of(daemon.api.request(Method::GET, "/metrics")).await, 200);
    assert_eq!(code_of(daemon.api.request(Method::GET, HOSTS).header("impersonate-user", "a")).await, 403);
}

#[tokio::test]
async fn tokens_outlive_a_restart() {
    let mut daemon = Daemon::start().await;
    let (admin, viewer) = (daemon.api.clone(), with_new_token(&daemon, "v --role viewer").await);
    daemon.kill().await;
    daemon.start_again().await;
    for earlier in [admin, viewer] {
        Api { server: daemon.api.server.clone(), ..earlier }.list(HOSTS).await;
    }
    for file in ["admin.kubeconfig", "admin.token"] {
        assert_eq!(daemon.data_dir().join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn revoking_a_token_also_ends_its_watches() {
    let daemon = Daemon::start().await;
    let config = token_command(&daemon, "create ci --role operator -n default -o kubeconfig").await.unwrap();
    let operator = Api::from_kubeconfig(write(&daemon.data_dir(), "ci.kubeconfig", &config).as_ref());
    let listed = token_command(&daemon, "list").await.unwrap();
    assert_eq!(
        listed.lines().nth(1).unwrap().split_whitespace().take(3).collect::<Vec<_>>(),
        ["ci", "operator", "default"]
    );
    let record = daemon.api.get("/api/v1/namespaces/metald-system/secrets/api-token-ci").await;
    let record = BASE64_STANDARD.decode(record["data"]["token.json"].as_str().unwrap()).unwrap();
    assert!(!String::from_utf8(record).unwrap().contains(operator.token.strip_prefix("ci.").unwrap()));
    assert!(token_command(&daemon, "create ci --role admin").await.unwrap_err().contains("exists"));

    let mut watch = Watch::open(&operator, SECRETS, "").await;
    token_command(&daemon, "revoke ci").await.unwrap();
    daemon.api.create(SECRETS, &secret("later", "x")).await;
    assert_eq!(watch.next().await, None);
    assert_eq!(code_of(operator.request(Method::GET, HOSTS)).await, 401);
    assert!(token_command(&daemon, "revoke ci").await.unwrap_err().contains("no token named ci"));
}

#[tokio::test]
async fn a_token_expires() {
    let daemon = Daemon::start().await;
    with_new_token(&daemon, "long --role viewer --lifetime 90d").await.list(HOSTS).await;
    let brief = with_new_token(&daemon, "brief --role viewer --lifetime 1s").await;
    until_code(401, || brief.request(Method::GET, HOSTS)).await;
    assert!(token_command(&daemon, "list").await.unwrap().contains("expired"));
}

#[tokio::test]
async fn passwords_and_roles_follow_their_files() {
    let folder = tempfile::tempdir().unwrap();
    let line = |user: &str, password: &str| format!("{user}:{}\r\n", bcrypt::hash(password, 4).unwrap());
    let passwords = write(folder.path(), "htpasswd", &format!("\u{feff}{}{}", line("ann", "é:1"), line("bob", "2")));
    let roles = write(folder.path(), "roles.toml", "[users.ann]\nrole = 'viewer'");
    let daemon = Daemon::start_with(&["--htpasswd-file", &passwords, "--roles-file", &roles]).await;
    let get = |path: &str, user: &str, password: &str| {
        daemon.api.client.get(format!("{}{path}", daemon.api.server)).basic_auth(user, Some(password))
    };
    for (user, password, expected) in [("ann", "é:1", 200), ("ann", "2", 401), ("cy", "é:1", 401), ("bob", "2", 403)]
    {
        assert_eq!(code_of(get(HOSTS, user, password)).await, expected, "{user} {password}");
    }
    assert_eq!(code_of(get(SECRETS, "ann", "é:1")).await, 403);

    write(folder.path(), "roles.toml", "[users.ann]\nrole = 'operator'");
    until_code(200, || get(SECRETS, "ann", "é:1")).await;
    write(folder.path(), "htpasswd", &line("ann", "new"));
    until_code(401, || get(SECRETS, "ann", "é:1")).await;
    assert_eq!(code_of(get(SECRETS, "ann", "new")).await, 200);
}

#[tokio::test]
async fn a_client_certificate_counts_while_its_authority_is_trusted() {
    let (folder, trusted, other) = (tempfile::tempdir().unwrap(), authority(), authority());
    let authorities = write(folder.path(), "ca.crt", &trusted.pem());
    let roles = write(folder.path(), "roles.toml", "[users.ann]\nrole = 'viewer'\n[groups.ops]\nrole = 'operator'");
    let daemon = Daemon::start_with(&["--client-ca-file", &authorities, "--roles-file", &roles]).await;
    let client_with = |authority: &Authority, user: &str, group: &str| {
        let identity = Identity::from_pem(issue(authority, user, group).as_bytes()).unwrap();
        client_trusting(&authority_in_kubeconfig(&daemon)).identity(identity).build().unwrap()
    };
    let get = |client: &Client, path: &str| client.get(format!("{}{path}", daemon.api.server));
    let ann = client_with(&trusted, "ann", "staff");
    assert_eq!((code_of(get(&ann, HOSTS)).await, code_of(get(&ann, SECRETS)).await), (200, 403));
    assert_eq!(code_of(get(&client_with(&trusted, "bob", "ops"), SECRETS)).await, 200);
    assert_eq!(code_of(get(&client_with(&other, "ann", "ops"), HOSTS)).await, 401);
    daemon.api.list(HOSTS).await;

    write(folder.path(), "ca.crt", &other.pem());
    until_code(401, || get(&ann, HOSTS)).await;
}

#[tokio::test]
async fn an_own_certificate_is_served_and_replaced_without_a_restart() {
    let (folder, old, new) = (tempfile::tempdir().unwrap(), authority(), authority());
    let pair = write(folder.path(), "tls.pem", &issue(&old, "metald", "lab"));
    let daemon = Daemon::start_with(&["--tls-cert-file", &pair, "--tls-key-file", &pair]).await;
    let health = format!("{}/healthz", daemon.api.server);
    let [of_old, of_new] = [&old, &new].map(|it| client_trusting(it.pem().as_bytes()).build().unwrap());
    assert_eq!(code_of(of_old.get(&health)).await, 200);
    assert!(of_new.get(&health).send().await.is_err());

    write(folder.path(), "tls.pem", &issue(&new, "metald", "lab"));
    until_code(200, || of_new.get(&health)).await;
    // admin.kubeconfig depends on neither, and passes that on.
    let config = token_command(&daemon, "create v --role viewer -o kubeconfig").await.unwrap();
    assert!(config.contains(r#""tls-server-name": "metald.invalid""#), "{config}");
}
