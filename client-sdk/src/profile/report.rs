//! A profile as text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::{Line, Profile};

const PREDICTED_MILLIS: [u64; 6] = [0, 1, 10, 30, 70, 150];

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        self.write_lines(f)?;
        self.write_advice(f)?;
        self.write_predictions(f)?;
        if self.spans_omitted > 0 {
            let omitted = self.spans_omitted;
            writeln!(
                f,
                "\nThe timeline filled up, and lacks its last {omitted} spans."
            )?;
        }
        Ok(())
    }
}

impl Profile {
    fn write_summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Ran for {}", time(self.run_time()))?;
        if self.sessions.len() > 1 {
            write!(f, " in {} sessions", self.sessions.len())?;
        }
        if let Some(rtt) = self.rtt() {
            write!(f, " at a measured round trip of {}", time(rtt))?;
        }
        let sum = |share: fn(&Line) -> Duration| {
            time(
                self.lines()
                    .map(share)
                    .fold(Duration::ZERO, Duration::saturating_add),
            )
        };
        writeln!(
            f,
            ".\nWaited {} for the network and {} for the GPU, which had work for {}.",
            sum(Line::network),
            sum(Line::gpu),
            time(self.gpu_busy()),
        )
    }

    fn write_lines(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let heading = [
            "lost", "network", "GPU", "count", "p50", "p99", "wait", "line",
        ];
        let rows = self.lines().map(|line| {
            [
                time(line.total()),
                time(line.network()),
                time(line.gpu()),
                line.count().to_string(),
                time(line.percentile(50.0)),
                time(line.percentile(99.0)),
                line.kind().into(),
                place(line),
            ]
        });
        writeln!(f)?;
        for row in std::iter::once(heading.map(String::from)).chain(rows) {
            let [figures @ .., kind, place] = row;
            for figure in figures {
                write!(f, " {figure:>8}")?;
            }
            writeln!(f, "  {kind:<7}  {place}")?;
        }
        Ok(())
    }

    fn write_advice(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut heading = "\nAdvice\n";
        for line in &self.lines {
            if let Some(advice) = line.advice() {
                writeln!(
                    f,
                    "{}  {}: {advice}.",
                    std::mem::take(&mut heading),
                    place(line)
                )?;
            }
        }
        Ok(())
    }

    fn write_predictions(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.rtt().is_none() {
            return Ok(());
        }
        writeln!(f, "\nPredicted run time")?;
        for millis in PREDICTED_MILLIS {
            let predicted = self.predict(Duration::from_millis(millis));
            writeln!(f, "  at {millis:>3} ms  {:>8}", time(predicted))?;
        }
        Ok(())
    }
}

/// `file:line`, with nothing in it that could steer a terminal.
fn place(line: &Line) -> String {
    let file = line.file().replace(char::is_control, "\u{fffd}");
    format!("{file}:{}", line.line())
}

pub(super) fn time(duration: Duration) -> String {
    let (value, unit) = match duration.as_secs_f64() {
        seconds @ 0.9995.. => (seconds, "s"),
        seconds @ 0.0009995.. => (seconds * 1e3, "ms"),
        seconds => return format!("{:.0} µs", seconds * 1e6),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}
