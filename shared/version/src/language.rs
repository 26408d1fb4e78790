//! The rules for `required_version`.

use std::cmp::Ordering;

use crate::syntax::{InvalidConstraint, Operator, Term, WrittenVersion, parse_terms};

pub struct LanguageConstraints<'a>(Vec<Term<'a>>);

impl<'a> LanguageConstraints<'a> {
    pub fn parse(text: &'a str) -> Result<LanguageConstraints<'a>, InvalidConstraint> {
        parse_terms(text).collect::<Result<_, _>>().map(LanguageConstraints)
    }

    /// `release` is a version without a prerelease, such as `1.15.5`.
    pub fn allow(&self, release: &str) -> bool {
        WrittenVersion::parse(release).is_some_and(|release| self.0.iter().all(|term| meets(&release, term)))
    }
}

fn meets(release: &WrittenVersion, term: &Term) -> bool {
    let bound = &term.bound;
    let places = 0..release.numbers.len().max(bound.numbers.len());
    let by_numbers = places.clone().map(|place| release.number(place)).cmp(places.map(|place| bound.number(place)));
    let by_prerelease = if bound.suffix.starts_with('-') { Ordering::Greater } else { Ordering::Equal };
    let fixed_numbers = if term.operator == Operator::Pessimistic { bound.numbers.len() - 1 } else { 0 };
    term.operator.accepts(by_numbers.then(by_prerelease))
        && (0..fixed_numbers).all(|place| release.number(place) == bound.number(place))
}
