//! `providers schema -json` and `metadata functions -json`.

use std::collections::BTreeMap;

use hectare_lang::functions::{Function, Param};
use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_model::{FunctionSchema, Mode, Parameter, ProviderSchema, Schemas};
use serde_json::{Value, json};

use crate::value::Typed;

pub fn providers(schemas: &Schemas) -> Value {
    let providers = object(schemas.0.iter().map(|(name, schema)| (name, provider(schema))));
    without_blanks(json!({"format_version": "1.0", "provider_schemas": providers}))
}

pub fn built_in_functions(functions: &[Function]) -> Value {
    let parameter = |it: &Param| {
        without_blanks(json!({"name": it.name, "type": Typed(it.ty.clone()), "is_nullable": it.allows_null}))
    };
    let signature = |function: &Function| {
        without_blanks(json!({
            "return_type": Typed(function.return_type.clone()),
            "parameters": function.params.iter().map(parameter).collect::<Value>(),
            "variadic_parameter": function.variadic.as_ref().map(parameter),
        }))
    };
    let of = |name, ty| json!({"name": name, "type": ty});
    let template = |first| json!({"return_type": "dynamic", "parameters": [first, of("vars", "dynamic")]});
    // The evaluator has these itself, since they take expressions or evaluate some.
    let special = [
        ("can", json!({"return_type": "bool", "parameters": [of("expression", "dynamic")]})),
        ("try", json!({"return_type": "dynamic", "variadic_parameter": of("expressions", "dynamic")})),
        ("convert", json!({"return_type": "dynamic", "parameters": [of("value", "dynamic"), of("type", "dynamic")]})),
        ("templatefile", template(of("path", "string"))),
        ("templatestring", template(of("template", "string"))),
    ];
    let all = functions.iter().map(|function| (function.name, signature(function))).chain(special);
    let signatures = object(all.flat_map(|(name, it)| [(format!("core::{name}"), it.clone()), (name.into(), it)]));
    json!({"format_version": "1.0", "function_signatures": signatures})
}

fn provider(schema: &ProviderSchema) -> Value {
    let of_mode = |wanted| {
        let types = schema.types.iter().filter(move |((mode, _), _)| *mode == wanted);
        object(types.map(|((_, name), it)| (name, json!({"version": it.version, "block": block(&it.block)}))))
    };
    let identities =
        schema.types.iter().filter(|((mode, _), _)| *mode == Mode::Managed).filter_map(|((_, name), it)| {
            let identity = it.identity.as_ref()?;
            let attributes = identity.block.attributes.iter().map(|(name, it)| {
                let ty = Typed(it.ty.clone());
                let fields =
                    json!({"type": ty, "required_for_import": it.required, "optional_for_import": it.optional});
                (name, without_blanks(fields))
            });
            Some((name, json!({"version": identity.version, "attributes": object(attributes)})))
        });
    without_blanks(json!({
        "provider": {"version": 0, "block": block(&schema.config)},
        "resource_schemas": of_mode(Mode::Managed),
        "data_source_schemas": of_mode(Mode::Data),
        "ephemeral_resource_schemas": of_mode(Mode::Ephemeral),
        "list_resource_schemas": of_mode(Mode::List),
        "action_schemas": of_mode(Mode::Action),
        "resource_identity_schemas": object(identities),
        "functions": object(schema.functions.iter().map(|(name, it)| (name, function(it)))),
    }))
}

fn block(schema: &Block) -> Value {
    without_blanks(json!({
        "attributes": attributes(schema),
        "block_types": object(schema.blocks.iter().map(|(kind, it)| (kind, nested_block(it)))),
        "deprecated": schema.traits.deprecated,
        "computed": schema.traits.computed,
    }))
}

fn attributes(schema: &Block) -> Value {
    object(schema.attributes.iter().map(|(name, it)| (name, attribute(it))))
}

fn attribute(schema: &Attribute) -> Value {
    let nested = schema.nested.as_ref();
    without_blanks(json!({
        "type": nested.is_none().then(|| Typed(schema.ty.clone())),
        "nested_type": nested.map(|it| json!({"attributes": attributes(&it.block), "nesting_mode": nesting(it.nesting)})),
        "required": schema.required,
        "optional": schema.optional,
        "computed": schema.computed,
        "sensitive": schema.sensitive,
        "write_only": schema.write_only,
        "deprecated": schema.deprecated,
    }))
}

fn nested_block(schema: &NestedBlock) -> Value {
    let [min_items, max_items] = [schema.min_items, schema.max_items].map(|count| (count > 0).then_some(count));
    let mut fields = json!({"nesting_mode": nesting(schema.nesting), "min_items": min_items, "max_items": max_items});
    fields = without_blanks(fields);
    fields["block"] = block(&schema.block);
    fields
}

fn function(schema: &FunctionSchema) -> Value {
    let parameter = |it: &Parameter| {
        without_blanks(json!({"name": it.name, "type": Typed(it.ty.clone()), "is_nullable": it.allows_null}))
    };
    without_blanks(json!({
        "return_type": Typed(schema.returns.clone()),
        "parameters": schema.parameters.iter().map(parameter).collect::<Value>(),
        "variadic_parameter": schema.variadic.as_ref().map(parameter),
    }))
}

fn nesting(nesting: Nesting) -> &'static str {
    match nesting {
        Nesting::Single => "single",
        Nesting::Group => "group",
        Nesting::List => "list",
        Nesting::Set => "set",
        Nesting::Map => "map",
    }
}

fn object(entries: impl Iterator<Item = (impl ToString, Value)>) -> Value {
    entries.map(|(name, value)| (name.to_string(), value)).collect::<BTreeMap<_, _>>().into_iter().collect()
}

/// The peers leave out what is null, false or empty.
fn without_blanks(mut fields: Value) -> Value {
    if let Value::Object(fields) = &mut fields {
        fields.retain(|_, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(elements) => !elements.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        });
    }
    fields
}
