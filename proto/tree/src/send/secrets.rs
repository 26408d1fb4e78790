//! Recognises states, plans and credentials, by a file's name or by its start.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

/// How much of a file is searched.
const HEAD_BYTES: usize = 32 << 10;

const NAMES: [&str; 6] = [".git-credentials", ".netrc", "credentials", "terraform.rc", "tfplan", "tofu.rc"];
/// With any ending but `.pub`.
const KEY_NAMES: [&str; 4] = ["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];

/// These count anywhere after the first dot, since copies are named `prod.tfvars.bak`.
const EXTENSIONS: [&str; 9] =
    ["env", "envrc", "terraformrc", "tfbackend", "tfplan", "tfrc", "tfstate", "tfvars", "tofurc"];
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
            || KEY_NAMES.iter().any(|key| name.starts_with(key)) && last != "pub"
            || KEY_EXTENSIONS.contains(&last)
            || is_backend_settings)
}

/// `start` is the file's first chunk.
pub(super) fn has_secret_content(name: &str, start: &[u8]) -> bool {
    static SECRET: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = [
            // Inside another file a key's text must follow the heading, which programs that handle keys hold too.
            r"^\s*-----BEGIN [A-Z ]*PRIVATE KEY",
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\[rn])+[A-Za-z0-9+/]{4}",
            r"AGE-SECRET-KEY-1[0-9A-Z]{50}|PuTTY-User-Key-File-[0-9]:|client-key-data: [A-Za-z0-9]{40}",
            // A state, or what `show -json` prints.
            r#"^(\xEF\xBB\xBF)?\s*\{.*("lineage"\s*:|"serial"\s*:.*"(resources|outputs)"\s*:)"#,
            r#"^(\xEF\xBB\xBF)?\s*\{.*"format_version"\s*:.*"terraform_version"\s*:"#,
            // A peer's plan is a zip archive whose first member is `tfplan`.
            r"^hectare (plan|journal [0-9]+)\n|^PK\x03\x04.{26}tfplan",
            // The settings of the CLI, or of a backend. In a module such arguments stand indented in a block.
            r#"(^|\n)(credentials\s+"[^"\s]+"\s*\{|(access_key|secret_key|sas_token|client_secret)\s*=\s*")"#,
        ];
        RegexSetBuilder::new(patterns).unicode(false).dot_matches_new_line(true).build().expect("valid patterns")
    });
    let head = &start[..start.len().min(HEAD_BYTES)];
    let is_unknown_pem = name.ends_with(".pem") && !head.windows(10).any(|text| text == b"-----BEGIN");
    is_unknown_pem || !name.ends_with(".tf") && SECRET.is_match(head)
}
