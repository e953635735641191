//! Quantities as people write them. Each parser's error shows a form that works.

use std::time::Duration;

/// Longer times are typing mistakes, and the limit keeps deadlines far from overflow.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// Parses `70ms`, `70 ms`, `0.07s`, `200us`, `200µs`, `2min` or `0`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let quantity = Quantity::split(text, "70ms, 0.07s or 200us")?;
    let nanos_each = match quantity.unit.to_lowercase().as_str() {
        "" if quantity.number == 0.0 => 0.0,
        "ns" => 1.0,
        // The micro sign and the Greek letter look alike, and keyboards give either.
        "us" | "\u{b5}s" | "\u{3bc}s" | "usec" => 1e3,
        "ms" | "msec" => 1e6,
        "s" | "sec" | "secs" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return Err(quantity.wrong_unit()),
    };
    let duration = Duration::from_nanos((quantity.number * nanos_each).round() as u64);
    if duration > LONGEST {
        return Err(quantity.error("is longer than a day"));
    }
    Ok(duration)
}

/// Parses a duration that is not zero.
pub fn parse_period(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err(format!("`{text}` is zero; write it like 500ms or 2s")),
        period => Ok(period),
    }
}

/// Parses `100Mbit`, `1gbps`, `10 Mbit/s`, `12MB/s` or `600MiB/s` into bits per second.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let quantity = Quantity::split(text, "100Mbit, 1gbps or 12MB/s")?;
    let (scale, base) = split_prefix(quantity.unit);
    let bits_each = match (base, base.to_lowercase().as_str()) {
        ("B/s" | "Bps", _) | (_, "byte/s" | "bytes/s") => 8.0,
        // All in lower case, `mb/s` is written for both.
        ("b/s", _) if scale > 1e3 && quantity.unit.starts_with(char::is_lowercase) => {
            return Err(quantity.error("could mean bits or bytes"));
        }
        (_, "bit" | "bits" | "bit/s" | "bits/s" | "bps" | "b/s") => 1.0,
        _ => return Err(quantity.wrong_unit()),
    };
    match (quantity.number * scale * bits_each).round() as u64 {
        0 => Err(quantity.error("would carry nothing")),
        rate => Ok(rate),
    }
}

/// Parses `4MiB`, `64 kB`, `1G` or `512B` into bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let quantity = Quantity::split(text, "4MiB, 64kB or 512B")?;
    let (scale, base) = split_prefix(quantity.unit);
    let known = match base.to_lowercase().as_str() {
        "" => scale > 1.0 || quantity.number == 0.0,
        base => matches!(base, "b" | "byte" | "bytes"),
    };
    if !known {
        return Err(quantity.wrong_unit());
    }
    Ok((quantity.number * scale).round() as u64)
}

/// Parses `0.1%` into a fraction from 0 to 1.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    let quantity = Quantity::split(text, "0.1% or 2%")?;
    match quantity.unit {
        "%" if quantity.number > 100.0 => Err(quantity.error("is above 100%")),
        "%" => Ok(quantity.number / 100.0),
        "" if quantity.number == 0.0 => Ok(0.0),
        _ => Err(quantity.wrong_unit()),
    }
}

/// Writes a duration to three figures: `70 ms`, `1.97 s`, `200 µs`.
pub fn format_duration(duration: Duration) -> String {
    if duration.is_zero() {
        return "0 ms".into();
    }
    scaled(duration.as_nanos() as f64, 1e3, &["ns", "µs", "ms", "s"])
}

/// Writes bits per second to three figures: `100 Mbit/s`.
pub fn format_rate(bits_per_second: u64) -> String {
    let units = ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"];
    scaled(bits_per_second as f64, 1e3, &units)
}

/// Writes a size to three figures: `4 MiB`.
pub fn format_size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.round() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let shift = match value {
        100.0.. => 1.0,
        10.0.. => 10.0,
        _ => 100.0,
    };
    format!("{} {}", (value * shift).round() / shift, units[unit])
}

