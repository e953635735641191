use std::ffi::c_int;

use farwarp_protocol::command::{QueryBlockSize, QueryOccupancy};

use super::CudaFunction;
use super::sys::{CUdevice_attribute, CUoccupancy_flags};
use crate::call::Call;
use crate::error::Result;
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::session::Ticket;

const WARP: u32 = 32;

impl CudaFunction {
    /// How many such blocks fit on one multiprocessor at once. **Waits**.
    #[track_caller]
    pub fn occupancy_max_active_blocks_per_multiprocessor(
        &self,
        block_size: u32,
        dynamic_smem_size: usize,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<u32> {
        (self
            .occupancy_max_active_blocks_per_multiprocessor_async(block_size, dynamic_smem_size)?)
        .block()
    }

    /// Asks how many such blocks fit on one multiprocessor at once. Queues.
    #[track_caller]
    pub fn occupancy_max_active_blocks_per_multiprocessor_async(
        &self,
        block_size: u32,
        dynamic_smem_size: usize,
    ) -> Result<Pending<u32>> {
        let blocks = [(block_size, narrow(dynamic_smem_size))];
        let ticket = self.ask_occupancy(Call::here(&"occupancy"), &blocks)?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            Ok(ticket.value()?[0] as u32)
        }))
    }

    /// The least grid and the block size that fill the device best. **Waits**.
    ///
    /// As in cudarc, the function gives the dynamic shared memory for each block size, and
    /// `_dynamic_smem_size` has no effect. A `block_size_limit` of 0 sets no limit.
    #[track_caller]
    pub fn occupancy_max_potential_block_size(
        &self,
        block_size_to_dynamic_smem_size: extern "C" fn(block_size: c_int) -> usize,
        _dynamic_smem_size: usize,
        block_size_limit: u32,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<(u32, u32)> {
        let shared_bytes = |threads| block_size_to_dynamic_smem_size(threads as c_int);
        (self.occupancy_max_potential_block_size_async(shared_bytes, block_size_limit)?).block()
    }

    /// Asks for the least grid and the block size that fill the device best. Queues.
    #[track_caller]
    pub fn occupancy_max_potential_block_size_async(
        &self,
        block_size_to_dynamic_smem_size: impl Fn(u32) -> usize,
        block_size_limit: u32,
    ) -> Result<Pending<(u32, u32)>> {
        let (call, context) = (Call::here(&"occupancy"), &self.module.context);
        let most = context.launch_limits.threads.clamp(1, 4096);
        let most = Some(block_size_limit)
            .filter(|&n| n > 0)
            .map_or(most, |n| n.min(most));
        let blocks: Vec<_> = block_sizes(most)
            .map(|threads| (threads, narrow(block_size_to_dynamic_smem_size(threads))))
            .collect();
        let (_, shared_bytes) = blocks[0];
        if blocks.iter().any(|&(_, bytes)| bytes != shared_bytes) {
            let ticket = self.ask_occupancy(call, &blocks)?;
            return Ok(Pending::new(ticket, most as usize, fullest_block));
        }
        let ticket = context.query(call, |site| QueryBlockSize {
            site,
            function: self.id,
            max_threads: block_size_limit,
            shared_bytes,
        })?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            Ok(ticket.value()?.map(|number| number as u32).into())
        }))
    }

    /// `blocks` holds threads and shared bytes.
    fn ask_occupancy(&self, call: Call, blocks: &[(u32, u32)]) -> Result<Ticket> {
        self.module.context.ticket(call, WaitKind::Query, |queue| {
            let (site, goal) = (queue.site(call), queue.expect(blocks.len() as u64));
            for &(block_threads, shared_bytes) in blocks {
                let query = QueryOccupancy {
                    site,
                    function: self.id,
                    block_threads,
                    shared_bytes,
                };
                queue.wire.push(&query, &[]);
            }
            Ok(goal)
        })
    }
}

fn narrow(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

fn block_sizes(most: u32) -> impl Iterator<Item = u32> {
    (1..=most.div_ceil(WARP)).map(move |warps| most.min(warps * WARP))
}

/// The largest of the block sizes that keep the most threads resident.
fn fullest_block(ticket: &mut Ticket, most: usize) -> Result<(u32, u32)> {
    let resident = ticket.values()?.into_iter().map(|[count, _]| count as u32);
    let (threads, count) = (block_sizes(most as u32).zip(resident))
        .filter(|&(_, count)| count > 0)
        .max_by_key(|&(threads, count)| u64::from(threads) * u64::from(count))
        .unwrap_or_default();
    let multiprocessors = (ticket.context())
        .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    Ok((count.saturating_mul(multiprocessors as u32), threads))
}
