//! Changes links, addresses and routes through netlink. Each step may be repeated by an agent that has restarted.

use std::io::ErrorKind;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::link::LinkMessage;
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, LinkBond, LinkMessageBuilder, LinkUnspec, LinkVlan, RouteMessageBuilder};

use super::plan::{BondOptions, Route};

#[derive(Clone)]
pub struct Links(Handle);

impl Links {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn change(
        &self,
        name: &str,
        change: impl FnOnce(LinkMessageBuilder<LinkUnspec>) -> LinkMessageBuilder<LinkUnspec>,
    ) -> Result<()> {
        Ok(self.0.link().set(change(LinkUnspec::new_with_index(index(name)?)).build()).execute().await?)
    }

    pub async fn add_bond(&self, name: &str, options: &BondOptions, members: &[&str]) -> Result<()> {
        let mut bond = LinkBond::new(name).mode(options.mode).miimon(options.miimon);
        if let Some(policy) = options.hash_policy {
            bond = bond.xmit_hash_policy(policy);
        }
        if let Some(rate) = options.lacp_rate {
            bond = bond.ad_lacp_rate(rate);
        }
        self.add(bond.build()).await?;
        let bond = index(name)?;
        for member in members {
            // The kernel takes only a link that is down.
            self.change(member, |link| link.down()).await?;
            self.change(member, |link| link.controller(bond)).await?;
            self.change(member, |link| link.up()).await?;
        }
        Ok(())
    }

    pub async fn add_vlan(&self, name: &str, parent: &str, id: u16) -> Result<()> {
        self.add(LinkVlan::new(name, index(parent)?, id).build()).await
    }

    async fn add(&self, link: LinkMessage) -> Result<()> {
        match self.0.link().add(link).execute().await {
            Err(rtnetlink::Error::NetlinkError(error)) if error.to_io().kind() == ErrorKind::AlreadyExists => Ok(()),
            result => Ok(result?),
        }
    }

    pub async fn add_address(&self, name: &str, address: IpNet) -> Result<()> {
        let request = self.0.address().add(index(name)?, address.addr(), address.prefix_len());
        request.replace().execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    /// The routes that depend on it go too.
    pub async fn remove_address(&self, name: &str, address: IpNet) -> Result<()> {
        let request = self.0.address().get().set_link_index_filter(index(name)?).set_address_filter(address.addr());
        for found in request.execute().try_collect::<Vec<_>>().await? {
            self.0.address().del(found).execute().await?;
        }
        Ok(())
    }

    /// Of several routes to one network, that with the lowest `metric` is used.
    pub async fn add_route(&self, name: &str, route: &Route, metric: u32) -> Result<()> {
        let message = RouteMessageBuilder::<std::net::IpAddr>::new().output_interface(index(name)?).priority(metric);
        let message = message.destination_prefix(route.to.addr(), route.to.prefix_len())?;
        let message = match route.gateway {
            // A gateway may lie outside the link's own network.
            Some(gateway) if gateway.is_ipv4() => message.gateway(gateway)?.onlink(),
            Some(gateway) => message.gateway(gateway)?,
            None => message.scope(RouteScope::Link),
        };
        let request = self.0.route().add(message.build()).replace();
        request.execute().await.with_context(|| format!("cannot add the route to {}", route.to))
    }
}

pub fn index(name: &str) -> Result<u32> {
    nix::net::if_::if_nametoindex(name).with_context(|| format!("the link {name} is gone"))
}
