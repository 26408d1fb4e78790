//! Laws that hold for any value, tried on seeded random ones.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::*;

fn check<T: std::fmt::Debug>(strategy: impl Strategy<Value = T>, test: impl Fn(T)) {
    let config = Config { failure_persistence: None, cases: 400, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let passes = |input| {
        test(input);
        Ok(())
    };
    runner.run(&strategy, passes).unwrap();
}

fn any_type() -> impl Strategy<Value = Type> {
    prop_oneof![Just(Type::Bool), Just(Type::Number), Just(Type::String)].prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(Type::list),
            inner.clone().prop_map(Type::set),
            inner.clone().prop_map(Type::map),
            vec(inner.clone(), 0..3).prop_map(Type::tuple),
            btree_map("[a-cé]".prop_map(Str::from), inner, 0..3).prop_map(Type::object),
        ]
    })
}

fn any_number() -> impl Strategy<Value = Number> {
    prop_oneof![
        any::<i64>().prop_map(Number::from),
        (-1e9..1e9).prop_map(|double| Number::from_f64(double).unwrap()),
        "-?[1-9][0-9]{0,30}\\.[0-9]{1,30}(e-?[0-9]{1,2})?".prop_map(|text| Number::parse(&text).unwrap()),
    ]
}

fn value_of(ty: Type) -> BoxedStrategy<Value> {
    let members: Vec<_> = ty.children().iter().cloned().map(value_of).collect();
    let present = match ty.clone() {
        Type::Dynamic | Type::Bool => any::<bool>().prop_map(Value::from).boxed(),
        Type::Number => any_number().prop_map(Value::from).boxed(),
        Type::String => "(?s).{0,6}".prop_map(Value::from).boxed(),
        ty @ (Type::List(_) | Type::Set(_)) => {
            vec(members[0].clone(), 0..4).prop_map(move |all| Value::sequence(&ty, all)).boxed()
        }
        Type::Map(element) => vec((".{0,2}".prop_map(Str::from), members[0].clone()), 0..4)
            .prop_map(move |all| Value::map(Type::clone(&element), all))
            .boxed(),
        Type::Tuple(_) => members.prop_map(Value::tuple).boxed(),
        Type::Object(object) => {
            members.prop_map(move |all| Value::object(object.names().iter().cloned().zip(all))).boxed()
        }
    };
    prop_oneof![9 => present, 1 => Just(Value::Null(ty))].boxed()
}

fn any_value() -> impl Strategy<Value = Value> {
    any_type().prop_flat_map(value_of)
}

/// Applies `change` to the parts that the bits of `choice` pick.
fn change_some(value: &Value, mut choice: u64, change: impl Fn(Value) -> Value) -> Value {
    value.transform(&mut |part| {
        choice = choice.rotate_right(2);
        if choice.is_multiple_of(4) { change(part) } else { part }
    })
}

/// Keeps some true promises about each part that it hides.
fn partly_unknown(value: &Value, choice: u64) -> Value {
    change_some(value, choice, |part| {
        let range = part.range();
        Value::refined(part.ty(), Refinements { max: None, max_length: range.max_length.map(|max| max + 1), ..range })
    })
}

fn through_bincode(value: &Value) -> Value {
    let bytes = bincode::serde::encode_to_vec(value, bincode::config::standard()).unwrap();
    bincode::serde::decode_from_slice(&bytes, bincode::config::standard()).unwrap().0
}

pub(super) fn assert_survives_every_codec(value: &Value) {
    for ty in [value.ty(), Type::Dynamic] {
        assert_eq!(msgpack::decode(&msgpack::encode(value, &ty).unwrap(), &ty).unwrap(), *value);
        assert_eq!(json::decode(json::encode(value, &ty).unwrap().as_bytes(), &ty).unwrap(), *value);
    }
    assert_eq!(through_bincode(value), *value);
}

#[test]
fn known_values_survive_every_codec() {
    check(any_value(), |value| assert_survives_every_codec(&value));
}

#[test]
fn unknowns_survive_msgpack_and_with_marks_survive_serde() {
    check((any_value(), any::<u64>(), any::<u64>()), |(value, hidden, secret)| {
        let value = partly_unknown(&value, hidden);
        assert_eq!(msgpack::decode(&msgpack::encode(&value, &Type::Dynamic).unwrap(), &Type::Dynamic).unwrap(), value);
        let marked = change_some(&value, secret, |part| part.with_marks(Marks::SENSITIVE));
        assert_eq!(through_bincode(&marked), marked);
        assert_eq!(value.mark_paths(&marked.marked_paths(Marks::ALL), Marks::SENSITIVE), marked);
    });
}

#[test]
fn making_a_part_unknown_never_changes_a_known_comparison() {
    let pairs = any_type().prop_flat_map(|ty| (value_of(ty.clone()), value_of(ty)));
    check((pairs, any::<u64>()), |((a, b), choice)| {
        for other in [&a, &b] {
            let early = partly_unknown(&a, choice).try_equals(other);
            assert!(early.is_none() || early == a.try_equals(other));
        }
    });
}

#[test]
fn a_conversion_gives_the_type_asked_for() {
    check((any_value(), any_type(), any::<u64>()), |(value, other, choice)| {
        for ty in unify(&[value.ty(), other.clone()]).into_iter().chain([other]) {
            if let Ok(converted) = convert(&value, &ty) {
                assert_eq!(converted.ty(), ty);
                assert_ne!(convert(&partly_unknown(&value, choice), &ty).unwrap().try_equals(&converted), Some(false));
            }
        }
    });
}

#[test]
fn damaged_input_is_refused_or_read_but_never_a_panic() {
    check((any_value(), any::<prop::sample::Index>(), any::<u8>()), |(value, place, byte)| {
        let ty = &Type::Dynamic;
        let damage = |mut bytes: Vec<u8>| {
            *place.get_mut(&mut bytes) = byte;
            bytes
        };
        let from_json = json::decode(&damage(json::encode(&value, ty).unwrap().into()), ty);
        for read in
            [from_json, msgpack::decode(&damage(msgpack::encode(&value, ty).unwrap()), ty)].into_iter().flatten()
        {
            assert!(msgpack::encode(&read, ty).is_ok());
        }
    });
}

#[test]
fn doubles_print_and_compute_as_the_hardware_does() {
    check((prop::num::f64::NORMAL, -1e6..1e6f64, 0..20usize), |(any, modest, places)| {
        let number = |double: f64| Number::from_f64(double).unwrap();
        // Of two equally short decimals, Rust prints the larger and the peers the even one.
        let printed = number(any).to_string();
        assert_eq!((printed.parse(), printed.len()), (Ok(any), any.to_string().len()));
        assert_eq!(number(any).to_exact_f64(), Some(any));
        assert_eq!(number(modest).to_text(Notation::Fixed, Some(places)), format!("{modest:.places$}"));
        assert_eq!(number(any).checked_add(&number(modest)).unwrap(), number(any + modest));
        assert_eq!(number(modest).checked_div(&number(0.7)).unwrap(), number(modest / 0.7));
    });
}
