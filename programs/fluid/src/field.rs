//! The velocity field on the host.

use crate::scheme::{MAX_PASSES, SWEEPS_PER_PASS, TOLERANCE};

/// The flow after some time steps.
#[derive(Clone, Debug)]
pub struct Field {
    side: usize,
    /// In the kernels' layout.
    velocity: Vec<f32>,
    pub steps: u32,
    /// Passes of the pressure solver, over all steps.
    pub passes: u32,
    capped_steps: u32,
}

impl Field {
    /// From the contents of the kernels' velocity and status buffers.
    pub fn new(side: u32, velocity: Vec<f32>, status: &[u32]) -> Self {
        Self {
            side: side as usize,
            velocity,
            steps: status[2],
            passes: status[3],
            capped_steps: status[4],
        }
    }

    /// The kernel launches that it took.
    pub fn launches(&self) -> u64 {
        3 * u64::from(self.steps) + u64::from(2 * SWEEPS_PER_PASS + 1) * u64::from(self.passes)
    }

    /// Every velocity, for exact comparison.
    pub fn bits(&self) -> Vec<u32> {
        self.velocity.iter().map(|speed| speed.to_bits()).collect()
    }

    /// Says why this is no incompressible flow, if it is not.
    pub fn flaw(&self) -> Option<String> {
        if self.capped_steps > 0 {
            let steps = self.capped_steps;
            return Some(format!(
                "in {steps} steps, the pressure had not converged after {MAX_PASSES} passes"
            ));
        }
        let mut cells = (0..self.side).flat_map(|y| (0..self.side).map(move |x| (x, y)));
        cells.find_map(|(x, y)| {
            let leak = self.u(x + 1, y) - self.u(x, y) + self.v(y + 1, x) - self.v(y, x);
            // The correction itself rounds.
            let is_tight = leak.abs() <= 1.1 * TOLERANCE;
            (!is_tight).then(|| format!("cell ({x}, {y}) leaks {leak}"))
        })
    }

    /// The velocity at a point of the unit square, with `y` upwards.
    pub fn at(&self, x: f32, y: f32) -> [f32; 2] {
        [
            self.interpolate(Self::u, x, y, 1.0),
            self.interpolate(Self::v, y, x, 0.0),
        ]
    }

    /// The stream function, whose contours the fluid follows, as a function of `x` and `y`.
    pub fn stream_function(&self) -> impl Fn(f32, f32) -> f32 + use<> {
        let (side, corners) = (self.side, self.side + 1);
        let mut values = vec![0.0; corners * corners];
        for y in 0..side {
            for x in 0..corners {
                values[(y + 1) * corners + x] =
                    values[y * corners + x] + self.u(x, y) / side as f32;
            }
        }
        move |x, y| {
            let place = [x, y].map(|coordinate| coordinate * side as f32);
            bilinear(place, [side, side], |x, y| values[y * corners + x])
        }
    }

    fn u(&self, face: usize, y: usize) -> f32 {
        if face == self.side {
            return 0.0;
        }
        self.velocity[y * self.side + face]
    }

    fn v(&self, face: usize, x: usize) -> f32 {
        if face == self.side {
            return 0.0;
        }
        self.velocity[(self.side + face) * self.side + x]
    }

    /// Like the kernels, it mirrors the outer rows in the walls.
    fn interpolate(
        &self,
        component: fn(&Self, usize, usize) -> f32,
        along: f32,
        across: f32,
        far_wall: f32,
    ) -> f32 {
        let side = self.side;
        let place = [along * side as f32, across * side as f32 + 0.5];
        bilinear(place, [side, side + 1], |face, row| match row {
            0 => -component(self, face, 0),
            _ if row > side => 2.0 * far_wall - component(self, face, side - 1),
            _ => component(self, face, row - 1),
        })
    }
}

/// Interpolates between values at whole coordinates, which go from 0 to `last`.
fn bilinear(place: [f32; 2], last: [usize; 2], value: impl Fn(usize, usize) -> f32) -> f32 {
    let [a, b] = [0, 1].map(|axis| (place[axis] as usize).min(last[axis] - 1));
    let mix = |from: f32, to: f32, share: f32| from + (to - from) * share;
    let row = |b| mix(value(a, b), value(a + 1, b), place[0] - a as f32);
    mix(row(b), row(b + 1), place[1] - b as f32)
}
