//! The life of a managed object, and the wrong answers that its `fault` argument asks for.

use bytes::Bytes;
use hectare_lang::schema::{Attribute, Block, Nesting};
use hectare_proto::provider as proto;
use hectare_value::{PathStep, Type, Value, json};
use serde_json::{Map, Value as Json};

use crate::schemas::THING_VERSION;
use crate::wire::{decode, encode, error, map_members, path, text, warning, with};
use crate::{Fake, crash};

/// A change of an attribute with one of these names, at any depth, needs a new object.
const IMMUTABLE: [&str; 3] = ["name", "zone", "group"];

impl Fake {
    pub fn validate(&self, request: proto::ConfigRequest) -> proto::Diagnostics {
        let config = decode(&request.config, self.schemas.managed(&request.type_name));
        let mut diagnostics = match text(&config, "fault") {
            "validate_error" => vec![error("The value is not valid", "value")],
            "validate_nested_error" => {
                let steps = [PathStep::Attr("list".into()), PathStep::Index(1), PathStep::Attr("note".into())];
                vec![proto::Diagnostic { attribute: Some(path(&steps)), ..error("The note is not valid", "") }]
            }
            _ => Vec::new(),
        };
        if !text(&config, "old").is_empty() {
            diagnostics.push(warning("Argument is deprecated", "old"));
        }
        if !request.client_capabilities.is_some_and(|client| client.write_only_attributes_allowed) {
            diagnostics.push(error("The client does not know write-only attributes", ""));
        }
        proto::Diagnostics { diagnostics }
    }

    /// A thing's `value` was `label` in version 1. Version 0 was stored as a flat map.
    pub fn upgrade(&self, request: proto::UpgradeRequest) -> proto::ValueResponse {
        let block = self.schemas.managed(&request.type_name);
        let raw = request.raw.unwrap_or_default();
        let mut json = raw.json.to_vec();
        if request.type_name.ends_with("_thing") && request.version < THING_VERSION {
            let mut members: Map<String, Json> = serde_json::from_slice(&json).unwrap_or_default();
            for (key, text) in raw.flatmap.into_iter().filter(|(key, _)| !key.ends_with('%')) {
                match key.split_once('.') {
                    Some((map, key)) => members.entry(map).or_insert(Json::Null)[key] = text.into(),
                    None => drop(members.insert(key, text.into())),
                }
            }
            let label = members.remove("label").unwrap_or_default();
            members.insert("value".into(), label);
            json = Json::Object(members).to_string().into();
        }
        match json::decode(&json, &block.implied_type()) {
            Ok(state) => proto::ValueResponse { value: encode(&state, block), diagnostics: Vec::new() },
            Err(cause) => proto::ValueResponse { value: None, diagnostics: vec![error(&cause.with_path(), "")] },
        }
    }

    /// In version 0 the identity was `key`.
    pub fn upgrade_identity(&self, request: proto::UpgradeRequest) -> proto::UpgradeIdentityResponse {
        // Terraform also asks this of an object that has none.
        let Ok(stored) = serde_json::from_slice::<Json>(&request.raw.unwrap_or_default().json) else {
            return proto::UpgradeIdentityResponse::default();
        };
        let id = stored[if request.version == 0 { "key" } else { "id" }].as_str().expect("the id of that version");
        proto::UpgradeIdentityResponse { identity: self.identity("_thing", id), diagnostics: Vec::new() }
    }

    pub fn read(&self, request: proto::ReadRequest) -> proto::ReadResponse {
        let block = self.schemas.managed(&request.type_name);
        let cloud = self.cloud();
        let stored = decode(&request.current_state, block);
        let _call = cloud.call("read", text(&stored, "name"));
        cloud.delay("read_ms", &stored);
        let mut answer = proto::ReadResponse {
            private: request.private,
            deferred: self.deferral(request.client_capabilities, &stored),
            new_identity: self.identity(&request.type_name, text(&stored, "id")),
            ..Default::default()
        };
        let mut found = if cloud.is_real() { self.fetch(block, text(&stored, "id")) } else { stored };
        match text(&found, "fault") {
            "read_crash" => crash("read"),
            "read_error" => answer.diagnostics.push(error("Cannot read it", "")),
            "read_unknown" => found = with(&found, "value", Value::unknown(Type::String)),
            "read_write_only" => found = with(&found, "password", "kept"),
            "read_other_identity" => answer.new_identity = self.identity(&request.type_name, "other"),
            "read_null_blocks" => found = with(&found, "list", Value::Null(block.blocks["list"].implied_type())),
            _ => {}
        }
        proto::ReadResponse { new_state: encode(&found, block), ..answer }
    }

