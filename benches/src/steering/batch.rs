//! The steering workload's data, and what it must add up to.

use anyhow::{Result, ensure};

use crate::Size;
use crate::gpu::first_difference;

pub const GPU_WIDTH: u32 = 4096;
pub const CPU_WIDTH: u32 = 64;

/// Columns repeat with this period, so the host need follow only so many. It is prime, so that a
/// misplaced load still shows.
const PERIOD: u32 = 7;

/// A hidden-state matrix with one row for each request, and a bank of as many vectors.
#[derive(Clone, Copy)]
pub struct Batch {
    pub requests: u32,
    pub width: u32,
    /// Batches in a step.
    pub layers: u64,
    /// Whether the requests of a batch share their vector and scale.
    pub shared: bool,
}

impl Batch {
    pub fn new(size: &Size, shared: bool) -> Self {
        let usual = if size.interpreted {
            CPU_WIDTH
        } else {
            GPU_WIDTH
        };
        Self {
            requests: size.requests,
            width: size.floats.unwrap_or(usual),
            layers: size.kernels.div_ceil(size.requests.into()),
            shared,
        }
    }

    /// The matrix at the start, and the bank.
    pub fn data(&self) -> Result<[Vec<f32>; 2]> {
        let floats = u64::from(self.requests) * u64::from(self.width);
        ensure!(floats <= 1 << 28, "a batch of {floats} floats is too large");
        Ok([initial, vector].map(|value| {
            self.cells()
                .map(|(row, column)| value(row, column))
                .collect()
        }))
    }

    fn cells(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.requests).flat_map(|row| (0..self.width).map(move |column| (row, column % PERIOD)))
    }

    /// Which vector a request gets at a layer, and its scale.
    #[inline]
    pub fn choice(&self, layer: u64, request: u32) -> (u32, f32) {
        let mut vector = layer as u32 + if self.shared { 0 } else { request };
        if vector >= self.requests {
            vector %= self.requests;
        }
        (vector, 0.5 + (vector % 64) as f32 / 32.0)
    }

    /// Says what is wrong, unless `hidden` is the matrix after so many steps.
    pub fn flaw(&self, steps: u64, hidden: &[f32]) -> Option<String> {
        let columns = |value: fn(u32, u32) -> f32| -> Vec<[f32; PERIOD as usize]> {
            let row = |row| std::array::from_fn(|column| value(row, column as u32));
            (0..self.requests).map(row).collect()
        };
        let (mut rows, bank) = (columns(initial), columns(vector));
        for layer in (0..steps).flat_map(|_| 0..self.layers) {
            for (request, row) in (0..).zip(&mut rows) {
                let (vector, scale) = self.choice(layer, request);
                for (sum, term) in row.iter_mut().zip(&bank[vector as usize]) {
                    *sum += scale * term;
                }
            }
        }
        let expected = self
            .cells()
            .map(|(row, column)| rows[row as usize][column as usize]);
        first_difference(hidden, expected)
            .map(|difference| format!("in the hidden state, {difference}"))
    }
}

fn initial(row: u32, column: u32) -> f32 {
    (row * PERIOD + column) as f32 / 3.0
}

/// Never zero, and of so few bits that a product with a scale is exact. A fused multiply-add then
/// rounds as the host's two operations do.
fn vector(row: u32, column: u32) -> f32 {
    ((row * 37 + column * 101) % 255) as f32 / 64.0 - 1.992_187_5
}
