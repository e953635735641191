//! The sweep's plots.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use farwarp_benches::grouped;
use farwarp_netsim::units::format_duration;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::chart::{Axis, Canvas, FAINT, GRID, Lines, colour, font, svg};
use super::enough::TARGET;
use super::view::{Curve, View};
use crate::experiment::args::ascending;
use crate::experiment::row::{Policy, Results, Row};
use crate::experiment::table::describe_device;

pub const PANEL: (u32, u32) = (460, 340);

pub const BUSY: RGBColor = RGBColor(0x00, 0x9e, 0x73);
pub const WAITING: RGBColor = RGBColor(0xd5, 0x5e, 0x00);

/// One panel for each policy, with a line for each pattern.
fn against_rtt(
    view: &View,
    y: &Axis,
    level: Option<f64>,
    value: fn(&Row) -> Option<f64>,
) -> Vec<Lines> {
    let point = |row: &Row| Some((row.case.rtt.as_secs_f64(), value(row)?));
    let panel = |&policy: &Policy| Lines {
        title: format!("{} sync", policy.name()),
        x: Axis::round_trips(&view.rtts),
        y: y.clone(),
        series: (view.patterns.iter())
            .map(|pattern| view.rows(pattern, policy).filter_map(point).collect())
            .collect(),
        reference: level,
    };
    view.policies.iter().map(panel).collect()
}

fn time_label(seconds: f64) -> String {
    match seconds {
        1000.0.. => format!("{} s", grouped(seconds as u64)),
        _ => format_duration(Duration::from_secs_f64(seconds)),
    }
}

pub fn has_native(view: &View) -> bool {
    view.main.iter().any(|row| row.native.is_some())
}

/// Without native runs there is no slowdown, and the time stands in for it.
pub fn slowdown(view: &View) -> Vec<Lines> {
    if !has_native(view) {
        let times = view.main.iter().map(|row| row.full_time());
        let y = Axis::decades("time at full size", times, time_label);
        return against_rtt(view, &y, None, |row| Some(row.full_time()));
    }
    let ratios = view.main.iter().filter_map(|row| row.slowdown());
    let y = Axis::decades(
        "slowdown against native",
        ratios.chain([1.0]),
        |ratio| match ratio {
            1.0.. => format!("{}×", grouped(ratio as u64)),
            _ => format!("{}×", ratio as f32),
        },
    );
    against_rtt(view, &y, Some(1.0), Row::slowdown)
}

pub fn busy(view: &View) -> Vec<Lines> {
    let y = Axis::share("device busy");
    against_rtt(view, &y, Some(TARGET), |row| Some(row.busy_share()))
}

/// One panel for each round trip, under the first policy.
pub fn waits(view: &View) -> Vec<Lines> {
    const PERCENTILES: [f64; 4] = [50.0, 90.0, 99.0, 99.9];
    let place = |percent: f64| 100.0 / (100.0 - percent);
    let ticks = PERCENTILES
        .iter()
        .map(|&percent| (place(percent), format!("p{percent}")));
    let x = Axis::at("percentile", ticks.collect());
    let Some(&policy) = view.policies.first() else {
        return Vec::new();
    };
    let panel = |&rtt: &Duration| {
        let points = |row: &Row| {
            let point =
                |&percent: &f64| Some((place(percent), row.wait(percent / 100.0)?.as_secs_f64()));
            PERCENTILES.iter().filter_map(point).collect::<Vec<_>>()
        };
        let line = |pattern: &&str| {
            let rows = view.rows(pattern, policy).filter(|row| row.case.rtt == rtt);
            rows.flat_map(points).collect()
        };
        let series: Vec<Vec<_>> = view.patterns.iter().map(line).collect();
        let values = series.iter().flatten().map(|point| point.1);
        Lines {
            title: format!("{}, {} sync", format_duration(rtt), policy.name()),
            x: x.clone(),
            y: Axis::decades("wait", values, time_label),
            series,
            reference: None,
        }
    };
    view.rtts.iter().map(panel).collect()
}

/// A line for each round trip.
pub fn knob(view: &View, curve: &Curve) -> Lines {
    let values = view
        .rtts
        .iter()
        .flat_map(|&rtt| curve.at(rtt).map(|(value, _)| value));
    let values = ascending(&values.collect::<Vec<_>>());
    let ticks = values
        .into_iter()
        .map(|value| (value as f64, grouped(value)));
    let line = |&rtt| {
        (curve
            .at(rtt)
            .map(|(value, row)| (value as f64, row.busy_share())))
        .collect()
    };
    Lines {
        title: curve.title(),
        x: Axis::at(curve.knob.label(), ticks.collect()),
        y: Axis::share("device busy"),
        series: view.rtts.iter().map(line).collect(),
        reference: Some(TARGET),
    }
}

