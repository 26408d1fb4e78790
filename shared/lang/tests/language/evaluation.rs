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
