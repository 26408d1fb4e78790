//! `hectare.hcl`: limits and placement for provider configurations, a cluster's files, state and watch, and the roots of `-recursive`.

use std::time::Duration;

use globset::{Glob, GlobBuilder, GlobMatcher};
use hcl::edit::Span as _;
use hcl::edit::expr::Expression;
use hcl::edit::structure::{Attribute, Block};
use hectare_lang::{Diagnostic, Diagnostics, FileId, Span};
use hectare_model::{Placement, Spread, WatchSettings};

const READS_PER_SECOND: f64 = 10.0;
const FEWEST_READS_PER_SECOND: f64 = 0.01;
const LONGEST_PERIOD: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each label pattern with what it sets, in the file's order.
    providers: Vec<(GlobMatcher, Placement)>,
    pub included_files: Included,
    /// `state { exclusive = true }`: one apply at a time, and any change makes a plan stale.
    pub is_state_exclusive: bool,
    pub roots: Vec<RootRule>,
    drift: Drift,
}

/// The arguments of all `drift` blocks so far.
#[derive(Clone, Debug, Default)]
struct Drift {
    every: Option<Duration>,
    reads_per_second: Option<f64>,
    is_disabled: bool,
}

/// A `root` block. Its label and `depends_on` start at the folder of its file, and its other paths at the root's.
#[derive(Clone, Debug)]
pub struct RootRule {
    pub pattern: GlobMatcher,
    pub span: Option<Span>,
    /// If there are any, the block's other arguments hold only for these.
    pub workspaces: Vec<String>,
    pub var_files: Vec<String>,
    /// Each is as `-backend-config` takes it.
    pub backend_config: Vec<String>,
    pub depends_on: Vec<GlobMatcher>,
}

/// The paths and patterns of `files { include = [...] }`.
#[derive(Clone, Debug, Default)]
pub struct Included {
    /// The way from the root module's folder to that of the file which lists them: empty, or `../` repeated.
    pub folder: String,
    pub patterns: Vec<String>,
}

impl Settings {
    /// Each that any `provider` block names.
    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.providers.iter().filter_map(|(_, placement)| placement.pool.as_deref())
    }

    /// None unless the state is to be watched for drift.
    pub fn watch(&self) -> Option<WatchSettings> {
        let Drift { every, reads_per_second, is_disabled } = self.drift;
        let reads_per_second = reads_per_second.unwrap_or(READS_PER_SECOND);
        every.filter(|_| !is_disabled).map(|every| WatchSettings { every, reads_per_second })
    }

    /// What holds for the provider configuration `name` or `name.alias`. A label that matches the name covers its
    /// aliases too, and later blocks win argument by argument.
    pub fn placement(&self, label: &str) -> Placement {
        let name = label.split('.').next().unwrap_or(label);
        let matching = self.providers.iter().filter(|(pattern, _)| pattern.is_match(label) || pattern.is_match(name));
        matching.fold(Placement::default(), |earlier, (_, later)| Placement {
            pool: later.pool.clone().or(earlier.pool),
            writes: later.writes.or(earlier.writes),
            reads: later.reads.or(earlier.reads),
            spread: later.spread.clone().or(earlier.spread),
            home: later.home.or(earlier.home),
        })
    }

    /// Lays a file over those before it, which lie further from the root module. `folder` is as in [`Included`].
    pub fn add(&mut self, text: &str, file: FileId, folder: &str, diagnostics: &mut Diagnostics) {
        // hcl-rs has no limit on nesting and stops at the first mistake, so our parser looks first.
        let (_, mistakes) = hectare_lang::parse_file(text, file);
        if mistakes.has_errors() {
            return diagnostics.extend(mistakes);
        }
        let mut reader = Reader { file, diagnostics };
        // hcl-rs refuses a byte order mark; blanks keep the offsets.
        let body = hcl::edit::parser::parse_body(&text.replacen('\u{feff}', "   ", 1)).unwrap_or_else(|error| {
            let offset = error.location().offset();
            reader.refuse(Some(offset..offset), error.message()).unwrap_or_default()
        });
        let mut included: Option<Vec<String>> = None;
        for structure in body.iter() {
            match structure.as_block().map(|block| (block, block.ident.as_str(), block.labels.len())) {
                Some((block, "provider", 1)) => self.providers.extend(reader.provider(block)),
                Some((block, "files", 0)) => included.get_or_insert_default().extend(reader.files(block)),
                Some((block, "root", 1)) => self.roots.extend(reader.root(block)),
                Some((block, "state", 0)) => reader.state(block, &mut self.is_state_exclusive),
                Some((block, "drift", 0)) => _ = reader.drift(block, &mut self.drift),
                _ => {
                    _ = reader.refuse::<()>(
                        structure.span(),
                        "Only `provider \"NAME\"`, `root \"PATTERN\"`, `files`, `state` and `drift` blocks are allowed here.",
                    )
                }
            }
        }
        if let Some(patterns) = included {
            self.included_files = Included { folder: folder.into(), patterns };
        }
    }
}

