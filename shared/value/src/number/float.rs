//! Finite binary floats with a signed zero and a precision of their own, rounded to nearest, ties to even.

use std::cmp::Ordering;

use dashu_int::ops::{BitTest, DivRem, UnsignedAbs};
use dashu_int::{IBig, UBig};

use super::DOUBLE_BITS;

/// A little over 1e9000. It bounds the cost of printing, which spells out every digit.
const LARGEST_MAGNITUDE: i64 = 29_900;

/// `mantissa * 2^exponent`. The mantissa is odd, or else both are zero.
#[derive(Clone, PartialEq)]
pub(super) struct Float {
    pub negative: bool,
    pub mantissa: UBig,
    pub exponent: i64,
    pub bits: u16,
}

impl Float {
    pub fn zero(bits: u16) -> Float {
        Float { negative: false, mantissa: UBig::ZERO, exponent: 0, bits }
    }

    pub fn rounded(value: IBig, exponent: i64, bits: u16) -> Float {
        let negative = value < IBig::ZERO;
        let mut mantissa = value.unsigned_abs();
        let Some(zeros) = mantissa.trailing_zeros() else { return Float::zero(bits) };
        let excess = mantissa.bit_len().saturating_sub(bits.into());
        if excess > 0 {
            let round_up = mantissa.bit(excess - 1) && (zeros < excess - 1 || mantissa.bit(excess));
            mantissa = (mantissa >> excess) + u8::from(round_up);
        }
        let zeros = mantissa.trailing_zeros().unwrap_or(0);
        Float { negative, mantissa: mantissa >> zeros, exponent: exponent + (excess + zeros) as i64, bits }
    }

    /// `numerator / denominator * 2^exponent`; the denominator is not zero.
    pub fn ratio(numerator: &UBig, denominator: &UBig, exponent: i64, bits: u16) -> Float {
        let shift = (usize::from(bits) + 2 + denominator.bit_len()).saturating_sub(numerator.bit_len());
        let (quotient, remainder) = (numerator << shift).div_rem(denominator);
        // One more bit records that something was left over, so that no tie is seen where there is none.
        let sticky = (quotient << 1) + u8::from(!remainder.is_zero());
        Float::rounded(sticky.into(), exponent - shift as i64 - 1, bits)
    }

    pub fn from_f64(value: f64) -> Float {
        let biased = (value.to_bits() >> 52) as i64 & 0x7ff;
        let fraction = value.to_bits() & ((1 << 52) - 1);
        let mantissa = if biased == 0 { fraction } else { fraction | 1 << 52 };
        Float::rounded(mantissa.into(), biased.max(1) - 1075, DOUBLE_BITS).with_minus_sign(value.is_sign_negative())
    }

    pub fn to_f64(&self) -> f64 {
        let short = Float::rounded(self.mantissa.clone().into(), self.exponent, DOUBLE_BITS);
        // In two steps, since the whole power of two may be out of range when the product is not.
        let exponent = short.exponent.clamp(-2000, 2000) as i32;
        let size = short.mantissa.to_f64().value() * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
        if self.negative { -size } else { size }
    }

    pub fn to_i64(&self) -> Option<i64> {
        let fits = self.is_integer() && self.magnitude() <= 64 && !(self.negative && self.is_zero());
        fits.then(|| self.truncated().try_into().ok()).flatten()
    }

    pub fn add(&self, other: &Float, bits: u16) -> Float {
        if self.is_zero() && other.is_zero() {
            return Float::zero(bits).with_minus_sign(self.negative && other.negative);
        }
        let exponent = self.exponent.min(other.exponent);
        Float::rounded(self.scaled_to(exponent) + other.scaled_to(exponent), exponent, bits)
    }

    pub fn mul(&self, other: &Float, bits: u16) -> Float {
        Float::rounded((&self.mantissa * &other.mantissa).into(), self.exponent + other.exponent, bits)
            .with_minus_sign(self.negative != other.negative)
    }

    /// `other` is not zero.
    pub fn div(&self, other: &Float, bits: u16) -> Float {
        Float::ratio(&self.mantissa, &other.mantissa, self.exponent - other.exponent, bits)
            .with_minus_sign(self.negative != other.negative)
    }

    pub fn compare(&self, other: &Float) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        self.scaled_to(exponent).cmp(&other.scaled_to(exponent))
    }

    /// The whole part.
    pub fn truncated(&self) -> IBig {
        self.scaled_to(0)
    }

    pub fn negated(self) -> Float {
        Float { negative: !self.negative, ..self }
    }

    pub fn with_minus_sign(self, negative: bool) -> Float {
        Float { negative, ..self }
    }

    /// `bits` is at least [`Float::significant_bits`].
    pub fn with_bits(self, bits: u16) -> Float {
        Float { bits, ..self }
    }

    pub fn significant_bits(&self) -> u16 {
        self.mantissa.bit_len() as u16
    }

    /// How many binary digits stand before the point.
    pub fn magnitude(&self) -> i64 {
        self.exponent + self.mantissa.bit_len() as i64
    }

    pub fn is_in_range(&self) -> bool {
        self.magnitude().abs() <= LARGEST_MAGNITUDE
    }

    pub fn is_integer(&self) -> bool {
        self.exponent >= 0
    }

    pub fn is_zero(&self) -> bool {
        self.mantissa.is_zero()
    }

    /// How many whole times `2^exponent` goes into this number.
    fn scaled_to(&self, exponent: i64) -> IBig {
        let distance = self.exponent.abs_diff(exponent) as usize;
        let size =
            IBig::from(if self.exponent >= exponent { &self.mantissa << distance } else { &self.mantissa >> distance });
        if self.negative { -size } else { size }
    }
}
