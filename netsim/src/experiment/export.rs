//! The rows for other programs. Nothing here is projected.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use farwarp_netsim::terminal::plain;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::Serialize;

use super::row::{Device, Results, Row};

/// A kind of output file.
#[derive(Clone, Copy)]
pub struct Format {
    pub flag: &'static str,
    pub render: fn(&Results) -> Result<Vec<u8>>,
}

impl Format {
    pub const JSON: Self = Self::new("--json", json);
    pub const CSV: Self = Self::new("--csv", csv);
    pub const HDR_LOG: Self = Self::new("--hdr-log", hdr_log);

    pub const fn new(flag: &'static str, render: fn(&Results) -> Result<Vec<u8>>) -> Self {
        Self { flag, render }
    }
}

#[derive(Serialize)]
struct Document<'a> {
    device: &'a Device,
    link: Conditions,
    complete: bool,
    rows: Vec<Record>,
}

#[derive(Serialize)]
struct Conditions {
    seed: u64,
    jitter_ms: f64,
    bits_per_second_up: Option<u64>,
    bits_per_second_down: Option<u64>,
    loss: f64,
    window_bytes: u64,
    cut_every_ms: Option<f64>,
    packets: bool,
}

#[derive(Serialize)]
struct Record {
    workload: &'static str,
    pattern: &'static str,
    sync: &'static str,
    rtt_ms: f64,
    launches: u64,
    seconds: f64,
    native_seconds: Option<f64>,
    round_trips: u64,
    submissions: u64,
    bytes_up: u64,
    bytes_down: u64,
    reconnects: u64,
    verified: bool,
    full_size: bool,
    kernels: u64,
    jobs: u64,
    bytes: Option<u64>,
    waits_for_room: u64,
    auto_graph_launches: u64,
    busy_seconds: f64,
    wait_p50_ms: Option<f64>,
    wait_p99_ms: Option<f64>,
}

fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

fn seconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e9
}

impl Record {
    fn of(row: &Row) -> Self {
        let (case, counts) = (&row.case, &row.counts);
        Self {
            workload: case.workload.name,
            pattern: case.pattern.name,
            sync: case.policy.name(),
            rtt_ms: millis(case.rtt),
            launches: row.launches,
            seconds: seconds(row.remote.time),
            native_seconds: row.native.map(|native| seconds(native.time)),
            round_trips: counts.round_trips(),
            submissions: counts.submissions(),
            bytes_up: counts.bytes_up(),
            bytes_down: counts.bytes_down(),
            reconnects: counts.reconnects(),
            verified: row.flaw.is_none(),
            full_size: !row.is_projected(),
            kernels: case.size.kernels,
            jobs: case.size.jobs,
            bytes: row.bytes,
            waits_for_room: counts.waits_for_room(),
            auto_graph_launches: counts.auto_graph_launches(),
            busy_seconds: seconds(row.busy),
            wait_p50_ms: row.wait(0.5).map(millis),
            wait_p99_ms: row.wait(0.99).map(millis),
        }
    }
}

fn json(results: &Results) -> Result<Vec<u8>> {
    let link = &results.link;
    let mut text = serde_json::to_vec_pretty(&Document {
        device: &results.device,
        link: Conditions {
            seed: link.seed,
            jitter_ms: millis(link.jitter),
            bits_per_second_up: link.bandwidth_up,
            bits_per_second_down: link.bandwidth_down,
            loss: link.loss,
            window_bytes: link.window,
            cut_every_ms: link.cut_every.map(millis),
            packets: link.packets,
        },
        complete: results.complete,
        rows: results.rows.iter().map(Record::of).collect(),
    })?;
    text.push(b'\n');
    Ok(text)
}

fn csv(results: &Results) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Setting {
        device_kind: String,
        device: String,
        seed: u64,
    }
    let setting = Setting {
        device_kind: spreadsheet_text(&results.device.kind),
        device: spreadsheet_text(&results.device.name),
        seed: results.link.seed,
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in &results.rows {
        writer.serialize((Record::of(row), &setting))?;
    }
    Ok(writer.into_inner()?)
}

/// Keeps a spreadsheet from running a name as a formula.
fn spreadsheet_text(text: &str) -> String {
    let text = plain(text);
    match text.trim_start().chars().next() {
        Some('=' | '+' | '-' | '@') => format!("'{text}"),
        _ => text,
    }
}

/// One tagged interval a row, in nanoseconds.
fn hdr_log(results: &Results) -> Result<Vec<u8>> {
    let origin = (results.rows.first()).map_or(SystemTime::now(), |row| row.started);
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment(&format!(
            "netsim waits in nanoseconds, seed {}",
            results.link.seed
        ))
        .add_comment("Tags are workload/pattern/sync/rtt/kernels/jobs")
        .with_start_time(origin)
        .with_base_time(origin)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)?;
    for row in &results.rows {
        let record = Record::of(row);
        let tag = format!(
            "{}/{}/{}/{}ms/{}/{}",
            record.workload,
            record.pattern,
            record.sync,
            record.rtt_ms,
            record.kernels,
            record.jobs
        );
        let tag = Tag::new(&tag).context("a pattern's name is no valid tag")?;
        let start = row.started.duration_since(origin).unwrap_or_default();
        writer.write_histogram(&row.waits, start, row.remote.time, Some(tag))?;
    }
    Ok(log)
}

#[cfg(test)]
mod tests {
    use super::super::row::Policy;
    use super::super::row::samples::{results, row};
    use super::*;

    #[test]
    fn a_device_name_stays_one_cell_of_text() {
        let rows = vec![row("graph", Policy::Strict, 10, 720, 20)];
        let text = csv(&results("=SUM(A1),\"x\"\n", rows)).unwrap();
        let mut reader = csv::Reader::from_reader(&text[..]);
        let headers = reader.headers().unwrap();
        let column = headers.iter().position(|name| name == "device").unwrap();
        let records: Vec<_> = reader.records().map(Result::unwrap).collect();
        assert_eq!(records.len(), 1);
        assert_eq!(&records[0][column], "'=SUM(A1),\"x\"\\n");
    }
}
