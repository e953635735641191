//! A warp's registers, laid out so that one instruction is one loop over 32 lanes.
//!
//! A register is a row of 32 words. A 64-bit register is a row of low halves followed by a row
//! of high halves. A narrower one uses the low bits of a row, and readers ignore the rest.

use crate::code::{Operands, ScalarFn};

pub(crate) const LANES: usize = 32;
pub(crate) type Row = [u32; LANES];
/// One bit for each lane.
pub(crate) type Mask = u32;
pub(crate) const ALL_LANES: Mask = !0;

/// Testing against a table vectorises on every processor; shifting by the lane does not.
const LANE_BITS: Row = {
    let mut bits = [0; LANES];
    let mut lane = 0;
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The lanes of a mask, in order.
pub(crate) fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let lane = first_lane(mask);
            mask &= mask - 1;
            lane
        })
    })
}

pub(crate) fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// The lanes for which a test holds.
#[inline(always)]
pub(crate) fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for (lane, bit) in LANE_BITS.iter().enumerate() {
        mask |= bit & u32::from(test(lane)).wrapping_neg();
    }
    mask
}

/// Where an operand lives: a row of the current call's registers, or of the module's literals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    const LITERAL: u32 = 1 << 31;
    const WIDE: u32 = 1 << 30;
    const PREDICATE: u32 = 1 << 29;
    const NEGATED: u32 = 1 << 28;

    /// Every module's literals start with these two.
    pub const ZERO: Self = Self(Self::LITERAL);
    pub const LANE: Self = Self(Self::LITERAL | 1);
    pub const TRUE: Self = Self(Self::LITERAL | Self::PREDICATE | Self::NEGATED);
    /// Holds the index of the call site that the current function returns to.
    pub const CALL_SITE: Self = Self(0);
    /// Holds the flag of extended-precision arithmetic.
    pub const CARRY: Self = Self(1);
    /// The first row after those with a fixed use.
    pub const FIRST_FREE_ROW: u32 = 2;

    pub fn register(row: u32, bits: u32) -> Self {
        match bits {
            1 => Self(row | Self::PREDICATE),
            64 => Self(row | Self::WIDE),
            _ => Self(row),
        }
    }

    pub fn literal(row: u32, bits: u32) -> Self {
        Self(Self::register(row, bits).0 | Self::LITERAL)
    }

    /// A predicate that is inverted when read or written.
    pub fn negated(self) -> Self {
        Self(self.0 ^ Self::NEGATED)
    }

    pub fn low(self) -> Self {
        Self(self.0 & !Self::WIDE)
    }

    /// The high half, which is zero for a narrow slot.
    pub fn high(self) -> Self {
        if self.is_wide() {
            Self(self.low().0 + 1)
        } else {
            Self::ZERO
        }
    }

    pub fn is_wide(self) -> bool {
        self.0 & Self::WIDE != 0
    }

    fn is_predicate(self) -> bool {
        self.0 & Self::PREDICATE != 0
    }

    fn is_literal(self) -> bool {
        self.0 & Self::LITERAL != 0
    }

    fn negation(self) -> Mask {
        u32::from(self.0 & Self::NEGATED != 0).wrapping_neg()
    }

    fn row(self) -> usize {
        (self.0 & (Self::NEGATED - 1)) as usize
    }
}

/// A type in which a vector instruction sees its lanes.
pub(crate) trait Value: Copy {
    const WIDE: bool;
    fn join(low: u32, high: u32) -> Self;
    fn split(self) -> (u32, u32);
}

macro_rules! values {
    ($($ty:ty: $wide:literal, $join:expr, $bits:expr;)*) => {$(
        impl Value for $ty {
            const WIDE: bool = $wide;

            #[inline(always)]
            fn join(low: u32, high: u32) -> Self {
                $join(u64::from(high) << 32 | u64::from(low))
            }

            #[inline(always)]
            fn split(self) -> (u32, u32) {
                let bits: u64 = $bits(self);
                (bits as u32, (bits >> 32) as u32)
            }
        }
    )*};
}

values! {
    u16: false, |bits| bits as u16, u64::from;
    i16: false, |bits| bits as i16, |value| value as u64;
    u32: false, |bits| bits as u32, u64::from;
    i32: false, |bits| bits as i32, |value| value as u64;
    u64: true, |bits| bits, |value| value;
    i64: true, |bits| bits as i64, |value| value as u64;
    f32: false, |bits| f32::from_bits(bits as u32), |value: f32| value.to_bits().into();
    f64: true, f64::from_bits, f64::to_bits;
}

/// A 64-bit integer as its low and high half, which is cheaper than joining them.
pub(crate) type Halves = (u32, u32);

impl Value for Halves {
    const WIDE: bool = true;

    #[inline(always)]
    fn join(low: u32, high: u32) -> Self {
        (low, high)
    }

    #[inline(always)]
    fn split(self) -> (u32, u32) {
        self
    }
}

/// The lanes of one operand.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    low: &'a Row,
    high: &'a Row,
}

impl Source<'_> {
    #[inline(always)]
    pub fn at<T: Value>(self, lane: usize) -> T {
        T::join(self.low[lane], if T::WIDE { self.high[lane] } else { 0 })
    }
}

