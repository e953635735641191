//! Memory as a warp sees it: one generic address space, checked at every access.

use super::{Outcome, Surroundings, mishap};
use crate::code::{Access, Operands, ScalarFn, Space, window};
use crate::error::FaultKind;
use crate::registers::{ALL_LANES, LANES, Mask, Registers, Slot, first_lane, lanes_where};
use crate::types::Type;

/// The value of this type at the start of `bytes`, extended to 64 bits.
#[inline]
pub(super) fn decode(bytes: &[u8], ty: Type) -> u64 {
    fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
        bytes.first_chunk().copied().unwrap_or([0; N])
    }
    match ty {
        Type::S8 => i8::from_le_bytes(first(bytes)) as u64,
        Type::S16 => i16::from_le_bytes(first(bytes)) as u64,
        Type::S32 => i32::from_le_bytes(first(bytes)) as u64,
        _ => match ty.bits() {
            8 => u8::from_le_bytes(first(bytes)).into(),
            16 => u16::from_le_bytes(first(bytes)).into(),
            32 => u32::from_le_bytes(first(bytes)).into(),
            _ => u64::from_le_bytes(first(bytes)),
        },
    }
}

/// Stores as many low bytes of a value as `bytes` holds.
#[inline]
fn encode(bytes: &mut [u8], value: u64) {
    match bytes.len() {
        1 => bytes[0] = value as u8,
        2 => bytes.copy_from_slice(&(value as u16).to_le_bytes()),
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        _ => bytes.copy_from_slice(&value.to_le_bytes()),
    }
}

/// One instruction's accesses.
struct Request {
    access: Access,
    base: Slot,
    size: usize,
    writes: bool,
    mask: Mask,
}

impl Request {
    #[inline(always)]
    fn new(operands: &Operands, access: Access, mask: Mask, writes: bool) -> Self {
        let size = operands.mode.ty.bytes() * usize::from(access.elements);
        Self {
            access,
            base: operands.slots[0],
            size,
            writes,
            mask,
        }
    }

    /// The generic address for a value of the base register. A 32-bit address wraps at 32 bits.
    #[inline(always)]
    fn address(&self, base: u64) -> u64 {
        let width = if self.base.is_wide() {
            u64::MAX
        } else {
            u32::MAX.into()
        };
        (base.wrapping_add(self.access.offset) & width)
            .wrapping_add(self.access.space.generic_offset())
    }

    #[inline(always)]
    fn addresses(&self, registers: &Registers<'_>) -> [u64; LANES] {
        let bases = registers.source::<u64>(self.base);
        std::array::from_fn(|lane| self.address(bases.at(lane)))
    }

    /// The first lane's address, if each lane is `stride` bytes after the one before.
    #[inline(always)]
    fn strided(&self, registers: &Registers<'_>, stride: u32) -> Option<u64> {
        let (low, high) = (registers.row(self.base), registers.row(self.base.high()));
        let lane = first_lane(self.mask);
        let start = low[lane].checked_sub(lane as u32 * stride)?;
        start.checked_add(LANES as u32 * stride)?;
        let stray = |other: usize| {
            (low[other] ^ start.wrapping_add(other as u32 * stride)) | (high[other] ^ high[lane])
        };
        let is_regular = if self.mask == ALL_LANES {
            (0..LANES).fold(0, |any, other| any | stray(other)) == 0
        } else {
            lanes_where(|other| stray(other) != 0) & self.mask == 0
        };
        is_regular.then(|| self.address(u64::from(high[lane]) << 32 | u64::from(start)))
    }

    #[cold]
    fn fault(&self, address: u64, lane: usize) -> Outcome<()> {
        let space = if self.access.space == Space::Generic {
            Space::of(address)
        } else {
            self.access.space
        };
        let (name, shown) = match space {
            Space::Shared => ("shared address ", address.wrapping_sub(window::SHARED)),
            Space::Local => ("local address ", address.wrapping_sub(window::LOCAL)),
            Space::Parameter => (
                "parameter address ",
                address.wrapping_sub(window::PARAMETERS),
            ),
            Space::Generic | Space::Global => ("", address),
        };
        let verb = if self.writes { "store to" } else { "load from" };
        let what = format!("{}-byte {verb} {name}{shown:#x}", self.size);
        let is_aligned = address.is_multiple_of(self.size as u64);
        mishap(
            if is_aligned {
                FaultKind::IllegalAddress(what)
            } else {
                FaultKind::MisalignedAddress(what)
            },
            lane,
        )
    }
}

pub(super) struct Spaces<'a, 'b> {
    pub around: &'a mut Surroundings<'b>,
    pub stacks: &'a mut [Vec<u8>; LANES],
}

impl Spaces<'_, '_> {
    /// The start and contents of the memory in which a lane would find a generic address.
    #[inline]
    fn region(
        &mut self,
        address: u64,
        lane: usize,
        wanted: Space,
        writes: bool,
    ) -> Option<(u64, &mut [u8])> {
        let Surroundings {
            memory,
            grid,
            shared,
            ..
        } = self.around;
        match Space::of(address) {
            space if wanted != space && wanted != Space::Generic => None,
            Space::Shared => Some((window::SHARED, shared)),
            Space::Local => Some((window::LOCAL, &mut self.stacks[lane])),
            Space::Parameter => (!writes).then_some((window::PARAMETERS, &mut grid.parameters)),
            _ if address & !7 == window::GRID_BARRIER => {
                Some((window::GRID_BARRIER, &mut grid.barrier))
            }
            _ => memory.segment_at(address),
        }
    }

