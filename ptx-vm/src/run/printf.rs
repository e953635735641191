//! C's `printf` formats, with the arguments read from device memory.

use std::iter::Peekable;
use std::str::Chars;

use super::Outcome;
use super::access::{Spaces, decode};
use crate::types::Type;

/// Bounds a format, a string argument, a width and a precision.
const LONGEST_TEXT: usize = 16 << 10;
/// CUDA's limit. Further conversions are printed as they are written.
const MOST_ARGUMENTS: u32 = 32;

/// Reads a string that ends with a zero byte or after `limit` bytes.
pub(super) fn read_string(
    spaces: &mut Spaces<'_, '_>,
    lane: usize,
    address: u64,
    limit: usize,
) -> Outcome<String> {
    let limit = limit.min(LONGEST_TEXT);
    let mut text = Vec::new();
    while text.len() < limit {
        let before = text.len();
        let bytes = spaces.bytes_from(address.wrapping_add(before as u64), lane)?;
        text.extend(
            bytes
                .iter()
                .take(limit - before)
                .take_while(|&&byte| byte != 0),
        );
        if text.len() - before < bytes.len() {
            break;
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Returns the text and the number of arguments that it used.
pub(super) fn format(
    spaces: &mut Spaces<'_, '_>,
    lane: usize,
    format: u64,
    arguments: u64,
) -> Outcome<(String, u32)> {
    if format == 0 {
        return Ok((String::new(), u32::MAX));
    }
    let format = read_string(spaces, lane, format, usize::MAX)?;
    let mut arguments = Arguments {
        spaces,
        lane,
        address: arguments,
        taken: 0,
    };
    let mut text = String::new();
    let mut chars = format.chars().peekable();
    while let Some(char) = chars.next() {
        if char != '%' || chars.next_if_eq(&'%').is_some() || arguments.taken >= MOST_ARGUMENTS {
            text.push(char);
            continue;
        }
        let mut ahead = chars.clone();
        match Conversion::parse(&mut ahead, &mut arguments)?.render(&mut arguments)? {
            Some(rendered) => {
                text.push_str(&rendered);
                chars = ahead;
            }
            None => text.push('%'),
        }
    }
    Ok((text, arguments.taken))
}

struct Arguments<'a, 'b, 'c> {
    spaces: &'a mut Spaces<'b, 'c>,
    lane: usize,
    address: u64,
    taken: u32,
}

impl Arguments<'_, '_, '_> {
    fn next(&mut self, ty: Type) -> Outcome<u64> {
        let size = ty.bytes() as u64;
        let at = self.address.wrapping_add(size - 1) & !(size - 1);
        self.address = at.wrapping_add(size);
        self.taken += 1;
        Ok(decode(self.spaces.bytes_from(at, self.lane)?, ty))
    }

    /// A width or precision: digits, or a `*` for the next argument.
    fn amount(&mut self, chars: &mut Peekable<Chars<'_>>) -> Outcome<i64> {
        let limit = LONGEST_TEXT as i64;
        if chars.next_if_eq(&'*').is_some() {
            return Ok((self.next(Type::S32)? as i64).clamp(-limit, limit));
        }
        let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
        Ok(digits.fold(0, |amount, digit| {
            (amount * 10 + i64::from(digit)).min(limit)
        }))
    }
}

struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    length: String,
    kind: char,
}