/// Takes `k`, `Mi` and the like off the front of a unit.
fn split_prefix(unit: &str) -> (f64, &str) {
    for (letter, power) in [('k', 1), ('m', 2), ('g', 3), ('t', 4)] {
        if let Some(rest) = unit.strip_prefix([letter, letter.to_ascii_uppercase()]) {
            return match rest.strip_prefix(['i', 'I']) {
                Some(rest) => (1024f64.powi(power), rest),
                None => (1000f64.powi(power), rest),
            };
        }
    }
    (1.0, unit)
}

struct Quantity<'a> {
    text: &'a str,
    examples: &'static str,
    number: f64,
    unit: &'a str,
}

impl<'a> Quantity<'a> {
    fn split(text: &'a str, examples: &'static str) -> Result<Self, String> {
        let text = text.trim();
        let is_numeric = |c: char| c.is_ascii_digit() || ".,+-eE".contains(c);
        let (number, unit) = text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()));
        let quantity = Self {
            text,
            examples,
            number: number.parse().unwrap_or(f64::NAN),
            unit: unit.trim_start(),
        };
        if !quantity.number.is_finite() {
            Err(quantity.error("is not a number with a unit"))
        } else if quantity.number.is_sign_negative() {
            Err(quantity.error("is negative"))
        } else {
            Ok(quantity)
        }
    }

    fn wrong_unit(&self) -> String {
        match self.unit {
            "" => self.error("has no unit"),
            _ => self.error("has a unit that does not fit here"),
        }
    }

    fn error(&self, problem: &str) -> String {
        format!("`{}` {problem}; write it like {}", self.text, self.examples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_parse() {
        for text in ["70ms", "70 ms", " 70MS ", "0.07s", "70000us", "7e1ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(70)));
        }
        for text in ["200us", "200\u{b5}s", "200\u{3bc}s", ".2ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(200)));
        }
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        for text in ["100Mbit", "100mbit", "0.1gbps", "100 Mb/s", "12.5MB/s"] {
            assert_eq!(parse_rate(text), Ok(100_000_000), "{text}");
        }
        assert_eq!(parse_rate("1MiB/s"), Ok(8 << 20));
        assert_eq!(parse_size("4MiB"), Ok(4 << 20));
        assert_eq!(parse_size("64 kb"), Ok(64_000));
        assert_eq!(parse_percentage("0.1%"), Ok(0.001));
        assert_eq!(parse_percentage("100 %"), Ok(1.0));
    }

    #[test]
    fn mistakes_are_named_beside_a_right_form() {
        let cases = [
            (parse_duration("70").err(), "no unit; write it like 70ms"),
            (parse_duration("-5ms").err(), "negative; write it like 70ms"),
            (parse_duration("70Mbit").err(), "does not fit"),
            (parse_duration("1e30s").err(), "longer than a day"),
            (parse_duration("0,07s").err(), "not a number"),
            (parse_duration("").err(), "not a number"),
            (parse_duration("NaNs").err(), "not a number"),
            (parse_period("0s").err(), "zero; write it like 500ms"),
            (parse_rate("100").err(), "no unit; write it like 100Mbit"),
            (parse_rate("12mb/s").err(), "bits or bytes"),
            (parse_rate("0Mbit").err(), "carry nothing"),
            (parse_size("4").err(), "no unit; write it like 4MiB"),
            (parse_percentage("101%").err(), "100%; write it like 0.1%"),
            (parse_percentage("0.1").err(), "no unit"),
        ];
        for (error, expected) in cases {
            assert!(error.is_some_and(|e| e.contains(expected)), "{expected}");
        }
    }

    #[test]
    fn figures_round_to_three_places() {
        assert_eq!(format_duration(Duration::from_millis(70)), "70 ms");
        assert_eq!(format_duration(Duration::from_micros(1_974_300)), "1.97 s");
        assert_eq!(format_duration(Duration::from_nanos(999_700)), "1 ms");
        assert_eq!(format_rate(100_000_000), "100 Mbit/s");
        assert_eq!(format_size(4 << 20), "4 MiB");
    }
}
