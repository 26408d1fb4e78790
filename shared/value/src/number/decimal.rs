//! Between binary floats and decimal text.

use dashu_int::UBig;

use super::float::Float;
use super::{NumberError, PARSED_BITS};

/// Digits after these cannot change a 512-bit result, except by breaking a tie.
const DIGITS_READ: usize = 32_000;
/// No number in range needs a larger exponent, however many digits it has.
const LARGEST_EXPONENT: i64 = 45_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// `1234.5`
    Fixed,
    /// `1.2345e+03`
    Exponent,
    /// `Exponent` for large and small numbers, else `Fixed`. The precision counts significant digits.
    General,
}

pub(super) fn parse(text: &str) -> Result<Float, NumberError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) = unsigned.split_at(unsigned.find(['e', 'E', 'p', 'P']).unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return Err(NumberError::Syntax);
    }
    let written = if suffix.is_empty() { 0 } else { suffix[1..].parse::<i64>().map_err(|_| NumberError::Syntax)? };
    let (tens, twos) = if suffix.starts_with(['p', 'P']) { (0, written) } else { (written, 0) };
    let digits = digits.trim_start_matches('0');
    let kept = &digits[..digits.len().min(DIGITS_READ)];
    let tens = tens.saturating_add((digits.len() - kept.len()) as i64 - fraction.len() as i64);
    let size = if kept.is_empty() { Float::zero(PARSED_BITS) } else { scale(kept, tens, twos)? };
    Ok(size.with_minus_sign(text.starts_with('-')))
}

/// `digits * 10^tens * 2^twos`
fn scale(digits: &str, tens: i64, twos: i64) -> Result<Float, NumberError> {
    if tens.saturating_abs().max(twos.saturating_abs()) > LARGEST_EXPONENT {
        return Err(NumberError::OutOfRange);
    }
    let mantissa: UBig = digits.parse().map_err(|_| NumberError::Syntax)?;
    let fives = UBig::from(5u8).pow(tens.unsigned_abs() as usize);
    Ok(match tens {
        0.. => Float::rounded((mantissa * fives).into(), tens + twos, PARSED_BITS),
        _ => Float::ratio(&mantissa, &fives, tens + twos, PARSED_BITS),
    })
}

pub(super) fn print(float: &Float, notation: Notation, precision: Option<usize>) -> String {
    let mut decimal =
        if precision.is_some() { Decimal::exact(&float.mantissa, float.exponent) } else { shortest(float) };
    let precision = precision.map(|precision| precision as i64);
    if let Some(precision) = precision {
        decimal.round(match notation {
            Notation::Fixed => decimal.point + precision,
            Notation::Exponent => precision + 1,
            Notation::General => precision.max(1),
        });
    }
    let length = decimal.digits.len() as i64;
    let exponent = decimal.exponent();
    let body = match notation {
        Notation::Fixed => decimal.fixed(precision.unwrap_or(length - decimal.point)),
        Notation::Exponent => decimal.scientific(precision.unwrap_or(length - 1)),
        Notation::General if exponent < -4 || exponent >= precision.unwrap_or(6).max(1) => {
            decimal.scientific(length - 1)
        }
        Notation::General => decimal.fixed(length - decimal.point),
    };
    if float.negative { format!("-{body}") } else { body }
}

/// The decimal with the fewest digits within half a unit in the last place of `float`.
fn shortest(float: &Float) -> Decimal {
    let mut decimal = Decimal::exact(&float.mantissa, float.exponent);
    if float.is_zero() {
        return decimal;
    }
    let shift = usize::from(float.bits + 1 - float.significant_bits());
    let halves = &float.mantissa << shift;
    let exponent = float.exponent - shift as i64;
    let low = Decimal::exact(&(&halves - 1u8), exponent);
    let high = Decimal::exact(&(halves + 1u8), exponent);
    // A bound itself reads back as this number only if the tie goes its way, which is to an even mantissa.
    let bounds_count = shift > 1;
    let shared = low.digits.iter().zip(&high.digits).take_while(|(low, high)| low == high).count();
    for length in shared.max(1)..decimal.digits.len() {
        let down = decimal.cut(length);
        let up = decimal.cut(length).incremented(length);
        match (down > low || bounds_count && down == low, up < high || bounds_count && up == high) {
            (true, true) => decimal.round(length as i64),
            (true, false) => decimal = down,
            (false, true) => decimal = up,
            (false, false) => continue,
        }
        break;
    }
    decimal
}

/// `0.digits * 10^point`, with no zeros at either end of the digits. Ordered by size, zero aside.
#[derive(PartialEq, PartialOrd)]
struct Decimal {
    point: i64,
    digits: Vec<u8>,
}

impl Decimal {
    fn exact(mantissa: &UBig, exponent: i64) -> Decimal {
        let distance = exponent.unsigned_abs() as usize;
        let whole = if exponent >= 0 { mantissa << distance } else { mantissa * UBig::from(5u8).pow(distance) };
        let digits = whole.to_string().into_bytes();
        Decimal { point: digits.len() as i64 + exponent.min(0), digits }.cut(usize::MAX)
    }

    fn cut(&self, length: usize) -> Decimal {
        let kept = &self.digits[..length.min(self.digits.len())];
        let end = kept.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1);
        Decimal { point: self.point, digits: kept[..end].to_vec() }
    }

    /// One more in the last of `length` places.
    fn incremented(mut self, length: usize) -> Decimal {
        self.digits.resize(length, b'0');
        while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
        match self.digits.last_mut() {
            Some(last) => *last += 1,
            None => self = Decimal { point: self.point + 1, digits: vec![b'1'] },
        }
        self
    }

    fn round(&mut self, length: i64) {
        let Some(length) = usize::try_from(length).ok().filter(|length| *length < self.digits.len()) else { return };
        let is_tie = self.digits[length..] == *b"5";
        let up = if is_tie { length > 0 && self.digits[length - 1] % 2 == 1 } else { self.digits[length] >= b'5' };
        *self = if up { self.cut(length).incremented(length) } else { self.cut(length) };
    }

    fn exponent(&self) -> i64 {
        if self.digits.is_empty() { 0 } else { self.point - 1 }
    }

    fn places(&self, range: std::ops::Range<i64>) -> String {
        let digit = |place: i64| usize::try_from(place).ok().and_then(|place| self.digits.get(place)).unwrap_or(&b'0');
        range.map(|place| char::from(*digit(place))).collect()
    }

    fn fixed(&self, decimals: i64) -> String {
        let whole = self.places(if self.point > 0 { 0..self.point } else { -1..0 });
        if decimals > 0 { format!("{whole}.{}", self.places(self.point..self.point + decimals)) } else { whole }
    }

    fn scientific(&self, decimals: i64) -> String {
        let point = if decimals > 0 { "." } else { "" };
        format!("{}{point}{}e{:+03}", self.places(0..1), self.places(1..1 + decimals), self.exponent())
    }
}
