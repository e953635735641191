//! The device's global memory: zeroed segments in a sparse 64-bit address space.

use std::ops::Range;

use crate::error::MemoryError;
use crate::limits;

/// Each module's variables and functions get this much address space, which is never reused.
const MODULE_STRIDE: u64 = 4 * limits::MODULE_DATA_BYTES;
const FIRST_MODULE: u64 = 1 << 48;

struct Segment {
    start: u64,
    /// Words rather than bytes, so that the host may view the contents as any number type.
    words: Vec<u64>,
}

impl Segment {
    fn end(&self) -> u64 {
        self.start + self.words.len() as u64 * 8
    }

    fn word_at(&self, address: u64) -> usize {
        ((address - self.start) / 8) as usize
    }
}

/// Global memory. An access may span segments that are adjacent.
#[derive(Default)]
pub struct Memory {
    /// Sorted and disjoint.
    segments: Vec<Segment>,
    modules_loaded: u64,
}

impl Memory {
    /// The addresses that [`map`](Self::map) accepts. Module variables lie outside.
    pub const MAPPABLE: Range<u64> = 0x7000_0000_0000..0x8000_0000_0000;
    /// Mappings start and end at multiples of this.
    pub const GRANULE: u64 = 2 << 20;

    /// Backs a range with zeroes. The host provides each page when it is first touched.
    pub fn map(&mut self, address: u64, len: u64) -> Result<(), MemoryError> {
        let end = mappable_end(address, len)?;
        let next = self.segments.get(self.first_ending_after(address));
        if next.is_some_and(|next| next.start < end) {
            return Err(MemoryError::BadRange { address, len });
        }
        self.insert(address, len)
    }

    /// Releases a range, all of which must be mapped.
    pub fn unmap(&mut self, address: u64, len: u64) -> Result<(), MemoryError> {
        let end = mappable_end(address, len)?;
        self.check(address, len)?;
        self.split_at(end);
        self.split_at(address);
        let doomed = self.first_ending_after(address)..self.first_ending_after(end);
        self.segments.drain(doomed);
        Ok(())
    }

    /// Copies device memory to the host.
    pub fn read(&self, address: u64, mut into: &mut [u8]) -> Result<(), MemoryError> {
        for (index, range) in self.pieces(address, into.len() as u64)? {
            let (head, tail) = into.split_at_mut(range.len());
            head.copy_from_slice(&bytemuck::cast_slice(&self.segments[index].words)[range]);
            into = tail;
        }
        Ok(())
    }

    /// Copies host memory to the device.
    pub fn write(&mut self, address: u64, mut from: &[u8]) -> Result<(), MemoryError> {
        for (index, range) in self.pieces(address, from.len() as u64)? {
            let (head, tail) = from.split_at(range.len());
            self.bytes_mut(index)[range].copy_from_slice(head);
            from = tail;
        }
        Ok(())
    }

    /// Sets every byte of a range.
    pub fn fill(&mut self, address: u64, len: u64, byte: u8) -> Result<(), MemoryError> {
        for (index, range) in self.pieces(address, len)? {
            self.bytes_mut(index)[range].fill(byte);
        }
        Ok(())
    }

    /// Copies within the device. The ranges may overlap.
    pub fn copy(&mut self, to: u64, from: u64, len: u64) -> Result<(), MemoryError> {
        const STEP: u64 = 64 << 10;
        self.check(from, len)?;
        self.check(to, len)?;
        let mut buffer = vec![0; len.min(STEP) as usize];
        let steps = len.div_ceil(STEP);
        for step in 0..steps {
            let offset = STEP * if to > from { steps - 1 - step } else { step };
            let buffer = &mut buffer[..(len - offset).min(STEP) as usize];
            self.read(from + offset, buffer)?;
            self.write(to + offset, buffer)?;
        }
        Ok(())
    }