    pub fn plan(&self, request: proto::PlanRequest) -> proto::PlanResponse {
        let block = self.schemas.managed(&request.type_name);
        let [prior, proposed, config] =
            [&request.prior_state, &request.proposed_new_state, &request.config].map(|value| decode(value, block));
        let subject = if proposed.is_null() { &prior } else { &config };
        let _call = self.cloud().call("plan", text(subject, "name"));
        let mut answer = proto::PlanResponse {
            planned_private: request.prior_private,
            planned_identity: request.prior_identity.filter(|_| !prior.is_null()),
            legacy_type_system: self.is_legacy(),
            deferred: self.deferral(request.client_capabilities, subject),
            ..Default::default()
        };
        let mut planned = map_attributes(block, &proposed, &|attribute, value| match value {
            _ if attribute.write_only => Value::Null(attribute.ty.clone()),
            value => value.clone(),
        });
        if planned != prior && !planned.is_null() {
            planned = map_attributes(block, &with(&planned, "receipt", Value::null()), &|attribute, value| {
                if attribute.computed && value.is_null() { Value::unknown(attribute.ty.clone()) } else { value.clone() }
            });
            if !prior.is_null() {
                find_replacements(&prior, &planned, &mut Vec::new(), &mut answer.requires_replace);
            }
        }
        let planned = misplan(text(subject, "fault"), planned, &config, &mut answer);
        proto::PlanResponse { planned_state: encode(&planned, block), ..answer }
    }

    pub fn apply(&self, request: proto::ApplyRequest) -> proto::ApplyResponse {
        let block = self.schemas.managed(&request.type_name);
        let cloud = self.cloud();
        let [prior, planned] = [&request.prior_state, &request.planned_state].map(|value| decode(value, block));
        let (verb, subject) = match (prior.is_null(), planned.is_null()) {
            (_, true) => ("delete", &prior),
            (true, _) => ("create", &planned),
            _ => ("update", &planned),
        };
        let _call = cloud.call(verb, text(subject, "name"));
        let fault = text(subject, "fault").strip_prefix(verb).unwrap_or_default();
        let mut answer = proto::ApplyResponse { legacy_type_system: self.is_legacy(), ..Default::default() };
        match fault {
            "_crash" => crash(verb),
            "_error" => {
                answer.diagnostics.push(error(&format!("Cannot {verb} it"), "name"));
                let new_identity = request.planned_identity;
                return proto::ApplyResponse {
                    new_state: request.prior_state,
                    private: request.planned_private,
                    new_identity,
                    ..answer
                };
            }
            _ => {}
        }
        let result = if planned.is_null() { self.delete(&prior, &planned) } else { self.write(&request, &planned) };
        cloud.trace(&format!("{verb} {}", text(subject, "name")));
        if !(cloud.delay("write_ms", subject) && cloud.wait_for_release()) {
            answer.diagnostics.push(error("The call was stopped", ""));
        }
        if !result.is_null() {
            answer.private = json_bytes(writes(&request.planned_private) + 1);
            answer.new_identity = self.identity(&request.type_name, text(&result, "id"));
        }
        answer.new_state = encode(&misapply(fault, result, &prior, &mut answer), block);
        if fault == "_garbage" {
            answer.new_state = Some(proto::DynamicValue { msgpack: Bytes::from_static(&[0x07]), json: Bytes::new() });
        }
        answer
    }

    pub fn import(&self, request: proto::ImportRequest) -> proto::ImportResponse {
        let block = self.schemas.managed(&request.type_name);
        let identity = decode(&request.identity.and_then(|identity| identity.data), &self.schemas.identity);
        let id = if identity.is_null() { request.id.as_str() } else { text(&identity, "id") };
        let _call = self.cloud().call("import", id);
        let stub = proto::Imported {
            state: encode(&with(&block.empty_value(), "id", id), block),
            private: json_bytes(100),
            identity: self.identity(&request.type_name, id),
            type_name: request.type_name,
        };
        let deferred = self.deferral(request.client_capabilities, &Value::null());
        proto::ImportResponse { imported_resources: vec![stub], deferred, diagnostics: Vec::new() }
    }

