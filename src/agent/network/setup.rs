//! Brings up each card as it appears, builds what the plan asks for, and keeps leases.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use super::dhcp::{self, Answer, Lease};
use super::frames::Frames;
use super::links::{self, Links};
use super::plan::{Kind, Link, Plan, mac_bytes};
use super::{Network, POLL_INTERVAL, lldp};
use crate::inventory::{self, Card};
use crate::sysfs::Attributes;

/// Then a bond makes do with the members that are there.
const WAIT_FOR_MEMBERS: Duration = Duration::from_secs(15);
const DHCP_RETRY: Duration = Duration::from_secs(2);
const STATIC_METRIC: u32 = 100;
const BOOT_CARD_METRIC: u32 = 1000;
const OTHER_METRIC: u32 = 2000;

pub struct Setup {
    pub network: Network,
    pub links: Links,
    /// Without one, every card asks for DHCP.
    pub plan: Option<Plan>,
    /// The routes of these cards are preferred.
    pub boot_macs: Vec<String>,
}

impl Setup {
    pub async fn run(self) {
        say_failure("lo", self.links.change("lo", |link| link.up()).await);
        let (started, mut known) = (Instant::now(), BTreeSet::new());
        let planned = self.plan.as_ref().map_or(&[][..], |plan| &plan.links);
        // The kernel's name for each link of the plan, once it is there.
        let mut names: Vec<Option<String>> = vec![None; planned.len()];
        loop {
            let cards = inventory::cards(Path::new("/"));
            for card in cards.iter().filter(|card| known.insert(card.kernel_name.clone())) {
                say_failure(&card.name, self.start_card(card).await);
            }
            for (index, link) in planned.iter().enumerate() {
                if names[index].is_none() {
                    let is_late = started.elapsed() > WAIT_FOR_MEMBERS;
                    names[index] = self.make(index, link, &names, &cards, is_late).await;
                }
            }
            let absent = planned.iter().zip(&names).filter(|(_, name)| name.is_none());
            self.network.state.lock().absent = absent.map(|(link, _)| link.id.clone()).collect();
            self.network.judge_settled(Path::new("/"), &cards);
            sleep(POLL_INTERVAL * if self.network.is_settled() { 10 } else { 1 }).await;
        }
    }

    async fn start_card(&self, card: &Card) -> Result<()> {
        let name = &card.kernel_name;
        // LLDP goes to a group that nothing else joins.
        self.links.change(name, |link| link.up().allmulticast(true)).await?;
        self.network.state.lock().last_card_at = Instant::now();
        if self.plan.is_none() {
            let is_boot_card = self.boot_macs.contains(&card.mac);
            self.start_dhcp(name, if is_boot_card { BOOT_CARD_METRIC } else { OTHER_METRIC })?;
        }
        let (frames, network, name) = (Frames::open(name, lldp::ETHER_TYPE, &[])?, self.network.clone(), name.clone());
        tokio::spawn(async move {
            while let Ok(frame) = frames.receive().await {
                network.state.lock().neighbours.extend(lldp::parse(&frame).map(|neighbour| (name.clone(), neighbour)));
            }
        });
        Ok(())
    }

    /// Gives the link's name, unless something that it needs is not there yet.
    async fn make(
        &self,
        index: usize,
        link: &Link,
        names: &[Option<String>],
        cards: &[Card],
        is_late: bool,
    ) -> Option<String> {
        let (name, made) = match &link.kind {
            Kind::Card { name } => {
                let card = cards.iter().find(|card| match link.mac {
                    Some(mac) => mac_bytes(&card.mac) == Some(mac),
                    None => [&card.name, &card.kernel_name].contains(&name),
                });
                (card?.kernel_name.clone(), Ok(()))
            }
            Kind::Bond { members, options } => {
                let present: Vec<&str> = members.iter().filter_map(|member| names[*member].as_deref()).collect();
                if present.is_empty() || (present.len() < members.len() && !is_late) {
                    return None;
                }
                // Not `bond0`, which the driver may make by itself.
                let name = format!("bond-{index}");
                let made = self.links.add_bond(&name, options, &present).await;
                (name, made)
            }
            Kind::Vlan { parent, id } => {
                let name = format!("vlan{id}-{index}");
                let made = self.links.add_vlan(&name, names[*parent].as_deref()?, *id).await;
                (name, made)
            }
        };
        say_failure(&link.id, made);
        say_failure(&link.id, self.configure(index, &name, link).await);
        Some(name)
    }

    async fn configure(&self, index: usize, name: &str, link: &Link) -> Result<()> {
        if let Some(mac) = link.mac.filter(|_| !matches!(link.kind, Kind::Card { .. })) {
            self.links.change(name, |change| change.address(mac.into())).await.context("cannot set its MAC address")?;
        }
        if let Some(mtu) = link.mtu {
            say_failure(
                &link.id,
                self.links.change(name, |change| change.mtu(mtu)).await.context("cannot set its MTU"),
            );
        }
        self.links.change(name, |change| change.up()).await?;
        for address in &link.addresses {
            self.links.add_address(name, *address).await?;
            info!("{} has the address {address}", link.id);
        }
        for route in &link.routes {
            say_failure(&link.id, self.links.add_route(name, route, STATIC_METRIC + index as u32).await);
        }
        if link.dhcp { self.start_dhcp(name, BOOT_CARD_METRIC) } else { Ok(()) }
    }

    fn start_dhcp(&self, name: &str, metric: u32) -> Result<()> {
        let metric = metric + links::index(name)?;
        self.network.state.lock().awaiting_lease.insert(name.to_owned());
        tokio::spawn(keep_lease(self.network.clone(), self.links.clone(), name.to_owned(), metric));
        Ok(())
    }
}

async fn keep_lease(network: Network, links: Links, name: String, metric: u32) {
    let mut held: Option<Lease> = None;
    loop {
        while held.is_none() && Path::new("/sys/class/net").join(&name).number("carrier") != Some(1) {
            sleep(POLL_INTERVAL).await;
        }
        // An error is a link that is down or gone, which the summary of the cards shows.
        let answer = dhcp::ask(&name, held.as_ref().map(|lease| lease.address.addr())).await.unwrap_or(Answer::Silence);
        let lost = held.take_if(|old| match &answer {
            Answer::Granted(new) => new.address != old.address,
            Answer::Refused => true,
            Answer::Silence => Instant::now() >= old.ends_at,
        });
        if let Some(lost) = lost {
            info!("{name} has lost its lease of {}", lost.address);
            say_failure(&name, links.remove_address(&name, lost.address.into()).await);
        }
        let Answer::Granted(lease) = answer else {
            sleep(DHCP_RETRY).await;
            continue;
        };
        if held.is_none() {
            info!("{name} has the address {} by DHCP", lease.address);
        }
        say_failure(&name, apply(&links, &name, &lease, metric).await);
        network.take_names(&name, &lease, metric);
        sleep_until(held.insert(lease).renew_at).await;
    }
}

async fn apply(links: &Links, name: &str, lease: &Lease, metric: u32) -> Result<()> {
    links.add_address(name, lease.address.into()).await?;
    for route in &lease.routes {
        say_failure(name, links.add_route(name, route, metric).await);
    }
    match lease.mtu {
        Some(mtu) => links.change(name, |link| link.mtu(mtu)).await.context("cannot set its MTU"),
        None => Ok(()),
    }
}

fn say_failure(link: &str, result: Result<()>) {
    if let Err(error) = result {
        info!("cannot set up the link {link}: {error:#}");
    }
}
