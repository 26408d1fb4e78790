//! Recognises states, plans and credentials, by a file's name or by its start.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// How much of a file is searched.
const HEAD_BYTES: usize = 32 << 10;

const NAMES: [&str; 14] = [
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".terraformrc",
    ".tofurc",
    "credentials",
    "credentials.tfrc.json",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "terraform.rc",
    "tfplan",
    "tofu.rc",
];

/// These count anywhere after the first dot, since copies are named `prod.tfvars.bak`.
const EXTENSIONS: [&str; 6] = ["env", "tfbackend", "tfplan", "tfrc", "tfstate", "tfvars"];
const KEY_EXTENSIONS: [&str; 6] = ["jks", "key", "keystore", "p12", "pfx", "ppk"];
/// A file that ends so is source, whatever comes before.
const SOURCE_EXTENSIONS: [&str; 11] =
    ["example", "go", "js", "py", "sample", "template", "tf", "tftpl", "tmpl", "tpl", "ts"];

pub(super) fn has_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches('~');
    let last = name.rsplit_once('.').map_or("", |(_, last)| last);
    let is_backend_settings = name.contains("backend") && matches!(last, "hcl" | "conf" | "config");
    !SOURCE_EXTENSIONS.contains(&last)
        && (NAMES.contains(&name)
            || name.split('.').skip(1).any(|extension| EXTENSIONS.contains(&extension))
            || KEY_EXTENSIONS.contains(&last)
            || is_backend_settings)
}

/// `start` is the file's first chunk.
pub(super) fn has_secret_content(name: &str, start: &[u8]) -> bool {
    static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
        // A key's text must follow the heading, which programs that handle keys hold too.
        let pem = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\[rn])+([A-Za-z0-9+/]{4}|Proc-Type)";
        let others = r"AGE-SECRET-KEY-1[0-9A-Z]{50}|PuTTY-User-Key-File-[0-9]:|client-key-data: [A-Za-z0-9]{40}";
        Regex::new(&format!("(?-u){pem}|{others}")).expect("a valid pattern")
    });
    static STATE_OR_PLAN: LazyLock<Regex> = LazyLock::new(|| {
        let json = r#"^(\xEF\xBB\xBF)?\s*\{.*("lineage"\s*:|"format_version"\s*:.*"terraform_version"\s*:)"#;
        // A peer's plan is a zip archive whose first member is `tfplan`.
        Regex::new(&format!(r"(?s-u){json}|^hectare (plan|journal [0-9]+)\n|^PK\x03\x04.{{26}}tfplan"))
            .expect("a valid pattern")
    });
    let head = &start[..start.len().min(HEAD_BYTES)];
    let is_unknown_pem = name.ends_with(".pem") && !head.windows(10).any(|text| text == b"-----BEGIN");
    is_unknown_pem || PRIVATE_KEY.is_match(head) || STATE_OR_PLAN.is_match(head)
}
