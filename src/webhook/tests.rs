use super::*;

fn host(spec: Value) -> Value {
    json!({"metadata": {"name": "a", "namespace": "lab"}, "spec": spec})
}

fn review_of(changes: Value) -> String {
    let kind = json!({"group": "metal3.io", "version": "v1alpha1", "kind": "BareMetalHost"});
    let mut request = json!({"uid": "7", "kind": kind, "object": null, "oldObject": null});
    json_patch::merge(&mut request, &changes);
    json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "request": request}).to_string()
}

async fn answer(changes: Value) -> Value {
    review(review_of(changes).into()).await.unwrap().0["response"].take()
}

#[tokio::test]
async fn a_refusal_names_each_field() {
    let response = answer(json!({"object": host(json!({"firmware": {}, "disablePowerOff": true}))})).await;
    assert_eq!(json!([response["uid"], response["allowed"], response["status"]["code"]]), json!(["7", false, 422]));
    let causes = response["status"]["details"]["causes"].as_array().unwrap();
    assert_eq!(causes.iter().map(|cause| &cause["field"]).collect::<Vec<_>>(), ["spec.firmware", "spec.online"]);
}

#[tokio::test]
async fn a_change_is_judged_against_the_stored_host() {
    let [old, new] = ["01", "02"].map(|end| host(json!({"bootMACAddress": format!("52:54:00:00:00:{end}")})));
    assert_eq!(answer(json!({"object": new})).await["allowed"], true);
    assert_eq!(answer(json!({"object": new, "oldObject": old})).await["allowed"], false);
}

#[tokio::test]
async fn a_stored_fault_blocks_no_annotation_status_or_deletion() {
    let bad = host(json!({"firmware": {}}));
    let mut held = bad.clone();
    held["metadata"]["annotations"] = json!({"metald.io/hold": ""});
    for request in [
        json!({"object": held, "oldObject": bad}),
        json!({"object": bad, "subResource": "status"}),
        json!({"oldObject": bad}),
    ] {
        assert_eq!(answer(request.clone()).await["allowed"], true, "{request}");
    }
}

#[tokio::test]
async fn what_is_too_large_or_no_review_is_refused() {
    let old_version = review_of(json!({})).replace(API_VERSION, "admission.k8s.io/v1beta1");
    for (body, code) in [(" ".repeat(MAX_REVIEW_BYTES + 1), 413), ("{}".to_owned(), 400), (old_version, 400)] {
        assert_eq!(review(body.into()).await.unwrap_err().code, code);
    }
    let crowded = answer(json!({"object": host(json!({"unknown": vec![0; 100_000]}))})).await;
    assert_eq!(json!([crowded["allowed"], crowded["status"]["code"]]), json!([false, 400]));
}
