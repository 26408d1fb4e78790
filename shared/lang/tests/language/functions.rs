//! What the recordings cannot show of functions: limits, secrets in errors, files, and laws for all of them.

use std::io::{self, Read};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_lang::functions::{self, FileKind, Function, Host, Pattern, Phase};
use hectare_value::{Marks, Value, json};

use crate::{World, run};

/// Every combination of up to three of a few awkward values, for every function that takes that many.
fn for_each_call(mut visit: impl FnMut(&Function, Vec<Value>)) {
    let sources = [
        r#""hunter2""#,
        r#""%hunter2[(""#,
        r#""10.0.0.0/8""#,
        "-31337",
        "1",
        "null",
        "[]",
        r#"["hunter2", null]"#,
        r#"toset(["hunter2", "b"])"#,
        r#"{ hunter2 = ["a"] }"#,
    ];
    let pool = sources.map(|source| run(source).unwrap());
    for function in functions::all().iter().filter(|function| !function.is_impure()) {
        for count in (function.params.len()..=3).filter(|count| *count == 0 || function.param(count - 1).is_some()) {
            for choice in 0..pool.len().pow(count as u32) {
                let pick = |place| pool[choice / pool.len().pow(place as u32) % pool.len()].clone();
                visit(function, (0..count).map(pick).collect());
            }
        }
    }
}

#[test]
fn no_error_shows_a_sensitive_argument() {
    for_each_call(|function, args| {
        let secrets = args.iter().map(|arg| arg.with_marks(Marks::SENSITIVE)).collect();
        if let Err(error) = function.call(secrets, &World::default()) {
            assert!(
                !error.message.contains("hunter2") && !error.message.contains("31337"),
                "{}: {error}",
                function.name
            );
        }
    });
}

#[test]
fn making_an_argument_unknown_never_changes_a_known_result() {
    for_each_call(|function, args| {
        let Ok(result) = function.call(args.clone(), &World::default()) else { return };
        for index in 0..args.len() {
            let hide = |value: &Value| Value::unknown(value.ty());
            for hidden in [hide(&args[index]), args[index].map_children(hide), Value::dynamic()] {
                let mut early_args = args.clone();
                early_args[index] = hidden;
                let early = function.call(early_args.clone(), &World::default());
                // As in OpenTofu, `assumenotnull` refuses a value whose type is not known.
                if function.name == "assumenotnull" && early_args[index] == Value::dynamic() {
                    continue;
                }
                // As in the peers, `coalesce(1, x)` is a number until `x` proves to be a string.
                let may_convert = function.name == "coalesce" && early_args[index] == Value::dynamic();
                let holds = early.as_ref().is_ok_and(|early| may_convert || early.try_equals(&result) != Some(false));
                assert!(holds, "{}{early_args:?} gave {early:?}, then {result:?}", function.name);
            }
        }
    });
}

#[test]
fn results_past_a_limit_are_refused_by_name() {
    let laughs: String = (0..30).map(|level| format!("a{}: &a{0} [*a{level}, *a{level}]\\n", level + 1)).collect();
    for source in [
        "range(1e9)",
        "setproduct(range(1000), range(1000), range(1000))",
        r#"format("%999999999999999999999d", 1)"#,
        r#"format("%.999999999f", 1)"#,
        r#"indent(1e12, "a\nb")"#,
        r#"replace(format("%99999s", ""), " ", format("%99999s", ""))"#,
        r#"join(format("%999999s", ""), range(1000))"#,
        r#"bcrypt("a", 31)"#,
        r#"yamldecode(replace(format("%9999s", ""), " ", "["))"#,
        &format!(r#"yamldecode("a0: &a0 x\n{laughs}")"#),
    ] {
        let error = format!("{:?}", run(source).unwrap_err());
        assert!(error.contains("limit"), "{source}: {error}");
    }
}

#[test]
fn gzip_of_any_size_can_be_read_by_another_implementation() {
    let mut seed = 1u32;
    let mut random = |below: u32| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (seed >> 16) % below
    };
    for (length, alphabet) in [(1, 1), (5, 1), (300, 90), (65_536, 1), (65_537, 4), (140_000, 90)] {
        let text: String = (0..length).map(|_| char::from(b' ' + random(alphabet) as u8)).collect();
        let encoded =
            functions::lookup("base64gzip").unwrap().call(vec![text.as_str().into()], &World::default()).unwrap();
        let mut decoded = String::new();
        flate2::read::GzDecoder::new(&BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()[..])
            .read_to_string(&mut decoded)
            .unwrap();
        assert!(decoded == text, "{length} characters");
    }
}

#[test]
fn fileset_matches_as_the_peers_do() {
    for (path, pattern, expected) in [
        ("top", "*", r#"[".hidden","a.txt","é.md"]"#),
        ("top/", "./**/*.txt", r#"["a.txt","sub/b.txt","sub/deep/c.txt"]"#),
        ("top", "sub/**", r#"["sub/b.txt","sub/deep/c.txt"]"#),
        ("top", "?.{md,txt}", r#"["a.txt","é.md"]"#),
        ("top", "*/[a-b].t[^y]t", r#"["sub/b.txt"]"#),
        ("top/sub", "../*.txt", r#"["../a.txt"]"#),
        ("top", "sub", "[]"),
        ("absent", "*", "[]"),
    ] {
        let found = functions::lookup("fileset").unwrap().call(vec![path.into(), pattern.into()], &Tree).unwrap();
        assert_eq!(json::encode_plain(&found).unwrap(), expected, "{pattern}");
    }
}

struct Tree;

impl Host for Tree {
    fn list_files(&self, directory: &str, _: &Pattern) -> io::Result<Vec<String>> {
        let files = ["top/.hidden", "top/a.txt", "top/é.md", "top/sub/b.txt", "top/sub/deep/c.txt"];
        let inside: Vec<_> =
            files.iter().filter_map(|file| file.strip_prefix(&format!("{directory}/"))).map(Into::into).collect();
        if inside.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(inside) }
    }

    fn read_file(&self, _path: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn file_kind(&self, _path: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn cwd(&self) -> &str {
        "/"
    }

    fn home(&self) -> Option<&str> {
        None
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, _bytes: &mut [u8]) {}

    fn phase(&self) -> Phase {
        Phase::Validate
    }
}
