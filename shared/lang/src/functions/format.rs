//! `format` and `formatlist`.

use hectare_value::{Notation, Number, Refinements, Type, Value, convert, json, stable_prefix};

use super::call::{Call, CallError, Function, FunctionResult, any, check_string_size, string};
use super::lists::has_known_length;
use super::strings::{grapheme_count, grapheme_offset};

pub(super) fn functions() -> Vec<Function> {
    let args = || any("args").null().unknown().untyped();
    vec![
        Function::new("format", [string("format")], Type::String, format).variadic(args()),
        Function::new("formatlist", [string("format")], Type::list(Type::String), formatlist).variadic(args()),
    ]
}

/// `%[flags][width][.precision][[argument]]mode`
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    argument: Option<usize>,
    mode: char,
}

fn format(call: &Call<'_>) -> FunctionResult {
    let template = call.str(0)?;
    if !call.args.iter().all(Value::is_wholly_known) {
        let prefix = template.split_once('%').map(|(literal, _)| stable_prefix(literal)).unwrap_or_default();
        return Ok(Value::refined(Type::String, Refinements { prefix, ..Refinements::not_null() }));
    }
    render(call, template, &call.args[1..].iter().collect::<Vec<_>>()).map(Value::from)
}

fn formatlist(call: &Call<'_>) -> FunctionResult {
    let args = &call.args[1..];
    let may_be_list =
        |arg: &Value| matches!(arg.type_ref(), Type::Dynamic | Type::List(_) | Type::Set(_) | Type::Tuple(_));
    let mut lengths = args.iter().filter(|arg| has_known_length(arg)).filter_map(Value::as_seq).map(|list| list.len());
    let rows = lengths.next().unwrap_or(1);
    if let Some(other) = lengths.find(|length| *length != rows) {
        return Err(CallError::new(format!(
            "the lists must have the same length, but have {rows} and {other} elements"
        )));
    }
    if args.iter().any(|arg| !has_known_length(arg) && may_be_list(arg)) {
        return Ok(call.unknown());
    }
    let mut results = Vec::with_capacity(rows);
    let mut bytes = 0;
    for row in 0..rows {
        let row: Vec<&Value> = args.iter().map(|arg| arg.as_seq().map_or(arg, |list| &list[row])).collect();
        if row.iter().all(|arg| arg.is_wholly_known()) {
            let text = render(call, call.str(0)?, &row)?;
            bytes += text.len();
            check_string_size(bytes)?;
            results.push(text.into());
        } else {
            results.push(Value::unknown_not_null(Type::String));
        }
    }
    Ok(Value::list(Type::String, results))
}

fn render(call: &Call<'_>, template: &str, args: &[&Value]) -> Result<String, CallError> {
    let mut out = String::new();
    let mut rest = template;
    let mut position = 0;
    let mut used = 0;
    while let Some((literal, after)) = rest.split_once('%') {
        out.push_str(literal);
        if let Some(after) = after.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let offset = template.len() - after.len() - 1;
        rest = after;
        let verb = Verb::parse(&mut rest)
            .ok_or_else(|| CallError::at(0, format!("invalid format string at offset {offset}")))?;
        let place = || format!("{} at {offset}", call.quote(&template[offset..template.len() - rest.len()]));
        position = verb.argument.unwrap_or(position + 1);
        used = used.max(position);
        let arg = args.get(position - 1).ok_or_else(|| {
            CallError::new(format!(
                "not enough arguments for {}: need index {position} but have {} total",
                place(),
                args.len()
            ))
        })?;
        check_string_size(out.len().saturating_add(verb.width).saturating_add(verb.precision.unwrap_or(0)))?;
        out += &verb
            .apply(arg)
            .map_err(|problem| CallError::new(format!("unsupported value for {}: {problem}", place())))?;
    }
    if used < args.len() {
        return Err(CallError::at(used + 1, format!("too many arguments; only {used} used by format string")));
    }
    Ok(out + rest)
}

