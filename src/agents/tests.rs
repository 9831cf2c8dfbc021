use jiff::{SignedDuration, Timestamp};
use tonic::Code;

use super::*;
use crate::proto::agents_client::AgentsClient;
use crate::proto::{JobState, JobStatus, LogLine};
use crate::simulator::agent_image;

async fn answer_without_a_controller(report: Report) -> Code {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, agent_image::tiny().build()).unwrap();
    let (image, address) = (AgentImage::open(file.path()).unwrap(), "127.0.0.1:7182".parse().unwrap());
    let (ca_pem, image_ca_pem, registrar) = Default::default();
    let service = router(Arc::new(Agents { image, ca_pem, image_ca_pem, address, registrar }));
    AgentsClient::new(service).exchange(report).await.unwrap_err().code()
}

#[tokio::test]
async fn a_standby_tells_agents_to_call_again() {
    assert_eq!(answer_without_a_controller(Report::default()).await, Code::Unavailable);
}

#[tokio::test]
async fn a_report_over_the_limit_is_not_read() {
    let report = Report { boot_id: "x".repeat(1 << 20), ..Report::default() };
    assert_eq!(answer_without_a_controller(report).await, Code::OutOfRange);
}

#[test]
fn a_thousand_reports_of_progress_make_one_plan_for_each_five_percent() {
    let session = Sessions::default().open("token", AgentLog::default());
    let mut news = session.news();
    let plans = (0..1000).filter(|done| {
        let job =
            JobStatus { state: JobState::Running.into(), bytes_done: *done, bytes_total: 1000, ..JobStatus::default() };
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(done.cast_signed());
        session.note(&mut Report { job: Some(job), ..Report::default() }, now);
        news.borrow_and_update().has_changed()
    });
    assert_eq!(plans.count(), 20);
}

#[test]
fn the_log_keeps_each_line_once_as_short_plain_text_within_its_budget() {
    let log = AgentLog::default();
    let session = Sessions::default().open("token", log.clone());
    let line = |sequence| LogLine {
        sequence,
        text: format!("{sequence} \u{1b}[2J\nhttp://192.0.2.1/secret {}", "x".repeat(999)),
    };
    for _ in 0..2 {
        let mut report = Report { log: (1..=200).map(line).collect(), ..Report::default() };
        assert_eq!(session.note(&mut report, Timestamp::UNIX_EPOCH).last_line, 200);
    }
    let lines: Vec<_> = log.entries().into_iter().map(|entry| entry.request).collect();
    assert!(lines.concat().len() < 12 << 10 && lines[lines.len() - 2].starts_with("199 [2J http://192.0.2.1:80 x"));
}
