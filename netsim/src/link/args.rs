//! The link's command-line flags and presets.

use std::time::Duration;

use super::config::{JitterShape, LIFTED_WINDOW, LinkConfig};
use crate::units::{parse_duration, parse_percentage, parse_period, parse_rate, parse_size};

/// The round trip when neither `--rtt` nor `--preset` gives one.
pub const DEFAULT_RTT: Duration = Duration::from_millis(70);

/// Every link flag.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Link")]
pub struct LinkArgs {
    /// Round-trip time, such as 70ms or 200us [default: 70ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    pub rtt: Option<Duration>,
    #[command(flatten)]
    pub conditions: ConditionArgs,
}

impl LinkArgs {
    /// The link that the flags describe. Without `--seed`, each call draws a new seed.
    pub fn config(&self) -> LinkConfig {
        self.config_or(DEFAULT_RTT)
    }

    /// Like [`config`](Self::config), with another round trip for when the flags give none.
    pub fn config_or(&self, default_rtt: Duration) -> LinkConfig {
        let preset_rtt = self.conditions.preset.map(|preset| preset.config().rtt);
        let rtt = self.rtt.or(preset_rtt).unwrap_or(default_rtt);
        self.conditions.config(rtt)
    }
}

/// Every link flag but `--rtt`, for commands that take several round trips.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Link")]
pub struct ConditionArgs {
    /// Start from a typical network; other flags override its values
    #[arg(long, value_name = "NAME", ignore_case = true)]
    preset: Option<Preset>,
    /// Random delay on top of each round trip, such as 5ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    jitter: Option<Duration>,
    /// How jitter is spread [default: uniform]
    #[arg(long, value_name = "SHAPE", ignore_case = true)]
    jitter_shape: Option<JitterShape>,
    /// Bandwidth in each direction, such as 100Mbit or 12MB/s [default: unlimited]
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_hyphen_values = true)]
    bandwidth: Option<u64>,
    /// Bandwidth from the client
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_hyphen_values = true)]
    bandwidth_up: Option<u64>,
    /// Bandwidth to the client
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_hyphen_values = true)]
    bandwidth_down: Option<u64>,
    /// Share of packets lost, such as 0.1%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage, allow_hyphen_values = true)]
    loss: Option<f64>,
    /// Unacknowledged bytes per connection and direction, or `unlimited` [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_window, allow_hyphen_values = true)]
    window: Option<u64>,
    /// Reset each connection when it is this old, such as 2s
    #[arg(long, value_name = "TIME", value_parser = parse_period, allow_hyphen_values = true)]
    cut_every: Option<Duration>,
    /// Seed for jitter and loss [default: random, and printed]
    #[arg(long, value_name = "NUMBER", allow_hyphen_values = true, value_parser = parse_seed)]
    seed: Option<u64>,
    /// Carry IP packets under real TCP (Linux, needs network privileges)
    #[arg(long)]
    packets: bool,
}

impl ConditionArgs {
    /// The link that the flags describe, at `rtt`. Without `--seed`, each call draws a new seed.
    pub fn config(&self, rtt: Duration) -> LinkConfig {
        let base = self.preset.map(Preset::config).unwrap_or_default();
        LinkConfig {
            rtt,
            jitter: self.jitter.unwrap_or(base.jitter),
            jitter_shape: self.jitter_shape.unwrap_or(base.jitter_shape),
            bandwidth_up: self.bandwidth_up.or(self.bandwidth).or(base.bandwidth_up),
            bandwidth_down: (self.bandwidth_down.or(self.bandwidth)).or(base.bandwidth_down),
            loss: self.loss.unwrap_or(base.loss),
            window: self.window.unwrap_or(base.window),
            cut_every: self.cut_every,
            // 32 bits are short to retype, and survive JSON readers that hold numbers as doubles.
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            packets: self.packets,
        }
    }
}

/// A typical network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// 200 µs, 10 Gbit/s
    Lan,
    /// 4 ms, 6 ms long-tailed jitter, 200 Mbit/s, 0.01% loss
    Wifi,
    /// 70 ms, 1 ms normal jitter, 1 Gbit/s
    CrossCountry,
    /// 150 ms, 2 ms normal jitter, 500 Mbit/s
    Intercontinental,
    /// 50 ms, 30 ms long-tailed jitter, 10 Mbit/s up, 50 Mbit/s down, 0.1% loss
    Mobile,
}

impl Preset {
    pub fn config(self) -> LinkConfig {
        use JitterShape::{LongTail, Normal, Uniform};
        let (rtt_us, jitter_ms, jitter_shape, mbit_up, mbit_down, loss) = match self {
            Self::Lan => (200, 0, Uniform, 10_000, 10_000, 0.0),
            Self::Wifi => (4_000, 6, LongTail, 200, 200, 0.0001),
            Self::CrossCountry => (70_000, 1, Normal, 1_000, 1_000, 0.0),
            Self::Intercontinental => (150_000, 2, Normal, 500, 500, 0.0),
            Self::Mobile => (50_000, 30, LongTail, 10, 50, 0.001),
        };
        LinkConfig {
            rtt: Duration::from_micros(rtt_us),
            jitter: Duration::from_millis(jitter_ms),
            jitter_shape,
            bandwidth_up: Some(mbit_up * 1_000_000),
            bandwidth_down: Some(mbit_down * 1_000_000),
            loss,
            ..LinkConfig::default()
        }
    }
}

fn parse_window(text: &str) -> Result<u64, String> {
    if matches!(text.trim(), "unlimited" | "none" | "off") {
        return Ok(LIFTED_WINDOW);
    }
    match parse_size(text)? {
        0 => Err(format!(
            "`{text}` would carry nothing; write it like 4MiB, or `unlimited`"
        )),
        window => Ok(window.min(LIFTED_WINDOW)),
    }
}

fn parse_seed(text: &str) -> Result<u64, String> {
    (text.trim().parse())
        .map_err(|_| format!("`{text}` is not a whole number from 0 up; write it like 1"))
}
