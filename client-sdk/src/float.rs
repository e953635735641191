use farwarp_protocol::command::Element;
use half::{bf16, f16};

use crate::driver::{DeviceRepr, ValidAsZeroBits};

pub trait Sealed {
    const ELEMENT: Element;
}

/// An element of matrix products and steering: `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Float: DeviceRepr + ValidAsZeroBits + Copy + Into<f32> + Sealed {}

macro_rules! floats {
    ($($type:ty => $element:ident),*) => {$(
        impl Sealed for $type {
            const ELEMENT: Element = Element::$element;
        }

        impl Float for $type {}
    )*};
}

floats!(f32 => F32, f16 => F16, bf16 => BF16);
