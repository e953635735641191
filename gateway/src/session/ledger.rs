//! The session's part of its tenant's share.

use farwarp_protocol::Code;

use super::{Host, Resource};
use crate::device::{DeviceError, DeviceResult};

const RESOURCES: [Resource; 4] = [
    Resource::DeviceMemory,
    Resource::HostMemory,
    Resource::Handles,
    Resource::GraphNodes,
];

/// Asking the supervisor takes longer than most commands do, so small things are taken in blocks.
fn block(resource: Resource) -> u64 {
    match resource {
        Resource::DeviceMemory => 0,
        Resource::HostMemory => 256 * 1024,
        Resource::Handles => 16,
        Resource::GraphNodes => 256,
    }
}

#[derive(Debug, Default, Clone, Copy)]
struct Account {
    used: u64,
    reserved: u64,
}

pub(super) struct Ledger {
    pub host: Box<dyn Host>,
    accounts: [Account; RESOURCES.len()],
}

impl Ledger {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self {
            host,
            accounts: Default::default(),
        }
    }

    pub fn used(&self, resource: Resource) -> u64 {
        self.accounts[resource as usize].used
    }

    pub fn take(&mut self, resource: Resource, amount: u64) -> DeviceResult<()> {
        let account = &mut self.accounts[resource as usize];
        let refused = |reason| DeviceError::new(Code::QUOTA_EXCEEDED, reason);
        let used = account
            .used
            .checked_add(amount)
            .filter(|&used| used < 1 << 60);
        let used = used.ok_or_else(|| refused(format!("{amount} is more than any share holds")))?;
        if let Some(lacking @ 1..) = used.checked_sub(account.reserved) {
            let generous = lacking + block(resource);
            if generous > lacking && self.host.reserve(resource, generous).is_ok() {
                account.reserved += generous;
            } else {
                self.host.reserve(resource, lacking).map_err(refused)?;
                account.reserved += lacking;
            }
        }
        account.used = used;
        Ok(())
    }

    pub fn give(&mut self, resource: Resource, amount: u64) {
        let account = &mut self.accounts[resource as usize];
        account.used -= amount;
        let spare = account.reserved - account.used;
        if spare > 2 * block(resource) {
            self.host.release(resource, spare - block(resource));
            account.reserved -= spare - block(resource);
        }
    }

    /// Returns everything, and frees the session's place.
    pub fn close(&mut self) {
        for resource in RESOURCES {
            let account = std::mem::take(&mut self.accounts[resource as usize]);
            if account.reserved > 0 {
                self.host.release(resource, account.reserved);
            }
        }
        self.host.closing();
    }
}
