//! Corners of `fmt`; each expected text is what `tofu fmt` writes.

use hectare_lang::{FileId, format};

#[test]
fn corners_are_formatted_as_the_peers_do() {
    for (given, expected) in [
        ("\u{feff}a=1\r\nbb=2", "a  = 1\r\nbb = 2"),
        ("a = {for k,v in [1]:k=>-1...}\n", "a = { for k, v in [1] : k => - 1... }\n"),
        ("a = \"${{\nb=1\n}}\"\n", "a = ({\n  b = 1\n})\n"),
        ("a = f({\nb=1\n},{\nc=2\n})\n", "a = f({\n  b = 1\n  }, {\n  c = 2\n})\n"),
        ("a = p :: q :: f ( x [ 0 ] . y , - 1 - 1 )\n", "a = p::q::f(x[0].y, -1 - 1)\n"),
        ("b /* c */ y /* d */ {\n}\n", "b \"y\" /* d */ {\n}\n"),
        ("a = \"%{ if a }x${ y }%{ endif ~} z\"\n", "a = \"%{if a}x${y}%{endif~} z\"\n"),
    ] {
        assert_eq!(format(given, FileId(0)).unwrap(), expected);
    }
}

#[test]
fn text_that_does_not_parse_is_refused() {
    assert!(format("a = [\n", FileId(0)).is_err());
}
