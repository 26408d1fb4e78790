//! HCL 1, the language of the CLI configuration. It needs no line breaks, takes quoted names, and does not tell a block
//! from an object. JSON is read by the same rules, since it differs only in its punctuation.

use crate::{InstallError, Result};

const DEEPEST: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Node {
    Null,
    /// A string, a number or a boolean.
    Scalar(String),
    List(Vec<Node>),
    /// Entries are in the order of the file, and a name may come twice. `a "b" {}` is `a = { b = {} }`.
    Object(Vec<(String, Node)>),
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

type Parsed<T> = Result<T, &'static str>;

/// An error gives the line and quotes nothing, since the file holds tokens.
pub fn parse(text: &str) -> Result<Node> {
    let mut parser = Parser { rest: text, depth: 0 };
    parser.file().map_err(|problem| {
        let line = text[..text.len() - parser.rest.len()].matches('\n').count() + 1;
        InstallError::new(format!("line {line}: {problem}"))
    })
}

impl Node {
    pub fn as_text(&self) -> Option<&str> {
        if let Node::Scalar(text) = self { Some(text) } else { None }
    }

    pub fn as_texts(&self) -> Option<Vec<String>> {
        let Node::List(items) = self else { return None };
        items.iter().map(|item| item.as_text().map(String::from)).collect()
    }

    /// The bodies of a block. JSON writes several blocks of one name as a list.
    pub fn blocks(&self) -> Option<Vec<&[(String, Node)]>> {
        match self {
            Node::Object(entries) => Some(vec![entries]),
            Node::List(items) => Some(items.iter().map(Node::blocks).collect::<Option<Vec<_>>>()?.concat()),
            Node::Null => Some(Vec::new()),
            Node::Scalar(_) => None,
        }
    }

    /// The entries of all its blocks together.
    pub fn entries(&self) -> Option<Vec<&(String, Node)>> {
        Some(self.blocks()?.into_iter().flatten().collect())
    }
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Parsed<Node> {
        let file = if self.eat("{")? { self.object(Some("}"))? } else { self.object(None)? };
        self.skip_blanks()?;
        if self.rest.is_empty() { Ok(file) } else { Err("there is more after the last brace") }
    }

    /// Without a `closer`, it runs to the end of the file.
    fn object(&mut self, closer: Option<&str>) -> Parsed<Node> {
        let mut entries = Vec::new();
        loop {
            self.skip_blanks()?;
            match closer {
                None if self.rest.is_empty() => break,
                Some(closer) if self.eat(closer)? => break,
                _ => {}
            }
            let name = self.name()?;
            let value = if self.eat("=")? || self.eat(":")? { self.value()? } else { self.block()? };
            entries.push((name, value));
            self.eat(",")?;
        }
        Ok(Node::Object(entries))
    }

    /// Reads any labels, and then the body.
    fn block(&mut self) -> Parsed<Node> {
        self.nested(|parser| match parser.eat("{")? {
            true => parser.object(Some("}")),
            false => Ok(Node::Object(vec![(parser.name()?, parser.block()?)])),
        })
    }

    fn value(&mut self) -> Parsed<Node> {
        if self.eat("{")? {
            return self.nested(|parser| parser.object(Some("}")));
        }
        if self.eat("[")? {
            return self.nested(Parser::list);
        }
        if self.eat("\"")? {
            return self.string().map(Node::Scalar);
        }
        if self.eat("<<")? {
            return self.heredoc().map(Node::Scalar);
        }
        match self.word() {
            "null" => Ok(Node::Null),
            word @ ("true" | "false") => Ok(Node::Scalar(word.into())),
            word if word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) => {
                Ok(Node::Scalar(word.into()))
            }
            _ => Err("a value is expected"),
        }
    }

    fn list(&mut self) -> Parsed<Node> {
        let mut items = Vec::new();
        while !self.eat("]")? {
            items.push(self.value()?);
            if !self.eat(",")? && !self.rest.starts_with(']') {
                return Err("a comma or the end of the list is expected");
            }
        }
        Ok(Node::List(items))
    }

    fn name(&mut self) -> Parsed<String> {
        if self.eat("\"")? {
            return self.string();
        }
        Some(self.word()).filter(|word| !word.is_empty()).map(String::from).ok_or("a name or a brace is expected")
    }

    /// Within `${ }`, everything is taken as it stands, quotes too.
    fn string(&mut self) -> Parsed<String> {
        let mut text = String::new();
        let mut open_braces = 0;
        loop {
            let next = self.next().ok_or("a string does not end")?;
            match (next, open_braces) {
                ('"', 0) => return Ok(text),
                ('\n', 0) => return Err("the string on the line before does not end"),
                ('\\', 0) => {
                    text.push(self.escape().ok_or("a string has an unknown escape")?);
                    continue;
                }
                ('{', _) if open_braces > 0 || text.ends_with('$') => open_braces += 1,
                ('}', 1..) => open_braces -= 1,
                _ => {}
            }
            text.push(next);
        }
    }

    fn escape(&mut self) -> Option<char> {
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            return self.code(3, 8);
        }
        match self.next()? {
            same @ ('"' | '\\' | '/') => Some(same),
            'x' => self.code(2, 16),
            'u' => self.code(4, 16),
            'U' => self.code(8, 16),
            letter => "\x07\x08\x0c\n\r\t\x0b".chars().nth("abfnrtv".find(letter)?),
        }
    }

    fn code(&mut self, length: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    }

    /// After `<<-`, each line loses the indentation of the closing one.
    fn heredoc(&mut self) -> Parsed<String> {
        let opening = self.line().trim_end();
        let marker = opening.trim_start_matches('-');
        let mut lines: Vec<&str> = Vec::new();
        while !self.rest.is_empty() {
            let line = self.line();
            if line.trim() == marker {
                let indentation = if opening == marker { "" } else { &line[..line.len() - line.trim_start().len()] };
                return Ok(lines.iter().map(|line| line.strip_prefix(indentation).unwrap_or(line)).collect());
            }
            lines.push(line);
        }
        Err("a heredoc does not end")
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<Node>) -> Parsed<Node> {
        if self.depth == DEEPEST {
            return Err("it is nested too deeply");
        }
        self.depth += 1;
        let node = inner(self);
        self.depth -= 1;
        node
    }

    fn eat(&mut self, token: &str) -> Parsed<bool> {
        self.skip_blanks()?;
        Ok(self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some())
    }

    fn skip_blanks(&mut self) -> Parsed<()> {
        loop {
            self.rest = self.rest.trim_start();
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.take(self.rest.find(['\r', '\n']));
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                self.rest = comment.split_once("*/").ok_or("a comment does not end")?.1;
            } else {
                return Ok(());
            }
        }
    }

    fn word(&mut self) -> &'a str {
        self.take(self.rest.find(|c: char| !c.is_alphanumeric() && !"_-.+".contains(c)))
    }

    /// Takes the rest of the line, with its line break.
    fn line(&mut self) -> &'a str {
        self.take(self.rest.find('\n').map(|end| end + 1))
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take(Some(next.len_utf8()));
        Some(next)
    }

    /// Without a `length`, it takes all that is left.
    fn take(&mut self, length: Option<usize>) -> &'a str {
        let (taken, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn blocks_objects_and_json_mean_the_same() {
        let expected = parse("a \"b\" {\n  c = \"d\\n\"\n  e = [1, true]\n}\n").unwrap();
        for text in [
            r#"a b { c = "d\n" e = [1, true,] }"#,
            r#""a" = { "b" { "c" = "\x64\012", /* é */ e = ["1", "true"], } } // end"#,
            "a { b = {\r\n# note\r\nc = <<-END\n  d\n  END\ne = [\n1, # one\ntrue\n]}}",
            "# note\ra b {\rc = \"d\\n\"\re = [1, true]\r}",
            r#"{"a": {"b": {"c": "\u0064\n", "e": [1, true]}}}"#,
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
        let braced = Node::Object(vec![("a".into(), Node::Scalar(r#"${f("x")}/y"#.into()))]);
        assert_eq!(parse(r#"a = "${f("x")}/y""#).unwrap(), braced);
    }

    #[test]
    fn a_mistake_is_placed() {
        for text in
            ["\na = b", "\na {", "\na = [1 2]", "\na = \"\\q\"", "\n/*", "\n}", &format!("\n{}", "a{".repeat(9999))]
        {
            assert!(parse(text).unwrap_err().to_string().starts_with("line 2: "), "{text:.20}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_string_comes_back_and_no_part_of_its_file_panics(text in r#"[ -#%-~\néß]{0,30}"#) {
            let file = serde_json::json!({"a": text}).to_string();
            prop_assert_eq!(parse(&file).unwrap(), Node::Object(vec![("a".into(), Node::Scalar(text))]));
            for (start, _) in file.char_indices() {
                _ = parse(&format!("a = {}", &file[start..]));
            }
        }
    }
}
