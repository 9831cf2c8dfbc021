use std::fs;
use std::os::unix::fs::FileExt;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tonic::{Request, Response, Status};

use super::*;
use crate::proto::agents_server::{Agents, AgentsServer};
use crate::proto::job::Work;
use crate::proto::{Clean, Identity, Job, JobState, JobStatus};
use crate::simulated::{Bus, Sysfs};

const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3532";
/// In 2001, so that no test depends on today's date.
const ISSUED_AT: i64 = 1_000_000_000;

type Call = (Report, oneshot::Sender<Result<Instruction, Status>>);

struct Scripted(mpsc::UnboundedSender<Call>);

#[tonic::async_trait]
impl Agents for Scripted {
    async fn exchange(&self, request: Request<Report>) -> Result<Response<Instruction>, Status> {
        assert_eq!(request.metadata().get("authorization").unwrap(), "Bearer secret");
        let (sender, answer) = oneshot::channel();
        self.0.send((request.into_inner(), sender)).unwrap();
        answer.await.unwrap().map(Response::new)
    }
}

/// A daemon whose certificate is for `metald.test` and for the two years from the start of `year`.
async fn daemon(year: i32) -> (BootSettings, mpsc::UnboundedReceiver<Call>) {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (mut own, key) = (CertificateParams::new(["metald.test".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    (own.not_before, own.not_after) = (date_time_ymd(year, 1, 1), date_time_ymd(year + 2, 1, 1));
    let chain = vec![own.signed_by(&key, &authority).unwrap().der().clone()];
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(chain, key.into()).unwrap();
    let (tls, listener) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let settings = BootSettings {
        endpoint: format!("https://{}", listener.local_addr().unwrap()),
        server_name: "metald.test".to_owned(),
        ca_pem: authority.pem(),
        token: "secret".to_owned(),
        issued_at: ISSUED_AT,
        ..BootSettings::default()
    };
    let (sender, calls) = mpsc::unbounded_channel();
    let service = TowerToHyperService::new(AgentsServer::new(Scripted(sender)));
    tokio::spawn(async move {
        while let Ok(stream) = tls.accept(listener.accept().await.unwrap().0).await {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    (settings, calls)
}

struct Rig {
    folder: TempDir,
    calls: mpsc::UnboundedReceiver<Call>,
    log: Log,
    session: JoinHandle<Result<()>>,
}

impl Rig {
    /// The machine has one disk, which starts with ones.
    async fn start() -> Self {
        let (folder, (settings, calls), log) = (tempfile::tempdir().unwrap(), daemon(2000).await, Log::after(0));
        Sysfs::new(folder.path(), UUID, "").disk("sda", 8 << 20, "ONE", Bus::Raid);
        let session =
            Session::new(&settings, Machine::made_up(folder.path()).unwrap(), log.clone(), "boot".to_owned(), None);
        let rig = Self { folder, calls, log, session: tokio::spawn(session.unwrap().run()) };
        rig.mark_disk();
        rig
    }

    fn mark_disk(&self) {
        fs::File::options()
            .write(true)
            .open(self.folder.path().join("dev/sda"))
            .unwrap()
            .write_all_at(&[1; 512], 0)
            .unwrap();
    }

    fn disk_is_marked(&self) -> bool {
        fs::read(self.folder.path().join("dev/sda")).unwrap().starts_with(&[1; 512])
    }

    /// Answers the next call that the agent has not dropped.
    async fn answer(&mut self, answer: Result<Instruction, Status>) -> Report {
        loop {
            let (report, sender) = self.calls.recv().await.unwrap();
            if sender.send(answer.clone()).is_ok() {
                return report;
            }
        }
    }

    async fn finish(&mut self, job: &Job) -> JobStatus {
        loop {
            let status = self.answer(Ok(Instruction { job: Some(job.clone()), ..Instruction::default() })).await.job;
            if let Some(status) = status.filter(|status| status.id == job.id && status.state() != JobState::Running) {
                return status;
            }
        }
    }
}

#[tokio::test]
async fn the_certificate_is_judged_by_the_settings_and_not_by_the_clock() {
    let other_ca = daemon(2000).await.0.ca_pem;
    for (year, name, ca, refusal) in [
        (2000, "metald.test", None, None),
        (2900, "metald.test", None, None),
        (1999, "metald.test", None, Some("expired")),
        (2900, "other.test", None, Some("not valid for name")),
        (2900, "metald.test", Some(other_ca), Some("BadSignature")),
    ] {
        let (settings, _calls) = daemon(year).await;
        let settings = BootSettings { server_name: name.to_owned(), ca_pem: ca.unwrap_or(settings.ca_pem), ..settings };
        match (Daemon::new(&settings).unwrap().connect().await, refusal) {
            (Ok(()), None) => {}
            (Err(Failure::Passing(reason)), _) => {
                assert!(refusal.is_some_and(|part| reason.contains(part)), "{reason}")
            }
            _ => panic!("{year} and {name} were not refused"),
        }
    }
}

#[tokio::test]
async fn the_inventory_and_log_are_repeated_until_they_arrive_and_only_a_refusal_ends_the_session() {
    let mut rig = Rig::start().await;
    rig.log.push("hello");
    rig.answer(Err(Status::unavailable("this is a standby"))).await;
    let again = rig.answer(Ok(Instruction { log_acknowledged: 1, ..Instruction::default() })).await;
    assert_eq!((again.inventory.unwrap().disks.len(), &*again.log[0].text), (1, "hello"));
    let brief = rig.answer(Ok(Instruction { send_inventory: true, ..Instruction::default() })).await;
    assert_eq!((brief.inventory, brief.log.len(), &*brief.identity.unwrap().uuid), (None, 0, UUID));
    assert!(rig.answer(Err(Status::unauthenticated("the token is stale"))).await.inventory.is_some());
    assert_eq!(rig.session.await.unwrap().unwrap_err().to_string(), "metald refused this agent: the token is stale");
}

#[tokio::test]
async fn a_job_runs_once_and_only_on_the_machine_and_disk_that_it_names() {
    let mut rig = Rig::start().await;
    let disk = rig.answer(Ok(Instruction::default())).await.inventory.unwrap().disks.remove(0);
    let job = |id: &str, uuid: &str, serial_number: &str| Job {
        id: id.to_owned(),
        machine: Some(Identity { uuid: uuid.to_owned(), ..Identity::default() }),
        work: Some(Work::Clean(Clean {
            disks: vec![disk.clone(), crate::proto::Disk { serial_number: serial_number.to_owned(), ..disk.clone() }],
        })),
    };
    for (job, cause) in [
        (job("1", &UUID.replace("32", "33"), "ONE"), "this is not the machine"),
        (job("2", "", "ONE"), "set spec.bootMACAddress"),
        (job("3", UUID, "TWO"), "no longer the disk"),
        (Job { work: None, ..job("4", UUID, "ONE") }, "does not know the job"),
    ] {
        let status = rig.finish(&job).await;
        assert!(status.state() == JobState::Failed && status.message.contains(cause) && !status.touched, "{status:?}");
        assert!(rig.disk_is_marked());
    }
    let sound = job("5", UUID, "ONE");
    assert_eq!((rig.finish(&sound).await.state(), rig.disk_is_marked()), (JobState::Done, false));
    rig.mark_disk();
    for _ in 0..3 {
        assert_eq!((rig.finish(&sound).await.state(), rig.disk_is_marked()), (JobState::Done, true));
    }
}
