//! Functions of dates and times, which are RFC 3339 strings.

use std::sync::LazyLock;
use std::time::SystemTime;

use hectare_value::{Type, Value};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use regex::Regex;

use super::Phase;
use super::call::{Call, CallError, Function, FunctionResult, string};
use super::format::take_while;

static RFC_3339: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d+))?(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$").ok()
});
/// What the peers' `timecmp` accepts.
static NEARLY_RFC_3339: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?-u)^(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)$").ok()
});

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("formatdate", [string("format"), string("time")], Type::String, formatdate),
        Function::new("timeadd", [string("timestamp"), string("duration")], Type::String, timeadd),
        Function::new("timecmp", [string("timestamp_a"), string("timestamp_b")], Type::Number, timecmp),
        Function::new("timestamp", [], Type::String, |call| in_utc(call.host.now())).impure(),
        Function::new("plantimestamp", [], Type::String, |call| match call.host.phase() {
            Phase::Validate => Ok(call.unknown()),
            Phase::Plan { timestamp } | Phase::Apply { timestamp } => in_utc(timestamp),
        }),
    ]
}

/// A time as the clocks of some zone show it.
pub(super) struct Moment {
    pub local: DateTime,
    pub offset_minutes: i32,
}

impl Moment {
    fn of_argument(call: &Call<'_>, index: usize, shape: &Option<Regex>) -> Result<Moment, CallError> {
        let text = call.str(index)?;
        let moment = shape.as_ref().and_then(|shape| Moment::from_captures(&shape.captures(text)?));
        let example = "such as \"2006-01-02T15:04:05Z\"";
        moment.ok_or_else(|| {
            CallError::at(index, format!("{} is not a valid RFC 3339 timestamp, {example}", call.quote(text)))
        })
    }

    /// From the groups year, month, day, hour, minute, second, fraction and zone; those after the day may be absent.
    pub fn from_captures(captures: &regex::Captures<'_>) -> Option<Moment> {
        let group = |index| captures.get(index).map_or("0", |group| group.as_str());
        let field = |index| group(index).parse::<i8>().ok();
        let nanoseconds = format!("{:0<9.9}", group(7)).parse().ok()?;
        let local =
            DateTime::new(group(1).parse().ok()?, field(2)?, field(3)?, field(4)?, field(5)?, field(6)?, nanoseconds)
                .ok()?;
        let (hours, minutes) = group(8)[1..].split_once(':').unwrap_or(("0", "0"));
        let (hours, minutes): (i32, i32) = (hours.parse().ok()?, minutes.parse().ok()?);
        let offset_minutes = (hours * 60 + minutes) * if group(8).starts_with('-') { -1 } else { 1 };
        (hours <= 24 && minutes <= 60).then_some(Moment { local, offset_minutes })
    }

    pub fn to_value(&self) -> Value {
        let era = if self.local.year() < 0 { "-" } else { "" };
        let year = self.local.year().abs();
        format!("{era}{year:04}{}{}", self.local.strftime("-%m-%dT%H:%M:%S"), self.offset_or("Z", ":")).into()
    }

    fn offset(&self, separator: &str) -> String {
        let sign = if self.offset_minutes < 0 { '-' } else { '+' };
        let size = self.offset_minutes.abs();
        format!("{sign}{:02}{separator}{:02}", size / 60, size % 60)
    }

    fn offset_or(&self, utc: &str, separator: &str) -> String {
        if self.offset_minutes == 0 { utc.to_owned() } else { self.offset(separator) }
    }

    fn field(&self, verb: &str) -> Option<String> {
        let directive = match verb {
            "Z" => return Some(self.offset_or("Z", ":")),
            "ZZZ" => return Some(self.offset_or("UTC", "")),
            "ZZZZ" => return Some(self.offset("")),
            "ZZZZZ" => return Some(self.offset(":")),
            "YY" => return Some(format!("{:02}", self.local.year() % 100)),
            "YYYY" => "%Y",
            "MMMM" => "%B",
            "MMM" => "%b",
            "MM" => "%m",
            "M" => "%-m",
            "DD" => "%d",
            "D" => "%-d",
            "EEEE" => "%A",
            "EEE" => "%a",
            "hh" => "%H",
            "h" => "%-H",
            "HH" => "%I",
            "H" => "%-I",
            "AA" => "%p",
            "aa" => "%P",
            "mm" => "%M",
            "m" => "%-M",
            "ss" => "%S",
            "s" => "%-S",
            _ => return None,
        };
        Some(self.local.strftime(directive).to_string())
    }
}