/// The registers of one call.
pub(crate) struct Registers<'a> {
    pub rows: &'a mut [Row],
    /// Indexed like `rows`. Kept apart, since lanes in different calls share rows.
    pub predicates: &'a mut [Mask],
    pub literals: &'a [Row],
}

impl Registers<'_> {
    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        let rows = if slot.is_literal() {
            self.literals
        } else {
            &*self.rows
        };
        &rows[slot.row()]
    }

    #[inline(always)]
    pub fn source<T: Value>(&self, slot: Slot) -> Source<'_> {
        let low = self.row(slot);
        Source {
            low,
            high: if T::WIDE { self.row(slot.high()) } else { low },
        }
    }

    #[inline(always)]
    pub fn predicate(&self, slot: Slot) -> Mask {
        let stored = if slot.is_literal() {
            0
        } else {
            self.predicates[slot.row()]
        };
        stored ^ slot.negation()
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, slot: Slot, value: Mask, mask: Mask) {
        let stored = &mut self.predicates[slot.row()];
        *stored = (*stored & !mask) | ((value ^ slot.negation()) & mask);
    }

    #[inline(always)]
    pub fn set_row(&mut self, slot: Slot, values: &Row, mask: Mask) {
        let row = &mut self.rows[slot.row()];
        if mask == ALL_LANES {
            *row = *values;
        } else {
            blend(row, values, mask);
        }
    }

    /// The low and high halves of a value for every lane.
    #[inline(always)]
    pub fn compute<T: Value>(value: impl Fn(usize) -> T) -> [Row; 2] {
        let (mut low, mut high) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            (low[lane], high[lane]) = value(lane).split();
        }
        [low, high]
    }

    #[inline(always)]
    pub fn set_rows(&mut self, slot: Slot, [low, high]: &[Row; 2], mask: Mask) {
        self.set_row(slot, low, mask);
        if slot.is_wide() {
            self.set_row(slot.high(), high, mask);
        }
    }

    /// Gives the lanes of `mask` one value.
    pub fn broadcast(&mut self, slot: Slot, value: u64, mask: Mask) {
        if slot.is_predicate() {
            return self.set_predicate(slot, if value == 0 { 0 } else { ALL_LANES }, mask);
        }
        self.set_row(slot, &[value as u32; LANES], mask);
        if slot.is_wide() {
            self.set_row(slot.high(), &[(value >> 32) as u32; LANES], mask);
        }
    }

    /// One lane of a slot of any kind.
    #[inline]
    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_predicate() {
            u64::from(self.predicate(slot) >> lane & 1)
        } else {
            self.source::<u64>(slot).at(lane)
        }
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        if slot.is_predicate() {
            return self.set_predicate(slot, u32::from(value != 0) << lane, 1 << lane);
        }
        self.rows[slot.row()][lane] = value as u32;
        if slot.is_wide() {
            self.rows[slot.row() + 1][lane] = (value >> 32) as u32;
        }
    }

    /// Applies a function of up to three sources to all lanes, and keeps those of `mask`.
    #[inline(always)]
    pub fn map<A: Value, B: Value, C: Value, D: Value>(
        &mut self,
        operands: &Operands,
        mask: Mask,
        function: impl Fn(A, B, C) -> D,
    ) {
        let [to, a, b, c, _] = operands.slots;
        let (a, b, c) = (
            self.source::<A>(a),
            self.source::<B>(b),
            self.source::<C>(c),
        );
        let [low, high] = Self::compute(|lane| function(a.at(lane), b.at(lane), c.at(lane)));
        self.set_row(to, &low, mask);
        if D::WIDE {
            self.set_row(to.high(), &high, mask);
        }
    }

    /// Sets a predicate from a test of two sources.
    #[inline(always)]
    pub fn test<T: Value>(&mut self, operands: &Operands, mask: Mask, test: impl Fn(T, T) -> bool) {
        let [to, a, b, ..] = operands.slots;
        let (a, b) = (self.source::<T>(a), self.source::<T>(b));
        let passed = lanes_where(|lane| test(a.at(lane), b.at(lane)));
        self.set_predicate(to, passed, mask);
    }

    /// Applies a function of up to four sources, none a predicate, to each lane of `mask`.
    pub fn each_lane(&mut self, operands: &Operands, mask: Mask, function: ScalarFn) {
        let [to, sources @ ..] = operands.slots;
        let sources = sources.map(|slot| self.source::<u64>(slot));
        let mut results = [[0; LANES]; 2];
        for lane in lanes(mask) {
            let value = function(operands.mode, sources.map(|source| source.at(lane)));
            (results[0][lane], results[1][lane]) = value.split();
        }
        if to.is_predicate() {
            self.set_predicate(to, lanes_where(|lane| results[0][lane] != 0), mask);
        } else {
            self.set_rows(to, &results, mask);
        }
    }
}

/// Overwrites the lanes of `mask`.
#[inline(never)]
pub(crate) fn blend(row: &mut Row, values: &Row, mask: Mask) {
    for lane in 0..LANES {
        let keep = u32::from(mask & LANE_BITS[lane] == 0).wrapping_neg();
        row[lane] = (row[lane] & keep) | (values[lane] & !keep);
    }
}
