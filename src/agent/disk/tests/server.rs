//! An HTTP server that answers as each test tells it to.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub const SECRET: &str = "secret-path";

#[derive(Clone)]
pub struct Answer {
    pub status: u16,
    pub content: Arc<[u8]>,
    pub ranges: bool,
    pub says_length: bool,
    /// The offset in the content at which the connection is closed.
    pub cut_at: usize,
    /// Whether a connection that is cut stays open and silent instead.
    pub hangs: bool,
}

impl Answer {
    pub fn of(content: &[u8], ranges: bool) -> Self {
        Self { status: 200, content: content.into(), ranges, says_length: true, cut_at: usize::MAX, hangs: false }
    }
}

pub struct Server {
    address: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn of(content: &[u8], ranges: bool) -> Self {
        let answer = Answer::of(content, ranges);
        Self::start(move |_| answer.clone())
    }

    /// `script` learns whether the request is for all the rest of the file.
    pub fn start(mut script: impl FnMut(bool) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), stopped: Arc::default() };
        let stopped = server.stopped.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let Some((first, last)) = requested_range(&socket) else { continue };
                let answer = script(last.is_none());
                std::thread::spawn(move || send(socket, &answer, first, last));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}/{SECRET}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn requested_range(socket: &TcpStream) -> Option<(usize, Option<usize>)> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let ranges: Vec<_> = lines.filter_map(|line| line.strip_prefix("range: bytes=").map(String::from)).collect();
    let (first, last) = ranges.first()?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()))
}

fn send(mut socket: TcpStream, answer: &Answer, first: usize, last: Option<usize>) -> std::io::Result<()> {
    let size = answer.content.len();
    let (status, start, end) = match answer.status {
        200 if !answer.ranges => (200, 0, size),
        200 if first >= size => (416, 0, 0),
        200 => (206, first, last.map_or(size, |last| size.min(last + 1))),
        other => (other, 0, 0),
    };
    let mut head = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n");
    if status == 206 {
        head += &format!("content-range: bytes {start}-{}/{size}\r\n", end - 1);
    }
    if answer.says_length {
        head += &format!("content-length: {}\r\n", end - start);
    }
    socket.write_all((head + "\r\n").as_bytes())?;
    socket.write_all(&answer.content[start..answer.cut_at.clamp(start, end)])?;
    if answer.hangs {
        socket.peek(&mut [0])?;
    }
    Ok(())
}
