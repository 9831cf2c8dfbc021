//! Decides which addresses the daemon may connect to.
//!
//! Names are checked as they resolve, so that a name cannot change its address between check and use.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

#[derive(Clone, Debug, Default)]
pub struct NetworkGuard {
    /// Empty allows everything but link-local addresses.
    allowed: Arc<[IpNet]>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Forbidden {
    #[error("{0} is outside the networks that metald may reach; add it with --allow-network")]
    Outside(IpAddr),
    #[error("{0} is a link-local address; to reach it, name its network with --allow-network")]
    LinkLocal(IpAddr),
}

impl NetworkGuard {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self { allowed: allowed.into() }
    }

    pub fn check(&self, address: IpAddr) -> Result<(), Forbidden> {
        let address = address.to_canonical();
        let mut networks = self.allowed.iter().filter(|network| network.contains(&address));
        if is_link_local(address) {
            // Cloud metadata services live there, so a wide network such as 0.0.0.0/0 is not enough.
            networks.any(|network| is_link_local(network.network())).then_some(()).ok_or(Forbidden::LinkLocal(address))
        } else {
            (self.allowed.is_empty() || networks.next().is_some()).then_some(()).ok_or(Forbidden::Outside(address))
        }
    }

    /// Checks a URL that names an IP address, which no resolver sees. Call it before each request and redirect.
    pub fn check_url(&self, url: &Url) -> Result<(), Forbidden> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }

    /// A client that resolves names through this guard, and uses no proxy and no redirect that could get round it.
    pub fn client_builder(&self) -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .dns_resolver(self.clone())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("metald/", env!("CARGO_PKG_VERSION")))
    }

    /// The addresses of a name that may be connected to, with port 0.
    pub async fn look_up(&self, name: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        Ok(self.keep_allowed(tokio::net::lookup_host((name, 0)).await?.collect())?)
    }

    fn keep_allowed(&self, found: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Forbidden> {
        let refusal = found.iter().find_map(|address| self.check(address.ip()).err());
        let allowed: Vec<_> = found.into_iter().filter(|address| self.check(address.ip()).is_ok()).collect();
        refusal.filter(|_| allowed.is_empty()).map_or(Ok(allowed), Err)
    }
}

impl Resolve for NetworkGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(guard.look_up(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(networks: &[&str]) -> NetworkGuard {
        NetworkGuard::new(&networks.iter().map(|network| network.parse().unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn link_local_addresses_must_be_named_and_listed_networks_confine_the_rest() {
        let cases: [(&[&str], &str, bool); 9] = [
            (&[], "192.0.2.1", true),
            (&[], "169.254.0.7", false),
            (&[], "::ffff:169.254.0.7", false),
            (&[], "fe80::1", false),
            (&["0.0.0.0/0"], "169.254.0.7", false),
            (&["169.254.0.0/24"], "169.254.0.7", true),
            (&["127.0.0.0/8"], "192.0.2.1", false),
            (&["127.0.0.0/8"], "::ffff:127.0.0.1", true),
            (&["127.0.0.0/8", "2001:db8::/32"], "2001:db8::1", true),
        ];
        for (networks, address, allowed) in cases {
            assert_eq!(guard(networks).check(address.parse().unwrap()).is_ok(), allowed, "{address} in {networks:?}");
        }
    }

    #[test]
    fn an_address_in_a_url_is_checked_however_it_is_spelt() {
        assert!(guard(&["127.0.0.0/8"]).check_url(&"http://0xc0000201/a.iso".parse().unwrap()).is_err());
    }

    #[test]
    fn a_name_keeps_only_its_allowed_addresses() {
        let (inside, outside) = ("127.0.0.1:0".parse().unwrap(), "192.0.2.1:0".parse().unwrap());
        let guard = guard(&["127.0.0.0/8"]);
        assert_eq!(guard.keep_allowed(vec![outside, inside]), Ok(vec![inside]));
        assert_eq!(guard.keep_allowed(vec![outside]), Err(Forbidden::Outside(outside.ip())));
    }
}
