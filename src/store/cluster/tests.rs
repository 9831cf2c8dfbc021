//! The cache, under the orders in which watch events and answers can arrive.

use futures_util::FutureExt;
use futures_util::stream::StreamExt;

use super::*;

const KIND: Kind = Kind::BareMetalHost;

fn key(name: &str) -> Key {
    Key::new(KIND, "rack", name)
}

fn version(name: &str, uid: &str, number: u64) -> Version {
    let metadata = json!({"namespace": "rack", "name": name, "uid": uid, "resourceVersion": number.to_string()});
    Version::new(KIND, &mut json!({"metadata": metadata, "status": {}})).unwrap()
}

fn number(shelf: &Shelf, name: &str) -> Option<u64> {
    shelf.get(&key(name)).map(|version| version.number)
}

fn cache(kind: Kind) -> Arc<Cache> {
    Arc::new(Cache::new(Scope { namespaces: Vec::new(), own_namespace: "own".to_owned() }.shares(kind)))
}

fn words(notice: Notice) -> String {
    match notice {
        Notice::Applied(object) => format!("+{}", object.metadata.uid),
        Notice::Deleted(object) => format!("-{}", object.metadata.uid),
        Notice::Synced => "synced".to_owned(),
    }
}

fn drain(watch: &mut BoxStream<'static, Notice>) -> Vec<String> {
    std::iter::from_fn(|| watch.next().now_or_never().flatten()).map(words).collect()
}

#[test]
fn a_late_event_undoes_no_write_and_no_deletion() {
    let mut shelf = Shelf::default();
    shelf.write_gave(version("a", "first", 9));
    shelf.write_gave(version("a", "first", 10));
    shelf.watch_saw(version("a", "first", 9));
    assert_eq!(number(&shelf, "a"), Some(10));

    shelf.is_gone(&key("a"), "first");
    shelf.watch_saw(version("a", "first", 10));
    shelf.watch_saw(version("a", "first", 11));
    assert_eq!(number(&shelf, "a"), None);

    shelf.write_gave(version("a", "second", 13));
    shelf.watch_saw_leave(&version("a", "first", 12));
    shelf.is_gone(&key("a"), "first");
    assert_eq!(number(&shelf, "a"), Some(13));
}

#[test]
fn a_late_answer_brings_nothing_back() {
    let mut shelf = Shelf::default();
    shelf.watch_saw(version("a", "first", 5));
    shelf.watch_saw_leave(&version("a", "first", 6));
    shelf.write_gave(version("a", "first", 5));
    assert_eq!(number(&shelf, "a"), None);
}

#[test]
fn a_list_keeps_what_was_written_while_it_was_under_way() {
    let mut shelf = Shelf::default();
    let listed = || ["changed", "deleted", "same"].map(|name| version(name, name, 1)).to_vec();
    shelf.list_was([listed(), vec![version("missed", "missed", 1)]].concat(), 1);
    shelf.begin_list();
    shelf.write_gave(version("changed", "changed", 6));
    shelf.write_gave(version("new", "new", 7));
    shelf.is_gone(&key("deleted"), "deleted");
    shelf.news.clear();
    shelf.list_was(listed(), 5);
    let numbers = ["changed", "new", "deleted", "same", "missed"].map(|name| number(&shelf, name));
    assert_eq!(numbers, [Some(6), Some(7), None, Some(1), None]);
    assert_eq!(shelf.news.drain(..).map(words).collect::<Vec<_>>(), ["-missed"]);
}

#[test]
fn a_list_from_a_restored_etcd_sets_versions_back() {
    let mut shelf = Shelf::default();
    shelf.list_was(vec![version("a", "a", 90), version("b", "b", 91)], 99);
    shelf.begin_list();
    shelf.list_was(vec![version("a", "a", 10)], 20);
    shelf.watch_saw(version("c", "c", 21));
    assert_eq!(["a", "b", "c"].map(|name| number(&shelf, name)), [Some(10), None, Some(21)]);
}

#[test]
fn pruned_fields_are_shown_on_every_later_version_of_that_object_only() {
    let mut pruned = Pruned::default();
    pruned.learn("status", &json!({"status": {"new": 1}}), &json!({"status": {}}));
    let shown = |shelf: &Shelf| shelf.get(&key("a")).unwrap().shown.to_value().unwrap()["status"].take();
    let mut shelf = Shelf::default();
    shelf.watch_saw(version("a", "first", 6));
    shelf.write_gave(version("a", "first", 5).with(pruned));
    assert_eq!((number(&shelf, "a"), shown(&shelf)), (Some(6), json!({"new": 1})));
    shelf.begin_list();
    shelf.list_was(vec![version("a", "first", 7)], 7);
    assert_eq!(shown(&shelf), json!({"new": 1}));
    shelf.write_gave(version("a", "first", 7));
    assert_eq!(shown(&shelf), json!({}));
    shelf.watch_saw(version("a", "second", 9));
    assert_eq!(shown(&shelf), json!({}));
}

#[test]
fn a_secret_is_cached_only_while_it_has_the_label() {
    let (cache, key) = (cache(Kind::Secret), Key::new(Kind::Secret, "rack", "login"));
    let is_cached_after = |number: u64, labels: Value| {
        let mut secret = json!({"metadata": {
            "namespace": "rack", "name": "login", "uid": "u", "resourceVersion": number.to_string(), "labels": labels,
        }});
        let version = Version::new(Kind::Secret, &mut secret).unwrap();
        cache.place(&secret, &version, Shelf::answer_was);
        cache.get(&key).is_some()
    };
    let label = || json!({"environment.metal3.io": "baremetal"});
    let answers = [(1, json!({})), (2, label()), (3, json!({})), (2, label()), (4, label())];
    assert_eq!(answers.map(|(number, labels)| is_cached_after(number, labels)), [false, true, false, false, true]);
}

#[test]
fn a_reader_hears_of_a_replaced_object_even_after_falling_behind() {
    let cache = cache(KIND);
    cache.change(0, |shelf| shelf.watch_saw(version("a", "first", 1)));
    let mut watch = cache.clone().follow();
    cache.change(0, |shelf| shelf.list_was(vec![version("a", "second", 2)], 2));
    assert_eq!(drain(&mut watch), ["+first", "synced", "-first", "+second"]);
    for number in 3..4 + cache::BACKLOG as u64 {
        cache.change(0, |shelf| shelf.watch_saw(version("a", "third", number)));
    }
    assert_eq!(drain(&mut watch), ["-second", "+third"]);
}
