//! No text makes a parser panic, every mistake lies within the text, and what `fmt` writes still parses.

#![no_main]

use hectare_lang::{FileId, format, parse_expression, parse_file, parse_json_file, parse_template};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = FileId(0);
    let mut mistakes = parse_json_file(text, file).1;
    mistakes.keep(parse_template(text, file));
    mistakes.keep(parse_expression(text, file));
    if let Some(formatted) = mistakes.keep(format(text, file)) {
        assert!(parse_file(&formatted, file).1.is_empty(), "{formatted:?} no longer parses");
    }
    for span in mistakes.iter().filter_map(|mistake| mistake.span) {
        assert!(text.get(span.start as usize..span.end as usize).is_some(), "{span:?} is no part of the text");
    }
});
