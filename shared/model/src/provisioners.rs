//! What the bodies of `provisioner` and `connection` blocks may hold.

use std::sync::{Arc, LazyLock};

use hectare_lang::schema::{Attribute, Block};
use hectare_value::Type;

pub const PROVISIONERS: [&str; 3] = ["file", "local-exec", "remote-exec"];

pub fn provisioner_schema(kind: &str) -> Option<Arc<Block>> {
    let (text, texts) = (Type::String, Type::list(Type::String));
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

/// The required arguments are all strings.
fn block(required: &[&str], optional: &[(Type, &[&str])]) -> Arc<Block> {
    let required = required.iter().map(|name| ((*name).into(), Attribute::required(Type::String)));
    let optional = optional
        .iter()
        .flat_map(|(ty, names)| names.iter().map(|name| ((*name).into(), Attribute::optional(ty.clone()))));
    Arc::new(Block::new(required.chain(optional), []))
}
