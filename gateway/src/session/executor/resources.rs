//! Device memory, limits, and closing the session.

use farwarp_protocol::Code;
use farwarp_protocol::reply::MapRefused;

use super::Executor;
use crate::device::{Device, DeviceError, DeviceResult, attribute};
use crate::session::Resource;

/// The `CUlimit`s that a client may set. Each of the first three sets device memory aside.
const STACK_SIZE: u32 = 0;
const PRINTF_FIFO_SIZE: u32 = 1;
const MALLOC_HEAP_SIZE: u32 = 2;
const MAX_L2_FETCH_GRANULARITY: u32 = 5;
const LAST_LIMIT: u32 = 6;

/// What a context has of each from the start, which the supervisor counts as part of it.
const INCLUDED: [u64; 3] = [1024, 8 << 20, 8 << 20];

/// The driver's own uses of device memory, as charged to the tenant. They never shrink.
#[derive(Default)]
pub(super) struct Reserves([u64; 3]);

impl<D: Device> Executor<D> {
    /// Creates something that counts as a handle.
    pub(super) fn with_handle<T>(
        &mut self,
        create: impl FnOnce(&mut Self) -> DeviceResult<T>,
    ) -> DeviceResult<T> {
        self.charged(Resource::Handles, 1, create)
    }

    /// Charges the tenant, unless `create` fails.
    pub(super) fn charged<T>(
        &mut self,
        resource: Resource,
        amount: u64,
        create: impl FnOnce(&mut Self) -> DeviceResult<T>,
    ) -> DeviceResult<T> {
        self.ledger.take(resource, amount)?;
        create(self).inspect_err(|_| self.ledger.give(resource, amount))
    }

    pub(super) fn map(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        let mapped = self.memory.check_mappable(address, len).and_then(|()| {
            self.charged(Resource::DeviceMemory, len, |this| {
                this.device.map(address, len)
            })
        });
        match mapped {
            Ok(()) => self.memory.add(address, len),
            Err(_) => self.replies.push(&MapRefused {
                op: self.current.op,
                address,
            }),
        }
        mapped
    }

    pub(super) fn unmap(&mut self, address: u64) -> DeviceResult<()> {
        let Some(len) = self.memory.mapping_at(address) else {
            return Ok(());
        };
        self.drain()?;
        self.device.unmap(address, len)?;
        self.memory.remove(address);
        self.ledger.give(Resource::DeviceMemory, len);
        Ok(())
    }

    pub(super) fn query_memory(&mut self) -> DeviceResult<[u64; 2]> {
        let total = self
            .settings
            .memory_ceiling
            .min(self.device.facts().total_memory);
        let unused = total.saturating_sub(self.ledger.used(Resource::DeviceMemory));
        let free = self
            .device
            .free_memory()?
            .min(self.ledger.host.room(Resource::DeviceMemory));
        Ok([free.min(unused), total])
    }

    pub(super) fn query_limit(&mut self, limit: u32) -> DeviceResult<[u64; 2]> {
        if limit > LAST_LIMIT {
            return Err(DeviceError::new(
                Code::UNSUPPORTED,
                format!("there is no limit number {limit}"),
            ));
        }
        Ok([self.device.limit(limit)?, 0])
    }

    pub(super) fn set_limit(&mut self, limit: u32, value: u64) -> DeviceResult<()> {
        self.drain()?;
        match limit {
            STACK_SIZE | PRINTF_FIFO_SIZE | MALLOC_HEAP_SIZE => {
                self.reserving(limit, value, |this| this.device.set_limit(limit, value))
            }
            MAX_L2_FETCH_GRANULARITY => self.device.set_limit(limit, value),
            _ => Err(DeviceError::new(
                Code::UNSUPPORTED,
                format!("limit number {limit} cannot be set here"),
            )),
        }
    }

    /// A kernel's local memory makes the driver grow every resident thread's stack.
    pub(super) fn reserve_stack(&mut self, bytes_per_thread: u64) -> DeviceResult<()> {
        self.reserving(STACK_SIZE, bytes_per_thread, |_| Ok(()))
    }

    fn reserving(
        &mut self,
        limit: u32,
        value: u64,
        set: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        let fact = |id| self.device.facts().attribute(id).unwrap_or(0).max(0) as u64;
        let copies = match limit {
            STACK_SIZE => {
                fact(attribute::MULTIPROCESSOR_COUNT)
                    * fact(attribute::MAX_THREADS_PER_MULTIPROCESSOR)
            }
            _ => 1,
        };
        let index = limit as usize;
        let needed = value.saturating_sub(INCLUDED[index]).saturating_mul(copies);
        let more = needed.saturating_sub(self.reserves.0[index]);
        self.charged(Resource::DeviceMemory, more, set)?;
        self.reserves.0[index] += more;
        Ok(())
    }

    /// Always ends the session.
    pub(super) fn close(&mut self) -> DeviceResult<()> {
        self.drain()?;
        for (address, len) in self.memory.mappings() {
            // The process's exit returns whatever this cannot.
            let _ = self.device.unmap(address, len);
        }
        self.ledger.close();
        self.replies.answer(self.current, [0; 2]);
        Err(DeviceError::new(
            Code::CLOSED,
            "the client closed the session",
        ))
    }
}