    /// Anything with an id can become a thing, whose value tells what it was.
    pub fn convert(&self, request: proto::MoveRequest) -> proto::MoveResponse {
        let source: Json = serde_json::from_slice(&request.source_state.unwrap_or_default().json).expect("JSON");
        let block = &self.schemas.thing;
        let [id, name] = ["id", "name"].map(|key| source[key].as_str().unwrap_or(key));
        let moved = with(&with(&block.empty_value(), "id", id), "name", name);
        proto::MoveResponse {
            target_state: encode(&with(&moved, "value", request.source_type_name), block),
            target_private: request.source_private,
            target_identity: self.identity(&request.target_type_name, id),
            diagnostics: Vec::new(),
        }
    }

    /// Leaves out all that it could compute, which a guess from the schema would keep.
    pub fn generate(&self, request: proto::ConfigRequest) -> proto::ValueResponse {
        let block = self.schemas.managed(&request.type_name);
        let config = map_attributes(block, &decode(&request.config, block), &|attribute, value| {
            if attribute.computed { Value::Null(attribute.ty.clone()) } else { value.clone() }
        });
        proto::ValueResponse { value: encode(&config, block), diagnostics: Vec::new() }
    }

    /// Only things have one.
    pub fn identity(&self, type_name: &str, id: &str) -> Option<proto::Identity> {
        let identity = Value::object([("id".into(), id.into()), ("account".into(), "main".into())]);
        type_name.ends_with("_thing").then(|| proto::Identity { data: encode(&identity, &self.schemas.identity) })
    }

    /// Null if it does not exist.
    pub fn fetch(&self, block: &Block, id: &str) -> Value {
        let json = self.cloud().load(id).unwrap_or_else(|| "null".into());
        json::decode(json.as_bytes(), &block.implied_type()).expect("an object that fits the schema")
    }

    fn write(&self, request: &proto::ApplyRequest, planned: &Value) -> Value {
        let block = self.schemas.managed(&request.type_name);
        let cloud = self.cloud();
        let name = text(planned, "name");
        let id = match text(planned, "id") {
            "" => cloud.reserve(name),
            known => known.to_owned(),
        };
        // It shows what reached the provider by ways that a state does not keep.
        let receipt = format!(
            "after {} writes; password of {}; module {:?}",
            writes(&request.planned_private),
            text(&decode(&request.config, block), "password").len(),
            text(&decode(&request.provider_meta, &self.schemas.meta), "module"),
        );
        let named = with(&with(planned, "id", id.as_str()), "receipt", receipt);
        let object = map_attributes(block, &named, &|attribute, value| match (value, &attribute.nested) {
            (Value::Unknown(_), Some(nested)) => with(&nested.block.empty_value(), "auto", "made"),
            (Value::Unknown(_), None) if attribute.ty == Type::Number => Value::int(1),
            (Value::Unknown(_), None) => "made".into(),
            _ => value.clone(),
        });
        if !text(planned, "group").is_empty() {
            cloud.edit_group(text(planned, "group"), |members| members.push(name.into()));
        }
        cloud.store(&id, &json::encode(&object, &block.implied_type()).expect("a known object"));
        object
    }

    fn delete(&self, prior: &Value, nothing: &Value) -> Value {
        if !text(prior, "group").is_empty() {
            self.cloud().edit_group(text(prior, "group"), |members| members.retain(|name| name != text(prior, "name")));
        }
        self.cloud().remove(text(prior, "id"));
        nothing.clone()
    }
}

