//! The patterns of `fileset`.

use regex::Regex;

/// A pattern for paths relative to the folder that is searched.
pub struct Pattern {
    text: String,
    matcher: Regex,
}

impl Pattern {
    /// None if it has a syntax error.
    pub fn new(text: &str) -> Option<Pattern> {
        Some(Pattern { text: text.into(), matcher: glob_matcher(text)? })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, path: &str) -> bool {
        self.matcher.is_match(path)
    }

    /// False only if no path below `folder` can match.
    pub fn may_match_below(&self, folder: &str) -> bool {
        let mut rest = self.text.as_str();
        for name in folder.split('/') {
            let Some((part, after)) = rest.split_once('/') else { return rest.contains("**") };
            // A part that is no pattern by itself was cut out of braces or a class, and may stand for anything.
            let Some(matcher) = glob_matcher(part).filter(|_| !part.contains("**")) else { return true };
            if !matcher.is_match(name) {
                return false;
            }
            rest = after;
        }
        true
    }
}

/// Unlike globset's, this `?` and these classes match a character, not a byte.
fn glob_matcher(glob: &str) -> Option<Regex> {
    let mut out = String::from("(?s)^");
    let mut chars = glob.chars();
    let mut open_braces = 0;
    let literal = |c: char| format!("\\x{{{:x}}}", c as u32);
    while let Some(c) = chars.next() {
        let before = &glob[..glob.len() - chars.as_str().len() - c.len_utf8()];
        let after = chars.as_str();
        let starts_part = before.is_empty() || before.ends_with(['/', '{', ',']);
        match c {
            '*' if starts_part && after.starts_with("*/") => out += chars.nth(1).map(|_| "(?:.*/)?")?,
            '*' if starts_part && (after == "*" || after.starts_with("*}") || after.starts_with("*,")) => out += ".*",
            '*' => out += "[^/]*",
            '?' => out += "[^/]",
            '{' => (out, open_braces) = (out + "(?:", open_braces + 1),
            '}' if open_braces > 0 => (out, open_braces) = (out + ")", open_braces - 1),
            ',' if open_braces > 0 => out += "|",
            '[' => {
                let (members, rest) = after.split_once(']')?;
                let negated = members.strip_prefix(['^', '!']);
                let members = negated.unwrap_or(members).chars().filter(|c| *c != '\\');
                out += if negated.is_some() { "[^/" } else { "[" };
                out.extend(members.map(|c| if c == '-' { c.into() } else { literal(c) }).chain(["]".into()]));
                chars = rest.chars();
            }
            '\\' => out += &literal(chars.next()?),
            _ => out += &literal(c),
        }
    }
    Regex::new(&(out + "$")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_ruled_out_only_if_nothing_in_it_can_match() {
        let may_match = |pattern| Pattern::new(pattern).unwrap().may_match_below("a/b");
        for pattern in ["**", "**/x", "a/**", "*/b/*", "a/b/c/d", "{a,c}/b/x", "{c/d,a/b}/x", "a/{x,**}"] {
            assert!(may_match(pattern), "{pattern}");
        }
        for pattern in ["*", "a/*", "a/b", "c/**", "a/c/*", "{c,d}/**"] {
            assert!(!may_match(pattern), "{pattern}");
        }
    }
}
