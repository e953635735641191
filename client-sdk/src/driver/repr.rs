use half::{bf16, f16};

/// A type whose bytes mean the same on the host and on the device.
///
/// ```
/// #[repr(C)]
/// struct Particle { alive: u8, mass: f64 } // padding is fine
///
/// // SAFETY: it is plain data, and any bytes are a valid value.
/// unsafe impl farwarp::driver::DeviceRepr for Particle {}
/// ```
///
/// # Safety
///
/// The type must be plain data, with no reference, interior mutability or destructor. If it is
/// ever read back from the device, whatever bytes the device holds must be a valid value.
pub unsafe trait DeviceRepr {
    /// Whether every byte is a `bool`, and must be made 0 or 1 on its way back.
    #[doc(hidden)]
    const IS_BOOLEAN: bool = false;
}

/// A type for which all zero bytes are a value.
///
/// # Safety
///
/// That must be so.
pub unsafe trait ValidAsZeroBits {}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        // SAFETY: any bytes are a number.
        unsafe impl DeviceRepr for $type {}
        // SAFETY: zero bytes are the number 0.
        unsafe impl ValidAsZeroBits for $type {}
    )*};
}

numbers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f16 bf16 f32 f64);

// SAFETY: with this constant, downloads turn every other byte into 1.
unsafe impl DeviceRepr for bool {
    const IS_BOOLEAN: bool = true;
}

// SAFETY: 0 is `false`.
unsafe impl ValidAsZeroBits for bool {}

// SAFETY: an array's bytes are its elements'.
unsafe impl<T: DeviceRepr, const N: usize> DeviceRepr for [T; N] {
    const IS_BOOLEAN: bool = T::IS_BOOLEAN;
}

// SAFETY: an array's bytes are its elements'.
unsafe impl<T: ValidAsZeroBits, const N: usize> ValidAsZeroBits for [T; N] {}