/// A lane for each row: the device's work above, the program's waits below.
pub fn timeline(title: &str, rows: &[&Row], window: Duration) -> Result<String> {
    let end = window.as_secs_f64();
    let time = |fifth: u32| window * fifth / 5;
    let ticks = (0..=5).map(|fifth| (time(fifth).as_secs_f64(), format_duration(time(fifth))));
    let x = Axis::linear("", 0.0..end, ticks.collect());
    let top = |lane: usize| (rows.len() - lane) as f64;
    let names = (rows.iter().enumerate())
        .map(|(lane, row)| (top(lane) - 0.5, row.case.pattern.name.into()));
    let y = Axis::linear("", 0.0..top(0), names.collect());
    svg((PANEL.0, 72 + 36 * rows.len() as u32), |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .caption(title, font(16))
            .margin(8)
            .margin_right(28)
            .x_label_area_size(26)
            .y_label_area_size(104)
            .build_cartesian_2d(x, y)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .axis_style(FAINT)
            .label_style(font(13))
            .draw()?;
        for (lane, row) in rows.iter().enumerate() {
            let run = 0.0..row.remote.time.as_secs_f64().min(end);
            let bands = [
                (&[run][..], 0.12..0.62, GRID),
                (&row.timeline.busy, 0.12..0.62, BUSY),
                (&row.timeline.waiting, 0.68..0.82, WAITING),
            ];
            for (spans, band, colour) in bands {
                let (upper, lower) = (top(lane) - band.start, top(lane) - band.end);
                let bars = visible(spans, end / f64::from(PANEL.0)).into_iter();
                chart.draw_series(bars.map(|span| {
                    Rectangle::new([(span.start, upper), (span.end, lower)], colour.filled())
                }))?;
            }
        }
        Ok(())
    })
}

/// Widens spans to `pixel`, so that none vanishes, and drops those that another then covers.
fn visible(spans: &[Range<f64>], pixel: f64) -> Vec<Range<f64>> {
    let widen = |span: &Range<f64>| span.start..span.end.max(span.start + 1.5 * pixel);
    let mut spans: Vec<_> = spans.iter().map(widen).collect();
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end - 1.5 * pixel || next.end < kept.end + pixel;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans
}

/// The slowdown plot with its own legend and caption.
pub fn standalone(results: &Results) -> Result<Vec<u8>> {
    const ENTRY_WIDTH: u32 = 124;
    const LINE_HEIGHT: u32 = 24;
    let view = View::new(results);
    let panels = slowdown(&view);
    let width = PANEL.0 * panels.len().max(2) as u32;
    let per_line = width / ENTRY_WIDTH;
    let entries = view.patterns.len() as u32;
    let lines = entries.div_ceil(per_line);
    let draw = |canvas: &Canvas| {
        let (above, below) = canvas.split_vertically(PANEL.1);
        for (panel, area) in panels.iter().zip(above.split_evenly((1, panels.len()))) {
            panel.draw(&area)?;
        }
        let left = (width - ENTRY_WIDTH * entries.min(per_line)) / 2 + 16;
        for (index, &name) in (0..).zip(&view.patterns) {
            let x = (left + index % per_line * ENTRY_WIDTH) as i32;
            let y = (index / per_line * LINE_HEIGHT + 12) as i32;
            below.draw(&Circle::new((x, y), 5, colour(index as usize).filled()))?;
            below.draw_text(
                name,
                &font(14).pos(Pos::new(HPos::Left, VPos::Center)),
                (x + 12, y),
            )?;
        }
        let mut caption = describe_device(&results.device);
        if view.main.iter().any(|row| row.is_projected()) {
            caption += "; long runs are projected from shorter ones";
        }
        let style = font(12).pos(Pos::new(HPos::Center, VPos::Center));
        let place = (width as i32 / 2, (lines * LINE_HEIGHT + 14) as i32);
        Ok(below.draw_text(&caption, &style, place)?)
    };
    Ok(svg((width, PANEL.1 + lines * LINE_HEIGHT + 30), draw)?.into_bytes())
}
