//! A simulated IPMI 2.0 BMC with one machine: cipher suites 3 and 17, power, and boot flags.
//!
//! Like virtualbmc, it carries out a packet as often as it arrives.

mod chassis;
mod faults;
mod lan;
mod wire;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

pub use self::chassis::Chassis;
pub use self::faults::{IpmiFaults, Mishap};
use self::lan::Lan;
pub use self::lan::Logins;

/// What a BMC is made with. What may change later is in [`IpmiFaults`].
#[derive(Clone, Debug)]
pub struct IpmiOptions {
    pub listen: SocketAddr,
    pub username: String,
    pub password: String,
    /// The highest level that the user may have: 2 user, 3 operator, 4 administrator.
    pub privilege: u8,
    /// The BMC key, Kg, which replaces the password in making a session's keys.
    pub key: Option<String>,
    /// As it is sent. Without one, Get System GUID is an unknown command.
    pub guid: Option<[u8; 16]>,
    /// An IANA enterprise number.
    pub manufacturer: u32,
    /// Decides which packets are lost.
    pub seed: u64,
}

impl Default for IpmiOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            username: "admin".into(),
            password: "sim-password".into(),
            privilege: 4,
            key: None,
            guid: Some(uuid::Uuid::new_v4().to_bytes_le()),
            // Reserved for documentation.
            manufacturer: 32473,
            seed: 0,
        }
    }
}

/// Dropping it closes the port.
pub struct IpmiBmc {
    address: SocketAddr,
    lan: Arc<Mutex<Lan>>,
    _server: AbortOnDropHandle<()>,
}

impl IpmiBmc {
    pub async fn start(options: IpmiOptions) -> io::Result<Self> {
        let socket = Arc::new(UdpSocket::bind(options.listen).await?);
        let (address, dice) = (socket.local_addr()?, StdRng::seed_from_u64(options.seed));
        let lan = Arc::new(Mutex::new(Lan::new(options)));
        Ok(Self { address, lan: lan.clone(), _server: AbortOnDropHandle::new(tokio::spawn(serve(socket, lan, dice))) })
    }

    pub fn socket_address(&self) -> SocketAddr {
        self.address
    }

    /// The value for a host's `spec.bmc.address`.
    pub fn address(&self) -> String {
        format!("ipmi://{}", self.address)
    }

    pub fn set_faults(&self, edit: impl FnOnce(&mut IpmiFaults)) {
        edit(&mut self.lan.lock().faults);
    }

    /// A copy of the machine as it is now.
    pub fn chassis(&self) -> Chassis {
        self.lan.lock().chassis.clone()
    }

    /// Changes the machine behind the client's back.
    pub fn set_power(&self, is_on: bool) {
        self.lan.lock().chassis.is_on = is_on;
    }

    pub fn set_guid(&self, guid: Option<[u8; 16]>) {
        self.lan.lock().options.guid = guid;
    }

    pub fn logins(&self) -> Logins {
        self.lan.lock().logins()
    }
}

async fn serve(socket: Arc<UdpSocket>, lan: Arc<Mutex<Lan>>, mut dice: StdRng) {
    let mut buffer = [0; 512];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let (loss, delay) = {
            let faults = &lan.lock().faults;
            (faults.loss, faults.delay)
        };
        let mut gets_through = || dice.random::<f64>() >= loss;
        let reply = gets_through().then(|| lan.lock().answer(&buffer[..length])).flatten();
        let Some(reply) = reply.filter(|_| gets_through()) else { continue };
        if delay == Duration::ZERO {
            drop(socket.send_to(&reply, client).await);
        } else {
            let socket = socket.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                drop(socket.send_to(&reply, client).await);
            });
        }
    }
}
