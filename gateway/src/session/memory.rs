//! Which device addresses are backed by memory, and whether work stays inside them.

use std::collections::BTreeMap;

use farwarp_protocol::Code;
use farwarp_protocol::command::{DeviceCopy, Fill, Gemm};
use farwarp_protocol::reply::DeviceFacts;

use crate::device::{DeviceError, DeviceResult, GraphSpec, Loop, Step, Work};

pub(super) struct Memory {
    base: u64,
    len: u64,
    granule: u64,
    /// Lengths by start: the client's mappings, and module variables outside its range.
    regions: BTreeMap<u64, u64>,
    /// Rises when a region goes, after which a graph has to be checked again.
    generation: u64,
}

impl Memory {
    pub fn new(facts: &DeviceFacts) -> Self {
        let (base, len, granule) = (facts.address_base, facts.address_len, facts.granule);
        Self {
            base,
            len,
            granule,
            regions: BTreeMap::new(),
            generation: 0,
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn add(&mut self, address: u64, len: u64) {
        self.regions.insert(address, len);
    }

    pub fn remove(&mut self, address: u64) {
        self.regions.remove(&address);
        self.generation += 1;
    }

    /// The client's mappings, as starts and lengths.
    pub fn mappings(&self) -> impl Iterator<Item = (u64, u64)> {
        self.regions
            .range(self.base..self.base + self.len)
            .map(|(&start, &len)| (start, len))
    }

    /// The length of the client's mapping that starts at `address`.
    pub fn mapping_at(&self, address: u64) -> Option<u64> {
        self.regions
            .get(&address)
            .copied()
            .filter(|_| address.wrapping_sub(self.base) < self.len)
    }

    pub fn check_mappable(&self, address: u64, len: u64) -> DeviceResult<()> {
        let refuse = |why: &str| {
            Err(invalid(format!(
                "cannot map {len} bytes at {address:#x}: {why}"
            )))
        };
        if len == 0 || !len.is_multiple_of(self.granule) || !address.is_multiple_of(self.granule) {
            return refuse(&format!("both must be multiples of {}", self.granule));
        }
        let end = address
            .checked_add(len)
            .filter(|&end| address >= self.base && end <= self.base + self.len);
        let Some(end) = end else {
            return refuse("they lie outside the session's addresses");
        };
        match self.regions.range(..end).next_back() {
            Some((start, len)) if start + len > address => refuse("they overlap another mapping"),
            _ => Ok(()),
        }
    }

    /// `what` names the range in the error.
    pub fn check(&self, what: &str, address: u64, len: u64) -> DeviceResult<()> {
        let region = self.regions.range(..=address).next_back();
        let room = region.and_then(|(start, region_len)| region_len.checked_sub(address - start));
        if len <= room.unwrap_or(0) {
            return Ok(());
        }
        let message = format!("{what}, {len} bytes at {address:#x}, is not inside mapped memory");
        Err(DeviceError::new(Code::OUT_OF_RANGE, message))
    }

    fn check_elements(&self, what: &str, address: u64, count: u64, width: u64) -> DeviceResult<()> {
        if count > 0 && !address.is_multiple_of(width) {
            return Err(invalid(format!(
                "{what} at {address:#x} is not aligned to {width} bytes"
            )));
        }
        self.check(what, address, count.saturating_mul(width))
    }

    pub fn fill(&self, fill: &Fill) -> DeviceResult<Work> {
        let &Fill {
            address,
            count,
            value,
            width,
            ..
        } = fill;
        if !matches!(width, 1 | 2 | 4) {
            return Err(invalid(format!(
                "a fill's elements are 1, 2 or 4 bytes wide, not {width}"
            )));
        }
        let value = value & (u32::MAX >> (32 - 8 * width));
        self.checked(if count == 0 {
            Work::Nothing
        } else {
            Work::Fill {
                address,
                count,
                value,
                width,
            }
        })
    }

    pub fn copy(&self, copy: &DeviceCopy) -> DeviceResult<Work> {
        let &DeviceCopy { from, to, len, .. } = copy;
        let work = self.checked(if len == 0 {
            Work::Nothing
        } else {
            Work::Copy { from, to, len }
        })?;
        if from.abs_diff(to) < len {
            return Err(invalid(format!(
                "a copy of {len} bytes from {from:#x} to {to:#x} overlaps itself"
            )));
        }
        Ok(work)
    }

    pub fn gemm(&self, gemm: Gemm) -> DeviceResult<Work> {
        let empty = gemm.m == 0 || gemm.n == 0 || gemm.batch == 0;
        self.checked(if empty {
            Work::Nothing
        } else {
            Work::Gemm(Box::new(gemm))
        })
    }

    fn checked(&self, work: Work) -> DeviceResult<Work> {
        self.check_work(&work).map(|()| work)
    }

    fn check_work(&self, work: &Work) -> DeviceResult<()> {
        match work {
            Work::Nothing => Ok(()),
            &Work::Fill {
                address,
                count,
                width,
                ..
            } => self.check_elements("the fill's target", address, count, width.into()),
            &Work::Copy { from, to, len } => {
                self.check("the copy's source", from, len)?;
                self.check("the copy's target", to, len)
            }
            Work::Gemm(gemm) => {
                let width = gemm.element.bytes().ok_or_else(|| {
                    DeviceError::new(
                        Code::UNSUPPORTED,
                        format!("no matrix product of {:?}", gemm.element),
                    )
                })?;
                let [a, b, c] = gemm.extents().map_err(invalid)?;
                self.check_elements("matrix a", gemm.a.address, a, width)?;
                self.check_elements("matrix b", gemm.b.address, b, width)?;
                self.check_elements("matrix c", gemm.c.address, c, width)
            }
        }
    }

    pub fn check_loop(&self, passes: &Loop) -> DeviceResult<()> {
        [
            ("the loop's flag", passes.flag),
            ("the loop's pass count", passes.passes),
        ]
        .into_iter()
        .try_for_each(|(what, address)| {
            address.map_or(Ok(()), |at| self.check_elements(what, at, 1, 4))
        })
    }

    pub fn check_graph<F>(&self, graph: &GraphSpec<F>) -> DeviceResult<()> {
        graph.nodes.iter().try_for_each(|node| match &node.step {
            Step::Launch(_) => Ok(()),
            Step::Work(work) => self.check_work(work),
            Step::Child(child) => self.check_graph(child),
            Step::Loop(body, passes) => self
                .check_loop(passes)
                .and_then(|()| self.check_graph(body)),
        })
    }
}

fn invalid(message: String) -> DeviceError {
    DeviceError::new(Code::INVALID_VALUE, message)
}
