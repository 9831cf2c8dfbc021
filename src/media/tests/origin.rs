//! A file server on loopback, with the habits of real ones.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct File {
    pub body: Vec<u8>,
    pub modified: Option<SystemTime>,
    pub headers: Vec<(&'static str, String)>,
    pub status: Option<u16>,
    /// `None` is the body's length, and `Some(None)` leaves the header out.
    pub stated_length: Option<Option<u64>>,
    pub refuses_head: bool,
    pub ignores_range: bool,
    /// Every response ends after this many bytes.
    pub cut_after: Option<usize>,
    /// The next response waits after this many bytes for [`Origin::release`], then goes on with the file as it is then.
    pub hold_after: Option<usize>,
}

impl File {
    /// A file that was written `age` seconds into 1970.
    pub fn dated(body: &[u8], age: u64) -> Self {
        Self { modified: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(age)), ..Self::undated(body) }
    }

    pub fn undated(body: &[u8]) -> Self {
        Self { body: body.to_vec(), ..Self::default() }
    }

    pub fn redirect(location: &str) -> Self {
        Self { status: Some(302), headers: vec![("Location", location.to_owned())], ..Self::default() }
    }
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
}

impl Request {
    fn offset(&self) -> Option<usize> {
        self.headers.get("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

pub struct Origin {
    pub address: SocketAddr,
    files: Mutex<HashMap<String, File>>,
    requests: Mutex<Vec<Request>>,
    released: Notify,
}

impl Origin {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let origin =
            Arc::new(Self { address, files: Mutex::default(), requests: Mutex::default(), released: Notify::new() });
        let served = origin.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(served.clone().answer(stream));
            }
        });
        origin
    }

    /// Returns the file's URL.
    pub fn put(&self, path: &str, file: File) -> String {
        self.files.lock().insert(path.to_owned(), file);
        format!("http://{}{path}", self.address)
    }

    pub fn release(&self) {
        self.released.notify_one();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// The offset that each GET asked for.
    pub fn gets(&self, path: &str) -> Vec<usize> {
        let gets = self.requests().into_iter().filter(|request| request.method == "GET" && request.path == path);
        gets.map(|request| request.offset().unwrap_or(0)).collect()
    }

    /// Like many small servers, it sends no `Date`, and ignores `If-Range`.
    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> Option<()> {
        let request = read_request(&mut stream).await?;
        self.requests.lock().push(request.clone());
        let is_head = request.method == "HEAD";
        let file = match self.files.lock().get_mut(&request.path) {
            Some(file) if is_head && file.refuses_head => File { status: Some(405), ..File::default() },
            Some(file) => File { hold_after: file.hold_after.take_if(|_| !is_head), ..file.clone() },
            None => File { status: Some(404), ..File::default() },
        };
        let (size, offset) = (file.body.len(), request.offset().filter(|_| !file.ignores_range));
        let start = offset.unwrap_or(0).min(size);
        let mut headers = file.headers;
        headers.extend(file.modified.map(|time| ("Last-Modified", httpdate::fmt_http_date(time))));
        headers.extend(offset.map(|_| ("Content-Range", format!("bytes {start}-{}/{size}", size.saturating_sub(1)))));
        let length = file.stated_length.unwrap_or(Some((size - start) as u64));
        headers.extend(length.map(|length| ("Content-Length", length.to_string())));
        let status = file.status.unwrap_or(if offset.is_some() { 206 } else { 200 });
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream.write_all(format!("HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}\r\n").as_bytes()).await.ok()?;
        if is_head {
            return Some(());
        }
        let end = file.cut_after.or(file.hold_after).map_or(size, |length| size.min(start + length));
        stream.write_all(&file.body[start..end]).await.ok()?;
        file.hold_after?;
        self.released.notified().await;
        let rest = self.files.lock()[&request.path].body[end..].to_vec();
        stream.write_all(&rest).await.ok()
    }
}

async fn read_request(stream: &mut TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines();
    let first = lines.next_line().await.ok()??;
    let mut words = first.split(' ').map(str::to_owned);
    let mut request = Request { method: words.next()?, path: words.next()?, headers: HashMap::new() };
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        request.headers.insert(name.to_ascii_lowercase(), value.to_owned());
    }
    Some(request)
}