fn in_utc(time: SystemTime) -> FunctionResult {
    let instant = jiff::Timestamp::try_from(time).map_err(|_| CallError::new("the system clock is out of range"))?;
    Ok(Moment { local: Offset::UTC.to_datetime(instant), offset_minutes: 0 }.to_value())
}

fn formatdate(call: &Call<'_>) -> FunctionResult {
    let mut rest = call.str(0)?;
    let moment = Moment::of_argument(call, 1, &RFC_3339)?;
    let mut out = String::new();
    while let Some(first) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("''") {
            out.push('\'');
            rest = after;
        } else if first == '\'' {
            rest = quoted_literal(&rest[1..], &mut out).ok_or_else(|| CallError::at(0, "unterminated literal '"))?;
        } else if first.is_ascii_alphabetic() {
            let verb = take_while(&mut rest, |c| c == first);
            let invalid = || CallError::at(0, format!("invalid date format verb {}", call.quote(verb)));
            out += &moment.field(verb).ok_or_else(invalid)?;
        } else {
            out += take_while(&mut rest, |c| c != '\'' && !c.is_ascii_alphabetic());
        }
    }
    Ok(out.into())
}

/// Appends the text up to the closing quote, in which two quotes stand for one, and returns what follows.
fn quoted_literal<'a>(mut rest: &'a str, out: &mut String) -> Option<&'a str> {
    loop {
        let (text, after) = rest.split_once('\'')?;
        out.push_str(text);
        let Some(more) = after.strip_prefix('\'') else { return Some(after) };
        out.push('\'');
        // The peers let a doubled quote at the very end close the text too.
        if more.is_empty() {
            return Some(more);
        }
        rest = more;
    }
}

fn timeadd(call: &Call<'_>) -> FunctionResult {
    let moment = Moment::of_argument(call, 0, &RFC_3339)?;
    let text = call.str(1)?;
    let nanoseconds = parse_duration(text).ok_or_else(|| {
        CallError::at(1, format!("invalid duration {}: write it like \"1h30m\", within 292 years", call.quote(text)))
    })?;
    let local = moment.local.checked_add(SignedDuration::from_nanos(nanoseconds));
    Ok(Moment { local: local.map_err(|_| CallError::new("the result is after the year 9999"))?, ..moment }.to_value())
}

/// In nanoseconds.
fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total: i128 = 0;
    if rest == "0" || rest.is_empty() {
        return rest.parse().ok();
    }
    while !rest.is_empty() {
        let amount = take_while(&mut rest, |c| c.is_ascii_digit() || c == '.');
        let unit: u64 = match take_while(&mut rest, |c| !c.is_ascii_digit() && c != '.') {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        amount.parse::<f64>().ok()?;
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        let fraction = &fraction[..fraction.len().min(18)];
        let parts = format!("0{fraction}").parse::<f64>().ok()? * (unit as f64 / 10f64.powi(fraction.len() as i32));
        total += i128::from(format!("0{whole}").parse::<u64>().ok()?.checked_mul(unit)?) + parts as i128;
    }
    (if text.starts_with('-') { -total } else { total }).try_into().ok()
}

fn timecmp(call: &Call<'_>) -> FunctionResult {
    let a = Moment::of_argument(call, 0, &NEARLY_RFC_3339)?;
    let b = Moment::of_argument(call, 1, &NEARLY_RFC_3339)?;
    let zones_apart = SignedDuration::from_mins((a.offset_minutes - b.offset_minutes).into());
    Ok(Value::int(a.local.duration_since(b.local).cmp(&zones_apart) as i64))
}
