//! Draws a field: speed as colour, under streamlines.

use std::io::Write;

use anyhow::Result;

use crate::Field;

/// The picture's width and height.
pub const PIXELS: u32 = 640;

/// From rest to lid speed.
const PALETTE: [[f32; 3]; 5] = [
    [14.0, 20.0, 56.0],
    [26.0, 84.0, 148.0],
    [36.0, 160.0, 150.0],
    [232.0, 184.0, 64.0],
    [226.0, 76.0, 44.0],
];

/// Streamlines, as shares of the stream function at the main vortex. The negative ones show the
/// weak eddies in the corners, which turn the other way.
const LEVELS: [f32; 15] = [
    0.98, 0.9, 0.78, 0.64, 0.5, 0.36, 0.23, 0.12, 0.05, 0.014, 0.002, -1e-5, -7e-5, -2e-3, -8e-3,
];

/// Writes it as a PNG.
pub fn write(field: &Field, out: impl Write) -> Result<()> {
    let stream = field.stream_function();
    let pixel = 1.0 / PIXELS as f32;
    let centres = (0..PIXELS).map(|index| (index as f32 + 0.5) * pixel);
    let points = (centres.clone().rev()).flat_map(|y| centres.clone().map(move |x| (x, y)));
    let vortex = (points.clone()).fold(0.0, |least, (x, y)| stream(x, y).min(least));

    let colour = |(x, y)| {
        let [u, v] = field.at(x, y);
        let (speed, here) = (u.hypot(v), stream(x, y));
        // The speed is the stream function's slope, which turns a difference into a distance.
        let distances = LEVELS.map(|level| (here - level * vortex).abs() / (speed * pixel));
        let nearest = distances.into_iter().fold(f32::INFINITY, f32::min);
        let line = 0.7 * (1.1 - nearest).clamp(0.0, 1.0);
        shade(speed).map(|channel| (channel + (255.0 - channel) * line) as u8)
    };
    let bytes: Vec<u8> = points.flat_map(colour).collect();

    let mut encoder = png::Encoder::new(out, PIXELS, PIXELS);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    Ok(writer.finish()?)
}

fn shade(speed: f32) -> [f32; 3] {
    // Most of the cavity is slow, so slow speeds get most of the colours.
    let place = speed.min(1.0).sqrt() * (PALETTE.len() - 1) as f32;
    let index = (place as usize).min(PALETTE.len() - 2);
    let (from, to, share) = (PALETTE[index], PALETTE[index + 1], place - index as f32);
    [0, 1, 2].map(|channel| from[channel] + (to[channel] - from[channel]) * share)
}
