//! Finds the driver, and turns its status codes into errors.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{self, CUresult};
use farwarp_protocol::Code;
use farwarp_protocol::reply::Attribute;
use serde::{Deserialize, Serialize};

use crate::device::{DeviceError, DeviceResult};

/// The bindings are CUDA 13.0's, and they panic at the first call that a driver lacks.
const OLDEST_DRIVER: i32 = 13_000;

/// Past the last `CUdevice_attribute` of any known driver.
const ATTRIBUTE_IDS: u32 = 256;

/// After these the process cannot use the card again.
const STICKY: [u32; 14] = [
    214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911,
];

/// A card that the driver offers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub ordinal: u32,
    pub name: String,
    pub total_memory: u64,
}

/// Lists the cards, or says plainly why there is none to use. This loads CUDA into the process.
pub fn probe() -> Result<Vec<Gpu>, String> {
    let list = || {
        initialize()?;
        // SAFETY: the driver is initialized and writes one integer.
        let count = unsafe { output(|count| sys::cuDeviceGetCount(count))? };
        (0..count as u32)
            .map(|ordinal| describe(ordinal).map(|(gpu, _)| gpu))
            .collect::<DeviceResult<Vec<_>>>()
    };
    match list() {
        Ok(gpus) if gpus.is_empty() => Err("the NVIDIA driver finds no GPU".into()),
        result => result.map_err(|error| error.message),
    }
}

/// Returns the driver's version.
pub(super) fn initialize() -> DeviceResult<u32> {
    let unavailable = |message: String| DeviceError::new(Code::UNAVAILABLE, message);
    // SAFETY: this only opens the driver's library, whose initializers are safe to run.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable(
            "no NVIDIA driver is installed: libcuda.so.1 was not found".into(),
        ));
    }
    // SAFETY: the library is present. Every driver has this call, and it writes one integer.
    let version = unsafe { output(|version| sys::cuDriverGetVersion(version))? };
    check_version(version).map_err(unavailable)?;
    // SAFETY: the call takes no pointer.
    check(unsafe { sys::cuInit(0) })
        .map_err(|error| unavailable(format!("the NVIDIA driver does not start: {error}")))?;
    Ok(version as u32)
}

fn check_version(version: i32) -> Result<(), String> {
    if version >= OLDEST_DRIVER {
        return Ok(());
    }
    let (major, minor) = (version / 1000, version % 1000 / 10);
    Err(format!(
        "the NVIDIA driver supports CUDA {major}.{minor}, and Farwarp needs 13.0 (driver 580 or later)"
    ))
}

pub(super) fn describe(ordinal: u32) -> DeviceResult<(Gpu, sys::CUdevice)> {
    let mut name = [0; 256];
    // SAFETY: each call writes one value, and the name's length leaves its last byte a NUL.
    unsafe {
        let device = output(|device| sys::cuDeviceGet(device, ordinal as i32))?;
        check(sys::cuDeviceGetName(
            name.as_mut_ptr(),
            name.len() as i32 - 1,
            device,
        ))?;
        let total_memory = output(|bytes| sys::cuDeviceTotalMem_v2(bytes, device))? as u64;
        Ok((
            Gpu {
                ordinal,
                name: text(name.as_ptr()),
                total_memory,
            },
            device,
        ))
    }
}

/// Every attribute that the driver has, those newer than the bindings included.
pub(super) fn attributes(device: sys::CUdevice) -> Vec<Attribute> {
    type Get = unsafe extern "C" fn(*mut c_int, c_uint, sys::CUdevice) -> c_uint;
    // SAFETY: this is the call's signature, with its closed enums as the integers that they are.
    let Ok(get) = (unsafe { sys::culib().get::<Get>(b"cuDeviceGetAttribute\0") }) else {
        return Vec::new();
    };
    let read = |id| {
        let mut value = 0;
        // SAFETY: the call writes one integer, or refuses the id.
        (unsafe { get(&mut value, id, device) } == 0).then_some(Attribute { id, value })
    };
    (1..ATTRIBUTE_IDS).filter_map(read).collect()
}

#[inline]
pub(super) fn check(status: CUresult) -> DeviceResult<()> {
    if status == CUresult::CUDA_SUCCESS {
        Ok(())
    } else {
        Err(explain(status))
    }
}

/// Runs a driver call that returns its value through a pointer.
///
/// # Safety
/// `call` must initialize the value whenever it reports success.
pub(super) unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> DeviceResult<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: the call succeeded, so the caller vouches for the value.
    Ok(unsafe { value.assume_init() })
}

/// # Safety
/// `string` must be null or end in a NUL.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: it is not null, so the caller vouches for the NUL.
    unsafe { CStr::from_ptr(string) }
        .to_string_lossy()
        .into_owned()
}

#[cold]
fn explain(status: CUresult) -> DeviceError {
    let (mut name, mut meaning) = (ptr::null(), ptr::null());
    // SAFETY: both calls give a static C string, or null for a status that they do not know.
    let message = unsafe {
        sys::cuGetErrorName(status, &mut name);
        sys::cuGetErrorString(status, &mut meaning);
        format!("{} ({})", text(meaning), text(name))
    };
    let driver_code = status as u32;
    let code = match driver_code {
        _ if STICKY.contains(&driver_code) => Code::FAULT,
        1 => Code::INVALID_VALUE,
        2 => Code::OUT_OF_MEMORY,
        200 | 209 | 218 | 222 | 300 | 302 | 303 => Code::INVALID_MODULE,
        215 | 801 => Code::UNSUPPORTED,
        500 => Code::NOT_FOUND,
        701 | 720 => Code::INVALID_LAUNCH,
        _ => Code::DRIVER,
    };
    DeviceError {
        code,
        driver_code,
        message,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_old_driver_is_named_with_the_one_needed() {
        assert_eq!(
            super::check_version(12_040).unwrap_err(),
            "the NVIDIA driver supports CUDA 12.4, and Farwarp needs 13.0 (driver 580 or later)"
        );
        assert_eq!(super::check_version(13_000), Ok(()));
    }
}
