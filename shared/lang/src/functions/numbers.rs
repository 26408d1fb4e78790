//! Functions of numbers.

use dashu_int::IBig;
use hectare_value::{Number, NumberError, Type, Value, convert};

use super::call::{Call, CallError, Function, FunctionResult, any, number};

/// As in the peers.
const LONGEST_RANGE: usize = 1024;
/// More than any number in range has, even in base 2.
const MOST_DIGITS: usize = 30_000;

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("abs", [number("num")], Type::Number, |call| Ok(call.number(0)?.abs().into())),
        Function::new("ceil", [number("num")], Type::Number, |call| Ok(call.number(0)?.ceil().into())),
        Function::new("floor", [number("num")], Type::Number, |call| Ok(call.number(0)?.floor().into())),
        Function::new("signum", [number("num")], Type::Number, |call| Ok(Value::int(call.int(0)?.signum()))),
        Function::new("log", [number("num"), number("base")], Type::Number, |call| {
            in_doubles(call, |x, base| ln(x) / ln(base))
        }),
        Function::new("pow", [number("num"), number("power")], Type::Number, |call| in_doubles(call, pow)),
        Function::new("max", [], Type::Number, |call| extreme(numbers(call).max())).variadic(number("numbers")),
        Function::new("min", [], Type::Number, |call| extreme(numbers(call).min())).variadic(number("numbers")),
        Function::new("parseint", [any("number"), number("base")], Type::Dynamic, parseint).typed_by(parseint_type),
        Function::new("range", [], Type::list(Type::Number), range).variadic(number("params")),
        Function::new("sum", [any("list").wholly_known()], Type::Dynamic, sum).typed_by(|_| Ok(Type::Number)),
    ]
}

fn numbers<'a>(call: &'a Call<'_>) -> impl Iterator<Item = &'a Number> {
    call.args.iter().filter_map(Value::as_number)
}

fn extreme(found: Option<&Number>) -> FunctionResult {
    found.cloned().map(Value::Number).ok_or_else(|| CallError::new("must pass at least one number"))
}

fn parseint_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[0].type_ref() {
        Type::String => Ok(Type::Number),
        other => Err(CallError::at(0, format!("first argument must be a string, not {}", other.friendly_name()))),
    }
}

fn parseint(call: &Call<'_>) -> FunctionResult {
    let text = call.str(0)?;
    let base = call.int(1)?;
    if !(2..=62).contains(&base) {
        return Err(CallError::at(1, "base must be a whole number between 2 and 62 inclusive"));
    }
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.len() > MOST_DIGITS {
        return Err(NumberError::OutOfRange.into());
    }
    let digit = |c: char| Some(i64::from(c.to_digit(36)?) + if base > 36 && c.is_ascii_uppercase() { 26 } else { 0 });
    let size =
        digits.chars().try_fold(IBig::ZERO, |size, c| Some(size * base + digit(c).filter(|digit| *digit < base)?));
    let size = size.filter(|_| !digits.is_empty()).ok_or_else(|| {
        CallError::at(0, format!("cannot parse {} as a base {} integer", call.quote(text), call.show(base)))
    })?;
    Ok(Number::from_integer(if text.starts_with('-') { -size } else { size })?.into())
}

fn range(call: &Call<'_>) -> FunctionResult {
    let towards = |start: &Number, end: &Number| Number::from(if end < start { -1i64 } else { 1 });
    let (start, end, step) = match numbers(call).collect::<Vec<_>>()[..] {
        [end] => (Number::ZERO, end, towards(&Number::ZERO, end)),
        [start, end] => (start.clone(), end, towards(start, end)),
        [start, end, step] => (start.clone(), end, step.clone()),
        _ => return Err(CallError::new("must have one, two, or three arguments")),
    };
    let onward = if step.is_negative() { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater };
    if start.cmp(end) == onward {
        let (side, sign) = if step.is_negative() { ("less", "negative") } else { ("greater", "positive") };
        return Err(CallError::at(1, format!("end must be {side} than start when step is {sign}")));
    }
    let mut next = start;
    let mut values = Vec::new();
    while end.cmp(&next) == onward {
        if values.len() == LONGEST_RANGE {
            return Err(CallError::new(format!("more than the limit of {LONGEST_RANGE} values were generated")));
        }
        values.push(next.clone().into());
        next = next.checked_add(&step)?;
    }
    Ok(Value::list(Type::Number, values))
}

fn sum(call: &Call<'_>) -> FunctionResult {
    let mut total: Option<Number> = None;
    for element in call.seq(0)? {
        let Ok(Value::Number(term)) = convert(element, &Type::Number) else {
            return Err(CallError::at(0, "argument must be list, set, or tuple of number values"));
        };
        total = Some(total.map_or(Ok(term.clone()), |total| total.checked_add(&term))?);
    }
    total.map(Value::Number).ok_or_else(|| CallError::at(0, "cannot sum an empty list"))
}

