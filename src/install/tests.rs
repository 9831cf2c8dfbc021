use super::*;

fn install(watched: &[&str], media_url: Option<&str>) -> Install {
    let media_url = media_url.map(|url| url.parse().unwrap());
    Install {
        namespace: "own".to_owned(),
        watched: watched.iter().map(ToString::to_string).collect(),
        shard: Some(Shard {
            name: "east".to_owned(),
            selector: None,
            image: "metald".to_owned(),
            media_url,
            host_url: None,
            agent_image: None,
        }),
        webhook_url: None,
    }
}

fn of_kind(install: &Install, kind: &str) -> Vec<Value> {
    install.objects().into_iter().filter(|object| object["kind"] == kind).collect()
}

fn container(install: &Install) -> Value {
    of_kind(install, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0].clone()
}

#[test]
fn the_agents_port_is_opened_only_with_an_agent_image() {
    let mut install = install(&[], Some("http://192.0.2.1"));
    let has_port = |install: &Install| {
        let in_service = of_kind(install, "Service").iter().any(|service| service.to_string().contains("7182"));
        (in_service, container(install)["ports"].to_string().contains("7182"))
    };
    assert_eq!(has_port(&install), (false, false));
    install.shard.as_mut().unwrap().agent_image = Some("/agent.iso".to_owned());
    assert_eq!(has_port(&install), (true, true));
    assert!(container(&install)["args"].as_array().unwrap().contains(&"--agent-image=/agent.iso".into()));
}

#[test]
fn shards_differ_only_in_objects_that_carry_their_name() {
    let (east, mut west) = (install(&[], Some("http://192.0.2.1")), install(&[], None));
    west.shard.as_mut().unwrap().name = "west".to_owned();
    for (east, west) in east.objects().into_iter().zip(west.objects()) {
        assert!(east == west || east["metadata"]["name"] != west["metadata"]["name"], "{east}");
    }
}

#[test]
fn watching_namespaces_grants_nothing_on_secrets_or_hosts_elsewhere() {
    let install = install(&["a", "b"], None);
    let rules = of_kind(&install, "ClusterRole").into_iter().flat_map(|role| role["rules"].as_array().unwrap().clone());
    let resources: BTreeSet<_> = rules.map(|rule| rule["resources"][0].as_str().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(resources), ["leases", "validatingwebhookconfigurations"]);
    let places: Vec<_> = of_kind(&install, "Role").iter().map(|role| role["metadata"]["namespace"].clone()).collect();
    assert_eq!(places, ["own", "a", "b"]);
}

#[test]
fn without_a_webhook_none_can_be_changed() {
    let text = json!(Install { shard: None, ..install(&[], None) }.objects()).to_string();
    assert!(!text.contains("metald-webhook") && !text.contains("ValidatingWebhookConfiguration"));
}

#[test]
fn the_media_service_listens_where_the_media_url_points() {
    for (url, expected) in [
        (None, json!([[7180, "media"], [7181, "media-tls"]])),
        (Some("http://192.0.2.1"), json!([[80, "media"], [7181, "media-tls"]])),
        (Some("http://192.0.2.1:7181"), json!([[7181, "media"]])),
        (Some("https://[2001:db8::1]/isos"), json!([[443, "media-tls"]])),
    ] {
        let service = of_kind(&install(&[], url), "Service").remove(0);
        let ports = service["spec"]["ports"].as_array().unwrap().iter();
        assert_eq!(ports.map(|port| json!([port["port"], port["targetPort"]])).collect::<Value>(), expected);
    }
}

#[test]
fn the_kubelet_finds_no_variable_in_a_flag() {
    let arguments = container(&install(&[], Some("http://192.0.2.1/$(HOME)")))["args"].take();
    assert_eq!(arguments.as_array().unwrap().last().unwrap(), "--media-url=http://192.0.2.1/$$(HOME)");
}

#[test]
fn pods_without_a_media_url_wait_for_their_config_map() {
    let source = container(&install(&[], None))["env"][0]["valueFrom"].take();
    assert_eq!(source, json!({"configMapKeyRef": {"name": "metald-east", "key": "METALD_MEDIA_URL"}}));
}