fn misplan(fault: &str, planned: Value, config: &Value, answer: &mut proto::PlanResponse) -> Value {
    let is_settled = config.is_wholly_known();
    match fault {
        "plan_crash" => crash("plan"),
        "plan_error" => answer.diagnostics.push(error("Cannot plan it", "value")),
        "plan_warning" => answer.diagnostics.push(warning("This will cost money", "value")),
        "plan_destroy_error" if planned.is_null() => answer.diagnostics.push(error("It must stay", "")),
        "plan_absent_path" => answer.requires_replace.push(path(&[PathStep::Attr("nowhere".into())])),
        "plan_idle_path" => answer.requires_replace.push(path(&[PathStep::Attr("value".into())])),
        "final_replace" if is_settled => answer.requires_replace.push(path(&[PathStep::Attr("value".into())])),
        "plan_null" => return Value::Null(planned.ty()),
        "plan_other_value" => return with(&planned, "value", "other"),
        "plan_write_only" => return with(&planned, "password", "kept"),
        "plan_empty_tags" => return with(&planned, "tags", Value::map(Type::String, [])),
        "final_other_size" => return with(&planned, "size", Value::int(if is_settled { 2 } else { 1 })),
        _ => return tamper(fault.strip_prefix("plan").unwrap_or_default(), planned),
    }
    planned
}

/// The fault has lost its verb.
fn misapply(fault: &str, result: Value, prior: &Value, answer: &mut proto::ApplyResponse) -> Value {
    match fault {
        "_crash_after" => crash("apply"),
        "_partial" => answer.diagnostics.push(error("It is only half done", "")),
        "_survivor" => return prior.clone(),
        "_null" => return Value::Null(result.ty()),
        "_other_value" => return with(&result, "value", "other"),
        "_unknown" => return with(&result, "size", Value::unknown(Type::Number)),
        "_write_only" => return with(&result, "password", "kept"),
        "_empty_tags" => return with(&result, "tags", Value::map(Type::String, [])),
        _ => return tamper(fault, result),
    }
    result
}

/// `_drop_NAME` empties that collection; `_alter_NAME` changes the note of everything in it.
fn tamper(fault: &str, object: Value) -> Value {
    let alter = |inner: &Value| with(inner, "note", "altered");
    map_members(&object, |name, member| match (fault.strip_suffix(name), member) {
        (Some("_drop_"), Value::Object(_)) => Value::Null(member.ty()),
        (Some("_drop_"), Value::Map(entries)) => Value::map(entries.element_type().clone(), []),
        (Some("_drop_"), _) => member.with_children(Vec::new()),
        (Some("_alter_"), Value::Object(_)) => alter(member),
        (Some("_alter_"), _) => member.map_children(alter),
        _ => member.clone(),
    })
}

/// Changes every attribute, at any depth, the inner ones first.
fn map_attributes(block: &Block, object: &Value, change: &dyn Fn(&Attribute, &Value) -> Value) -> Value {
    map_members(object, |name, member| {
        let member = match block.nested(name) {
            Some((Nesting::Single | Nesting::Group, inner)) => map_attributes(inner, member, change),
            Some((_, inner)) => member.map_children(|element| map_attributes(inner, element, change)),
            None => member.clone(),
        };
        block.attributes.get(name).map_or_else(|| member.clone(), |attribute| change(attribute, &member))
    })
}

fn find_replacements(prior: &Value, planned: &Value, here: &mut Vec<PathStep>, found: &mut Vec<proto::AttributePath>) {
    if let Value::Set(_) = planned {
        let zones = |set: &Value| -> std::collections::BTreeSet<String> {
            set.children()
                .iter()
                .map(|element| text(element, "zone").into())
                .filter(|zone: &String| !zone.is_empty())
                .collect()
        };
        return found.extend((zones(prior) != zones(planned)).then(|| path(here)));
    }
    for (index, after) in planned.children().iter().enumerate() {
        let step = planned.step_to(index);
        let before =
            prior.position_of(&step).map_or_else(|| Value::Null(after.ty()), |at| prior.children()[at].clone());
        let is_immutable = matches!(&step, PathStep::Attr(name) if IMMUTABLE.contains(&name.as_str()));
        here.push(step);
        if is_immutable && after.type_ref().is_primitive() && before != *after {
            found.push(path(here));
        }
        find_replacements(&before, after, here, found);
        here.pop();
    }
}

/// The private bytes count an object's writes.
fn writes(private: &[u8]) -> u64 {
    serde_json::from_slice(private).unwrap_or(0)
}

fn json_bytes(count: u64) -> Bytes {
    count.to_string().into()
}
