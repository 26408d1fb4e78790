//! What each set of rules allows, and where the two differ.

use super::*;

const RELEASES: [&str; 5] = ["0.9.0", "1.2.0", "1.2.5", "1.3.0", "2.0.0"];

fn languages_allowed(text: &str) -> Option<String> {
    let constraints = LanguageConstraints::parse(text).ok()?;
    Some(RELEASES.into_iter().filter(|release| constraints.allow(release)).collect::<Vec<_>>().join(" "))
}

fn packages_allowed(text: &str) -> Option<String> {
    let constraints = PackageConstraints::parse([text]).ok()?;
    let offered = RELEASES.into_iter().chain(["1.3.0-rc1"]);
    Some(offered.filter(|version| constraints.allow(&version.parse().unwrap())).collect::<Vec<_>>().join(" "))
}

#[test]
fn most_constraints_mean_the_same_under_both_rules() {
    for (text, expected) in [
        ("~> 1.2", "1.2.0 1.2.5 1.3.0"),
        ("~>1.2.1", "1.2.5"),
        ("> 1.2, != 1.3, <= 2", "1.2.5 2.0.0"),
        ("v1.2", "1.2.0"),
        ("= 1.02+build-1", "1.2.0"),
        ("< 1", "0.9.0"),
        (">= 1.3.0-rc1", "1.3.0 2.0.0"),
    ] {
        assert_eq!(languages_allowed(text).as_deref(), Some(expected), "{text}");
        assert_eq!(packages_allowed(text).as_deref(), Some(expected), "{text}");
    }
    for text in ["^1.2", "=> 1", "1.x", "1,", ">= 1 < 2", "latest", "~>", "99999999999999999999"] {
        assert_eq!(languages_allowed(text), None, "{text}");
        assert_eq!(packages_allowed(text), None, "{text}");
    }
}

#[test]
fn the_rules_differ_on_short_long_and_empty_versions() {
    for (text, languages, packages) in [
        ("~> 1", Some("1.2.0 1.2.5 1.3.0 2.0.0"), Some("1.2.0 1.2.5 1.3.0")),
        ("> 1.2.5.1", Some("1.3.0 2.0.0"), None),
        ("", None, Some("0.9.0 1.2.0 1.2.5 1.3.0 2.0.0")),
        ("1.3.0-rc1", Some(""), Some("1.3.0-rc1")),
    ] {
        assert_eq!(languages_allowed(text).as_deref(), languages, "{text}");
        assert_eq!(packages_allowed(text).as_deref(), packages, "{text}");
    }
}

#[test]
fn package_constraints_print_as_in_a_lock_file() {
    let constraints = PackageConstraints::parse(["< 2, ~> 1", "~> 1.0.0, >= v1", "~> 1.0"]).unwrap();
    assert_eq!(constraints.to_string(), ">= 1.0.0, ~> 1.0.0, ~> 1.0, < 2.0.0");
}
