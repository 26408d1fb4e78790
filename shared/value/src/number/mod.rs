//! Numbers: binary floats of up to 512 bits that round, compare and print as the peers' do.
//!
//! Each number remembers its precision, since a quotient has that of its operands and printing stops at it:
//! 512 bits for what is parsed, 64 for a count, 53 for what came from an `f64`.

mod decimal;
mod float;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dashu_int::IBig;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use decimal::Notation;
use float::Float;

const PARSED_BITS: u16 = 512;
const INTEGER_BITS: u16 = 64;
const DOUBLE_BITS: u16 = 53;

#[derive(Clone)]
pub struct Number(Repr);

#[derive(Clone, PartialEq)]
enum Repr {
    Int {
        value: i64,
        bits: u16,
    },
    /// Never a value that `Int` can hold. Negative zero is not one.
    Float(Arc<Float>),
    Infinite {
        negative: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("a number is required")]
    Syntax,
    #[error("number is outside the supported range, which is 1e-9000 to 1e9000")]
    OutOfRange,
    #[error("can't compute sum of opposing infinities")]
    OpposingInfinities,
    #[error("can't multiply zero by infinity")]
    ZeroTimesInfinity,
    #[error("can't divide zero by zero or infinity by infinity")]
    UndefinedQuotient,
}

type Computed = Result<Number, NumberError>;

impl Number {
    pub const ZERO: Number = Number(Repr::Int { value: 0, bits: DOUBLE_BITS });
    pub const INFINITY: Number = Number(Repr::Infinite { negative: false });
    pub const NEG_INFINITY: Number = Number(Repr::Infinite { negative: true });

    /// Reads decimal text at full precision, as literals and strings are read.
    pub fn parse(text: &str) -> Computed {
        match (text.parse::<i64>(), text) {
            (Ok(value), _) if value != 0 || !text.starts_with('-') => {
                Ok(Number(Repr::Int { value, bits: PARSED_BITS }))
            }
            (_, "Inf" | "inf" | "+Inf" | "+inf") => Ok(Number::INFINITY),
            (_, "-Inf" | "-inf") => Ok(Number::NEG_INFINITY),
            _ => Number::checked(decimal::parse(text)?),
        }
    }

    /// `None` for NaN.
    pub fn from_f64(value: f64) -> Option<Number> {
        match value {
            _ if value.is_nan() => None,
            _ if value.is_infinite() => Some(Number(Repr::Infinite { negative: value < 0.0 })),
            _ => Some(Number::finite(Float::from_f64(value))),
        }
    }

    /// The integer, exactly if it has at most 512 significant bits.
    pub fn from_integer(value: IBig) -> Computed {
        let exact = Float::rounded(value, 0, PARSED_BITS);
        let bits = exact.magnitude().clamp(INTEGER_BITS.into(), PARSED_BITS.into()) as u16;
        Number::checked(exact.with_bits(bits))
    }

    /// `None` unless this is a whole number in range.
    pub fn to_i64(&self) -> Option<i64> {
        match &self.0 {
            Repr::Int { value, .. } => Some(*value),
            _ => self.is_zero().then_some(0),
        }
    }

    pub fn to_usize(&self) -> Option<usize> {
        self.to_i64()?.try_into().ok()
    }

    /// The nearest `f64`.
    pub fn to_f64(&self) -> f64 {
        match &self.0 {
            Repr::Int { value, .. } => *value as f64,
            Repr::Float(float) => float.to_f64(),
            Repr::Infinite { negative: true } => f64::NEG_INFINITY,
            Repr::Infinite { negative: false } => f64::INFINITY,
        }
    }

    /// The `f64` that is exactly this number, if there is one.
    pub fn to_exact_f64(&self) -> Option<f64> {
        let nearest = self.to_f64();
        (Number::from_f64(nearest)?.cmp_binary(self).is_eq()).then_some(nearest)
    }

    /// `None` unless this is a whole number.
    pub fn to_integer(&self) -> Option<IBig> {
        self.float().filter(Float::is_integer).map(|float| float.truncated())
    }

    pub fn is_integer(&self) -> bool {
        match &self.0 {
            Repr::Int { .. } => true,
            Repr::Float(float) => float.is_integer(),
            Repr::Infinite { .. } => false,
        }
    }

    pub fn is_infinite(&self) -> bool {
        matches!(self.0, Repr::Infinite { .. })
    }

    pub fn is_zero(&self) -> bool {
        match &self.0 {
            Repr::Int { value, .. } => *value == 0,
            Repr::Float(float) => float.is_zero(),
            Repr::Infinite { .. } => false,
        }
    }

    /// Whether this is below zero; negative zero is not.
    pub fn is_negative(&self) -> bool {
        self.has_minus_sign() && !self.is_zero()
    }

