//! What each role can and cannot do.

use super::*;
use crate::support::{HOSTS, SECRETS};

const SYSTEM_SECRETS: &str = "/api/v1/namespaces/metald-system/secrets";
const PROGRESS: &str = "/apis/metald.io/v1alpha1/namespaces/default/hostprogresses";

#[tokio::test]
async fn a_viewer_gets_no_secret_by_any_route() {
    let daemon = Daemon::start().await;
    daemon.api.create(SECRETS, &secret("login", "hunter2")).await;
    let viewer = with_new_token(&daemon, "v --role viewer").await;
    assert_eq!(viewer.list(HOSTS).await, [] as [Value; 0]);

    let routes = [
        (Method::GET, "/api/v1/secrets"),
        (Method::GET, "/api/v1/secrets?watch=true"),
        (Method::GET, "/api/v1/namespaces/default/secrets?includeObject=Object"),
        (Method::GET, "/api/v1/namespaces/default/secrets?watch=true"),
        (Method::GET, "/api/v1/namespaces/default/secrets/login"),
        (Method::GET, "/api/v1/namespaces/default/%73ecrets/login/"),
        (Method::GET, "/api/v1/namespaces/default/secrets/absent"),
        (Method::PATCH, "/api/v1/namespaces/default/secrets/login?dryRun=All"),
        (Method::PUT, "/api/v1/namespaces/default/secrets/login?dryRun=All"),
        (Method::DELETE, "/api/v1/namespaces/default/secrets/login?dryRun=All"),
        (Method::DELETE, "/api/v1/namespaces/default/secrets?dryRun=All"),
    ];
    for (method, path) in routes {
        for form in ["", ";as=Table;v=v1;g=meta.k8s.io", ";as=PartialObjectMetadata;v=v1;g=meta.k8s.io"] {
            let request = viewer.request(method.clone(), path).header("accept", format!("application/json{form}"));
            assert_eq!(code_of(request.header("content-type", MERGE_PATCH)).await, 403, "{method} {path}");
        }
    }
    assert_eq!(code_of(viewer.request(Method::POST, HOSTS).json(&paused_host("a"))).await, 403);
}

#[tokio::test]
async fn an_operator_runs_hosts_but_not_the_daemons_records() {
    let daemon = Daemon::start().await;
    let operator = with_new_token(&daemon, "o --role operator").await;
    operator.create(SECRETS, &secret("login", "x")).await;
    operator.create(HOSTS, &paused_host("a")).await;
    operator.list(PROGRESS).await;
    assert_eq!(names(&operator.list("/api/v1/secrets").await), ["login"]);
    assert_eq!(names(&operator.list(NAMESPACES).await), ["default"]);
    for (method, path) in [
        (Method::GET, SYSTEM_SECRETS),
        (Method::POST, SYSTEM_SECRETS),
        (Method::PATCH, &format!("{NAMESPACES}/metald-system")),
        (Method::POST, PROGRESS),
        (Method::DELETE, PROGRESS),
        (Method::POST, "/apis/metal3.io/v1alpha1/namespaces/default/hostdeploypolicies"),
        (Method::PATCH, &format!("{HOSTS}/a/status")),
    ] {
        assert_eq!(code_of(operator.request(method.clone(), path)).await, 403, "{method} {path}");
    }
    assert_eq!(code_of(daemon.api.request(Method::DELETE, &format!("{NAMESPACES}/metald-system"))).await, 403);
}

#[tokio::test]
async fn a_role_limited_to_a_namespace_sees_nothing_of_others() {
    let daemon = Daemon::start().await;
    daemon.api.create(NAMESPACES, &json!({"metadata": {"name": "lab"}})).await;
    daemon.api.create(SECRETS, &secret("before", "x")).await;
    for role in ["operator", "admin"] {
        let limited = with_new_token(&daemon, &format!("limited-{role} --role {role} --namespace lab")).await;
        let mut watch = Watch::open(&limited, "/api/v1/secrets", "").await;
        daemon.api.create(SECRETS, &secret(role, "x")).await;
        let own = limited.create("/api/v1/namespaces/lab/secrets", &secret("own", "x")).await;
        assert_eq!(watch.next().await.unwrap()["object"], own);

        let page = limited.get("/api/v1/secrets?limit=1").await;
        assert_eq!((&page["items"], page["metadata"].get("continue")), (&json!([own]), None));
        assert_eq!(names(&limited.list(NAMESPACES).await), ["lab"]);
        for (method, path) in [
            (Method::GET, HOSTS),
            (Method::GET, SYSTEM_SECRETS),
            (Method::GET, "/api/v1/namespaces/default"),
            (Method::GET, "/api/v1/namespaces/absent"),
            (Method::GET, "/metrics"),
            (Method::POST, NAMESPACES),
            (Method::DELETE, "/api/v1/namespaces/lab"),
        ] {
            assert_eq!(code_of(limited.request(method.clone(), path)).await, 403, "{role}: {method} {path}");
        }
        limited.delete("/api/v1/namespaces/lab/secrets/own").await;
    }
}

#[tokio::test]
async fn writes_are_logged_with_their_author_and_without_content() {
    let daemon = Daemon::start_with(&["--log-level", "debug"]).await;
    let operator = with_new_token(&daemon, "ci --role operator").await;
    let stored = operator.create(SECRETS, &secret("login", "hunter2")).await;
    assert_eq!(code_of(operator.request(Method::POST, SYSTEM_SECRETS).json(&secret("a", "hunter2"))).await, 403);
    let log = daemon.log();
    assert!(log.contains(r#"author="token:ci" verb=create object="Secret default/login" outcome="stored""#));
    assert!(log.contains(r#"outcome="forbidden""#));
    for hidden in ["hunter2", stored["data"]["password"].as_str().unwrap(), &operator.token, &daemon.api.token] {
        assert!(!log.contains(hidden));
    }
}
