use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::pointer::{Place, Placed};
use super::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice};

/// A part of a buffer, to read. Making one is local.
#[derive(Debug)]
pub struct CudaView<'a, T> {
    place: Place,
    stream: &'a Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

/// A part of a buffer, to read and write. Making one is local.
///
/// Work on two streams is ordered by whole buffers, whichever views of them it uses.
#[derive(Debug)]
pub struct CudaViewMut<'a, T> {
    place: Place,
    stream: &'a Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

macro_rules! device_slice {
    ($($type:ty),*) => {$(
        impl<T> Placed for $type {
            #[inline]
            fn device_place(&self) -> &Place {
                &self.place
            }
        }

        impl<T> DeviceSlice<T> for $type {
            #[inline]
            fn stream(&self) -> &Arc<CudaStream> {
                &self.stream
            }
        }

        impl<T> DevicePtr<T> for $type {}

        impl<T> $type {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.place.len
            }

            /// Whether there are none.
            pub fn is_empty(&self) -> bool {
                self.place.len == 0
            }
        }
    )*};
}

device_slice!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);

impl<T> DevicePtrMut<T> for CudaSlice<T> {}
impl<T> DevicePtrMut<T> for CudaViewMut<'_, T> {}

/// The ways to take a part, which differ only in what they borrow and what they give.
macro_rules! parts {
    (
        $view:ident<$life:lifetime> from [$($borrow:tt)*]:
        $slice:ident $try_slice:ident $split_at:ident $try_split_at:ident $transmute:ident
    ) => {
        /// The elements within `bounds`. If those are out of range, the view is empty and any call
        /// that uses it fails with this line.
        #[inline]
        #[track_caller]
        pub fn $slice($($borrow)* self, bounds: impl RangeBounds<usize>) -> $view<$life, T> {
            $view::at(self.place.part::<T>(bounds), &self.stream)
        }

        /// The elements within `bounds`, unless those are out of range.
        pub fn $try_slice(
            $($borrow)* self,
            bounds: impl RangeBounds<usize>,
        ) -> Option<$view<$life, T>> {
            Some($view::at(self.place.part::<T>(bounds).sound()?, &self.stream))
        }

        /// The elements before `mid`, and the rest. If it is out of range, any call that uses
        /// either fails with this line.
        #[track_caller]
        pub fn $split_at($($borrow)* self, mid: usize) -> ($view<$life, T>, $view<$life, T>) {
            let halves = [self.place.part::<T>(..mid), self.place.part::<T>(mid..)];
            halves.map(|half| $view::at(half, &self.stream)).into()
        }

        /// The elements before `mid`, and the rest, unless it is out of range.
        pub fn $try_split_at(
            $($borrow)* self,
            mid: usize,
        ) -> Option<($view<$life, T>, $view<$life, T>)> {
            (mid <= self.len()).then(|| self.$split_at(mid))
        }

        /// The same bytes as `len` elements of another type, if there are enough.
        pub fn $transmute<S>($($borrow)* self, len: usize) -> Option<$view<$life, S>> {
            Some($view::at(self.place.cast::<T, S>(len)?, &self.stream))
        }
    };
}

impl<T> CudaSlice<T> {
    parts!(CudaView<'_> from [&]: slice try_slice split_at try_split_at transmute);
    parts!(CudaViewMut<'_> from [&mut]:
        slice_mut try_slice_mut split_at_mut try_split_at_mut transmute_mut);

    /// All of it, to read.
    pub fn as_view(&self) -> CudaView<'_, T> {
        self.slice(..)
    }

    /// All of it, to read and write.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice_mut(..)
    }
}

impl<'a, T> CudaView<'a, T> {
    #[inline]
    fn at(place: Place, stream: &'a Arc<CudaStream>) -> Self {
        Self {
            place,
            stream,
            element: PhantomData,
        }
    }

    parts!(CudaView<'a> from [&]: slice try_slice split_at try_split_at transmute);

    /// Consecutive parts of `chunk_size` elements, leaving out any remainder. 0 gives none.
    pub fn chunks_exact(&self, chunk_size: usize) -> impl Iterator<Item = Self> + use<'a, T> {
        let stream = self.stream;
        chunks::<T>(self.place.clone(), chunk_size).map(move |place| Self::at(place, stream))
    }
}

impl<T> Clone for CudaView<'_, T> {
    fn clone(&self) -> Self {
        self.slice(..)
    }
}

impl<'a, T> CudaViewMut<'a, T> {
    #[inline]
    pub(super) fn at(place: Place, stream: &'a Arc<CudaStream>) -> Self {
        Self {
            place,
            stream,
            element: PhantomData,
        }
    }

    parts!(CudaView<'_> from [&]: slice try_slice split_at try_split_at transmute);
    parts!(CudaViewMut<'_> from [&mut]:
        slice_mut try_slice_mut split_at_mut try_split_at_mut transmute_mut);

    /// The same elements, to read.
    pub fn as_view(&self) -> CudaView<'_, T> {
        self.slice(..)
    }

    /// Gives up writing.
    pub fn into_view(self) -> CudaView<'a, T> {
        CudaView::at(self.place, self.stream)
    }

    /// Consecutive parts of `chunk_size` elements, leaving out any remainder. 0 gives none.
    pub fn chunks_exact_mut(self, chunk_size: usize) -> impl Iterator<Item = Self> {
        chunks::<T>(self.place, chunk_size).map(|place| Self::at(place, self.stream))
    }
}

fn chunks<T>(whole: Place, size: usize) -> impl Iterator<Item = Place> {
    let count = whole.len.checked_div(size).unwrap_or(0);
    (0..count).map(move |index| whole.part::<T>(index * size..(index + 1) * size))
}