impl Conversion {
    fn parse(
        chars: &mut Peekable<Chars<'_>>,
        arguments: &mut Arguments<'_, '_, '_>,
    ) -> Outcome<Self> {
        let run_of = |chars: &mut Peekable<Chars<'_>>, set: &str| -> String {
            std::iter::from_fn(|| chars.next_if(|&char| set.contains(char))).collect()
        };
        let mut flags = run_of(chars, "-+ #0");
        let width = arguments.amount(chars)?;
        flags.extend((width < 0).then_some('-'));
        let precision = match chars.next_if_eq(&'.') {
            Some(_) => usize::try_from(arguments.amount(chars)?).ok(),
            None => None,
        };
        let length = run_of(chars, "hlzjt");
        Ok(Self {
            flags,
            width: width.unsigned_abs() as usize,
            precision,
            length,
            kind: chars.next().unwrap_or('\0'),
        })
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    /// Returns `None` for a conversion that C does not have.
    fn render(&self, arguments: &mut Arguments<'_, '_, '_>) -> Outcome<Option<String>> {
        let text = |text: String| self.pad("", &text, false);
        Ok(Some(match self.kind {
            'd' | 'i' | 'u' | 'o' | 'x' | 'X' => self.integer(arguments)?,
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A' => {
                self.float(f64::from_bits(arguments.next(Type::F64)?))
            }
            'c' => text(char::from(arguments.next(Type::U32)? as u8).into()),
            'p' => text(match arguments.next(Type::U64)? {
                0 => "(nil)".into(),
                address => format!("{address:#x}"),
            }),
            's' => text(match arguments.next(Type::U64)? {
                0 => "(null)".into(),
                address => read_string(
                    arguments.spaces,
                    arguments.lane,
                    address,
                    self.precision.unwrap_or(usize::MAX),
                )?,
            }),
            _ => return Ok(None),
        }))
    }

    fn pad(&self, prefix: &str, body: &str, may_use_zeros: bool) -> String {
        let missing = self.width.saturating_sub(prefix.len() + body.len());
        let padded = if self.has('-') {
            [prefix, body, &" ".repeat(missing)].concat()
        } else if self.has('0') && may_use_zeros {
            [prefix, &"0".repeat(missing), body].concat()
        } else {
            [&" ".repeat(missing), prefix, body].concat()
        };
        if self.kind.is_ascii_uppercase() {
            padded.to_ascii_uppercase()
        } else {
            padded
        }
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let unsigned = if self.has('+') {
            "+"
        } else if self.has(' ') {
            " "
        } else {
            ""
        };
        if is_negative { "-" } else { unsigned }
    }

    fn integer(&self, arguments: &mut Arguments<'_, '_, '_>) -> Outcome<String> {
        let is_signed = matches!(self.kind, 'd' | 'i');
        let (passed, signed, unsigned) = match self.length.as_str() {
            "" => (Type::U32, Type::S32, Type::U32),
            "h" => (Type::U32, Type::S16, Type::U16),
            "hh" => (Type::U32, Type::S8, Type::U8),
            _ => (Type::U64, Type::S64, Type::U64),
        };
        let value = if is_signed { signed } else { unsigned }.integer(arguments.next(passed)?);
        let (magnitude, least) = (value.unsigned_abs(), self.precision.unwrap_or(1));
        let is_marked = self.has('#') && value != 0;
        let (prefix, digits) = match self.kind {
            'o' => (
                "",
                format!("{}{magnitude:o}", if is_marked { "0" } else { "" }),
            ),
            'x' | 'X' => (if is_marked { "0x" } else { "" }, format!("{magnitude:x}")),
            _ => (
                if is_signed { self.sign(value < 0) } else { "" },
                magnitude.to_string(),
            ),
        };
        let digits = if value == 0 { "" } else { &digits };
        Ok(self.pad(
            prefix,
            &format!("{digits:0>least$}"),
            self.precision.is_none(),
        ))
    }

    fn float(&self, value: f64) -> String {
        let (sign, value) = (self.sign(value.is_sign_negative()), value.abs());
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let precision = self.precision.unwrap_or(6);
        let exponent_text = |exponent: i32| format!("e{exponent:+03}");
        let (prefix, mut digits, suffix) = match self.kind.to_ascii_lowercase() {
            'f' => ("", format!("{value:.precision$}"), String::new()),
            'e' => {
                let (digits, exponent) = scientific(value, precision);
                ("", digits, exponent_text(exponent))
            }
            'g' => {
                let places = precision.max(1) - 1;
                match scientific(value, places) {
                    (_, exponent) if (-4..=places as i32).contains(&exponent) => (
                        "",
                        format!("{value:.*}", (places as i32 - exponent) as usize),
                        String::new(),
                    ),
                    (digits, exponent) => ("", digits, exponent_text(exponent)),
                }
            }
            _ => {
                let (digits, exponent) = hexadecimal(value, self.precision);
                ("0x", digits, format!("p{exponent:+}"))
            }
        };
        let drops_zeros = matches!(
            (self.kind, self.precision),
            ('g' | 'G', _) | ('a' | 'A', None)
        );
        match (self.has('#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if drops_zeros => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len())
            }
            _ => {}
        }
        self.pad(&[sign, prefix].concat(), &(digits + &suffix), true)
    }
}

/// The digits, with one before the point, and the power of ten.
fn scientific(value: f64, places: usize) -> (String, i32) {
    let text = format!("{value:.places$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.into(), exponent.parse().unwrap_or(0))
}

/// The hexadecimal digits, with one before the point, and the power of two.
fn hexadecimal(value: f64, places: Option<usize>) -> (String, i32) {
    let (field, fraction) = (
        (value.to_bits() >> 52) as i32,
        value.to_bits() & ((1 << 52) - 1),
    );
    let exponent = if value == 0.0 { 0 } else { field.max(1) - 1023 };
    let places = places.unwrap_or(13);
    let kept = places.min(13);
    let significand = (u64::from(field != 0) << 52 | fraction) as f64;
    let rounded = (significand / 16f64.powi(13 - kept as i32)).round_ties_even() as u64;
    let mut digits = format!(
        "{rounded:0width$x}{}",
        "0".repeat(places - kept),
        width = kept + 1
    );
    if places > 0 {
        digits.insert(1, '.');
    }
    (digits, exponent)
}
