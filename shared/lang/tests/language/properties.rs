//! Seeded properties over random expressions.

use hcl::eval::{Context, Evaluate};
use hectare_lang::{BodyReader, FileId, evaluate, format, parse_file, parse_json_file, parse_template};
use hectare_value::{Value, json};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::{World, run};

fn check<T: std::fmt::Debug>(strategy: impl Strategy<Value = T>, test: impl Fn(T)) {
    let config = Config { cases: 500, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap();
}

/// Fills the `A`, `B` and `C` of one of `shapes`, and pads each `_` with zero to two blanks.
fn shaped(shapes: &'static [&'static str], parts: [BoxedStrategy<String>; 3]) -> BoxedStrategy<String> {
    let fill = |(shape, [a, b, c], blanks): (&str, [String; 3], usize)| {
        let pieces = shape.chars().map(|character| match character {
            'A' => a.clone(),
            'B' => b.clone(),
            'C' => c.clone(),
            '_' => " ".repeat(blanks),
            other => other.to_string(),
        });
        pieces.collect()
    };
    (select(shapes), parts, 0..3usize).prop_map(fill).boxed()
}

/// Well-typed expressions that keep clear of where hcl-rs differs from the peers.
fn expression() -> BoxedStrategy<String> {
    const NUMBERS: &[&str] =
        &["A_+_B", "A - B_*_C", "(_A_)", "(-_(A))", "[_A_,\n_B_,][1]", "{_k_=_A\n_l_:_B_}.l", "(A_<_B_?_C_:_A)"];
    const VALUES: &[&str] = &[
        "A",
        "A_==_B_||_!_(B_>=_C)_&&_true",
        "\"a\\n${_A_}$${b}%{_if A_>_B_}c%{_else_}d%{_endif_}\"",
        "\"%{_for v in [A,_B]_~} ${v} %{~_endfor_}\"",
        "[_for k,_v in {_b_=_A,_a_=_B_}.*.a_:_k_+_v if v_!=_C_]",
        "{_for v in [A,_B]_:_\"k\"_=>_v_..._}",
        "[{_a_=_A_},_{_a_=_B_}][*].a # note\n",
        "<<E\n  x ${_A_}\n y\nE\n",
        "{\n_a_=_A_// one\n_\"bb\"_=_[\nB,_/* two */_null\n]\n}",
    ];
    let leaf = (0..20u8).prop_map(|number| number.to_string());
    let number = leaf.prop_recursive(3, 16, 3, |inner| shaped(NUMBERS, [inner.clone(), inner.clone(), inner])).boxed();
    shaped(VALUES, [number.clone(), number.clone(), number])
}

fn value_in(file: &str) -> Value {
    let (body, mistakes) = parse_file(file, FileId(0));
    assert!(mistakes.is_empty(), "{mistakes}");
    evaluate(&BodyReader::new(&body).attribute("a").unwrap().expr, &World::default()).unwrap()
}

#[test]
fn formatting_is_idempotent_and_keeps_the_meaning() {
    check(expression(), |expression| {
        let file = format!("a={expression}\n");
        let formatted = format(&file, FileId(0)).unwrap();
        assert_eq!(format(&formatted, FileId(0)).unwrap(), formatted);
        assert_eq!(value_in(&formatted), value_in(&file));
    });
}

#[test]
fn the_parser_agrees_with_hcl_rs() {
    check(expression(), |expression| {
        let file = format!("a = {expression}\n");
        let body = hcl::parse(&file).unwrap();
        let theirs = body.attributes().next().unwrap().expr.evaluate(&Context::new()).unwrap();
        let theirs = json::decode_implied(&serde_json::to_vec(&theirs).unwrap()).unwrap();
        // Only the peers and hectare have a negative zero.
        let ours = json::encode_plain(&value_in(&file)).unwrap().replace("-0", "0");
        assert_eq!(ours, json::encode_plain(&theirs).unwrap());
    });
}

#[test]
fn making_an_input_unknown_never_changes_a_known_result() {
    check(expression(), |expression| {
        let expression = expression.replace("13", "3");
        let known = run(&expression).unwrap();
        for stand_in in ["tonumber(unknown)", "(unknown == \"\" ? 3 : 9)"] {
            let vague = run(&expression.replace('3', stand_in)).unwrap();
            assert_ne!(vague.try_equals(&known), Some(false), "{vague:?} is not {known:?}");
        }
    });
}

#[test]
fn any_text_is_parsed_or_refused_at_a_place_within_it() {
    const PIECES: &[&str] = &[
        "a", " ", "=", "\n", "\r", "{", "}", "[", "]", "(", ")", "\"", "${", "%{", "~}", "<<E\n", "<<-E\n", "E\n",
        "\\", "é", "1", ".", "*", ",", ":", "?", "for ", " in ", "if ", "/*", "*/", "#", "...", "::", "a = ", "\"a\":",
    ];
    check(prop::collection::vec(select(PIECES), 0..24), |pieces| {
        let text = pieces.concat();
        let file = FileId(0);
        let template = parse_template(&text, file).err().unwrap_or_default();
        for mistake in
            format(&text, file).err().into_iter().flatten().chain(parse_json_file(&text, file).1).chain(template)
        {
            let span = mistake.span.unwrap();
            assert!(text.get(span.start as usize..span.end as usize).is_some(), "{mistake:?}");
        }
    });
}
