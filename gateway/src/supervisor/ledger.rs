//! The sessions, what each holds of its tenant's share, and how recent ones ended.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use farwarp_protocol::Code;
use tokio::sync::mpsc::UnboundedSender;

use super::keeper::Command;
use super::policy::Identity;
use super::totals::Totals;
use crate::config::{Config, Quota, Tenant};
use crate::session::{Ending, Resource, Status};
use crate::text;

/// How many endings are kept to answer late resumes with.
const REMEMBERED_ENDINGS: usize = 512;

/// Why a request was turned down. It reaches the client in the same form as an ending.
pub type Refusal = Ending;

/// An amount of each [`Resource`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Holdings([u64; 4]);

impl Holdings {
    pub fn of(&self, resource: Resource) -> u64 {
        self.0[resource as usize]
    }

    pub fn with(mut self, resource: Resource, amount: u64) -> Self {
        self.0[resource as usize] = amount;
        self
    }
}

/// A client that asks for a new session.
pub struct Applicant {
    pub identity: Identity,
    pub name: String,
    pub peer: SocketAddr,
    /// The hash of the session's secret. Comparing two takes constant time.
    pub secret: blake3::Hash,
    /// What the worker takes merely by existing. A worker cannot release it.
    pub base: Holdings,
    pub commands: UnboundedSender<Command>,
}

pub struct Entry {
    pub client: Applicant,
    pub device: usize,
    pub started: Instant,
    pub pid: Option<u32>,
    pub status: Status,
    /// Closed by its client: it counts against nothing, and only has to say goodbye.
    pub is_closing: bool,
    pub ending: Option<Ending>,
    reserved: Holdings,
}

impl Entry {
    pub fn tenant(&self) -> &Tenant {
        &self.client.identity.tenant
    }

    pub fn holds(&self, resource: Resource) -> u64 {
        let base = self.client.base.of(resource);
        base.saturating_add(self.reserved.of(resource))
    }

    pub fn send(&self, command: Command) {
        let _ = self.client.commands.send(command);
    }

    /// The first reason stands.
    pub fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending.clone());
            self.send(Command::End(ending));
        }
    }
}

struct Past {
    id: u64,
    tenant: Tenant,
    secret: blake3::Hash,
    ending: Ending,
}

#[derive(Default)]
pub struct Ledger {
    pub sessions: BTreeMap<u64, Entry>,
    /// Counters of the sessions that are over.
    pub totals: BTreeMap<Tenant, Totals>,
    pub refusals: BTreeMap<&'static str, u64>,
    pub is_draining: bool,
    past: VecDeque<Past>,
    last_id: u64,
}

impl Ledger {
    pub fn counted(&self) -> impl Iterator<Item = (&u64, &Entry)> {
        self.sessions.iter().filter(|(_, entry)| !entry.is_closing)
    }

    pub fn of_tenant(&self, tenant: &Tenant) -> impl Iterator<Item = &Entry> {
        let entries = self.counted().map(|(_, entry)| entry);
        entries.filter(move |entry| entry.tenant() == tenant)
    }

    pub fn held_by(&self, tenant: &Tenant, resource: Resource) -> u64 {
        total(self.of_tenant(tenant), resource)
    }

    /// Says why there is no room for the applicant, if there is none.
    pub fn check_room(&self, applicant: &Applicant, config: &Config) -> Result<(), Refusal> {
        if self.is_draining {
            let message = "the gateway is shutting down, and takes no new sessions";
            return Err(Refusal::new(Code::SHUTTING_DOWN, message));
        }
        let full = |message| Refusal::new(Code::FULL, message);
        let tenant = &applicant.identity.tenant;
        let quota = config.quota_of(tenant);
        let limit = config.limits.sessions.get();
        if self.counted().count() >= limit {
            let message = format!("the gateway is full: its limit on sessions is {limit}");
            return Err(full(message));
        }
        if self.of_tenant(tenant).count() as u64 >= quota.sessions {
            let limit = quota.sessions;
            let message =
                format!("the share of `{tenant}` is full: its quota of sessions is {limit}");
            return Err(full(message));
        }
        for resource in [Resource::DeviceMemory, Resource::HostMemory] {
            self.check_quota(tenant, &quota, resource, applicant.base.of(resource))
                .map_err(|why| full(format!("no room for another session: {why}")))?;
        }
        Ok(())
    }