struct Reader<'a> {
    file: FileId,
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn files(&mut self, block: &Block) -> Vec<String> {
        let mut patterns = Vec::new();
        for structure in block.body.iter() {
            let include = structure.as_attribute().filter(|attribute| attribute.has_key("include"));
            match include.and_then(|attribute| attribute.value.as_array()) {
                Some(list) => patterns.extend(list.iter().filter_map(|item| self.pattern(item))),
                None => _ = self.refuse::<()>(structure.span(), "The only argument is include, a list of strings."),
            }
        }
        patterns
    }

    fn state(&mut self, block: &Block, is_exclusive: &mut bool) {
        for structure in block.body.iter() {
            let exclusive = structure.as_attribute().filter(|attribute| attribute.has_key("exclusive"));
            match exclusive.and_then(|attribute| attribute.value.as_bool()) {
                Some(given) => *is_exclusive = given,
                None => _ = self.refuse::<()>(structure.span(), "The only argument is exclusive, true or false."),
            }
        }
    }

    fn drift(&mut self, block: &Block, drift: &mut Drift) -> Option<()> {
        drift.is_disabled = false;
        for structure in block.body.iter() {
            let (accepted, mistake) = match structure.as_attribute().map(|it| (it.key.as_str(), &it.value)) {
                Some(("every", value)) => (
                    period(value).map(|every| drift.every = Some(every)),
                    "every must be a duration from \"1s\" to \"8760h\", such as \"30m\" or \"24h\".",
                ),
                Some(("reads_per_second", value)) => {
                    let rate = value.as_number().and_then(|it| it.as_f64()).filter(|it| *it >= FEWEST_READS_PER_SECOND);
                    let accepted = rate.map(|rate| drift.reads_per_second = Some(rate));
                    (accepted, "reads_per_second must be a number of at least 0.01.")
                }
                Some(("enabled", value)) => {
                    (value.as_bool().map(|enabled| drift.is_disabled = !enabled), "enabled must be true or false.")
                }
                _ => (None, "The arguments are every, reads_per_second and enabled."),
            };
            accepted.or_else(|| self.refuse(structure.span(), mistake))?;
        }
        if drift.every.is_none() && !drift.is_disabled {
            return self.refuse(block.span(), "A drift block needs `every`, such as every = \"1h\".");
        }
        Some(())
    }

    fn root(&mut self, block: &Block) -> Option<RootRule> {
        let label = &block.labels[0];
        let mut rule = RootRule {
            pattern: self.folders(label.as_str(), label.span())?,
            span: self.place(label.span()),
            workspaces: Vec::new(),
            var_files: Vec::new(),
            backend_config: Vec::new(),
            depends_on: Vec::new(),
        };
        for structure in block.body.iter() {
            match structure.as_attribute().map(|attribute| (attribute.key.as_str(), &attribute.value)) {
                Some(("workspaces", value)) => rule.workspaces = self.strings(value)?,
                Some(("var_files", value)) => rule.var_files = self.strings(value)?,
                Some(("backend_config", Expression::Object(arguments))) => {
                    for (key, value) in arguments.iter() {
                        let name = key.as_ident().map(|it| it.as_str()).or_else(|| key.as_expr()?.as_str());
                        let text =
                            value.expr().as_str().map_or_else(|| value.expr().to_string().trim().into(), String::from);
                        let is_plain =
                            matches!(value.expr(), Expression::String(_) | Expression::Number(_) | Expression::Bool(_));
                        let Some(name) = name.filter(|_| is_plain) else {
                            return self.refuse(
                                value.expr().span(),
                                "A name with a plain string, number or bool is needed here.",
                            );
                        };
                        rule.backend_config.push(format!("{name}={text}"));
                    }
                }
                Some(("backend_config", value)) => rule.backend_config = self.strings(value)?,
                Some(("depends_on", value)) => {
                    let patterns = self.strings(value)?;
                    rule.depends_on =
                        patterns.iter().map(|text| self.folders(text, value.span())).collect::<Option<Vec<_>>>()?;
                }
                _ => {
                    return self.refuse(
                        structure.span(),
                        "The arguments are var_files, backend_config, workspaces and depends_on.",
                    );
                }
            }
        }
        Some(rule)
    }

    fn strings(&mut self, list: &Expression) -> Option<Vec<String>> {
        let strings =
            || list.as_array()?.iter().map(|item| item.as_str().map(String::from)).collect::<Option<Vec<_>>>();
        strings().or_else(|| self.refuse(list.span(), "A list of plain strings is needed here."))
    }

    /// A `*` stands for one folder's name, and `**` for any number of them.
    fn folders(&mut self, pattern: &str, range: Option<std::ops::Range<usize>>) -> Option<GlobMatcher> {
        match GlobBuilder::new(&hectare_lang::functions::clean_path(pattern)).literal_separator(true).build() {
            Ok(pattern) => Some(pattern.compile_matcher()),
            Err(error) => self.refuse(range, &format!("This is no pattern: {}.", error.kind())),
        }
    }

    fn pattern(&mut self, item: &Expression) -> Option<String> {
        let Some(text) = item.as_str().filter(|text| !text.is_empty()) else {
            return self.refuse(item.span(), "A path or a pattern is needed here, as a plain string.");
        };
        match Glob::new(text) {
            Ok(_) => Some(text.into()),
            Err(error) => self.refuse(item.span(), &format!("This is no pattern: {}.", error.kind())),
        }
    }

    fn provider(&mut self, block: &Block) -> Option<(GlobMatcher, Placement)> {
        let mut placement = Placement::default();
        for structure in block.body.iter() {
            match structure.as_attribute() {
                Some(attribute) => self.argument(attribute, &mut placement),
                None => self.refuse(structure.span(), "Blocks are not allowed here."),
            };
        }
        match Glob::new(block.labels[0].as_str()) {
            Ok(pattern) => Some((pattern.compile_matcher(), placement)),
            Err(error) => self.refuse(block.labels[0].span(), &format!("The label is no pattern: {}.", error.kind())),
        }
    }

    fn argument(&mut self, attribute: &Attribute, placement: &mut Placement) -> Option<()> {
        let value = &attribute.value;
        let limit = || value.as_number()?.as_u64().filter(|limit| *limit > 0)?.try_into().ok();
        let types = || value.as_array()?.iter().map(|item| item.as_str().map(String::from)).collect::<Option<_>>();
        let spread = || value.as_bool().map(Spread::All).or_else(|| types().map(Spread::Types));
        let (accepted, needed) = match attribute.key.as_str() {
            "pool" => (value.as_str().map(|pool| placement.pool = Some(pool.into())), "a string"),
            "writes" => (limit().map(|limit| placement.writes = Some(limit)), "a whole number above zero"),
            "reads" => (limit().map(|limit| placement.reads = Some(limit)), "a whole number above zero"),
            "spread" => {
                (spread().map(|spread| placement.spread = Some(spread)), "true, false or a list of resource types")
            }
            "home" => (value.as_bool().map(|home| placement.home = Some(home)), "true or false"),
            _ => return self.refuse(attribute.span(), "The arguments are pool, writes, reads, spread and home."),
        };
        accepted.or_else(|| self.refuse(attribute.span(), &format!("{} must be {needed}.", attribute.key.as_str())))
    }

    fn refuse<T>(&mut self, range: Option<std::ops::Range<usize>>, detail: &str) -> Option<T> {
        self.diagnostics.push(Diagnostic::error("Invalid setting", detail).at(self.place(range)));
        None
    }

    fn place(&self, range: Option<std::ops::Range<usize>>) -> Option<Span> {
        range.map(|range| Span { file: self.file, start: range.start as u32, end: range.end as u32 })
    }
}

fn period(value: &Expression) -> Option<Duration> {
    let period = Duration::try_from(value.as_str()?.parse::<jiff::SignedDuration>().ok()?).ok()?;
    (Duration::from_secs(1)..=LONGEST_PERIOD).contains(&period).then_some(period)
}
