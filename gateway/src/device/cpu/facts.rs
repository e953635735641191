//! What the CPU device says about itself and its kernels, in CUDA's terms.

use farwarp_protocol::Code;
use farwarp_protocol::reply::{Attribute, DeviceFacts};
use farwarp_ptx_vm::{Kernel, Memory, limits};

use super::CpuOptions;
use crate::device::{DeviceError, DeviceResult, attribute, function_attribute};

/// Source is compiled for this architecture, whose limits the interpreter has.
const ARCHITECTURE: u32 = 90;
/// Chosen so that occupancy never promises more blocks than a cooperative launch can have.
const MULTIPROCESSORS: u32 = 4;
const MULTIPROCESSOR_BLOCKS: u32 = limits::RESIDENT_BLOCKS / MULTIPROCESSORS;
const MULTIPROCESSOR_THREADS: u32 = 2048;
const MULTIPROCESSOR_REGISTERS: u32 = 64 << 10;
const WARP_THREADS: u32 = 32;

/// CUDA's defaults for the stack, the `printf` buffer and the heap, by `CUlimit`. They can be
/// set and read back, but the interpreter's own limits are fixed.
pub(super) const DEFAULT_LIMITS: [u64; 3] = [1024, limits::OUTPUT_BYTES as u64, 8 << 20];

pub(super) fn check_limit(limit: u32, value: u64) -> DeviceResult<()> {
    if limit == 0 && value > limits::STACK_BYTES.into() {
        let message = format!(
            "a stack holds at most {} bytes, not {value}",
            limits::STACK_BYTES
        );
        return Err(DeviceError::new(Code::INVALID_VALUE, message));
    }
    Ok(())
}

pub(super) fn device(options: &CpuOptions) -> DeviceFacts {
    let attributes = [
        (attribute::MAX_THREADS_PER_BLOCK, limits::BLOCK_THREADS),
        (attribute::MULTIPROCESSOR_COUNT, MULTIPROCESSORS),
        (attribute::COMPUTE_CAPABILITY_MAJOR, ARCHITECTURE / 10),
        (attribute::COMPUTE_CAPABILITY_MINOR, ARCHITECTURE % 10),
        (
            attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            limits::SHARED_BYTES,
        ),
        (8, limits::STATIC_SHARED_BYTES), // MAX_SHARED_MEMORY_PER_BLOCK
        (9, 64 << 10),                    // TOTAL_CONSTANT_MEMORY
        (10, WARP_THREADS),               // WARP_SIZE
        (12, MULTIPROCESSOR_REGISTERS),   // MAX_REGISTERS_PER_BLOCK
        (13, 1_000_000),                  // CLOCK_RATE in kHz: `clock` counts nanoseconds
        (31, 1),                          // CONCURRENT_KERNELS
        (39, MULTIPROCESSOR_THREADS),     // MAX_THREADS_PER_MULTIPROCESSOR
        (81, limits::SHARED_BYTES),       // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
        (82, MULTIPROCESSOR_REGISTERS),   // MAX_REGISTERS_PER_MULTIPROCESSOR
        (95, 1),                          // COOPERATIVE_LAUNCH
        (106, MULTIPROCESSOR_BLOCKS),     // MAX_BLOCKS_PER_MULTIPROCESSOR
    ];
    let attributes = (attributes.into_iter())
        .chain(attribute::MAX_BLOCK_DIM.into_iter().zip(limits::BLOCK_DIM))
        .chain(attribute::MAX_GRID_DIM.into_iter().zip(limits::GRID_DIM));
    let mut uuid = *b"farwarp-cpu-\0\0\0\0";
    uuid[12..].copy_from_slice(&options.ordinal.to_be_bytes());
    DeviceFacts {
        kind: "cpu".into(),
        name: "CPU (PTX interpreter)".into(),
        ordinal: options.ordinal,
        count: options.count,
        uuid,
        driver_version: 0,
        total_memory: options.memory_bytes,
        address_base: Memory::MAPPABLE.start,
        address_len: 1 << 40,
        granule: Memory::GRANULE,
        attributes: attributes
            .map(|(id, value)| Attribute {
                id,
                value: value as i32,
            })
            .collect(),
    }
}

/// Indexed by `CUfunction_attribute`.
pub(super) fn function_attributes(
    kernel: &Kernel,
    constant_bytes: u64,
) -> [i32; function_attribute::COUNT] {
    let registers = MULTIPROCESSOR_REGISTERS / MULTIPROCESSOR_THREADS;
    let (cache_mode, no_carveout) = (0, -1);
    [
        kernel.max_threads_per_block() as i32,
        kernel.static_shared_bytes() as i32,
        constant_bytes as i32,
        kernel.local_bytes() as i32,
        registers as i32,
        ARCHITECTURE as i32,
        ARCHITECTURE as i32,
        cache_mode,
        (limits::STATIC_SHARED_BYTES - kernel.static_shared_bytes()) as i32,
        no_carveout,
    ]
}

pub(super) fn check_function_attribute(
    kernel: &Kernel,
    attribute: usize,
    value: i32,
) -> DeviceResult<()> {
    let allowed = match attribute {
        function_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            0..=(limits::SHARED_BYTES - kernel.static_shared_bytes()) as i32
        }
        function_attribute::PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
        _ => {
            return Err(DeviceError::new(
                Code::UNSUPPORTED,
                format!("function attribute {attribute} cannot be set"),
            ));
        }
    };
    if allowed.contains(&value) {
        return Ok(());
    }
    let (name, least, most) = (kernel.name(), allowed.start(), allowed.end());
    let message =
        format!("attribute {attribute} of `{name}` must be from {least} to {most}, not {value}");
    Err(DeviceError::new(Code::INVALID_VALUE, message))
}

pub(super) fn occupancy(kernel: &Kernel, block_threads: u32, shared_bytes: u32) -> u32 {
    if !(1..=kernel.max_threads_per_block()).contains(&block_threads) {
        return 0;
    }
    let by_threads = MULTIPROCESSOR_THREADS / block_threads.next_multiple_of(WARP_THREADS);
    let by_shared = limits::SHARED_BYTES
        / shared_bytes
            .saturating_add(kernel.static_shared_bytes())
            .max(1);
    MULTIPROCESSOR_BLOCKS.min(by_threads).min(by_shared)
}