    pub fn checked_add(&self, other: &Number) -> Computed {
        if let Some(sum) = self.small_result(other, i64::checked_add) {
            return Ok(sum);
        }
        match (self.float(), other.float()) {
            (Some(a), Some(b)) => Number::checked(a.add(&b, a.bits.max(b.bits))),
            (None, None) if self != other => Err(NumberError::OpposingInfinities),
            (None, _) => Ok(self.clone()),
            (_, None) => Ok(other.clone()),
        }
    }

    pub fn checked_sub(&self, other: &Number) -> Computed {
        self.small_result(other, i64::checked_sub).map_or_else(|| self.checked_add(&-other), Ok)
    }

    pub fn checked_mul(&self, other: &Number) -> Computed {
        // Zero times a negative number is negative zero.
        let multiply = |a: i64, b: i64| a.checked_mul(b).filter(|product| *product != 0 || (a >= 0 && b >= 0));
        if let Some(product) = self.small_result(other, multiply) {
            return Ok(product);
        }
        match (self.float(), other.float()) {
            (Some(a), Some(b)) => {
                let product = a.mul(&b, PARSED_BITS);
                let bits = product.significant_bits().max(a.bits).max(b.bits);
                Number::checked(product.with_bits(bits))
            }
            _ if self.is_zero() || other.is_zero() => Err(NumberError::ZeroTimesInfinity),
            _ => Ok(Number(Repr::Infinite { negative: self.has_minus_sign() != other.has_minus_sign() })),
        }
    }

    /// Dividing anything but zero by zero gives an infinity.
    pub fn checked_div(&self, other: &Number) -> Computed {
        let divide = |a: i64, b: i64| (a != 0 && a.checked_rem(b)? == 0).then(|| a / b);
        if let Some(quotient) = self.small_result(other, divide) {
            return Ok(quotient);
        }
        let negative = self.has_minus_sign() != other.has_minus_sign();
        match (self.float(), other.float()) {
            (None, None) => Err(NumberError::UndefinedQuotient),
            _ if self.is_zero() && other.is_zero() => Err(NumberError::UndefinedQuotient),
            (Some(a), Some(b)) if !b.is_zero() => Number::checked(a.div(&b, a.bits.max(b.bits))),
            (Some(a), None) => Ok(Number::finite(Float::zero(a.bits).with_minus_sign(negative))),
            _ => Ok(Number(Repr::Infinite { negative })),
        }
    }

    /// The remainder has the sign of `self`. As in the peers, `x % 0` is `x` and an infinite operand multiplies.
    pub fn checked_rem(&self, other: &Number) -> Computed {
        if let (Repr::Int { value, bits }, Repr::Int { value: divisor @ 1.., .. }) = (&self.0, &other.0) {
            return Ok(Number(Repr::Int { value: value % divisor, bits: *bits }));
        }
        let (Some(a), Some(b)) = (self.float(), other.float()) else { return self.checked_mul(other) };
        if b.is_zero() {
            return Ok(self.clone());
        }
        let times = Float::rounded(a.div(&b, a.bits.max(b.bits)).truncated(), 0, a.bits);
        Number::checked(a.add(&b.mul(&times, a.bits).negated(), a.bits))
    }

    pub fn abs(&self) -> Number {
        if self.has_minus_sign() { -self } else { self.clone() }
    }

    pub fn floor(&self) -> Number {
        self.to_whole(if self.is_negative() { -1 } else { 0 })
    }

    pub fn ceil(&self) -> Number {
        self.to_whole(if self.is_negative() { 0 } else { 1 })
    }

    /// The number as Go's `%e`, `%f` or `%g` prints it; with no `precision`, in the fewest digits that identify it.
    pub fn to_text(&self, notation: Notation, precision: Option<usize>) -> String {
        match self.float() {
            Some(float) => decimal::print(&float, notation, precision),
            None => if self.has_minus_sign() { "-Inf" } else { "+Inf" }.to_owned(),
        }
    }

    /// Equal in value and in precision.
    pub(crate) fn is_identical(&self, other: &Number) -> bool {
        self.0 == other.0
    }

    /// Cuts off the fraction and, if there was one, adds `step`.
    fn to_whole(&self, step: i8) -> Number {
        match &self.0 {
            Repr::Float(float) => {
                let whole = float.truncated() + if float.is_integer() { 0 } else { step };
                Number::finite(Float::rounded(whole, 0, float.bits))
            }
            _ => self.clone(),
        }
    }