    /// A range as one slice, which is as aligned as its address, up to 8 bytes.
    ///
    /// Segments that the range spans are joined, so only the first call copies anything.
    pub fn contiguous(&mut self, address: u64, len: u64) -> Result<&mut [u8], MemoryError> {
        self.check(address, len)?;
        if len == 0 {
            return Ok(&mut []);
        }
        let index = self.first_ending_after(address);
        while self.segments[index].end() < address + len {
            let extra = self.segments[index + 1].words.len();
            let reserved = self.segments[index].words.try_reserve_exact(extra);
            reserved.map_err(|_| MemoryError::OutOfMemory(extra as u64 * 8))?;
            let next = self.segments.remove(index + 1);
            self.segments[index].words.extend_from_slice(&next.words);
        }
        let offset = (address - self.segments[index].start) as usize;
        Ok(&mut self.bytes_mut(index)[offset..][..len as usize])
    }

    /// A range that lies in one segment, as it does after [`contiguous`](Self::contiguous).
    pub fn view(&self, address: u64, len: u64) -> Option<&[u8]> {
        let segment = self.segments.get(self.first_ending_after(address))?;
        let offset = usize::try_from(address.checked_sub(segment.start)?).ok()?;
        bytemuck::cast_slice(&segment.words)
            .get(offset..)?
            .get(..usize::try_from(len).ok()?)
    }

    /// The start and contents of the segment that holds an address.
    #[inline]
    pub(crate) fn segment_at(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        let index = self.first_ending_after(address);
        let start = self.segments.get(index)?.start;
        (start <= address).then(|| (start, self.bytes_mut(index)))
    }

    /// Address space for one more module.
    pub(crate) fn reserve_module(&mut self) -> u64 {
        self.modules_loaded += 1;
        FIRST_MODULE + self.modules_loaded * MODULE_STRIDE
    }

    /// Backs a range that is known to be free.
    pub(crate) fn insert(&mut self, start: u64, len: u64) -> Result<(), MemoryError> {
        let words = usize::try_from(len.div_ceil(8))
            .ok()
            .and_then(|count| bytemuck::allocation::try_zeroed_vec(count).ok())
            .ok_or(MemoryError::OutOfMemory(len))?;
        let index = self.first_ending_after(start);
        self.segments.insert(index, Segment { start, words });
        Ok(())
    }

    pub(crate) fn remove(&mut self, start: u64) {
        self.segments.retain(|segment| segment.start != start);
    }

    fn first_ending_after(&self, address: u64) -> usize {
        self.segments
            .partition_point(|segment| segment.end() <= address)
    }

    fn bytes_mut(&mut self, index: usize) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.segments[index].words)
    }

    fn split_at(&mut self, start: u64) {
        let index = self.first_ending_after(start);
        if let Some(segment) = self.segments.get_mut(index).filter(|s| s.start < start) {
            let words = segment.words.split_off(segment.word_at(start));
            segment.words.shrink_to_fit();
            self.segments.insert(index + 1, Segment { start, words });
        }
    }

    fn check(&self, address: u64, len: u64) -> Result<(), MemoryError> {
        self.pieces(address, len).map(drop)
    }

    /// The segments that a range covers, with the bytes of each.
    fn pieces(&self, address: u64, len: u64) -> Result<Vec<(usize, Range<usize>)>, MemoryError> {
        let mut pieces = Vec::new();
        let (mut at, mut left) = (address, len);
        while left > 0 {
            let index = self.first_ending_after(at);
            let segment = self
                .segments
                .get(index)
                .filter(|segment| segment.start <= at);
            let segment = segment.ok_or(MemoryError::Unmapped(at))?;
            let (offset, take) = (at - segment.start, left.min(segment.end() - at));
            pieces.push((index, offset as usize..(offset + take) as usize));
            at += take;
            left -= take;
        }
        Ok(pieces)
    }
}

fn mappable_end(address: u64, len: u64) -> Result<u64, MemoryError> {
    let aligned = len > 0 && (address | len).is_multiple_of(Memory::GRANULE);
    address
        .checked_add(len)
        .filter(|&end| aligned && address >= Memory::MAPPABLE.start && end <= Memory::MAPPABLE.end)
        .ok_or(MemoryError::BadRange { address, len })
}
