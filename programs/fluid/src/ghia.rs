//! The steady flow at Reynolds number 100, from tables I and II of U. Ghia, K. N. Ghia and
//! C. T. Shin, "High-Re solutions for incompressible flow using the Navier-Stokes equations and a
//! multigrid method", Journal of Computational Physics 48 (1982), 387-411.

use crate::Field;

pub const REYNOLDS: f32 = 100.0;
/// By then, a flow that began at rest has all but stopped changing.
pub const STEADY_TIME: f32 = 15.0;

/// Height, and the horizontal velocity there on the vertical centre line. Walls are left out.
const U: [(f32, f32); 15] = [
    (0.0547, -0.03717),
    (0.0625, -0.04192),
    (0.0703, -0.04775),
    (0.1016, -0.06434),
    (0.1719, -0.10150),
    (0.2813, -0.15662),
    (0.4531, -0.21090),
    (0.5000, -0.20581),
    (0.6172, -0.13641),
    (0.7344, 0.00332),
    (0.8516, 0.23151),
    (0.9531, 0.68717),
    (0.9609, 0.73722),
    (0.9688, 0.78871),
    (0.9766, 0.84123),
];

/// Distance from the left, and the vertical velocity there on the horizontal centre line.
const V: [(f32, f32); 15] = [
    (0.0625, 0.09233),
    (0.0703, 0.10091),
    (0.0781, 0.10890),
    (0.0938, 0.12317),
    (0.1563, 0.16077),
    (0.2266, 0.17507),
    (0.2344, 0.17527),
    (0.5000, 0.05454),
    (0.8047, -0.24533),
    (0.8594, -0.22445),
    (0.9063, -0.16914),
    (0.9453, -0.10313),
    (0.9531, -0.08864),
    (0.9609, -0.07391),
    (0.9688, -0.05906),
];

/// The largest differences from the tables, in lid speeds: for `u`, and for `v`.
pub fn errors(field: &Field) -> [f32; 2] {
    [
        U.map(|(y, u)| field.at(0.5, y)[0] - u),
        V.map(|(x, v)| field.at(x, 0.5)[1] - v),
    ]
    // Unlike `f32::max`, this keeps a NaN.
    .map(|errors| errors.map(f32::abs).into_iter().max_by(f32::total_cmp))
    .map(Option::unwrap_or_default)
}
