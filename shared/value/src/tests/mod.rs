//! Examples of what the recorded expressions cannot show: wire formats, marks, defaults and limits.

mod properties;

use crate::*;

fn of_json(text: &str) -> Value {
    json::decode_implied(text.as_bytes()).unwrap()
}

fn type_of(text: &str) -> Type {
    Type::from_json(text.as_bytes()).unwrap()
}

fn number(text: &str) -> Value {
    Number::parse(text).unwrap().into()
}

#[test]
fn a_value_is_four_words() {
    assert!(size_of::<Value>() <= 32);
}

#[test]
fn msgpack_has_the_bytes_of_the_wire_format() {
    let prefixed = Refinements { prefix: "a-".into(), ..Refinements::not_null() };
    let cases: [(Value, Type, &[u8]); 9] = [
        (Value::int(300), Type::Number, b"\xcd\x01\x2c"),
        (number("0.5"), Type::Number, b"\xcb\x3f\xe0\0\0\0\0\0\0"),
        (number("0.1"), Type::Number, b"\xa30.1"),
        (number("1e19"), Type::Number, b"\xb410000000000000000000"),
        (Value::unknown(Type::String), Type::String, b"\xd4\0\0"),
        (Value::refined(Type::String, prefixed), Type::String, b"\xc7\x07\x0c\x82\x01\xc2\x02\xa2a-"),
        (true.into(), Type::Dynamic, b"\x92\xc4\x06\"bool\"\xc3"),
        (Value::Null(Type::Bool), Type::Dynamic, b"\x92\xc4\x06\"bool\"\xc0"),
        (
            of_json(r#"{"b":1,"a":[]}"#),
            type_of(r#"["object",{"a":["tuple",[]],"b":"number"}]"#),
            b"\x82\xa1a\x90\xa1b\x01",
        ),
    ];
    for (value, ty, bytes) in cases {
        assert_eq!(msgpack::encode(&value, &ty).unwrap(), bytes);
        assert_eq!(msgpack::decode(bytes, &ty).unwrap(), value);
    }
    let later_refinement = b"\xc7\x07\x0c\x82\x09\x92\x01\x02\x01\xc2";
    assert_eq!(msgpack::decode(later_refinement, &Type::Bool).unwrap(), Value::unknown_not_null(Type::Bool));
}

#[test]
fn a_providers_double_equals_the_decimal_that_it_prints_as() {
    let double = Value::Number(Number::from_f64(0.1).unwrap());
    assert_eq!(double, number("0.1"));
    assert_eq!(Value::set(Type::Number, vec![double, number("0.1")]).children().len(), 1);
}

#[test]
fn json_fills_in_missing_attributes_and_refuses_others() {
    let ty = type_of(r#"["object",{"a":["list","string"],"b":"dynamic"}]"#);
    let value = json::decode(br#"{"a":[1.0,true]}"#, &ty).unwrap();
    assert_eq!(json::encode(&value, &ty).unwrap(), r#"{"a":["1.0","true"],"b":null}"#);
    assert_eq!(json::decode(br#"{"c":1}"#, &ty).unwrap_err().with_path(), "unsupported attribute \"c\"");
    assert_eq!(json::decode(br#"{"a":[[]]}"#, &ty).unwrap_err().with_path(), ".a[0]: string required");
}

#[test]
fn marks_are_found_restored_hidden_and_never_encoded() {
    let plain = of_json(r#"{"open":{"x":1},"list":[1,"hunter2"]}"#);
    let path = Path(vec![PathStep::Attr("list".into()), PathStep::Index(1)]);
    let gone = Path(vec![PathStep::Attr("list".into()), PathStep::Index(7)]);
    let marked = plain.mark_paths(&[path.clone(), gone], Marks::SENSITIVE);
    assert_eq!(marked.at(&path).unwrap().marks(), Marks::SENSITIVE);
    assert_eq!(marked.marked_paths(Marks::SENSITIVE), [path]);
    assert_eq!(marked.unmark_deep(), plain);
    assert!(marked.unmark_deep().get("open").unwrap().is_same(plain.get("open").unwrap()));
    assert!(!format!("{marked:?}").contains("hunter2"));
    assert!(json::encode_plain(&marked).is_err() && msgpack::encode(&marked, &Type::Dynamic).is_err());

    let secret_keys = Value::tuple(vec![of_json(r#"{"hunter2":[]}"#).with_marks(Marks::SENSITIVE)]);
    let error = convert(&secret_keys, &Type::list(Type::map(Type::String))).unwrap_err();
    assert!(!error.with_path().contains("hunter2"), "{error}");
}

#[test]
fn conversion_says_what_is_wrong_and_where() {
    for (value, ty, message) in [
        (r#"{"a":["1","x"]}"#, r#"["map",["list","number"]]"#, ".a[1]: a number is required"),
        (r#"{}"#, r#"["object",{"a":"bool","b":"bool","c":"bool"},["c"]]"#, "attributes \"a\" and \"b\" are required"),
        (r#"[1,[]]"#, r#"["list","dynamic"]"#, "all list elements must have the same type"),
        (r#"[{"a":[]}]"#, r#"["set",["map","string"]]"#, "element 0: element \"a\": string required, but have tuple"),
    ] {
        assert_eq!(convert(&of_json(value), &type_of(ty)).unwrap_err().with_path(), message);
    }
}

#[test]
fn defaults_fill_what_is_missing_or_null_at_every_depth() {
    let optional = |name: &str, constraint: Constraint, default: Option<&str>| {
        let default = default.map(|text| convert(&of_json(text), &constraint.ty).unwrap());
        AttributeConstraint { name: name.into(), constraint, optional: true, default }
    };
    let inner = Constraint::object([optional("port", Type::Number.into(), Some("80"))]);
    let outer = Constraint::list(Constraint::object([
        optional("in", inner, Some("{}")),
        optional("n", Type::Bool.into(), None),
    ]));
    let value = outer.convert(&of_json(r#"[{},{"in":{"port":null}},{"in":{"port":"1"},"n":true},null]"#)).unwrap();
    let filled = r#"{"in":{"port":80},"n":null}"#;
    assert_eq!(
        json::encode_plain(&value).unwrap(),
        format!(r#"[{filled},{filled},{{"in":{{"port":1}},"n":true}},null]"#)
    );
    assert_eq!(value.ty(), outer.ty.without_optional());
}

#[test]
fn numbers_out_of_range_are_refused() {
    for text in ["1e9999999999", "1e-9999999999", "1e9100", "1p99999999", &"9".repeat(1 << 20)] {
        assert_eq!(Number::parse(text), Err(NumberError::OutOfRange));
    }
    let large = Number::parse("1e9000").unwrap();
    assert_eq!(large.checked_mul(&large), Err(NumberError::OutOfRange));
}

#[test]
fn the_deepest_value_passes_every_codec_and_deeper_input_is_refused() {
    let check = || {
        let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
        let deepest = of_json(&nested(MAX_DEPTH));
        properties::assert_survives_every_codec(&deepest);
        assert!(json::decode_implied(nested(MAX_DEPTH + 1).as_bytes()).is_err());
        assert!(json::decode("{\"value\":".repeat(100_000).as_bytes(), &Type::Dynamic).is_err());
        assert!(Type::from_json("[\"list\",".repeat(100_000).as_bytes()).is_err());
        assert!(msgpack::decode(&b"\x92\xc4\x09\"dynamic\"".repeat(100_000), &Type::Dynamic).is_err());
        let tuples = [7, 1].repeat(100_000);
        assert!(bincode::serde::decode_from_slice::<Value, _>(&tuples, bincode::config::standard()).is_err());
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}
