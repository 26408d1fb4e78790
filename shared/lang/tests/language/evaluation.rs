//! What the recorded expressions cannot show: remembering, limits and what errors say.

use hectare_lang::{FileId, evaluate, parse_expression};
use hectare_value::{Marks, Value};

use crate::{World, run, with_main_stack};

/// The values for two instances, and how often `list` was looked up.
fn for_two_instances(text: &str) -> ([Value; 2], usize) {
    let world = World::default();
    let expr = parse_expression(text, FileId(0)).unwrap();
    let values = [0, 1].map(|index| {
        world.index.set(index);
        evaluate(&expr, &world).unwrap()
    });
    (values, world.list_uses.get())
}

#[test]
fn what_does_not_vary_is_evaluated_once() {
    assert_eq!(for_two_instances("element(list[*].id, count.index)"), (["a".into(), "b".into()], 1));
    assert_eq!(for_two_instances("[for i in [1, 0] : list[i].id][count.index]"), (["b".into(), "a".into()], 1));
    assert_eq!(for_two_instances("\"${uuid()}${length(list)}\"").1, 1);
}

#[test]
fn impure_calls_are_repeated_even_inside_templates() {
    for text in ["upper(uuid())", "templatestring(\"$${uuid()}\", {})"] {
        let ([first, second], _) = for_two_instances(text);
        assert_ne!(first, second, "{text}");
    }
}

#[test]
fn an_object_drops_the_marks_of_its_key_as_in_the_peers() {
    assert_eq!(run("{ hunter2 = 1 }[secret]"), Ok(Value::int(1)));
    assert_eq!(run("tomap({ hunter2 = 1 })[secret]"), Ok(Value::int(1).with_marks(Marks::SENSITIVE)));
}

#[test]
fn errors_name_the_values_and_the_nearest_name() {
    let error = run("list[0].ib").unwrap_err().0.remove(0);
    assert_eq!(error.hint.as_deref(), Some("did you mean \"id\"?"));
    assert_eq!(error.values, [("list[0]".into(), "is object with 1 attribute".into())]);
    assert_eq!(run("[1 + true, uper(1), [][0]]").unwrap_err().len(), 3);
}

#[test]
fn errors_never_show_a_secret() {
    for text in [
        "{}[secret]",
        "{ for k in [secret, secret] : k => 1 }",
        "[for k in sensitive([\"hunter2\"]) : tonumber(k)]",
        "[for k in sensitive([\"hunter2\"]) : {}[k]]",
        "sensitive({ hunter2 = 1 }).hunter3",
        "true ? { (secret) = [] } : { a = 1 }",
        "templatestring(\"$${tonumber(a)}\", sensitive({ a = \"hunter2\" }))",
        "templatestring(\"$${${secret}}\", {})",
        "templatestring(\"$${hunter2}${secret}\", {})",
        "convert({ (secret) = [] }, map(number))",
    ] {
        let shown = format!("{:?}", run(text).map(|value| value.marks()));
        assert!(!shown.contains("hunter2"), "{text}: {shown}");
    }
}

#[test]
fn try_does_not_catch_a_passed_limit() {
    with_main_stack(|| {
        let endless = "templatestring(\"$${templatestring(t, { t = t })}\", { t = \"$${try(templatestring(t, { t = t }), 1)}\" })";
        assert_eq!(run(endless).unwrap_err()[0].summary, "Limit exceeded");
        let doubling = (0..40).fold("1".to_owned(), |inner, _| format!("[for x in [{inner}] : [x, x]]"));
        assert_eq!(run(&format!("try({doubling}, 1)")).unwrap_err()[0].summary, "Limit exceeded");
    });
}

/// Evaluates `body` for each `x`, with one large list, object and set in scope, and expects each value in turn.
fn check_beside_large(body: &str, each: &str, expected: &str) {
    let text = format!(
        "[for list in [range(100)] : [for object in [{{for n in list : \"k${{n}}\" => n}}] : \
         [for set in [toset(list)] : [for x in {each} : {body}]]]][0][0][0]"
    );
    assert_eq!(run(&text).unwrap(), run(expected).unwrap(), "{body}");
}

#[test]
fn work_on_a_large_value_is_shared_only_where_all_inputs_are_the_same() {
    check_beside_large("[for n in list : n + x.a][1]", "[{a = 1}, {a = 2}, {a = 1}]", "[2, 3, 2]");
    check_beside_large("[for n in list : try(x.a, 0)][1]", "[1, {a = 1}]", "[0, 1]");
    check_beside_large("([for n in list : [n, -n]][*][x])[3]", "[0, 1]", "[3, -3]");
    check_beside_large("(true ? object : x).k1", "[{}, {a = 1}, {b = \"s\"}, {c = 2}]", "[1, 1, \"1\", 1]");
    check_beside_large("(true ? list : x)[1]", "[[], [\"s\"], [2]]", "[1, \"1\", 1]");
    check_beside_large("coalesce(object, x).k1", "[{a = 1}, {a = \"s\"}]", "[1, \"1\"]");
    check_beside_large("flatten([list, [x]])[100]", "[1, sensitive(1), \"1\"]", "[1, sensitive(1), \"1\"]");
    check_beside_large("merge(object, x).k1", "[{k1 = 7}, {k2 = 7}]", "[7, 1]");
    let ids = run("[for list in [range(100)] : [for x in [1, 2] : [for n in list : uuid()][0]]][0]").unwrap();
    assert_ne!(ids.children()[0], ids.children()[1]);
}

#[test]
fn large_collections_are_searched_as_small_ones_are() {
    check_beside_large("contains(list, x)", "[5, 5.0, \"5\", 100, null]", "[true, true, false, false, false]");
    check_beside_large("index(concat(list, list), x)", "[0, 99]", "[0, 99]");
    check_beside_large("setintersection(set, [x, 200])", "[5, \"5\"]", "[toset([5]), toset([\"5\"])]");
    check_beside_large("setsubtract([x, 200], list)", "[5, 100]", "[toset([200]), toset([100, 200])]");
    check_beside_large("matchkeys(list, reverse(list), [x, 0, x])", "[9]", "[tolist([90, 99])]");

    let undecided = r#"concat(["a", "b-${unknown}"], [for n in range(100) : "k${n}"], ["b-1", null])"#;
    let search = |function, wanted| run(&format!("{function}({undecided}, {wanted})")).unwrap();
    assert_eq!([search("contains", "\"b-1\""), search("contains", "\"c\"")], [true.into(), false.into()]);
    assert_eq!([search("contains", "null"), search("index", "\"k0\"")], [true.into(), Value::int(2)]);
    assert!(!search("contains", "\"b-2\"").is_known() && !search("index", "\"b-1\"").is_known());
}
