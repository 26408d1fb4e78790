//! `yamldecode` on the inputs that its parser must be kept from, and on random ones.

use hectare_lang::functions;
use hectare_value::Value;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{World, run};

fn decode(text: &str) -> Option<Value> {
    let yamldecode = functions::all().iter().find(|function| function.name == "yamldecode").unwrap();
    yamldecode.call(vec![text.into()], &World::default()).ok()
}

#[test]
fn edits_of_the_text_do_not_show_in_the_value() {
    for (text, expected) in [
        ("|\n a", r#""a""#),
        ("|\n a\n", r#""a\n""#),
        (">+\n a\n\n ", r#""a\n\n""#),
        ("|\n a\u{2028} ", r#""a\u2028""#),
        ("- |\n a\u{2029}- b\n#\u{2028}", r#"["a\u2029", "b"]"#),
        ("[hi!, 'hi!', \"!!str,\"]", r#"["hi!", "hi!", "!!str,"]"#),
        ("!<tag:yaml.org,2002:str> 1", r#""1""#),
        ("\u{feff}a", r#""a""#),
        ("\u{ff21}", r#""\uff21""#),
    ] {
        assert_eq!(decode(text), Some(run(expected).unwrap()), "{text:?}");
    }
}

#[test]
fn unfinished_escapes_and_tags_before_commas_are_refused() {
    for text in ["\"\\", "[!, a]", "[!!str, a]", "{a: !<tag:yaml.org,2002:str>, b: c}", "['a!':!!str, b]"] {
        assert_eq!(decode(text), None, "{text:?}");
    }
}

const PIECES: &[&str] = &[
    "a", "b: ", "- ", "? ", ":", "\n", "\n ", " ", "\t", "\r", "|", "|+\n ", ">\n ", "[", "]", "{", "}", ",", "\"",
    "'", "\\", "\\u", "!", "!!str", "!<", ">", "&a ", "*a", "#", "---", "...", "%", "%TAG ", "\0", "\u{85}",
    "\u{2028}", "\u{feff}", "\u{fdd0}", "😀",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_it_panic(pieces in vec(select(PIECES), 0..10)) {
        decode(&pieces.concat());
    }
}
