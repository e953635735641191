//! The values of special registers.

use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

use super::{Surroundings, coordinates};
use crate::code::{Special, window};
use crate::registers::{LANES, Mask, Registers, Row, Slot};

pub(super) fn read(
    which: Special,
    warp: u32,
    around: &Surroundings<'_>,
    registers: &mut Registers<'_>,
    to: Slot,
    mask: Mask,
) {
    let shape = &around.grid.shape;
    let value = match which {
        Special::ThreadIndex(axis) => {
            let indices = thread_indices(warp, shape.block, axis.into());
            return registers.set_rows(to, &[indices, [0; LANES]], mask);
        }
        Special::BlockDim(axis) => shape.block[usize::from(axis)].into(),
        Special::BlockIndex(axis) => around.block_index[usize::from(axis)].into(),
        Special::GridDim(axis) => shape.grid[usize::from(axis)].into(),
        Special::Warp => warp.into(),
        Special::ActiveMask => mask.into(),
        Special::DynamicSharedBytes => shape.dynamic_shared_bytes.into(),
        Special::TotalSharedBytes => around.shared.len() as u64,
        Special::GridBarrier if shape.cooperative => window::GRID_BARRIER,
        Special::GridBarrier => 0,
        Special::Clock => nanoseconds().0,
        Special::GlobalTimer => nanoseconds().1,
    };
    registers.broadcast(to, value, mask);
}

fn thread_indices(warp: u32, block: [u32; 3], axis: usize) -> Row {
    let mut at = coordinates(u64::from(warp) * LANES as u64, block);
    let stays_in_one_row = at[0] + LANES as u32 <= block[0] || block[1..] == [1, 1];
    if stays_in_one_row {
        return if axis == 0 {
            std::array::from_fn(|lane| at[0].wrapping_add(lane as u32))
        } else {
            [at[axis]; LANES]
        };
    }
    std::array::from_fn(|_| {
        let index = at[axis];
        for (position, side) in at.iter_mut().zip(block) {
            *position += 1;
            if *position < side {
                break;
            }
            *position = 0;
        }
        index
    })
}

/// Nanoseconds since the first reading, and since 1970. Neither ever goes back.
fn nanoseconds() -> (u64, u64) {
    static ORIGIN: OnceLock<(Instant, u64)> = OnceLock::new();
    let (origin, since_1970) = ORIGIN.get_or_init(|| {
        (
            Instant::now(),
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos() as u64,
        )
    });
    let elapsed = origin.elapsed().as_nanos() as u64;
    (elapsed, since_1970 + elapsed)
}
