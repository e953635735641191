//! Binary floating point in every format and rounding mode of PTX.
//!
//! Narrow formats are computed in `f64` with enough care that rounding the result once more
//! gives what a single rounding of the exact value would.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Round {
    #[default]
    Nearest,
    Zero,
    Down,
    Up,
}

impl Round {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether a directed rounding moves an inexact value of this sign away from zero.
    fn is_outward(self, negative: bool) -> bool {
        self == if negative { Self::Down } else { Self::Up }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub const F16: Self = Self::new(5, 10);
    pub const BF16: Self = Self::new(8, 7);
    pub const F32: Self = Self::new(8, 23);
    pub const F64: Self = Self::new(11, 52);

    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
        }
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    fn infinity(self) -> u64 {
        self.sign_bit() - (1 << self.fraction_bits)
    }

    /// The exponent of the smallest normal number.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// Replaces a subnormal number by a zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 {
            bits & self.sign_bit()
        } else {
            bits
        }
    }

    /// A finite number's magnitude as `significand * 2^exponent`.
    fn decompose(self, bits: u64) -> (u64, i32) {
        let implicit = 1 << self.fraction_bits;
        let fraction = bits & (implicit - 1);
        let least = self.least_exponent() - self.fraction_bits as i32;
        match ((bits & self.infinity()) >> self.fraction_bits) as i32 {
            0 => (fraction, least),
            field => (fraction | implicit, least + field - 1),
        }
    }

    /// The exact value of the low bits.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = match (bits & (self.sign_bit() - 1)).cmp(&self.infinity()) {
            std::cmp::Ordering::Greater => f64::NAN,
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Less => {
                let (significand, exponent) = self.decompose(bits);
                significand as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
            }
        };
        if bits & self.sign_bit() == 0 {
            magnitude
        } else {
            -magnitude
        }
    }

    /// Rounds to this format. As on a GPU, every NaN of a narrow format has all payload bits set.
    pub fn encode(self, value: f64, round: Round) -> u64 {
        if self == Self::F64 {
            value.to_bits()
        } else if value.is_nan() {
            self.sign_bit() - 1
        } else if self == Self::F32 && round == Round::Nearest {
            (value as f32).to_bits().into()
        } else if value.is_infinite() {
            self.infinity() | if value < 0.0 { self.sign_bit() } else { 0 }
        } else {
            let (significand, exponent) = Self::F64.decompose(value.to_bits());
            self.compose(value.is_sign_negative(), significand, exponent, round)
        }
    }

    /// An `f64` NaN, made quiet, with its sign and as much of its payload as fits.
    pub fn keep_nan(self, bits: u64) -> u64 {
        let payload = (bits << 12 | 1 << 63) >> (64 - self.fraction_bits);
        self.infinity() | payload | if bits >> 63 == 1 { self.sign_bit() } else { 0 }
    }

    /// Rounds `significand * 2^exponent` to this format.
    pub fn compose(self, negative: bool, significand: u64, exponent: i32, round: Round) -> u64 {
        let sign = if negative { self.sign_bit() } else { 0 };
        let Some(top_bit) = significand.checked_ilog2() else {
            return sign;
        };
        let binade = (top_bit as i32 + exponent).max(self.least_exponent());
        let excess = binade - self.fraction_bits as i32 - exponent;
        // 64 bits of fixed point below the last place; a longer shift only has to stay inexact.
        let fixed = ((u128::from(significand) << 64) >> excess.clamp(0, 127)).max(1);
        let (kept, lost) = (((fixed >> 64) as u64) << (-excess).max(0), fixed as u64);
        let increment = match round {
            Round::Nearest => lost > 1 << 63 || (lost == 1 << 63 && kept & 1 == 1),
            _ => lost != 0 && round.is_outward(negative),
        };
        // The implicit bit of `kept`, and any carry out of it, lands in the exponent field.
        let field = ((binade - self.least_exponent()) as u64) << self.fraction_bits;
        let overflows_to_infinity = round == Round::Nearest || round.is_outward(negative);
        let largest = self.infinity() - u64::from(!overflows_to_infinity);
        sign | (field + kept + u64::from(increment)).min(largest)
    }
}

/// `a + b`, with the last bit set if the sum is inexact, so that it can be rounded again safely.
///
/// Free of branches: it is the heart of `fma.f32` on processors without that instruction.
#[inline(always)]
pub(crate) fn sum_rounded_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let b_share = sum - a;
    let error = (a - (sum - b_share)) + (b - b_share);
    // False for the NaN that an infinite sum leaves.
    let inexact = u64::from(error.abs() > 0.0);
    let overshot = ((sum.to_bits() ^ error.to_bits()) >> 63) & inexact;
    f64::from_bits(sum.to_bits().wrapping_sub(overshot) | inexact)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
    use rustc_apfloat::{Float, FloatConvert, Round as Reference, ieee};

    const ROUNDINGS: [(Round, Reference); 4] = [
        (Round::Nearest, Reference::NearestTiesToEven),
        (Round::Zero, Reference::TowardZero),
        (Round::Down, Reference::TowardNegative),
        (Round::Up, Reference::TowardPositive),
    ];

    fn reference<T: Float>(value: f64, round: Reference) -> u64
    where
        ieee::Double: FloatConvert<T>,
    {
        let value = ieee::Double::from_bits(value.to_bits().into());
        value.convert_r(round, &mut false).value.to_bits() as u64
    }

    #[test]
    fn narrowing_agrees_with_a_soft_float_library() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..50_000 {
            // Short significands make ties and exact values common.
            let significand = rng.random::<i64>() >> rng.random_range(10..63);
            let value = significand as f64 * 2f64.powi(rng.random_range(-260..140));
            for (ours, theirs) in ROUNDINGS {
                let expected = [
                    reference::<ieee::Half>(value, theirs),
                    reference::<ieee::BFloat>(value, theirs),
                    reference::<ieee::Single>(value, theirs),
                ];
                let formats = [Format::F16, Format::BF16, Format::F32];
                assert_eq!(
                    formats.map(|f| f.encode(value, ours)),
                    expected,
                    "{value:e} {ours:?}"
                );
            }
        }
    }

    #[test]
    fn every_16_bit_number_survives_a_round_trip() {
        for format in [Format::F16, Format::BF16] {
            for bits in 0..=0xffff {
                let value = format.decode(bits);
                let expected = if value.is_nan() { 0x7fff } else { bits };
                assert_eq!(format.encode(value, Round::Zero), expected);
            }
        }
    }

    #[test]
    fn a_sum_rounded_to_odd_gives_an_exact_fma() {
        let fma = |a: f32, b: f32, c: f32| {
            sum_rounded_to_odd(f64::from(a) * f64::from(b), c.into()) as f32
        };
        // The product is a tie in f32, and only an addend far below f64's last place breaks it.
        let factor = 1.0 + 2f32.powi(-12);
        assert_eq!(fma(factor, factor, 1e-30).to_bits(), 0x3f80_1001);
        assert_eq!(fma(factor, factor, -1e-30).to_bits(), 0x3f80_1000);

        let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
        for _ in 0..200_000 {
            let mut operand =
                || f32::from_bits(rng.random::<u32>() & !0 << rng.random_range(0..24));
            let (a, b, c) = (operand(), operand(), operand());
            let (ours, exact) = (fma(a, b, c), a.mul_add(b, c));
            assert!(ours.to_bits() == exact.to_bits() || (ours.is_nan() && exact.is_nan()));
        }
    }
}
