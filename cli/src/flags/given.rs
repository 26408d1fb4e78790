//! The flags and operands that one command was given.

use std::time::Duration;

use hectare_model::Refresh;

use super::types::{Flag, List, Number, RefreshSwitch, Switch, Syntax, Text, Timeout};
use crate::failure::{Failure, Result, failed};

#[derive(Debug, Default)]
pub struct Args {
    /// The flags in the order given. A switch has the value `true` or `false`.
    flags: Vec<(Flag, String)>,
    pub operands: Vec<String>,
}

impl Args {
    /// `value` is none for a switch that stands alone.
    pub fn add(&mut self, flag: Flag, value: Option<&str>) -> Result {
        let value = match (flag.syntax, value) {
            (Syntax::Value(_), Some(value)) => value,
            (Syntax::Value(_), None) => return Err(failed("Missing value", format!("Write {}.", flag.usage()))),
            (_, None | Some("1" | "t" | "T" | "true" | "True" | "TRUE")) => "true",
            (_, Some("0" | "f" | "F" | "false" | "False" | "FALSE")) => "false",
            (Syntax::Refresh, Some("changed")) => "changed",
            (Syntax::Refresh, Some(other)) => return Err(invalid_value(&flag, other, "true, false or changed")),
            (Syntax::Switch, Some(other)) => return Err(invalid_value(&flag, other, "true or false")),
        };
        self.flags.push((flag, value.into()));
        Ok(())
    }

    pub fn is_on(&self, flag: Switch) -> bool {
        self.last(&flag) == Some("true")
    }

    /// Whether a switch that is on by default was turned off.
    pub fn is_off(&self, flag: Switch) -> bool {
        self.last(&flag) == Some("false")
    }

    pub fn refresh(&self, flag: RefreshSwitch) -> Refresh {
        match self.last(&flag) {
            Some("false") => Refresh::Skip,
            Some("changed") => Refresh::Changed,
            _ => Refresh::All,
        }
    }

    pub fn value(&self, flag: Text) -> Option<&str> {
        self.last(&flag)
    }

    pub fn values(&self, flag: List) -> impl Iterator<Item = &str> {
        self.each(*flag)
    }

    /// Every flag with its value, for flags whose order among each other matters.
    pub fn in_order(&self) -> impl Iterator<Item = (Flag, &str)> {
        self.flags.iter().map(|(flag, value)| (*flag, value.as_str()))
    }

    pub fn number(&self, flag: Number) -> Result<Option<usize>> {
        let read = |text: &str| text.parse().ok().filter(|&number| number > 0);
        let checked = |text| read(text).ok_or_else(|| invalid_value(&flag, text, "a whole number above zero"));
        self.last(&flag).map(checked).transpose()
    }

    pub fn duration(&self, flag: Timeout) -> Result<Option<Duration>> {
        let read = |text: &str| match text {
            "0" => Some(Duration::ZERO),
            _ => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
        };
        let checked = |text| read(text).ok_or_else(|| invalid_value(&flag, text, "a duration such as 30s or 5m"));
        self.last(&flag).map(checked).transpose()
    }

    pub fn operand(&self, position: usize) -> Option<&str> {
        self.operands.get(position).map(String::as_str)
    }

    /// Whether the flag was given at all, with whatever value.
    pub fn has(&self, flag: &Flag) -> bool {
        self.last(flag).is_some()
    }

    /// Whether the flag was given, and not as `=false`.
    pub fn is_in_effect(&self, flag: &Flag) -> bool {
        self.last(flag).is_some_and(|value| value != "false")
    }

    /// Refuses more than one of these flags.
    pub fn at_most_one(&self, flags: &[&Flag]) -> Result {
        match flags.iter().filter(|flag| self.is_in_effect(flag)).collect::<Vec<_>>()[..] {
            [first, second, ..] => {
                Err(failed("Incompatible options", format!("{first} cannot be used with {second}.")))
            }
            _ => Ok(()),
        }
    }

    pub fn without(&self, flag: &Flag) -> Args {
        let flags = self.flags.iter().filter(|(given, _)| given != flag).cloned().collect();
        Args { flags, operands: self.operands.clone() }
    }

    /// The given flags come later, and so win.
    pub fn with_defaults(&self, defaults: Vec<(Flag, String)>) -> Args {
        Args { flags: [defaults, self.flags.clone()].concat(), operands: self.operands.clone() }
    }

    fn last(&self, flag: &Flag) -> Option<&str> {
        self.each(*flag).last()
    }

    fn each(&self, flag: Flag) -> impl Iterator<Item = &str> {
        self.in_order().filter(move |(given, _)| *given == flag).map(|(_, value)| value)
    }
}

pub fn invalid_value(flag: &Flag, text: &str, wanted: &str) -> Failure {
    failed(format!("Invalid value for {flag}"), format!("It must be {wanted}, not {text:?}."))
}