    /// The device with the fewest sessions, and among those the one with the most memory left.
    pub fn least_loaded(&self, devices: usize) -> usize {
        let load = |device: &usize| {
            let entries = || self.counted().map(|(_, entry)| entry);
            let on_it = || entries().filter(|entry| entry.device == *device);
            (on_it().count(), total(on_it(), Resource::DeviceMemory))
        };
        (0..devices).min_by_key(load).unwrap_or(0)
    }

    pub fn admit(&mut self, client: Applicant, device: usize) -> u64 {
        self.last_id += 1;
        self.totals_of(&client.identity.tenant).started += 1;
        let entry = Entry {
            client,
            device,
            started: Instant::now(),
            pid: None,
            status: Status::default(),
            is_closing: false,
            ending: None,
            reserved: Holdings::default(),
        };
        self.sessions.insert(self.last_id, entry);
        self.last_id
    }

    /// Lets `identity` resume a session, or says how that session ended.
    pub fn resume(
        &mut self,
        id: u64,
        secret: blake3::Hash,
        identity: Identity,
        peer: SocketAddr,
    ) -> Result<UnboundedSender<Command>, Refusal> {
        let tenant = identity.tenant.clone();
        if let Some(entry) = self.sessions.get_mut(&id)
            && entry.client.secret == secret
            && *entry.tenant() == tenant
        {
            if let Some(ending) = &entry.ending {
                return Err(ending.clone());
            }
            (entry.client.identity, entry.client.peer) = (identity, peer);
            let commands = entry.client.commands.clone();
            self.totals_of(&tenant).resumed += 1;
            return Ok(commands);
        }
        let mut past = self.past.iter();
        let past =
            past.find(|past| past.id == id && past.secret == secret && past.tenant == tenant);
        Err(past.map_or_else(no_such_session, |past| past.ending.clone()))
    }

    pub fn room(&self, id: u64, resource: Resource, config: &Config) -> u64 {
        self.sessions.get(&id).map_or(0, |entry| {
            let limit = describe(resource, &config.quota_of(entry.tenant())).limit;
            limit.saturating_sub(self.held_by(entry.tenant(), resource))
        })
    }

    pub fn reserve(
        &mut self,
        id: u64,
        resource: Resource,
        amount: u64,
        config: &Config,
    ) -> Result<(), String> {
        let entry = self.sessions.get(&id).filter(|entry| !entry.is_closing);
        let tenant = entry.ok_or("the session is closing")?.tenant();
        self.check_quota(tenant, &config.quota_of(tenant), resource, amount)?;
        self.adjust(id, resource, |held| held.saturating_add(amount));
        Ok(())
    }

    pub fn release(&mut self, id: u64, resource: Resource, amount: u64) {
        self.adjust(id, resource, |held| held.saturating_sub(amount));
    }

    fn adjust(&mut self, id: u64, resource: Resource, change: impl FnOnce(u64) -> u64) {
        if let Some(Entry { reserved, .. }) = self.sessions.get_mut(&id) {
            *reserved = reserved.with(resource, change(reserved.of(resource)));
        }
    }

    fn check_quota(
        &self,
        tenant: &Tenant,
        quota: &Quota,
        resource: Resource,
        amount: u64,
    ) -> Result<(), String> {
        let Share { noun, limit, show } = describe(resource, quota);
        let held = self.held_by(tenant, resource);
        if amount <= limit.saturating_sub(held) {
            return Ok(());
        }
        let [amount, held, limit] = [amount, held, limit].map(show);
        Err(format!(
            "{amount} more would pass the {noun} quota of `{tenant}`, \
             whose sessions hold {held} of {limit}"
        ))
    }

    /// Stops counting a session. A tenant cannot pile up such workers by never hearing them out.
    pub fn begin_closing(&mut self, id: u64, config: &Config) {
        let Some(entry) = self.sessions.get_mut(&id) else {
            return;
        };
        if std::mem::replace(&mut entry.is_closing, true) {
            return;
        }
        entry.send(Command::Closing);
        let tenant = entry.tenant().clone();
        let allowed = config.quota_of(&tenant).sessions;
        let allowed = allowed.min(config.limits.sessions.get() as u64) as usize;
        let closing = self.sessions.values_mut().rev();
        let closing = closing.filter(|entry| entry.is_closing && *entry.tenant() == tenant);
        for entry in closing.skip(allowed.max(1)) {
            entry.end(closed());
        }
    }

