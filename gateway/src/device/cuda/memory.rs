//! The client's address range, and the pinned memory that copies go through.

use std::ffi::c_void;

use cudarc::driver::sys;

use super::driver::{check, output};
use super::handles::RawStream;
use crate::device::{DeviceError, DeviceResult, STAGING_BYTES};

/// Addresses cost nothing, and with this many a client never has to pack its mappings.
const ADDRESS_BYTES: u64 = 1 << 40;

/// A reserved range. It lasts as long as the process.
pub(super) struct AddressRange {
    pub base: u64,
    pub len: u64,
    pub granule: u64,
    properties: sys::CUmemAllocationProp,
}

impl AddressRange {
    pub fn reserve(device: sys::CUdevice) -> DeviceResult<Self> {
        // SAFETY: zero is valid for each field, enums included, and means "no option".
        let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        };
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: each call writes one integer.
        unsafe {
            let granule = output(|granule| {
                sys::cuMemGetAllocationGranularity(granule, &properties, minimum)
            })?;
            let base = output(|base| {
                sys::cuMemAddressReserve(base, ADDRESS_BYTES as usize, granule, 0, 0)
            })?;
            Ok(Self {
                base,
                len: ADDRESS_BYTES,
                granule: granule as u64,
                properties,
            })
        }
    }

    /// Maps fresh memory, and zeroes it on `stream` before anyone can read it.
    pub fn map(&self, address: u64, len: u64, stream: &RawStream) -> DeviceResult<()> {
        let size = len as usize;
        let access = sys::CUmemAccessDesc {
            location: self.properties.location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the session has checked that the range is an unmapped, aligned part of ours.
        // The mapping keeps the memory alive after its handle is released.
        unsafe {
            let memory = output(|memory| sys::cuMemCreate(memory, size, &self.properties, 0))
                .map_err(|error| DeviceError {
                    message: format!("cannot allocate {len} bytes on the card: {error}"),
                    ..error
                })?;
            let mapped = check(sys::cuMemMap(address, size, 0, memory, 0));
            sys::cuMemRelease(memory);
            mapped?;
            check(sys::cuMemSetAccess(address, size, &access, 1))
                .and_then(|()| check(sys::cuMemsetD32Async(address, 0, size / 4, stream.0)))
                .and_then(|()| stream.synchronize())
                .inspect_err(|_| drop(self.unmap(address, len)))
        }
    }

    pub fn unmap(&self, address: u64, len: u64) -> DeviceResult<()> {
        // SAFETY: the session passes one whole mapping, with no work in flight.
        check(unsafe { sys::cuMemUnmap(address, len as usize) })
    }
}

/// Pinned host memory. It lasts as long as the process.
pub(super) struct Staging(*mut u8);

impl Staging {
    pub fn new() -> DeviceResult<Self> {
        // SAFETY: the call writes the address of that many bytes, which are then initialized.
        unsafe {
            let start = output(|start| sys::cuMemHostAlloc(start, STAGING_BYTES, 0))?.cast::<u8>();
            start.write_bytes(0, STAGING_BYTES);
            Ok(Self(start))
        }
    }

    pub fn part(&self, offset: usize, len: usize) -> *mut c_void {
        assert!(
            offset <= STAGING_BYTES && len <= STAGING_BYTES - offset,
            "the ring stays inside the staging memory"
        );
        self.0.wrapping_add(offset).cast()
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: `part` checks the bounds, and the session has no copy in flight on this part.
        unsafe {
            self.part(offset, bytes.len())
                .cast::<u8>()
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn read(&self, offset: usize, len: usize, out: &mut Vec<u8>) {
        // SAFETY: `part` checks the bounds, and the session has seen the copy into it finish.
        out.extend_from_slice(unsafe {
            std::slice::from_raw_parts(self.part(offset, len).cast(), len)
        });
    }
}
