//! The only unsafe code that moves values between the program's types and plain bytes.

use std::mem::MaybeUninit;

use crate::driver::DeviceRepr;

/// The bytes of host values. Padding among them is uninitialized, so they cannot be read as `u8`.
pub(crate) type HostBytes<'a> = &'a [MaybeUninit<u8>];

#[inline]
pub(crate) fn of<T: DeviceRepr>(values: &[T]) -> HostBytes<'_> {
    // SAFETY: the pointer and size are the slice's own, and any byte is a valid `MaybeUninit<u8>`.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// Copies `bytes` to `to`, where padding becomes bytes of some fixed value.
///
/// # Safety
///
/// `to` must be valid for writing `bytes.len()` bytes, and must not overlap them.
#[inline]
unsafe fn copy_frozen(bytes: HostBytes<'_>, to: *mut u8) {
    // SAFETY: the caller vouches for `to`.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr().cast(), to, bytes.len()) };
    // The compiler must assume that this writes through the pointer, so every byte has a value.
    cfg_select! {
        any(
            target_arch = "x86", target_arch = "x86_64", target_arch = "arm", target_arch = "aarch64",
            target_arch = "riscv64", target_arch = "loongarch64", target_arch = "s390x"
        ) => {
            // SAFETY: it holds no instruction.
            unsafe { std::arch::asm!("/* {0} */", in(reg) to, options(nostack, preserves_flags)) }
        }
        _ => {
            std::hint::black_box(to);
        }
    }
}

pub(crate) fn append(out: &mut Vec<u8>, bytes: HostBytes<'_>) {
    out.reserve(bytes.len());
    // SAFETY: the room was just reserved, and the copy gives each of the new bytes a value.
    unsafe {
        copy_frozen(bytes, out.as_mut_ptr().add(out.len()));
        out.set_len(out.len() + bytes.len());
    }
}

/// Up to `N` bytes without the heap. Making one costs nothing, since its room is not cleared.
pub(crate) struct Inline<const N: usize> {
    room: [MaybeUninit<u8>; N],
    len: usize,
}

impl<const N: usize> Inline<N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            room: [const { MaybeUninit::uninit() }; N],
            len: 0,
        }
    }

    /// Appends `prefix` and then `bytes`, or else returns false.
    #[inline(always)]
    pub fn push(&mut self, prefix: [u8; 2], bytes: HostBytes<'_>) -> bool {
        let end = self.len + prefix.len() + bytes.len();
        let Some(place) = self.room.get_mut(self.len..end) else {
            return false;
        };
        let (front, rest) = place.split_at_mut(prefix.len());
        front.write_copy_of_slice(&prefix);
        // SAFETY: `rest` is as long as `bytes`, and a `&mut` overlaps nothing.
        unsafe { copy_frozen(bytes, rest.as_mut_ptr().cast()) };
        self.len = end;
        true
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `push` has given each of these a value.
        unsafe { self.room[..self.len].assume_init_ref() }
    }
}

/// Overwrites `out` with as many bytes as both have.
#[inline]
pub(crate) fn write(out: &mut [u8], bytes: HostBytes<'_>) {
    let bytes = &bytes[..bytes.len().min(out.len())];
    // SAFETY: `out` is long enough, and a `&mut` overlaps nothing.
    unsafe { copy_frozen(bytes, out.as_mut_ptr()) }
}

/// Fills host values with device bytes, from the front.
pub(crate) struct Filler<'a> {
    rest: &'a mut [MaybeUninit<u8>],
    is_boolean: bool,
}

impl<'a> Filler<'a> {
    pub fn over<T: DeviceRepr>(values: &'a mut [T]) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), values.len());
        // SAFETY: the layouts are the same. `push` writes only initialized bytes, any of which
        // `DeviceRepr` promises to be valid, so the values stay valid however far it gets.
        Self::new::<T>(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    fn new<T: DeviceRepr>(values: &'a mut [MaybeUninit<T>]) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), size_of_val(values));
        Self {
            // SAFETY: the pointer and size are the slice's own, and it is borrowed for as long.
            rest: unsafe { std::slice::from_raw_parts_mut(start, len) },
            is_boolean: T::IS_BOOLEAN,
        }
    }

    /// Returns false if the bytes do not fit.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        let Some(place) = self.rest.split_off_mut(..bytes.len()) else {
            return false;
        };
        if self.is_boolean {
            for (place, &byte) in place.iter_mut().zip(bytes) {
                place.write(u8::from(byte != 0));
            }
        } else {
            place.write_copy_of_slice(bytes);
        }
        true
    }

    pub fn is_full(&self) -> bool {
        self.rest.is_empty()
    }
}

/// Gives `out` `len` values, if `fill` fills them all. `out` must be empty and have the room.
pub(crate) fn fill_vec<T: DeviceRepr, E>(
    out: &mut Vec<T>,
    len: usize,
    fill: impl for<'a> FnOnce(&mut Filler<'a>) -> Result<(), E>,
) -> Result<(), E> {
    out.clear();
    let mut filler = Filler::new(&mut out.spare_capacity_mut()[..len]);
    fill(&mut filler)?;
    if filler.is_full() {
        // SAFETY: every byte of the first `len` values was written, which `DeviceRepr` makes valid.
        unsafe { out.set_len(len) };
    }
    Ok(())
}
