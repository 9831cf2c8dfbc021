//! `metald manifests`. The scenario `installation` gives its output to a real API server.

use serde_json::{Value, json};

use crate::shell::{finish, metald};

#[tokio::test]
async fn the_output_never_varies_and_flag_values_stay_text() {
    let words = "manifests -n 123 --watch-namespace no,1e3,no --shard true --image 1.5 --media-url http://192.0.2.5";
    let printed = finish(&mut metald(words), "").await.ok();
    assert_eq!(printed, finish(&mut metald(words), "").await.ok());
    let objects: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    let all = |kind: &str, pointer| {
        let of_kind = objects.iter().filter(|object| object["kind"] == kind);
        of_kind.map(|object| object.pointer(pointer).cloned()).collect::<Value>()
    };
    assert_eq!(all("Role", "/metadata/namespace"), json!(["123", "1e3", "no"]));
    assert_eq!(all("Deployment", "/metadata/labels/app.kubernetes.io~1instance"), json!(["true"]));
    assert_eq!(all("Deployment", "/spec/template/spec/containers/0/image"), json!(["1.5"]));
}

#[tokio::test]
async fn a_value_that_a_cluster_or_the_daemon_would_refuse_prints_nothing() {
    for (flag, value) in [
        ("--namespace", "Lab"),
        ("--watch-namespace", "a_b"),
        ("--shard", &"a".repeat(51)),
        ("--selector", "site=a=b"),
        ("--image", "a\nb"),
        ("--media-url", "192.0.2.5:7180"),
        ("--webhook-url", "http://192.0.2.5"),
    ] {
        let ran = finish(metald("manifests").args([flag, value]), "").await;
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{flag}");
        assert!(ran.stderr.contains(flag), "{}", ran.stderr);
    }
}
