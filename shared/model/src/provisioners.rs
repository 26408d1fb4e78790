//! What the bodies of `provisioner` and `connection` blocks may hold.

use std::sync::{Arc, LazyLock};

use hectare_lang::schema::{Attribute, Block};
use hectare_value::{Type, Value};

pub const PROVISIONERS: [&str; 3] = ["file", "local-exec", "remote-exec"];

pub fn provisioner_schema(kind: &str) -> Option<Arc<Block>> {
    let text = Type::String;
    let texts = Type::list(Type::String);
    match kind {
        "local-exec" => Some(block(
            &["command"],
            &[
                (texts, &["interpreter"]),
                (text, &["working_dir"]),
                (Type::map(Type::String), &["environment"]),
                (Type::Bool, &["quiet"]),
            ],
        )),
        "remote-exec" => Some(block(&[], &[(texts, &["inline", "scripts"]), (text, &["script"])])),
        "file" => Some(block(&["destination"], &[(text, &["source", "content"])])),
        _ => None,
    }
}

/// Nothing is required, since a provisioner's block and its resource's add up.
pub fn connection_schema() -> Arc<Block> {
    const TEXTS: &[&str] = &[
        "type",
        "host",
        "user",
        "password",
        "timeout",
        "script_path",
        "target_platform",
        "private_key",
        "certificate",
        "host_key",
        "agent_identity",
        "proxy_scheme",
        "proxy_host",
        "proxy_user_name",
        "proxy_user_password",
        "bastion_host",
        "bastion_host_key",
        "bastion_user",
        "bastion_password",
        "bastion_private_key",
        "bastion_certificate",
        "cacert",
    ];
    const NUMBERS: &[&str] = &["port", "proxy_port", "bastion_port"];
    const FLAGS: &[&str] = &["agent", "https", "insecure", "use_ntlm"];
    static SCHEMA: LazyLock<Arc<Block>> =
        LazyLock::new(|| block(&[], &[(Type::String, TEXTS), (Type::Number, NUMBERS), (Type::Bool, FLAGS)]));
    SCHEMA.clone()
}

/// What is wrong with a provisioner's arguments, as far as they are known.
pub fn provisioner_mistake(kind: &str, config: &Value) -> Option<&'static str> {
    let (choices, mistake): (&[&str], _) = match kind {
        "remote-exec" => (&["inline", "script", "scripts"], "It needs exactly one of inline, script and scripts."),
        "file" => (&["source", "content"], "It needs exactly one of source and content."),
        _ => return None,
    };
    let given: Vec<_> = choices.iter().filter_map(|name| config.get(name)).filter(|value| !value.is_null()).collect();
    (given.is_empty() || given.iter().filter(|value| value.is_known()).count() > 1).then_some(mistake)
}

/// What a `connection` block asks for that cannot be done, as far as it is known.
pub fn connection_mistake(connection: &Value) -> Option<&'static str> {
    let text = |name| connection.get(name).and_then(Value::as_str).unwrap_or_default();
    match (text("type"), text("target_platform"), text("proxy_scheme")) {
        ("winrm", ..) => Some("hectare does not support winrm connections. Use OpenSSH on that machine."),
        ("" | "ssh", "" | "unix" | "windows", "" | "http") => None,
        ("" | "ssh", "" | "unix" | "windows", _) => Some("hectare supports no proxy_scheme but \"http\"."),
        ("" | "ssh", ..) => Some("The connection's target_platform must be \"unix\" or \"windows\"."),
        _ => Some("The connection's type must be \"ssh\"."),
    }
}

/// The required arguments are all strings.
fn block(required: &[&str], optional: &[(Type, &[&str])]) -> Arc<Block> {
    let required = required.iter().map(|name| ((*name).into(), Attribute::required(Type::String)));
    let optional = optional
        .iter()
        .flat_map(|(ty, names)| names.iter().map(|name| ((*name).into(), Attribute::optional(ty.clone()))));
    Arc::new(Block::new(required.chain(optional), []))
}