    /// The result of `operate`, if both operands and it are small integers that need no rounding.
    fn small_result(&self, other: &Number, operate: impl Fn(i64, i64) -> Option<i64>) -> Option<Number> {
        let (Repr::Int { value: a, bits: a_bits }, Repr::Int { value: b, bits: b_bits }) = (&self.0, &other.0) else {
            return None;
        };
        let bits = *a_bits.max(b_bits);
        operate(*a, *b).filter(|value| fits(*value, bits)).map(|value| Number(Repr::Int { value, bits }))
    }

    fn has_minus_sign(&self) -> bool {
        match &self.0 {
            Repr::Int { value, .. } => *value < 0,
            Repr::Float(float) => float.negative,
            Repr::Infinite { negative } => *negative,
        }
    }

    /// `None` for an infinity.
    fn float(&self) -> Option<Float> {
        match &self.0 {
            Repr::Int { value, bits } => Some(Float::rounded((*value).into(), 0, *bits)),
            Repr::Float(float) => Some(Float::clone(float)),
            Repr::Infinite { .. } => None,
        }
    }

    fn checked(float: Float) -> Computed {
        if float.is_in_range() { Ok(Number::finite(float)) } else { Err(NumberError::OutOfRange) }
    }

    fn finite(float: Float) -> Number {
        match float.to_i64() {
            Some(value) => Number(Repr::Int { value, bits: float.bits }),
            None => Number(Repr::Float(Arc::new(float))),
        }
    }

    fn cmp_binary(&self, other: &Number) -> Ordering {
        let side = |number: &Number| i8::from(number.is_infinite()) * if number.has_minus_sign() { -1 } else { 1 };
        match (self.float(), other.float()) {
            (Some(a), Some(b)) => a.compare(&b),
            _ => side(self).cmp(&side(other)),
        }
    }

    /// A fraction of low precision stands for the decimal that it prints as, so a provider's 0.1 equals a written one.
    fn at_full_precision(&self) -> Number {
        match &self.0 {
            Repr::Float(float) if float.bits < PARSED_BITS && !float.is_integer() => {
                Number::parse(&self.to_text(Notation::Exponent, None)).unwrap_or_else(|_| self.clone())
            }
            _ => self.clone(),
        }
    }
}

fn fits(value: i64, bits: u16) -> bool {
    bits >= INTEGER_BITS || value.unsigned_abs() >> bits == 0
}

impl std::ops::Neg for &Number {
    type Output = Number;

    fn neg(self) -> Number {
        match self.float() {
            Some(float) => Number::finite(float.negated()),
            _ => Number(Repr::Infinite { negative: !self.has_minus_sign() }),
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Number) -> Ordering {
        match (&self.0, &other.0) {
            (Repr::Int { value: a, .. }, Repr::Int { value: b, .. }) => a.cmp(b),
            (Repr::Float(a), Repr::Float(b)) if a.bits != b.bits => {
                self.at_full_precision().cmp_binary(&other.at_full_precision())
            }
            _ => self.cmp_binary(other),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_i64().unwrap_or_else(|| self.at_full_precision().to_f64().to_bits() as i64).hash(state);
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Number {
        Number(Repr::Int { value, bits: INTEGER_BITS })
    }
}

impl From<u64> for Number {
    fn from(value: u64) -> Number {
        i64::try_from(value)
            .map_or_else(|_| Number::finite(Float::rounded(value.into(), 0, INTEGER_BITS)), Number::from)
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Number {
        Number::from(value as u64)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Int { value, bits } if fits(*value, *bits) => value.fmt(f),
            _ => f.write_str(&self.to_text(Notation::Fixed, None)),
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Serialize, Deserialize)]
enum Stored {
    ParsedInt(i64),
    Int(i64),
    Float { negative: bool, mantissa: Box<[u8]>, exponent: i32, bits: u16 },
    Infinite { negative: bool },
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match self.0 {
            Repr::Int { value, bits: PARSED_BITS } => Stored::ParsedInt(value),
            Repr::Int { value, bits: INTEGER_BITS } => Stored::Int(value),
            _ => match self.float() {
                Some(Float { negative, mantissa, exponent, bits }) => {
                    Stored::Float { negative, mantissa: mantissa.to_le_bytes(), exponent: exponent as i32, bits }
                }
                None => Stored::Infinite { negative: self.has_minus_sign() },
            },
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Number, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::ParsedInt(value) => Ok(Number(Repr::Int { value, bits: PARSED_BITS })),
            Stored::Int(value) => Ok(value.into()),
            Stored::Infinite { negative } => Ok(Number(Repr::Infinite { negative })),
            Stored::Float { negative, mantissa, exponent, bits } => {
                let mantissa = dashu_int::UBig::from_le_bytes(&mantissa).into();
                let float = Float::rounded(mantissa, exponent.into(), bits.clamp(DOUBLE_BITS, PARSED_BITS));
                Number::checked(float.with_minus_sign(negative)).map_err(serde::de::Error::custom)
            }
        }
    }
}
