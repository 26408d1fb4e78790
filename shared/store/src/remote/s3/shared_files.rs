//! `~/.aws/config` and `~/.aws/credentials`, in the dialect of the AWS SDK for Go, which the peers use.
//!
//! Other SDKs, Rust's among them, refuse or misread files that the peers accept, such as those with indented keys.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use crate::Settings;
use crate::settings::{expand_home, variable};

pub const DEFAULT_PROFILE: &str = "default";
const ACCESS_KEY: &str = "aws_access_key_id";
const SESSION_TOKEN: &str = "aws_session_token";

/// A section's values by lowercase key. A nested key is `outer.inner`.
type Entries = BTreeMap<String, String>;

#[derive(Default)]
pub struct SharedFiles {
    /// The name of the profile to use.
    pub chosen: String,
    /// Sections are found by kind and name, such as `profile prod` or `sso-session corp`.
    sections: BTreeMap<String, Entries>,
    /// Why a file that is there could not be read. That matters only to those who need a profile.
    pub unreadable: Option<String>,
    /// The first line that meant nothing. The peers skip those, but it may be what should have given credentials.
    pub skipped_line: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: &'a str,
    entries: Option<&'a Entries>,
}

#[derive(Clone, Copy)]
enum FileKind {
    Config,
    Credentials,
}

impl SharedFiles {
    /// Later files win over earlier ones, and credentials files over config files.
    pub fn load(settings: &Settings) -> SharedFiles {
        let of_environment = || variable("AWS_PROFILE").or(variable("AWS_DEFAULT_PROFILE"));
        let chosen = settings.text("profile").or_else(of_environment).unwrap_or(DEFAULT_PROFILE.into());
        let mut files = SharedFiles { chosen, ..SharedFiles::default() };
        let paths = |given: Vec<String>, name, usual: &str| match given.is_empty() {
            true => vec![variable(name).unwrap_or(usual.into())],
            false => given,
        };
        for path in paths(settings.list("shared_config_files"), "AWS_CONFIG_FILE", "~/.aws/config") {
            files.read(&path, FileKind::Config);
        }
        let given = settings.text("shared_credentials_file").into_iter();
        let given = given.chain(settings.list("shared_credentials_files")).collect();
        for path in paths(given, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials") {
            files.read(&path, FileKind::Credentials);
        }
        files
    }

    pub fn chosen_profile(&self) -> Section<'_> {
        self.section("profile", &self.chosen)
    }

    pub fn section<'a>(&'a self, kind: &str, name: &'a str) -> Section<'a> {
        Section { name, entries: self.sections.get(&format!("{kind} {name}")) }
    }

    fn read(&mut self, path: &str, kind: FileKind) {
        match std::fs::read(expand_home(path)) {
            Ok(bytes) => self.add(path, &String::from_utf8_lossy(&bytes), kind),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => self.unreadable = Some(format!("cannot read {path}: {error}")),
        }
    }

    fn add(&mut self, path: &str, text: &str, kind: FileKind) {
        let mut parser = Parser::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            if parser.take(line).is_none() {
                self.skipped_line.get_or_insert(format!("line {} of {path}", index + 1));
            }
        }
        let has_long_default = parser.sections.contains_key("profile default");
        for (title, entries) in parser.sections {
            let title = match kind {
                FileKind::Config if title != DEFAULT_PROFILE || has_long_default => title,
                _ => format!("profile {title}"),
            };
            let section = self.sections.entry(title).or_default();
            // A session token belongs to the keys beside it.
            if entries.contains_key(ACCESS_KEY) {
                section.remove(SESSION_TOKEN);
            }
            section.extend(entries);
        }
    }
}

impl<'a> Section<'a> {
    pub fn exists(&self) -> bool {
        self.entries.is_some()
    }

    /// Empty counts as unset.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.entries?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

#[derive(Default)]
struct Parser {
    sections: BTreeMap<String, Entries>,
    title: Option<String>,
    /// The last key of this section, if it had no value: indented keys after it are nested in it.
    outer: Option<String>,
}

impl Parser {
    /// None if the line means nothing.
    fn take(&mut self, line: &str) -> Option<()> {
        let content = line.trim();
        if content.is_empty() || content.starts_with(['#', ';']) {
            return Some(());
        }
        if let Some(title) = title_of(content) {
            self.sections.entry(title.clone()).or_default();
            self.title = Some(title);
            self.outer = None;
            return Some(());
        }
        let is_indented = line.starts_with([' ', '\t']);
        let (key, value) = without_comment(content).split_once(['=', ':'])?;
        let key = key.trim().to_lowercase();
        let value = unquoted(value.trim());
        let key = match self.outer.as_ref().filter(|_| is_indented) {
            Some(outer) => format!("{outer}.{key}"),
            None => {
                self.outer = value.is_empty().then(|| key.clone());
                key
            }
        };
        self.sections.get_mut(self.title.as_ref()?)?.insert(key, value.into());
        Some(())
    }
}

/// The title in a section's first line, with one blank between its kind and its name.
fn title_of(line: &str) -> Option<String> {
    let inside = line.split(['#', ';']).next()?.trim_end().strip_prefix('[')?.strip_suffix(']')?.trim();
    Some(inside.split_once([' ', '\t']).map_or(inside.into(), |(kind, name)| format!("{kind} {}", name.trim())))
}

/// After a value, a comment needs a blank before it.
fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices(['#', ';']).map(|(start, _)| &line[..start]);
    starts.find(|before| before.ends_with([' ', '\t'])).unwrap_or(line)
}

fn unquoted(value: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(config: &str, credentials: &str) -> SharedFiles {
        let mut files = SharedFiles::default();
        files.add("config", config, FileKind::Config);
        files.add("credentials", credentials, FileKind::Credentials);
        files
    }

    #[test]
    fn keys_are_found_in_every_form_that_the_peers_read() {
        for text in [
            "[profile p]\nAWS_ACCESS_KEY_ID=a#b",
            "\u{feff}[profile p] # prod\r\naws_access_key_id = a#b ; old\r\n",
            "  [ profile \t p ]\n  region = r\n  aws_access_key_id = a#b",
            "[profile p]\naws_access_key_id: 'a#b'\n[profile p]\noutput = json",
            "[profile p]\naws_access_key_id = \"a#b\"\ns3 =\n  aws_access_key_id = nested",
            "[profile p]\ns3 =\n  max_queue_size = 5\naws_access_key_id = old\naws_access_key_id = a#b",
            "[profile p]\naws_access_key_id = a#b\n[p]\naws_access_key_id = no-profile",
        ] {
            let files = files(text, "[profile p]\naws_access_key_id = no-profile");
            assert_eq!(files.section("profile", "p").get(ACCESS_KEY), Some("a#b"), "{text}");
            assert_eq!(files.skipped_line, None, "{text}");
        }
    }

    #[test]
    fn the_credentials_file_wins_and_takes_no_token_from_the_config() {
        let config =
            "[profile default]\nregion = r\naws_access_key_id = a\naws_session_token = t\n[default]\nregion = s";
        let files = files(config, "[default]\naws_access_key_id = b\nstray words");
        let profile = files.section("profile", DEFAULT_PROFILE);
        assert_eq!(["region", ACCESS_KEY, SESSION_TOKEN].map(|key| profile.get(key)), [Some("r"), Some("b"), None]);
        assert_eq!(files.skipped_line.as_deref(), Some("line 3 of credentials"));
    }
}
