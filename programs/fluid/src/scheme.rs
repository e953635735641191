//! The numerical method's constants, and the kernels that use them.

use std::f32::consts::PI;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

/// Built from `kernels.cu`.
pub const PTX: &str = include_str!("kernels.ptx");
/// The kernels, in the order in which a time step first uses them.
pub const KERNELS: [&str; 5] = ["predict", "diverge", "relax", "assess", "correct"];
/// The size of the kernels' `Status`, whose first word is the loop's flag.
pub const STATUS_WORDS: usize = 5;

/// Sweeps over both colours between two tests of convergence.
pub const SWEEPS_PER_PASS: u32 = 8;
/// The most that a converged cell may leak. `f32` cannot promise much less.
pub const TOLERANCE: f32 = 1e-5;
/// The cap on one time step's passes.
pub const MAX_PASSES: u32 = 10_000;

/// The grids that the solver takes, by cells along a side.
pub const SIDES: RangeInclusive<u32> = 4..=2048;
/// Central differences oscillate, and then blow up, on cells much coarser than this.
const MOST_REYNOLDS_PER_CELL: f32 = 25.0;

/// A grid, and the steps that are stable on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    /// Cells along a side.
    pub side: u32,
    pub time_step: f32,
    /// The time step over the cell size.
    pub advection: f32,
    /// The viscosity times the time step, over the cell size squared.
    pub diffusion: f32,
    /// The factor of successive over-relaxation.
    pub relaxation: f32,
}

impl Scheme {
    pub fn new(side: u32, reynolds: f32) -> Result<Self> {
        ensure!(
            SIDES.contains(&side),
            "a side has {} to {} cells, not {side}",
            SIDES.start(),
            SIDES.end()
        );
        ensure!(
            reynolds.is_finite() && reynolds >= 1.0,
            "the Reynolds number must be at least 1, not {reynolds}"
        );
        let cells = side as f32;
        ensure!(
            reynolds <= MOST_REYNOLDS_PER_CELL * cells,
            "Reynolds number {reynolds} needs at least {} cells along a side",
            (reynolds / MOST_REYNOLDS_PER_CELL).ceil()
        );
        // Explicit steps are limited by diffusion, by advection, and by the ratio of the two.
        let time_step = (0.2 * reynolds / (cells * cells))
            .min(0.5 / cells)
            .min(1.6 / reynolds);
        Ok(Self {
            side,
            time_step,
            advection: time_step * cells,
            diffusion: time_step * cells * cells / reynolds,
            // The best factor for the slowest mode, which is half a wave along one axis.
            relaxation: 2.0 / (1.0 + PI / (cells * 2f32.sqrt())),
        })
    }

    pub fn cells(&self) -> u32 {
        self.side * self.side
    }

    /// Threads for the cells of one colour.
    pub fn half_cells(&self) -> u32 {
        self.side * self.side.div_ceil(2)
    }

    /// Blocks and threads for each of `count` elements. Small blocks spread over more of a GPU.
    pub fn covering(count: u32) -> (u32, u32) {
        (count.div_ceil(256), 256)
    }
}
