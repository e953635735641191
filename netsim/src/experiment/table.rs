//! The rows for people.

use std::time::Duration;

use farwarp_benches::grouped;
use farwarp_netsim::link::LinkConfig;
use farwarp_netsim::terminal::plain;
use farwarp_netsim::units::{format_duration, format_size};

use super::row::{Case, Device, Policy, Results, Row};

/// The first two columns and the last are words; the rest are figures.
pub const COLUMNS: [&str; 10] = [
    "pattern",
    "sync",
    "native",
    "remote",
    "slowdown",
    "launches",
    "round trips",
    "p50 wait",
    "p99 wait",
    "result",
];
const FIGURE_WIDTHS: [usize; 7] = [9, 10, 10, 11, 13, 10, 10];
const NO_VALUE: &str = "-";

pub const PROJECTION_NOTE: &str =
    "~ is projected to full size from a shorter run; --budget none runs it all.";

const BOLD: u8 = 1;
const DIM: u8 = 2;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;

/// The column headings for rows like this one.
pub fn headings(row: &Row) -> [&'static str; 10] {
    COLUMNS.map(|name| match name {
        "launches" if row.bytes.is_some() => "bytes",
        _ => name,
    })
}

pub fn cells(row: &Row) -> [String; 10] {
    let mark = if row.is_projected() { "~" } else { "" };
    let marked =
        |text: Option<String>| text.map_or(NO_VALUE.into(), |text| format!("{mark}{text}"));
    let wait = |quantile| {
        (row.wait(quantile)).map_or(NO_VALUE.into(), |wait| format_seconds(wait.as_secs_f64()))
    };
    [
        row.case.pattern.name.into(),
        row.case.policy.name().into(),
        marked(row.full_native_time().map(format_seconds)),
        marked(Some(format_seconds(row.full_time()))),
        marked(row.slowdown().map(format_ratio)),
        row.bytes.map_or(grouped(row.launches), format_size),
        grouped(row.counts.round_trips()),
        wait(0.5),
        wait(0.99),
        if row.flaw.is_none() {
            "verified"
        } else {
            "WRONG"
        }
        .into(),
    ]
}

fn format_seconds(seconds: f64) -> String {
    match seconds {
        360_000.0.. => format!("{} d", three_figures(seconds / 86_400.0)),
        6_000.0.. => format!("{} h", three_figures(seconds / 3_600.0)),
        600.0.. => format!("{} min", three_figures(seconds / 60.0)),
        0.9995.. => format!("{} s", three_figures(seconds)),
        0.000_999_5.. => format!("{} ms", three_figures(seconds * 1e3)),
        _ => format!("{} µs", three_figures(seconds * 1e6)),
    }
}

fn format_ratio(ratio: f64) -> String {
    format!("{}×", three_figures(ratio))
}

