//! Expressions of either syntax, and what can be read from them without running them.

use std::sync::Arc;

use hectare_value::{Str, Value};

use crate::{Diagnostics, Span, Traversal, TraversalStep, syntax};

/// An immutable expression; clones share it.
#[derive(Clone, Debug)]
pub struct Expr(Arc<Node>);

/// A call of `provider::PROVIDER::FUNCTION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderFunction {
    /// The provider's local name; `NAME.ALIAS` for OpenTofu's `provider::NAME::ALIAS::FUNCTION`.
    pub provider: Str,
    pub function: Str,
    pub span: Span,
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    span: Span,
    /// The free root names, sorted.
    names: Box<[Str]>,
    /// It calls a provider's function, or one whose result differs from call to call.
    impure: bool,
    /// It mentions `count`, `each` or `self`.
    per_instance: bool,
}

/// Operator chains and postfix steps are flat, so that a tree is only as deep as its source is nested.
#[derive(Debug)]
pub(crate) enum Kind {
    Literal(Value),
    /// With the place of each step.
    Reference(Traversal, Box<[Span]>),
    /// A bare word as an object's key.
    Name(Str),
    /// Parentheses, or a template that is one interpolation.
    Group(Expr),
    Tuple(Box<[Expr]>),
    Object(Box<[(Expr, Expr)]>),
    Template(Box<[Expr]>),
    /// The strings of a `%{ for }` directive, joined.
    Join(Expr),
    Not(Expr),
    Negate(Expr),
    /// Applied from left to right.
    Operations(Expr, Box<[(Operator, Expr)]>),
    Conditional(Expr, Expr, Expr),
    Access(Expr, Box<[Access]>),
    For(Box<For>),
    Call(Box<Call>),
    /// A JSON string is plain text as a constant and otherwise a template, parsed here if it has any markers.
    JsonString(Str, Option<Result<Expr, Diagnostics>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

#[derive(Debug)]
pub(crate) enum Access {
    Attr(Str, Span),
    Index(Expr, Span),
    /// The steps to take from each element.
    Splat(Box<[Access]>, Span),
}

#[derive(Debug)]
pub(crate) struct For {
    pub key_name: Option<Str>,
    pub value_name: Str,
    pub collection: Expr,
    /// Present when the result is an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouped: bool,
    pub condition: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub provider: Option<Str>,
    pub name: Str,
    pub name_span: Span,
    pub args: Box<[Expr]>,
    /// The last argument is followed by `...`.
    pub expands: bool,
}

impl Expr {
    /// An expression that no file holds, such as an implied default.
    pub fn literal(value: Value, span: Span) -> Expr {
        Expr::new(Kind::Literal(value), span)
    }

    pub fn span(&self) -> Span {
        self.0.span
    }

    /// Visits every reference to a name that the expression does not bind itself, in source order.
    pub fn traversals(&self, visit: &mut impl FnMut(&Traversal)) {
        self.free_traversals(&mut Vec::new(), visit);
    }

    pub fn provider_functions(&self, visit: &mut impl FnMut(&ProviderFunction)) {
        if !self.0.impure {
            return;
        }
        if let Kind::Call(call) = self.kind()
            && let Some(provider) = &call.provider
        {
            visit(&ProviderFunction { provider: provider.clone(), function: call.name.clone(), span: call.name_span });
        }
        self.kind().children(&mut |child| child.provider_functions(visit));
    }

    /// Whether it may give another value in another run although the blocks that it refers to keep theirs: it may read
    /// a file, the clock, a random source or the place of the folder, or ask a provider.
    pub fn is_volatile(&self) -> bool {
        let mut is_volatile = match self.kind() {
            Kind::Call(call) => call.is_impure() || call.may_ask_host(),
            Kind::Reference(path, _) => path.root == "path" && path.attr(0).is_none_or(|name| name == "cwd"),
            _ => false,
        };
        self.kind().children(&mut |child| is_volatile = is_volatile || child.is_volatile());
        is_volatile
    }

    /// The free root names (`var`, `each`, `aws_vpc`), sorted.
    pub fn root_names(&self) -> &[Str] {
        &self.0.names
    }

    /// The reference that this is, if it is nothing else. In JSON, the text of a string.
    pub fn as_traversal(&self) -> Option<Traversal> {
        match self.kind() {
            Kind::Reference(traversal, _) => Some(traversal.clone()),
            Kind::Name(root) => Some(Traversal { root: root.clone(), steps: Vec::new(), span: self.span() }),
            Kind::JsonString(..) => self.unquoted().ok()?.as_traversal(),
            _ => None,
        }
    }

    /// The single word that this is, such as `all` or `destroy`.
    pub fn as_keyword(&self) -> Option<Str> {
        self.as_traversal().filter(|traversal| traversal.steps.is_empty()).map(|traversal| traversal.root)
    }

    /// The text of a string without interpolations.
    pub fn as_string(&self) -> Option<&str> {
        match self.kind() {
            Kind::Literal(value) => value.as_str(),
            Kind::JsonString(text, None) => Some(text),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Expr]> {
        match self.kind() {
            Kind::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// The keys and values of an object constructor.
    pub fn as_pairs(&self) -> Option<&[(Expr, Expr)]> {
        match self.kind() {
            Kind::Object(pairs) => Some(pairs),
            _ => None,
        }
    }

    /// A reference whose indexes may be any expression, such as `a.b[each.key].id`.
    pub fn as_address(&self) -> Option<(Str, Vec<AddressStep>)> {
        match self.kind() {
            Kind::Reference(traversal, _) => {
                let steps = traversal.steps.iter().map(|step| match step {
                    TraversalStep::Attr(name) => AddressStep::Attr(name.clone()),
                    TraversalStep::Index(key) => AddressStep::Index(Expr::literal(key.clone(), traversal.span)),
                });
                Some((traversal.root.clone(), steps.collect()))
            }
            Kind::Access(source, accesses) => {
                let (root, mut steps) = source.as_address()?;
                for access in accesses {
                    steps.push(match access {
                        Access::Attr(name, _) => AddressStep::Attr(name.clone()),
                        Access::Index(key, _) => AddressStep::Index(key.clone()),
                        Access::Splat(..) => return None,
                    });
                }
                Some((root, steps))
            }
            Kind::Name(root) => Some((root.clone(), Vec::new())),
            // The provider named `null` is read as the keyword.
            Kind::Literal(Value::Null(_)) => Some(("null".into(), Vec::new())),
            Kind::JsonString(..) => self.unquoted().ok()?.as_address(),
            _ => None,
        }
    }

    /// The reference that this is once each `[*]` is left out, if it is nothing else.
    pub fn as_traversal_without_splats(&self) -> Option<Traversal> {
        match self.kind() {
            Kind::Access(source, accesses) => {
                let mut traversal = source.as_traversal_without_splats()?;
                push_static_steps(accesses, &mut traversal.steps)?;
                Some(traversal)
            }
            Kind::JsonString(..) => self.unquoted().ok()?.as_traversal_without_splats(),
            _ => self.as_traversal(),
        }
    }

    /// A plain string's text read as an expression, as JSON and old modules write references; anything else as it is.
    pub fn unquoted(&self) -> Result<Expr, Diagnostics> {
        match (self.kind(), self.as_string()) {
            (Kind::JsonString(text, _), _) => syntax::parse_embedded_expression(text, self.span()),
            (_, Some(text)) => syntax::parse_embedded_expression(text, self.span()),
            _ => Ok(self.clone()),
        }
    }

    pub fn is_json_string(&self) -> bool {
        matches!(self.kind(), Kind::JsonString(..))
    }

    pub(crate) fn new(kind: Kind, span: Span) -> Expr {
        let (mut names, mut impure) = match &kind {
            Kind::Reference(traversal, _) => (vec![traversal.root.clone()], false),
            Kind::Call(call) => (Vec::new(), call.is_impure()),
            _ => (Vec::new(), false),
        };
        kind.scoped_children(&mut |child, binder| {
            let free = child.0.names.iter().filter(|name| !binder.is_some_and(|binder| binder.binds(name)));
            names.extend(free.cloned());
            impure |= child.0.impure;
        });
        names.sort_unstable();
        names.dedup();
        let per_instance = names.iter().any(|name| matches!(name.as_str(), "count" | "each" | "self"));
        Expr(Arc::new(Node { kind, span, names: names.into(), impure, per_instance }))
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// Whether its value is worth remembering and the same for every instance of a block.
    pub(crate) fn is_steady(&self) -> bool {
        let trivial = matches!(self.kind(), Kind::Literal(_) | Kind::Name(_) | Kind::JsonString(_, None));
        !(trivial || self.0.impure || self.0.per_instance)
    }

    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn free_traversals(&self, bound: &mut Vec<Str>, visit: &mut impl FnMut(&Traversal)) {
        if self.0.names.iter().all(|name| bound.contains(name)) {
            return;
        }
        if let Kind::Reference(traversal, _) = self.kind() {
            return visit(traversal);
        }
        self.kind().scoped_children(&mut |child, binder| {
            let outer = bound.len();
            bound.extend(binder.into_iter().flat_map(For::names).cloned());
            child.free_traversals(bound, visit);
            bound.truncate(outer);
        });
    }
}

/// One step of [`Expr::as_address`].
#[derive(Clone, Debug)]
pub enum AddressStep {
    Attr(Str),
    Index(Expr),
}

impl Kind {
    fn children(&self, visit: &mut impl FnMut(&Expr)) {
        self.scoped_children(&mut |child, _| visit(child));
    }

    /// Visits the direct children, each with the `for` whose names it can see, if this is one.
    fn scoped_children(&self, visit: &mut dyn FnMut(&Expr, Option<&For>)) {
        match self {
            Kind::Literal(_) | Kind::Reference(..) | Kind::Name(_) | Kind::JsonString(_, None | Some(Err(_))) => {}
            Kind::Group(inner) | Kind::Join(inner) | Kind::Not(inner) | Kind::Negate(inner) => visit(inner, None),
            Kind::JsonString(_, Some(Ok(inner))) => visit(inner, None),
            Kind::Tuple(items) | Kind::Template(items) => items.iter().for_each(|item| visit(item, None)),
            Kind::Object(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|e| visit(e, None)),
            Kind::Operations(first, rest) => {
                visit(first, None);
                rest.iter().for_each(|(_, operand)| visit(operand, None));
            }
            Kind::Conditional(condition, yes, no) => [condition, yes, no].into_iter().for_each(|e| visit(e, None)),
            Kind::Access(source, accesses) => {
                visit(source, None);
                visit_keys(accesses, visit);
            }
            Kind::For(each) => {
                visit(&each.collection, None);
                each.key.iter().chain([&each.value]).chain(&each.condition).for_each(|e| visit(e, Some(each)));
            }
            Kind::Call(call) => call.value_args().iter().for_each(|arg| visit(arg, None)),
        }
    }
}

fn push_static_steps(accesses: &[Access], steps: &mut Vec<TraversalStep>) -> Option<()> {
    for access in accesses {
        match access {
            Access::Attr(name, _) => steps.push(TraversalStep::Attr(name.clone())),
            Access::Index(key, _) => {
                let Kind::Literal(key) = key.kind() else { return None };
                steps.push(TraversalStep::Index(key.clone()));
            }
            Access::Splat(each, _) => push_static_steps(each, steps)?,
        }
    }
    Some(())
}

fn visit_keys(accesses: &[Access], visit: &mut dyn FnMut(&Expr, Option<&For>)) {
    for access in accesses {
        match access {
            Access::Attr(..) => {}
            Access::Index(key, _) => visit(key, None),
            Access::Splat(each, _) => visit_keys(each, visit),
        }
    }
}

impl For {
    fn names(&self) -> impl Iterator<Item = &Str> {
        self.key_name.iter().chain([&self.value_name])
    }

    fn binds(&self, name: &str) -> bool {
        self.names().any(|bound| bound == name)
    }
}

impl Call {
    pub(crate) fn is_impure(&self) -> bool {
        self.provider.is_some() || matches!(self.name.as_str(), "uuid" | "timestamp" | "bcrypt")
    }

    /// A template can call any function.
    fn may_ask_host(&self) -> bool {
        let name = self.name.as_str();
        name.starts_with("file")
            || name.starts_with("template")
            || matches!(name, "abspath" | "pathexpand" | "plantimestamp")
    }

    /// The second argument of `convert` is a type, whose words are no references.
    fn value_args(&self) -> &[Expr] {
        match &*self.args {
            [_, _] if self.provider.is_none() && self.name == "convert" => &self.args[..1],
            args => args,
        }
    }
}