impl<'a> Verb<'a> {
    fn parse(rest: &mut &'a str) -> Option<Verb<'a>> {
        let flags = take_while(rest, |c| "0#-+ ".contains(c));
        let width = take_number(rest);
        let precision = take(rest, '.').map(|()| take_number(rest));
        let argument = match take(rest, '[') {
            Some(()) if rest.starts_with(|c| ('1'..='9').contains(&c)) => Some((take_number(rest), take(rest, ']')?).0),
            Some(()) => return None,
            None => None,
        };
        let mode = rest.chars().next().filter(|mode| "vtbdoxXeEfgGsq".contains(*mode))?;
        take(rest, mode).map(|()| Verb { flags, width, precision, argument, mode })
    }

    fn apply(&self, arg: &Value) -> Result<String, String> {
        let wanted = match self.mode {
            'v' => return self.any_value(arg).map(|text| self.pad(text)),
            't' => Type::Bool,
            's' | 'q' => Type::String,
            _ => Type::Number,
        };
        match convert(arg, &wanted).map_err(|error| error.to_string())? {
            Value::Bool(truth) => Ok(truth.to_string()),
            Value::String(text) => Ok(self.pad(self.string(&text))),
            Value::Number(number) if "bdoxX".contains(self.mode) => self.integer(&number),
            Value::Number(number) => Ok(self.float(&number)),
            _ => Err("null value cannot be formatted".to_owned()),
        }
    }

    fn any_value(&self, arg: &Value) -> Result<String, String> {
        match arg {
            Value::String(text) if !self.has('#') => Ok(text.to_string()),
            Value::Number(number) if !self.has('#') => Ok(number.to_text(Notation::General, None)),
            _ => json::encode_plain(arg).map_err(|error| error.to_string()),
        }
    }

    fn string(&self, text: &str) -> String {
        let text = self.precision.filter(|most| *most > 0).map_or(text, |most| &text[..grapheme_offset(text, most)]);
        let mut out = String::new();
        if self.mode == 'q' {
            json::push_string(&mut out, text)
        } else {
            out.push_str(text)
        }
        out
    }

    fn integer(&self, number: &Number) -> Result<String, String> {
        let size = number.abs().to_integer().ok_or("an integer is required")?;
        let (prefix, digits) = match self.mode {
            'b' => ("0b", format!("{size:b}")),
            'o' => ("0", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            _ => ("", size.to_string()),
        };
        if self.precision == Some(0) && number.is_zero() {
            return Ok(String::new());
        }
        let sign = if number.is_negative() { "-" } else { self.plus_sign() };
        let head = [sign, if self.has('#') { prefix } else { "" }].concat();
        let fills_width = self.precision.is_none() && self.has('0') && !self.has('-');
        let places = if fills_width { self.width.saturating_sub(head.len()) } else { self.precision.unwrap_or(0) };
        Ok(self.pad_with(" ", head + &"0".repeat(places.saturating_sub(digits.len())) + &digits))
    }

    fn float(&self, number: &Number) -> String {
        let text = match self.mode {
            'f' => number.to_text(Notation::Fixed, self.precision.or(Some(6))),
            'e' | 'E' => number.to_text(Notation::Exponent, self.precision.or(Some(6))),
            _ => number.to_text(Notation::General, self.precision),
        };
        let text = if self.mode.is_ascii_uppercase() { text.replace('e', "E") } else { text };
        let (sign, digits) = match text.split_at(1) {
            ("+", digits) if self.has(' ') => (" ", digits),
            signed @ ("+" | "-", _) => signed,
            _ => (self.plus_sign(), text.as_str()),
        };
        let places = if self.has('0') && !number.is_infinite() { self.width.saturating_sub(sign.len()) } else { 0 };
        self.pad_with(" ", [sign, &"0".repeat(places.saturating_sub(digits.len())), digits].concat())
    }

    fn plus_sign(&self) -> &'static str {
        ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or("")
    }

    fn pad(&self, text: String) -> String {
        self.pad_with(if self.has('0') { "0" } else { " " }, text)
    }

    fn pad_with(&self, filler: &str, text: String) -> String {
        if self.width == 0 {
            return text;
        }
        let padding = filler.repeat(self.width.saturating_sub(grapheme_count(&text)));
        if self.has('-') { text + &padding } else { padding + &text }
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }
}

fn take(rest: &mut &str, wanted: char) -> Option<()> {
    rest.strip_prefix(wanted).map(|after| *rest = after)
}

pub(super) fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// Zero if there are no digits; saturates.
fn take_number(rest: &mut &str) -> usize {
    let digits = take_while(rest, |c| c.is_ascii_digit());
    if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) }
}