/// `0.052`, `1.04`, `18.2`, `6,270`.
pub fn three_figures(value: f64) -> String {
    match value {
        99.95.. => {
            let step = 10f64.powi((value.log10() as i32 - 2).max(0));
            grouped(((value / step).round() * step) as u64)
        }
        9.995.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub fn describe_device(device: &Device) -> String {
    let name = plain(&device.name);
    if device.is_cpu() {
        format!("{name}; the CPU device's times are not a GPU's")
    } else {
        format!("{name} ({})", plain(&device.kind))
    }
}

/// The link, at each of these round trips.
pub fn describe_link(link: &LinkConfig, rtts: &[Duration]) -> String {
    let Some((&rtt, shorter)) = rtts.split_last() else {
        return link.to_string();
    };
    let link = LinkConfig {
        rtt,
        ..link.clone()
    };
    if shorter.is_empty() && link.is_direct() {
        return format!("none: a direct connection, seed {}", link.seed);
    }
    let shorter = shorter.iter().map(|&rtt| format_duration(rtt) + ", ");
    format!("{}{link}", shorter.collect::<String>())
}

/// What rows that share a heading have in common.
pub fn section(case: &Case) -> String {
    let work = (case.workload.describe)(&case.size);
    format!(
        "{} at {}: {work}",
        case.workload.name,
        format_duration(case.rtt)
    )
}

/// Lays out rows one at a time, as they are measured.
pub struct Table {
    colour: bool,
    name_width: usize,
    section: String,
}

impl Table {
    pub fn new(cases: &[Case], colour: bool) -> Self {
        let names = cases.iter().map(|case| case.pattern.name.len());
        Self {
            colour,
            name_width: names.fold(COLUMNS[0].len(), usize::max) + 2,
            section: String::new(),
        }
    }

    /// `why` is the reason for the choice of device.
    pub fn preamble(&self, device: &Device, why: Option<&str>, link: &str) -> String {
        let mut lines = vec![("device", describe_device(device))];
        lines.extend(why.filter(|_| device.is_cpu()).map(|why| ("", plain(why))));
        lines.push(("link", link.into()));
        if cfg!(debug_assertions) {
            lines.push((
                "build",
                "unoptimized; add --release for figures worth quoting".into(),
            ));
        }
        let line = |(label, text)| format!("{} {text}\n", self.paint(DIM, &format!("{label:7}")));
        lines.into_iter().map(line).collect()
    }

    /// The row's line, after a heading if it starts a section.
    pub fn row(&mut self, row: &Row) -> String {
        let mut text = String::new();
        let section = section(&row.case);
        if section != self.section {
            text += &format!("\n{}\n", self.paint(BOLD, &section));
            text += &format!("{}\n", self.paint(DIM, &self.groups()));
            text += &self.lay_out(&headings(row).map(String::from), |_| Some(DIM));
            self.section = section;
        }
        text + &self.lay_out(&cells(row), |column| match COLUMNS[column] {
            "slowdown" => row.slowdown().map(|slowdown| match slowdown {
                ..1.25 => GREEN,
                ..4.0 => YELLOW,
                _ => RED,
            }),
            "result" => Some(if row.flaw.is_none() { DIM } else { RED }),
            _ => None,
        })
    }

    /// Explains the names and marks that the table used.
    pub fn legend(&self, results: &Results) -> String {
        let mut entries = Vec::new();
        let cases = || results.rows.iter().map(|row| row.case);
        let patterns = cases().map(|case| (case.pattern.name, case.pattern.about));
        let policies = cases().map(|case| (case.policy.name(), explain(case.policy)));
        for (name, about) in patterns.chain(policies) {
            let entry = format!("{name:width$}{about}\n", width = self.name_width.max(10));
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        if results.rows.iter().any(Row::is_projected) {
            entries.push(format!("{PROJECTION_NOTE}\n"));
        }
        let cuts: u64 = results.rows.iter().map(|row| row.counts.reconnects()).sum();
        if cuts > 0 {
            entries.push(format!(
                "Sessions resumed after a cut: {}.\n",
                grouped(cuts)
            ));
        }
        format!("\n{}", self.paint(DIM, &entries.concat()))
    }

    fn groups(&self) -> String {
        let (full, run) = FIGURE_WIDTHS.split_at(3);
        let [full, run] = [full, run].map(|widths| widths.iter().sum::<usize>() - 2);
        let indent = self.name_width + 8;
        format!(
            "{:indent$}  {:─^full$}  {:─^run$}",
            "", " at full size ", " as run "
        )
    }

    fn lay_out(&self, cells: &[String; 10], style: impl Fn(usize) -> Option<u8>) -> String {
        let padded = cells.iter().enumerate().map(|(column, cell)| {
            let cell = match column {
                0 => format!("{cell:width$}", width = self.name_width),
                1 => format!("{cell:8}"),
                9 => format!("  {cell}"),
                _ => format!(" {cell:>width$}", width = FIGURE_WIDTHS[column - 2] - 1),
            };
            style(column).map_or(cell.clone(), |style| self.paint(style, &cell))
        });
        padded.collect::<String>() + "\n"
    }

    fn paint(&self, style: u8, text: &str) -> String {
        match self.colour {
            true => format!("\x1b[{style}m{text}\x1b[0m"),
            false => text.into(),
        }
    }
}

pub fn explain(policy: Policy) -> &'static str {
    match policy {
        Policy::Strict => "synchronize waits for the device (the default)",
        Policy::Deferred => {
            "synchronize returns at once, with the same results (FARWARP_SYNC=deferred)"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::row::samples::row;
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let written = [0.0523, 0.171, 1.036, 9.999, 18.24, 99.99, 142.4, 6274.0].map(three_figures);
        assert_eq!(
            written,
            [
                "0.052", "0.17", "1.04", "10.0", "18.2", "100", "142", "6,270"
            ]
        );
        let times = [1.87, 72.0, 700.0, 70_100.0, 7e6].map(format_seconds);
        assert_eq!(times, ["1.87 s", "72.0 s", "11.7 min", "19.5 h", "81.0 d"]);
    }

    #[test]
    fn only_projected_figures_are_marked() {
        let short = cells(&row("graph", Policy::Strict, 10, 720, 20));
        assert_eq!(short[2..6], ["~2.00 s", "~72.0 s", "~36.0×", "10,000"]);
        let whole = cells(&row("graph", Policy::Deferred, 1000, 1870, 1800));
        assert_eq!(whole[2..6], ["1.80 s", "1.87 s", "1.04×", "1,000,000"]);
    }
}
