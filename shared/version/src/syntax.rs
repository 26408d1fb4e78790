//! Reads a list of constraints into its terms, and leaves their meaning to the caller.

use std::cmp::Ordering;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a version constraint, such as \">= 1.2.0\"")]
pub struct InvalidConstraint(pub(crate) String);

/// One item of a list, such as `>= 1.2`.
pub(crate) struct Term<'a> {
    pub text: &'a str,
    pub operator: Operator,
    pub bound: WrittenVersion<'a>,
}

/// The variants are in the order in which a lock file lists the terms of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operator {
    Above,
    AtLeast,
    Exactly,
    /// `~>`, which means "at least" and also fixes the first numbers of the version.
    Pessimistic,
    AtMost,
    Below,
    Not,
}

/// A version with as many numbers as it was written with, since `~> 1.2` is not `~> 1.2.0`.
pub(crate) struct WrittenVersion<'a> {
    pub numbers: Vec<u64>,
    /// The prerelease and the build, from the first `-` or `+` on.
    pub suffix: &'a str,
}

pub(crate) fn parse_terms(list: &str) -> impl Iterator<Item = Result<Term<'_>, InvalidConstraint>> {
    list.split(',').map(str::trim).map(|text| parse_term(text).ok_or_else(|| InvalidConstraint(text.into())))
}

fn parse_term(text: &str) -> Option<Term<'_>> {
    let version = text.trim_start_matches(['<', '>', '=', '!', '~']);
    let operator = match text.strip_suffix(version)? {
        "" | "=" => Operator::Exactly,
        "!=" => Operator::Not,
        ">" => Operator::Above,
        ">=" => Operator::AtLeast,
        "<" => Operator::Below,
        "<=" => Operator::AtMost,
        "~>" => Operator::Pessimistic,
        _ => return None,
    };
    Some(Term { text, operator, bound: WrittenVersion::parse(version.trim_start())? })
}

impl Operator {
    /// `order` compares a version with the bound. The caller checks the numbers that `~>` fixes.
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Operator::Above => order.is_gt(),
            Operator::AtLeast | Operator::Pessimistic => order.is_ge(),
            Operator::Exactly => order.is_eq(),
            Operator::AtMost => order.is_le(),
            Operator::Below => order.is_lt(),
            Operator::Not => order.is_ne(),
        }
    }
}

impl<'a> WrittenVersion<'a> {
    pub fn parse(text: &'a str) -> Option<WrittenVersion<'a>> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let numbers = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(WrittenVersion { numbers, suffix })
    }

    /// A number that was not written is zero.
    pub fn number(&self, place: usize) -> u64 {
        self.numbers.get(place).copied().unwrap_or(0)
    }
}
