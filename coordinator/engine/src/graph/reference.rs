//! What the first names of a traversal refer to.

use hectare_lang::{Diagnostic, Traversal, TraversalStep};
use hectare_model::{Mode, ResourceName};
use hectare_value::{Str, Value};

pub struct Reference<'a> {
    pub subject: Subject<'a>,
    /// The steps after those that name the subject.
    pub rest: &'a [TraversalStep],
}

pub enum Subject<'a> {
    Variable(&'a Str),
    Local(&'a Str),
    Resource(ResourceName),
    Module(&'a Str),
    CountIndex,
    EachKey,
    EachValue,
    Itself,
    PathModule,
    PathRoot,
    PathCwd,
    Workspace,
    Applying,
}

impl<'a> Reference<'a> {
    pub fn parse(traversal: &'a Traversal) -> Result<Reference<'a>, Diagnostic> {
        let root = traversal.root.as_str();
        let steps = &traversal.steps[..];
        if root == "self" {
            return Ok(Reference { subject: Subject::Itself, rest: steps });
        }
        let invalid = |detail: String| Diagnostic::error("Invalid reference", detail).at(traversal.span);
        let [TraversalStep::Attr(name), rest @ ..] = steps else {
            return Err(invalid(format!("{root:?} must be followed by a dot and a name."))
                .hint(format!("if this is text, put it in quotes: \"{root}\"")));
        };
        let no_such = |names: &[&str]| {
            invalid(format!("{root:?} has no attribute {name:?}; it has {}.", names.join(", "))).suggest(name, names)
        };
        let subject = match (root, name.as_str()) {
            ("var", _) => Subject::Variable(name),
            ("local", _) => Subject::Local(name),
            ("module", _) => Subject::Module(name),
            ("count", "index") => Subject::CountIndex,
            ("count", _) => return Err(no_such(&["index"])),
            ("each", "key") => Subject::EachKey,
            ("each", "value") => Subject::EachValue,
            ("each", _) => return Err(no_such(&["key", "value"])),
            ("path", "module") => Subject::PathModule,
            ("path", "root") => Subject::PathRoot,
            ("path", "cwd") => Subject::PathCwd,
            ("path", _) => return Err(no_such(&["module", "root", "cwd"])),
            ("terraform" | "tofu", "workspace") => Subject::Workspace,
            ("terraform" | "tofu", "applying") => Subject::Applying,
            ("terraform" | "tofu", _) => return Err(no_such(&["workspace", "applying"])),
            ("template" | "lazy" | "arg", _) => return Err(invalid(format!("The name {root:?} is reserved."))),
            _ => match (Mode::from_prefix(root), rest) {
                (None, _) => resource(Mode::Managed, &traversal.root, name),
                (Some(mode), [TraversalStep::Attr(second), rest @ ..]) => {
                    return Ok(Reference { subject: resource(mode, name, second), rest });
                }
                (Some(_), _) => return Err(invalid(format!("{root:?} must be followed by a type and a name."))),
            },
        };
        Ok(Reference { subject, rest })
    }

    /// The literal index that follows the subject, and the steps after that.
    pub fn split_index(&self) -> (Option<&'a Value>, &'a [TraversalStep]) {
        match self.rest {
            [TraversalStep::Index(index), rest @ ..] => (Some(index), rest),
            rest => (None, rest),
        }
    }

    /// The attribute that follows the subject and its index: for a module, the name of an output.
    pub fn attribute(&self) -> Option<&'a Str> {
        match self.split_index().1.first()? {
            TraversalStep::Attr(name) => Some(name),
            TraversalStep::Index(_) => None,
        }
    }
}

fn resource<'a>(mode: Mode, type_name: &Str, name: &Str) -> Subject<'a> {
    Subject::Resource(ResourceName { mode, type_name: type_name.clone(), name: name.clone() })
}
