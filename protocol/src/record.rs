//! A record is `kind, archive length, tail length, archive, tail`, the first three as LEB128.
//!
//! The kind stands outside the rkyv archive, so a new kind moves no other and an unknown one can
//! be stepped over. Bulk bytes go in the tail, where they need no alignment and no validation.

use rkyv::api::low::{LowDeserializer, LowSerializer, LowValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Failure;
use rkyv::ser::allocator::{Arena, ArenaHandle};
use rkyv::util::AlignedVec;
use rkyv::{Archive, Archived, Deserialize, Serialize};

use crate::WireError;

// Cargo unifies features across a program, and these ones would silently change the wire.
const _: () = assert!(
    align_of::<Archived<u64>>() == 8 && size_of::<Archived<usize>>() == 4 && {
        let _little_endian: Archived<u32> = rkyv::rend::u32_le::from_native(0);
        true
    },
    "Farwarp needs rkyv's default format: turn off its `unaligned` and `pointer_width_*` features",
);

/// A type that can be written as an rkyv archive.
pub trait Body:
    for<'a, 'b> Serialize<LowSerializer<&'a mut AlignedVec, ArenaHandle<'b>, Failure>>
{
}

impl<T> Body for T where
    T: for<'a, 'b> Serialize<LowSerializer<&'a mut AlignedVec, ArenaHandle<'b>, Failure>>
{
}

/// The body of one kind of record.
pub trait Kind: Body {
    const KIND: u32;
}

/// Reusable room for one archive, so that reading and writing records allocates nothing.
#[derive(Default)]
pub struct Scratch {
    aligned: AlignedVec,
    arena: Arena,
}

impl Scratch {
    /// The archive of `body`.
    #[inline]
    pub fn archive(&mut self, body: &impl Body) -> &[u8] {
        self.aligned.clear();
        let written = rkyv::api::low::to_bytes_in_with_alloc::<_, _, Failure>(
            body,
            &mut self.aligned,
            self.arena.acquire(),
        );
        // Only a string past 1 GiB fails. The peer then refuses the empty archive.
        if written.is_err() {
            self.aligned.clear();
        }
        &self.aligned
    }

    /// Validates an archive and reads its value. `name` is for the error.
    #[inline]
    pub fn unarchive<T>(&mut self, name: &'static str, archive: &[u8]) -> Result<T, WireError>
    where
        T: Archive,
        T::Archived: for<'a> CheckBytes<LowValidator<'a, Failure>>
            + Deserialize<T, LowDeserializer<Failure>>,
    {
        self.aligned.clear();
        self.aligned.extend_from_slice(archive);
        rkyv::api::low::access::<T::Archived, Failure>(&self.aligned)
            .and_then(rkyv::api::low::deserialize)
            .map_err(|_| WireError::InvalidArchive(name))
    }

    /// Appends a record to `out`.
    #[inline]
    pub fn write<T: Kind>(&mut self, out: &mut Vec<u8>, body: &T, tail: &[u8]) {
        self.write_head(out, body, tail.len());
        out.extend_from_slice(tail);
    }

    /// Appends all of a record but its tail, which the caller appends next.
    #[inline]
    pub fn write_head<T: Kind>(&mut self, out: &mut Vec<u8>, body: &T, tail_len: usize) {
        let archive = self.archive(body);
        put_varint(out, T::KIND as usize);
        put_varint(out, archive.len());
        put_varint(out, tail_len);
        out.extend_from_slice(archive);
    }
}

/// One record, split into its parts and not yet validated.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub archive: &'a [u8],
    pub tail: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the next record off the front of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, WireError> {
        let kind = take_varint(bytes)?;
        let archive_len = take_varint(bytes)?;
        let tail_len = take_varint(bytes)?;
        let archive = take_bytes(bytes, archive_len)?;
        let tail = take_bytes(bytes, tail_len)?;
        Ok(Self {
            kind,
            archive,
            tail,
        })
    }
}

#[inline]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8], len: u32) -> Result<&'a [u8], WireError> {
    bytes
        .split_off(..len as usize)
        .ok_or(WireError::Truncated("a record"))
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Result<u32, WireError> {
    let mut value = 0u64;
    for shift in (0..35).step_by(7) {
        let byte = *bytes
            .split_off_first()
            .ok_or(WireError::Truncated("a number"))?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return u32::try_from(value).map_err(|_| WireError::NumberTooLarge);
        }
    }
    Err(WireError::NumberTooLarge)
}

/// Defines a family of records: a struct for each kind, and an enum that decodes any of them.
///
/// A released kind never changes its number or its fields. Add a kind instead.
macro_rules! records {
    (
        $(#[$family_doc:meta])* enum $family:ident;
        $($(#[$doc:meta])* $kind:literal => $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
        })*
    ) => {
        $(
            $(#[$doc])*
            #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Debug, Clone, PartialEq)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl $crate::record::Kind for $name {
                const KIND: u32 = $kind;
            }

            impl From<$name> for $family {
                fn from(body: $name) -> Self {
                    Self::$name(body)
                }
            }
        )*

        $(#[$family_doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $family {
            $($name($name),)*
            /// A kind from a later release.
            Unknown(u32),
        }

        impl $family {
            /// Validates the record's archive and reads it.
            #[inline]
            pub fn decode(
                record: &$crate::record::Record<'_>,
                scratch: &mut $crate::record::Scratch,
            ) -> Result<Self, $crate::WireError> {
                Ok(match record.kind {
                    $($kind => Self::$name(scratch.unarchive(stringify!($name), record.archive)?),)*
                    other => Self::Unknown(other),
                })
            }

            /// Appends this as a record to `out`.
            pub fn write(&self, scratch: &mut $crate::record::Scratch, out: &mut Vec<u8>, tail: &[u8]) {
                match self {
                    $(Self::$name(body) => scratch.write(out, body, tail),)*
                    Self::Unknown(kind) => $crate::record::write_bare(out, *kind, tail),
                }
            }
        }
    };
}
pub(crate) use records;

/// Appends a record that has no archive.
pub(crate) fn write_bare(out: &mut Vec<u8>, kind: u32, tail: &[u8]) {
    for number in [kind as usize, 0, tail.len()] {
        put_varint(out, number);
    }
    out.extend_from_slice(tail);
}