    /// The worker is gone. Returns why the session ended: `otherwise`, if no reason was recorded.
    pub fn remove(&mut self, id: u64, otherwise: Ending) -> Ending {
        let Some(entry) = self.sessions.remove(&id) else {
            return otherwise;
        };
        let closed = entry.is_closing.then(closed);
        let ending = entry.ending.clone().or(closed).unwrap_or(otherwise);
        let totals = self.totals_of(entry.tenant());
        totals.add(&entry.status);
        *totals.ended.entry(ending.code.name()).or_default() += 1;
        if self.past.len() == REMEMBERED_ENDINGS {
            self.past.pop_front();
        }
        self.past.push_back(Past {
            id,
            tenant: entry.client.identity.tenant,
            secret: entry.client.secret,
            ending: ending.clone(),
        });
        ending
    }

    fn totals_of(&mut self, tenant: &Tenant) -> &mut Totals {
        self.totals.entry(tenant.clone()).or_default()
    }
}

pub fn no_such_session() -> Refusal {
    let message = "the gateway has no such session; it may have been restarted";
    Refusal::new(Code::NO_SUCH_SESSION, message)
}

fn closed() -> Ending {
    Ending::new(Code::CLOSED, "the client closed the session")
}

fn total<'a>(entries: impl Iterator<Item = &'a Entry>, resource: Resource) -> u64 {
    entries.fold(0, |sum, entry| sum.saturating_add(entry.holds(resource)))
}

struct Share {
    noun: &'static str,
    limit: u64,
    show: fn(u64) -> String,
}

fn describe(resource: Resource, quota: &Quota) -> Share {
    let size: fn(u64) -> String = text::size;
    let count: fn(u64) -> String = |count| count.to_string();
    let (noun, limit, show) = match resource {
        Resource::DeviceMemory => ("GPU memory", quota.gpu_memory, size),
        Resource::HostMemory => ("host memory", quota.host_memory, size),
        Resource::Handles => ("handle", quota.handles, count),
        Resource::GraphNodes => ("graph node", quota.graph_nodes, count),
    };
    Share { noun, limit, show }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: Resource = Resource::DeviceMemory;

    /// Opens a session whose context takes 600 bytes.
    fn open(ledger: &mut Ledger, config: &Config) -> Result<u64, Refusal> {
        let applicant = Applicant {
            identity: Identity {
                tenant: Tenant::anonymous(),
                token: None,
            },
            name: String::new(),
            peer: config.listen,
            secret: blake3::hash(b"secret"),
            base: Holdings::default().with(MEMORY, 600),
            commands: tokio::sync::mpsc::unbounded_channel().0,
        };
        ledger.check_room(&applicant, config)?;
        Ok(ledger.admit(applicant, 0))
    }

    #[test]
    fn contexts_count_whatever_a_worker_claims() {
        let (mut ledger, mut config) = (Ledger::default(), Config::default());
        config.quota.gpu_memory = Some(1500);
        let [first, second] = [(); 2].map(|()| open(&mut ledger, &config).unwrap());
        assert_eq!(open(&mut ledger, &config).unwrap_err().code, Code::FULL);
        ledger.reserve(first, MEMORY, 200, &config).unwrap();

        ledger.release(second, MEMORY, u64::MAX);
        assert_eq!(ledger.room(second, MEMORY, &config), 100);
        for amount in [101, u64::MAX] {
            ledger.reserve(second, MEMORY, amount, &config).unwrap_err();
        }
        ledger.remove(first, closed());
        assert_eq!(ledger.room(second, MEMORY, &config), 900);
    }

    #[test]
    fn closing_workers_can_neither_take_more_nor_pile_up() {
        let (mut ledger, mut config) = (Ledger::default(), Config::default());
        config.quota.sessions = Some(2);
        for _ in 0..5 {
            let id = open(&mut ledger, &config).unwrap();
            ledger.begin_closing(id, &config);
            ledger.reserve(id, MEMORY, 1, &config).unwrap_err();
        }
        let is_ended = ledger.sessions.values().map(|entry| entry.ending.is_some());
        assert!(is_ended.eq([true, true, true, false, false]));
    }
}
