//! How much work between syncs, or how many jobs, keeps the device 90% busy.

use std::time::Duration;

use farwarp_benches::grouped;
use farwarp_netsim::units::format_duration;

use super::view::{Curve, Knob, View};
use crate::experiment::row::{Policy, Results};
use crate::experiment::table::three_figures;

pub const TARGET: f64 = 0.9;

pub const NOTE: &str = "A plain number is the least that was measured to be enough. \
    \"about\" and \"at least\" extend the largest one tried.";

/// A heading row, then one row for each round trip. Empty if no pattern has this knob.
pub fn table(view: &View, knob: Knob) -> Vec<Vec<String>> {
    let curves = view.curves(knob);
    if curves.is_empty() {
        return Vec::new();
    }
    let line = |first: String, rest: &dyn Fn(&Curve) -> String| {
        std::iter::once(first)
            .chain(curves.iter().map(rest))
            .collect()
    };
    let mut lines = vec![line("round trip".into(), &|curve| curve.title())];
    for &rtt in &view.rtts {
        lines.push(line(format_duration(rtt), &|curve| enough(curve, rtt)));
    }
    lines
}

fn enough(curve: &Curve, rtt: Duration) -> String {
    if let Some((value, _)) = curve.at(rtt).find(|(_, row)| row.busy_share() >= TARGET) {
        return grouped(value);
    }
    let Some((value, row)) = curve.at(rtt).last().filter(|(_, row)| !row.busy.is_zero()) else {
        return "-".into();
    };
    let (value, busy) = (value as f64, row.busy_share());
    let rounded = |count: f64| match count.ceil() {
        count @ ..100.0 => count.to_string(),
        count => three_figures(count),
    };
    match (curve.knob, curve.policy) {
        // No sync waits, so longer steps would change nothing.
        (Knob::Kernels, Policy::Deferred) => "not reached".into(),
        // The idle gap after a step does not depend on the step's length.
        (Knob::Kernels, Policy::Strict) => {
            let gap = value * (1.0 - busy) / busy;
            format!("about {}", rounded(gap * TARGET / (1.0 - TARGET)))
        }
        // At best, each further job fills gaps that the others leave.
        (Knob::Jobs, _) => format!("at least {}", rounded(value * TARGET / busy)),
    }
}

/// Both tables, for the terminal.
pub fn as_text(results: &Results) -> String {
    let view = View::new(results);
    let mut text = String::new();
    for knob in [Knob::Kernels, Knob::Jobs] {
        let lines = table(&view, knob);
        if !lines.is_empty() {
            text += &format!("\nHow many {} keep the device 90% busy\n", knob.label());
        }
        for line in lines {
            text += &format!("{:10}", line[0]);
            text.extend(line[1..].iter().map(|cell| format!("{cell:>20}")));
            text.push('\n');
        }
    }
    if !text.is_empty() {
        text += &format!("\n{NOTE}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::row::samples::{results, row};

    #[test]
    fn a_measured_value_is_preferred_to_an_estimate() {
        let mut short = row("graph", Policy::Deferred, 1000, 2000, 1900);
        short.case.size.kernels = 10;
        let rows = vec![
            // 2 ms of work and a 70 ms gap a step: 630 ms of work would make it 90%.
            row("graph", Policy::Strict, 10, 720, 20),
            row("graph", Policy::Deferred, 1000, 2000, 1950),
            row("interleaved", Policy::Strict, 10, 720, 160),
            short,
        ];
        let results = results("card", rows);
        let view = View::new(&results);
        assert_eq!(
            table(&view, Knob::Kernels)[1],
            ["70 ms", "about 315,000", "10"]
        );
        assert_eq!(table(&view, Knob::Jobs)[1], ["70 ms", "at least 33"]);
    }
}