fn in_doubles(call: &Call<'_>, compute: fn(f64, f64) -> f64) -> FunctionResult {
    let double = |index| match call.number(index)? {
        number if number.to_f64().is_finite() || number.is_infinite() => Ok(number.to_f64()),
        _ => Err(CallError::at(index, "value is too large for a 64-bit float")),
    };
    let result = Number::from_f64(compute(double(0)?, double(1)?));
    result.map(Value::Number).ok_or_else(|| CallError::new("the result is not a number"))
}

/// The classic series in `s = f / (2 + f)`, as the peers evaluate it. The C library's last digit can differ.
fn ln(x: f64) -> f64 {
    const LN2_HIGH: f64 = 0.693_147_180_369_123_8;
    const LN2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    const ODD: [f64; 4] =
        [0.666_666_666_666_673_5, 0.285_714_287_436_623_9, 0.181_835_721_616_180_5, 0.147_981_986_051_165_86];
    const EVEN: [f64; 3] = [0.399_999_999_994_094_2, 0.222_221_984_321_497_84, 0.153_138_376_992_093_73];
    if !x.is_normal() || x < 0.0 {
        return x.ln();
    }
    let (fraction, exponent) = split_exponent(x);
    let (f, k) = if fraction < std::f64::consts::FRAC_1_SQRT_2 {
        (fraction * 2.0 - 1.0, exponent - 1)
    } else {
        (fraction - 1.0, exponent)
    };
    let s = f / (2.0 + f);
    let k = f64::from(k);
    let s2 = s * s;
    let s4 = (s * s) * (s * s);
    let half_square = 0.5 * f * f;
    let series = |terms: &[f64]| terms.iter().rev().fold(0.0, |sum, term| term + s4 * sum);
    let rest = s2 * series(&ODD) + s4 * series(&EVEN);
    k * LN2_HIGH - ((half_square - (s * (half_square + rest) + k * LN2_LOW)) - f)
}

/// Repeated squaring, which rounds at each step as the peers do: `pow(1.1, 10)` is not the nearest double.
fn pow(x: f64, y: f64) -> f64 {
    if !x.is_normal() || !y.is_finite() || y.abs() > 1e6 {
        return x.powf(y);
    }
    if y.abs() == 0.5 {
        return if y > 0.0 { x.sqrt() } else { 1.0 / x.sqrt() };
    }
    let whole = if y.abs().fract() > 0.5 { y.abs().ceil() } else { y.abs().floor() };
    let mut result = if whole == y.abs() { 1.0 } else { exp((y.abs() - whole) * ln(x)) };
    let mut scale = 0;
    let (mut square, mut square_scale) = split_exponent(x);
    for bit in 0..u32::BITS - (whole as u32).leading_zeros() {
        if (whole as u32) >> bit & 1 == 1 {
            result *= square;
            scale += square_scale;
        }
        let (fraction, exponent) = split_exponent(square * square);
        (square, square_scale) = (fraction, square_scale.saturating_mul(2).saturating_add(exponent));
    }
    let (result, scale) = if y < 0.0 { (1.0 / result, -scale) } else { (result, scale) };
    result * 2f64.powi(scale / 2) * 2f64.powi(scale - scale / 2)
}

/// A Taylor series for a sixteenth of the reduced argument, squared four times, as the peers do on x86-64.
fn exp(x: f64) -> f64 {
    const LN2_HIGH: f64 = 0.693_147_180_559_663;
    const LN2_LOW: f64 = 2.823_529_056_303_157_7e-13;
    const FACTORIALS: [f64; 8] = [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0];
    let k = (x * std::f64::consts::LOG2_E).round_ties_even();
    let small = (-k).mul_add(LN2_LOW, (-k).mul_add(LN2_HIGH, x)) / 16.0;
    let less_one = small * FACTORIALS.iter().fold(0.0, |sum, factorial| small.mul_add(sum, 1.0 / factorial));
    let less_one = (0..3).fold(less_one, |less_one, _| less_one * (less_one + 2.0));
    less_one.mul_add(less_one + 2.0, 1.0) * 2f64.powi(k as i32)
}

/// A normal `x` as a fraction of size 0.5 to 1, and a power of two.
fn split_exponent(x: f64) -> (f64, i32) {
    const EXPONENT: u64 = 0x7ff << 52;
    (f64::from_bits(x.to_bits() & !EXPONENT | 1022 << 52), ((x.to_bits() & EXPONENT) >> 52) as i32 - 1022)
}
