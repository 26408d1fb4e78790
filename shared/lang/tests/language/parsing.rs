//! Files as people save them, mistakes and their places, and limits.

use hectare_lang::{BodyReader, FileId, Sources, evaluate_constant, load_file, parse_expression};
use hectare_value::Value;

use crate::{run, with_main_stack};

/// The value of the argument `a`, or the line and summary of each mistake.
fn read(name: &str, bytes: &[u8]) -> Result<Value, Vec<String>> {
    let mut sources = Sources::default();
    let (body, mistakes) = load_file(&mut sources, name, bytes.to_vec());
    if mistakes.has_errors() {
        return Err(mistakes
            .iter()
            .map(|found| format!("{} {}", sources.line(found.span.unwrap()), found.summary))
            .collect());
    }
    Ok(evaluate_constant(&BodyReader::new(&body).attribute("a").unwrap().expr).unwrap())
}

#[test]
fn files_are_read_as_people_save_them() {
    for text in ["a = \"x\"", "\u{feff}a = \"x\"\r\n", "\ta\t= \"x\" # note\r\nb {\r\n}"] {
        assert_eq!(read("a.tf", text.as_bytes()), Ok("x".into()), "{text:?}");
    }
    assert_eq!(read("a.tf", b"a = <<-E\r\n  x\r\n\r\n  E\r\n"), Ok("x\r\n\r\n".into()));
    assert_eq!(read("a.tf", b"a = <<E\nx\nE"), Ok("x\n".into()));
    assert_eq!(read("a.json", "\u{feff}{\r\n\"a\": \"${x}\\u00e9\"}".as_bytes()), Ok("${x}é".into()));
    assert_eq!(read("a.tf", b"\xff\xfea\0"), Err(vec!["1 Invalid character encoding".into()]));
    assert_eq!(read("a.tf", b"a = 1\n# caf\xe9\n"), Err(vec!["2 Invalid character encoding".into()]));
}

#[test]
fn independent_mistakes_are_all_reported() {
    let text = "a = [1 2]\nb {\n  c = \"open\n  d = 1 +\n  e = 1\n  e = 2\n}\nf = 'x'\ng {\n";
    let expected = [
        "1 Missing item separator",
        "3 Unterminated template string",
        "4 Invalid expression",
        "6 Attribute redefined",
        "8 Invalid character",
    ];
    assert_eq!(read("a.tf", text.as_bytes()).unwrap_err(), expected);
    assert_eq!(read("a.tf", b"a = 1\nb {\n c = 1\n").unwrap_err(), ["2 Unclosed configuration block"]);
    assert_eq!(read("a.json", b"{\n\"a\": 1,\n}").unwrap_err(), ["2 Invalid JSON"]);
}

#[test]
fn nesting_is_refused_past_the_limit_and_works_below_it() {
    with_main_stack(|| {
        let shapes = [("[", "]"), ("(", ")"), ("{a=", "}"), ("-", ""), ("\"${", "}\""), ("abs(", ")"), ("true?1:", "")];
        for (open, close) in shapes.into_iter().chain([("[for x in [1]:", "]"), ("try(", ")")]) {
            let nested = |depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
            assert!(run(&nested(250)).is_ok(), "{open}");
            assert_eq!(run(&nested(20_000)).unwrap_err()[0].summary, "Nesting too deep", "{open}");
        }
        for text in [format!("[1]{}", "[*]".repeat(20_000)), format!("\"{}\"", "%{if true}".repeat(20_000))] {
            assert_eq!(run(&text).unwrap_err()[0].summary, "Nesting too deep");
        }
        assert_eq!(read("a.tf", "b {\n".repeat(20_000).as_bytes()).unwrap_err(), ["257 Nesting too deep"]);
        assert_eq!(read("a.json", "[".repeat(20_000).as_bytes()).unwrap_err(), ["1 Nesting too deep"]);
    });
}

#[test]
fn long_chains_do_not_nest() {
    assert_eq!(run(&format!("0{}", " + 2 * 1".repeat(30_000))), Ok(Value::int(60_000)));
    assert_eq!(run(&format!("try({{}}{}, 1)", ".a".repeat(30_000))), Ok(Value::int(1)));
}

#[test]
fn references_leave_out_bound_names() {
    let text = "[for k, v in var.a[0].b : \"${k}${x.y[v].z}\" if convert(provider::p::f(k), bool)][k]";
    let expr = parse_expression(text, FileId(0)).unwrap();
    let mut found = Vec::new();
    expr.traversals(&mut |traversal| found.push(traversal.to_string()));
    expr.provider_functions(&mut |call| found.push(format!("{} {}", call.provider, call.function)));
    assert_eq!(found, ["var.a[0].b", "x.y", "k", "p f"]);
}
