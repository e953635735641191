//! The seeded inputs of the corpus, laid out as `Input` in `corpus.cuh`.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

const INPUTS: usize = 1024;
const EDGES: usize = 24;

/// A kind of number, by the widths of its fields. An integer has no exponent.
#[derive(Clone, Copy)]
struct Kind {
    bits: u32,
    exponent_bits: u32,
}

const WIDE: Kind = Kind::new(64, 0);
const WORD: Kind = Kind::new(32, 0);
const REAL: Kind = Kind::new(64, 11);
const SINGLE: Kind = Kind::new(32, 8);
const HALF: Kind = Kind::new(16, 5);
const BFLOAT: Kind = Kind::new(16, 8);

impl Kind {
    const fn new(bits: u32, exponent_bits: u32) -> Self {
        Self {
            bits,
            exponent_bits,
        }
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    fn fraction_bits(self) -> u32 {
        self.bits - 1 - self.exponent_bits
    }

    /// The bits of a power of two, or of the nearest one that is finite.
    fn power(self, exponent: i64) -> u64 {
        let bias = (1 << (self.exponent_bits - 1)) - 1;
        ((bias + exponent).clamp(0, 2 * bias) as u64) << self.fraction_bits()
    }

    /// Twelve magnitudes, each with both signs.
    fn edge(self, index: usize) -> u64 {
        let (sign, is_negative) = (self.sign(), index % 2 == 1);
        if self.exponent_bits == 0 {
            let half = 1 << (self.bits / 2);
            let magnitude = [
                0,
                1,
                2,
                31,
                32,
                127,
                255,
                0x7fff,
                half - 1,
                half,
                sign / 64 + 1,
                sign - 1,
            ][index / 2];
            return if is_negative { !magnitude } else { magnitude };
        }
        let least_normal = 1 << self.fraction_bits();
        let (one, infinity) = (self.power(0), sign - least_normal);
        let magnitudes = [
            0,
            1,
            least_normal - 1,
            least_normal,
            self.power(-1),
            one,
            one + 1,
            self.power(1) + least_normal / 4,
            self.power(31),
            infinity - 1,
            infinity,
            infinity + least_normal / 2,
        ];
        magnitudes[index / 2] | if is_negative { sign } else { 0 }
    }

    /// Any bits at all, or a number of moderate size, which may have few significant bits.
    fn random(self, rng: &mut impl Rng) -> u64 {
        let (bits, choice) = (rng.next_u64(), rng.next_u64());
        let amount = (choice >> 8) as u32 % self.bits;
        match (choice % 4, self.exponent_bits) {
            (0, _) | (1, 0) => bits,
            (_, 0) => (bits as i64 >> (64 - self.bits + amount)) as u64,
            (style, _) => {
                let kept = if style == 1 {
                    !0 << (amount % self.fraction_bits())
                } else {
                    !0
                };
                let fraction = bits & kept & ((1 << self.fraction_bits()) - 1);
                bits & self.sign() | self.power((choice >> 40) as i64 % 16 - 6) | fraction
            }
        }
    }

    fn operand(self, input: usize, operand: usize, rng: &mut impl Rng) -> Vec<u8> {
        let bits = match operand {
            0 if input < EDGES * EDGES => self.edge(input % EDGES),
            1 if input < EDGES * EDGES => self.edge(input / EDGES),
            _ => self.random(rng),
        };
        let mut bytes = bits.to_le_bytes()[..self.bits as usize / 8].to_vec();
        if self.bits == 16 {
            bytes.extend((self.random(rng) as u16).to_le_bytes());
        }
        bytes
    }
}

pub fn generate() -> Vec<u8> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut bytes = Vec::new();
    for input in 0..INPUTS {
        for kind in [
            Some(WIDE),
            Some(REAL),
            Some(WORD),
            Some(SINGLE),
            None,
            Some(HALF),
            Some(BFLOAT),
        ] {
            for operand in 0..3 {
                match kind {
                    Some(kind) => bytes.extend(kind.operand(input, operand, &mut rng)),
                    None => bytes
                        .extend((rng.next_u64() as i32 as f32 / (1 << 28) as f32).to_le_bytes()),
                }
            }
        }
        bytes.extend([0; 4]);
    }
    bytes
}
