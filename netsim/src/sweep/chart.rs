//! Axes, colours and line charts, drawn with plotters.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use farwarp_netsim::units::format_duration;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
pub const FAINT: RGBColor = RGBColor(0x8c, 0x95, 0x9f);
pub const GRID: RGBColor = RGBColor(0xe4, 0xe8, 0xec);

/// The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
const PALETTE: [u32; 14] = [
    0xd55e00, 0xe69f00, 0x0072b2, 0xcc79a7, 0x000000, 0x56b4e9, 0x009e73, 0x882255, 0x999933,
    0x332288, 0x777777, 0x44aa99, 0xaa4499, 0x661100,
];

pub fn colour(series: usize) -> RGBColor {
    let [_, red, green, blue] = PALETTE[series % PALETTE.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

/// Text that is `pixels` high. plotters takes sizes to be 1.24 times that.
pub fn font(pixels: u32) -> TextStyle<'static> {
    ("sans-serif", f64::from(pixels) * 1.24)
        .into_font()
        .color(&INK)
}

/// Draws a picture of this size, and returns it as SVG.
pub fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    let canvas = SVGBackend::with_string(&mut text, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    draw(&canvas)?;
    canvas.present()?;
    drop(canvas);
    Ok(text)
}

/// An axis with ticks of our choosing.
#[derive(Clone)]
pub struct Axis {
    pub title: &'static str,
    range: Range<f64>,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn linear(title: &'static str, range: Range<f64>, ticks: Vec<(f64, String)>) -> Self {
        Self {
            title,
            range,
            logarithmic: false,
            ticks,
        }
    }

    /// Logarithmic, with a tick at each of these ascending values that has room for its label.
    /// Zero has no place on such an axis, so it sits a decade below the next value.
    pub fn at(title: &'static str, mut ticks: Vec<(f64, String)>) -> Self {
        let positive = (ticks.iter().map(|tick| tick.0)).find(|&value| value > 0.0);
        let zero = positive.unwrap_or(1.0) / 10.0;
        let low = ticks.first().map_or(1.0, |tick| tick.0.max(zero));
        let high = ticks.last().map_or(1.0, |tick| tick.0.max(zero));
        let span = (high / low).max(2.0);
        ticks.dedup_by(|next, kept| next.0 / kept.0.max(zero) < span.powf(0.13));
        Self {
            title,
            range: low / span.powf(0.04)..high * span.powf(0.04),
            logarithmic: true,
            ticks,
        }
    }

    pub fn round_trips(rtts: &[Duration]) -> Self {
        let tick = |&rtt: &Duration| (rtt.as_secs_f64(), format_duration(rtt));
        Self::at("round trip", rtts.iter().map(tick).collect())
    }

    /// Logarithmic, over the whole decades that hold `values`.
    pub fn decades(
        title: &'static str,
        values: impl Iterator<Item = f64> + Clone,
        label: impl Fn(f64) -> String,
    ) -> Self {
        let exponents = values.filter(|&value| value > 0.0).map(f64::log10);
        let low = exponents.clone().reduce(f64::min).unwrap_or(0.0).floor() as i32;
        let high = (exponents.reduce(f64::max).unwrap_or(0.0).ceil() as i32).max(low + 1);
        let ticks = (low..=high).map(|exponent| 10f64.powi(exponent));
        Self {
            title,
            range: 10f64.powi(low)..10f64.powi(high),
            logarithmic: true,
            ticks: ticks.map(|value| (value, label(value))).collect(),
        }
    }

    pub fn share(title: &'static str) -> Self {
        let tick = |percent| (f64::from(percent) / 100.0, format!("{percent}%"));
        Self::linear(title, 0.0..1.02, (0..=100).step_by(25).map(tick).collect())
    }

    /// From 0 at the axis's start to 1 at its end.
    fn place(&self, value: f64) -> f64 {
        let Range { start, end } = self.range;
        if !self.logarithmic {
            return (value - start) / (end - start);
        }
        let first_is_zero = self.ticks.first().is_some_and(|tick| tick.0 == 0.0);
        match (value / start).ln() / (end / start).ln() {
            _ if value == 0.0 && first_is_zero => 0.04,
            place => place.max(0.0),
        }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        from + (self.place(*value) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = self.ticks.iter().map(|tick| tick.0);
        ticks
            .filter(|_| !hint.weight().allow_light_points())
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|tick| tick.0 == *value);
        tick.map_or(String::new(), |tick| tick.1.clone())
    }
}

/// Lines with a marker at each point. A series takes its colour and marker from its index.
pub struct Lines {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Vec<(f64, f64)>>,
    /// A level to draw a dashed line at.
    pub reference: Option<f64>,
}

impl Lines {
    pub fn draw(&self, canvas: &Canvas) -> Result<()> {
        let mut chart = ChartBuilder::on(canvas)
            .caption(&self.title, font(16))
            .margin(8)
            .margin_right(22)
            .x_label_area_size(44)
            .y_label_area_size(82)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        (chart.configure_mesh())
            .bold_line_style(GRID)
            .axis_style(FAINT)
            .label_style(font(14))
            .x_desc(self.x.title)
            .y_desc(self.y.title)
            .draw()?;
        if let Some(level) = self.reference {
            let ends = [(self.x.range.start, level), (self.x.range.end, level)];
            chart.draw_series(DashedLineSeries::new(ends, 5, 4, FAINT.into()))?;
        }
        for (index, points) in self.series.iter().enumerate() {
            let style = colour(index).stroke_width(2);
            chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            // Each marker is smaller than the last, so that lines that coincide all show.
            let radius = 5.5 - 3.0 * index as f64 / self.series.len().max(4) as f64;
            let marker = |&point| Circle::new(point, radius, colour(index).filled());
            chart.draw_series(points.iter().map(marker))?;
        }
        Ok(())
    }
}
