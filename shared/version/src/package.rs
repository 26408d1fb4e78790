//! The rules for the versions of providers and modules.

use std::collections::BTreeSet;
use std::fmt;

use semver::Version;

use crate::syntax::{InvalidConstraint, Operator, Term, WrittenVersion, parse_terms};

/// The terms are kept in the order, and printed in the form, that the peers demand of a lock file.
#[derive(Clone, Debug, Default)]
pub struct PackageConstraints(BTreeSet<Bound>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bound {
    version: Version,
    operator: Operator,
    fixed: Fixed,
}

/// The numbers that a version must share with the bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fixed {
    MajorAndMinor,
    Major,
    Nothing,
}

impl PackageConstraints {
    /// Gives the constraints of all `texts` together.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<PackageConstraints, InvalidConstraint> {
        let terms = texts.into_iter().filter(|text| !text.trim().is_empty()).flat_map(parse_terms);
        terms.map(|term| Bound::of(&term?)).collect::<Result<_, _>>().map(PackageConstraints)
    }

    /// A prerelease is allowed only where it is asked for exactly.
    pub fn allow(&self, version: &Version) -> bool {
        self.0.iter().all(|bound| bound.is_met_by(version))
            && (version.pre.is_empty() || self.0.iter().any(|bound| bound.operator == Operator::Exactly))
    }
}

/// Reads a semantic version, and also `1`, `v1.2` and `1.02.3-beta`.
pub fn parse_version(text: &str) -> Option<Version> {
    to_semver(&WrittenVersion::parse(text)?)
}

fn to_semver(written: &WrittenVersion) -> Option<Version> {
    if written.numbers.len() > 3 {
        return None;
    }
    let [major, minor, patch] = [0, 1, 2].map(|place| written.number(place));
    Version::parse(&format!("{major}.{minor}.{patch}{}", written.suffix)).ok()
}

impl Bound {
    fn of(term: &Term) -> Result<Bound, InvalidConstraint> {
        let version = to_semver(&term.bound).ok_or_else(|| InvalidConstraint(term.text.into()))?;
        let fixed = match term.operator {
            Operator::Pessimistic if term.bound.numbers.len() == 3 => Fixed::MajorAndMinor,
            Operator::Pessimistic => Fixed::Major,
            _ => Fixed::Nothing,
        };
        Ok(Bound { version, operator: term.operator, fixed })
    }

    fn is_met_by(&self, version: &Version) -> bool {
        let shares_fixed_numbers = match self.fixed {
            Fixed::MajorAndMinor => version.major == self.version.major && version.minor == self.version.minor,
            Fixed::Major => version.major == self.version.major,
            Fixed::Nothing => true,
        };
        shares_fixed_numbers && self.operator.accepts(version.cmp_precedence(&self.version))
    }
}

impl fmt::Display for PackageConstraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Bound::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = &self.version;
        match self.operator {
            Operator::Above => write!(f, "> {version}"),
            Operator::AtLeast => write!(f, ">= {version}"),
            Operator::Exactly => write!(f, "{version}"),
            Operator::Pessimistic if self.fixed == Fixed::Major => write!(f, "~> {}.{}", version.major, version.minor),
            Operator::Pessimistic => write!(f, "~> {version}"),
            Operator::AtMost => write!(f, "<= {version}"),
            Operator::Below => write!(f, "< {version}"),
            Operator::Not => write!(f, "!= {version}"),
        }
    }
}