    /// The bytes from a generic address to the end of its region, of which there is at least one.
    pub fn bytes_from(&mut self, address: u64, lane: usize) -> Outcome<&[u8]> {
        let region = self.region(address, lane, Space::Generic, false);
        match region.and_then(|(start, bytes)| bytes.get((address - start) as usize..)) {
            Some(bytes) if !bytes.is_empty() => Ok(bytes),
            _ => mishap(
                FaultKind::IllegalAddress(format!("load from {address:#x}")),
                lane,
            ),
        }
    }

    /// `N` aligned words that all lanes see alike.
    #[inline(always)]
    fn words<const N: usize>(
        &mut self,
        request: &Request,
        address: u64,
    ) -> Option<&mut [[u8; 4]; N]> {
        if !address.is_multiple_of(4) || Space::of(address) == Space::Local {
            return None;
        }
        let (start, bytes) = self.region(address, 0, request.access.space, request.writes)?;
        bytes
            .get_mut((address - start) as usize..)?
            .as_chunks_mut()
            .0
            .first_chunk_mut()
    }

    /// Visits each lane's bytes in order, looking a region up once for all lanes in a row that use it.
    #[inline(always)]
    fn each(
        &mut self,
        request: &Request,
        addresses: &[u64; LANES],
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Outcome<()> {
        let (mut rest, size) = (request.mask, request.size);
        while rest != 0 {
            let first = first_lane(rest);
            let Some((start, bytes)) = self.region(
                addresses[first],
                first,
                request.access.space,
                request.writes,
            ) else {
                return request.fault(addresses[first], first);
            };
            let mut run = if start == window::LOCAL {
                1 << first
            } else {
                rest
            };
            rest &= !run;
            while run != 0 {
                let lane = first_lane(run);
                let offset =
                    usize::try_from(addresses[lane].wrapping_sub(start)).unwrap_or(usize::MAX);
                match bytes.get_mut(offset..offset.wrapping_add(size)) {
                    Some(bytes) if offset & (size - 1) == 0 => visit(lane, bytes),
                    _ if lane == first => return request.fault(addresses[lane], lane),
                    _ => break,
                }
                run &= run - 1;
            }
            rest |= run;
        }
        Ok(())
    }

    pub fn load(
        &mut self,
        registers: &mut Registers<'_>,
        operands: &Operands,
        access: Access,
        mask: Mask,
    ) -> Outcome<()> {
        let request = Request::new(operands, access, mask, false);
        let (ty, targets) = (operands.mode.ty, &operands.slots[1..]);
        if request.size == 4 && access.elements == 1 && !targets[0].is_wide() {
            let mut row = [0; LANES];
            if let Some(words) = request
                .strided(registers, 4)
                .and_then(|at| self.words::<LANES>(&request, at))
            {
                row = words.map(u32::from_le_bytes);
            } else if let Some([word]) = request
                .strided(registers, 0)
                .and_then(|at| self.words(&request, at))
            {
                row = [u32::from_le_bytes(*word); LANES];
            } else {
                self.each(&request, &request.addresses(registers), |lane, bytes| {
                    row[lane] = decode(bytes, Type::B32) as u32
                })?;
            }
            registers.set_row(targets[0], &row, mask);
            return Ok(());
        }
        self.each(&request, &request.addresses(registers), |lane, bytes| {
            for (element, &to) in targets[..access.elements.into()].iter().enumerate() {
                registers.set(to, lane, decode(&bytes[element * ty.bytes()..], ty));
            }
        })
    }

    pub fn store(
        &mut self,
        registers: &Registers<'_>,
        operands: &Operands,
        access: Access,
        mask: Mask,
    ) -> Outcome<()> {
        let request = Request::new(operands, access, mask, true);
        let (size, sources) = (operands.mode.ty.bytes(), &operands.slots[1..]);
        if request.size == 4 && access.elements == 1 {
            let row = registers.row(sources[0]);
            if mask == ALL_LANES
                && let Some(words) = request
                    .strided(registers, 4)
                    .and_then(|at| self.words::<LANES>(&request, at))
            {
                *words = row.map(u32::to_le_bytes);
                return Ok(());
            }
            return self.each(&request, &request.addresses(registers), |lane, bytes| {
                encode(bytes, row[lane].into())
            });
        }
        self.each(&request, &request.addresses(registers), |lane, bytes| {
            for (element, &from) in sources[..access.elements.into()].iter().enumerate() {
                encode(
                    &mut bytes[element * size..][..size],
                    registers.get(from, lane),
                );
            }
        })
    }

    pub fn update(
        &mut self,
        registers: &mut Registers<'_>,
        operands: &Operands,
        access: Access,
        mask: Mask,
        function: ScalarFn,
    ) -> Outcome<()> {
        let request = Request::new(operands, access, mask, true);
        let ([_, to, a, b, _], mode) = (operands.slots, operands.mode);
        self.each(&request, &request.addresses(registers), |lane, bytes| {
            let old = decode(bytes, mode.ty);
            encode(
                bytes,
                function(
                    mode,
                    [old, registers.get(a, lane), registers.get(b, lane), 0],
                ),
            );
            registers.set(to, lane, old);
        })
    }
}
