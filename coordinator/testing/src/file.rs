//! Reads a test file.

use std::io;

use hectare_config::{Condition, ProviderName};
use hectare_lang::{
    Attribute, Block, Body, BodyReader, Diagnostic, Diagnostics, Expr, Sources, Span, evaluate_constant, load_file,
};
use hectare_model::{Address, Mode, PlanMode, PlanOptions, Refresh};
use hectare_render::diagnostic::Quotable;
use hectare_value::{Str, Value};

use crate::host::{Result, TestHost};

#[derive(Default)]
pub struct TestFile {
    /// The file's `variable` blocks.
    pub declarations: Vec<Block>,
    pub variables: Vec<Attribute>,
    pub providers: Vec<TestProvider>,
    pub overrides: Vec<Override>,
    pub runs: Vec<RunBlock>,
}

pub struct TestProvider {
    pub name: ProviderName,
    pub span: Span,
    pub body: Body,
    pub mock: Option<Mock>,
}

#[derive(Default)]
pub struct Mock {
    /// The values of computed attributes, by type.
    pub defaults: Vec<((Mode, Str), Expr)>,
    pub overrides: Vec<Override>,
}

/// An override of a resource, a data source or a module.
pub struct Override {
    pub span: Span,
    pub target: Address,
    pub values: Option<Expr>,
}

#[derive(Default)]
pub struct RunBlock {
    pub name: Str,
    pub applies: bool,
    pub options: PlanOptions,
    pub module: Option<HelperModule>,
    pub state_key: Option<String>,
    pub variables: Vec<Attribute>,
    /// The module's name for a provider, and the test file's.
    pub providers: Option<Vec<(ProviderName, ProviderName)>>,
    pub overrides: Vec<Override>,
    pub assertions: Vec<Condition>,
    pub expected: Vec<Expected>,
}

pub struct HelperModule {
    pub source: String,
    pub version: Option<String>,
}

pub struct Expected {
    pub span: Span,
    /// The header of the block that is expected to fail, as a diagnostic's context gives it.
    pub block: String,
}

impl TestFile {
    /// Reads a test file without its module, and gives the sources that its mistakes point into.
    pub fn read_alone(host: &dyn TestHost, path: &str) -> (Result<TestFile>, Quotable) {
        let mut sources = Sources::default();
        (TestFile::read(host, path, &mut sources), Quotable { sources, secret: Default::default() })
    }

    pub fn read(host: &dyn TestHost, path: &str, sources: &mut Sources) -> Result<TestFile> {
        let unreadable = |error| Diagnostic::error(format!("Cannot read {path}"), format!("{error}."));
        let (body, mistakes) = load_file(sources, path, host.read_file(path).map_err(unreadable)?);
        let mut decoder = Decoder { host, mistakes, sources };
        let file = decoder.file(&body);
        decoder.mistakes.into_result(file)
    }
}

struct Decoder<'a> {
    host: &'a dyn TestHost,
    mistakes: Diagnostics,
    sources: &'a mut Sources,
}

impl Decoder<'_> {
    fn file(&mut self, body: &Body) -> TestFile {
        let mut reader = BodyReader::new(body);
        let mut file = TestFile {
            declarations: reader.blocks("variable", &["name"]),
            variables: self.variables(&mut reader),
            overrides: self.overrides(&mut reader),
            ..TestFile::default()
        };
        file.providers.extend(reader.blocks("provider", &["name"]).iter().map(|block| self.provider(block)));
        file.providers.extend(reader.blocks("mock_provider", &["name"]).iter().map(|block| self.mock_provider(block)));
        for block in reader.blocks("run", &["name"]) {
            let run = self.run(&block);
            if file.runs.iter().any(|other| other.name == run.name) {
                self.refuse(block.header, "Another run block of this file has this name.");
            }
            file.runs.push(run);
        }
        // Runs go one after another, which gives the results that running them at once would.
        if let Some(block) = reader.block("test", &[]) {
            let mut settings = BodyReader::new(&block.body);
            settings.attribute("parallel");
            settings.finish(&mut self.mistakes);
        }
        reader.finish(&mut self.mistakes);
        file
    }

    fn run(&mut self, block: &Block) -> RunBlock {
        let mut reader = BodyReader::new(&block.body);
        reader.attribute("parallel");
        let run = RunBlock {
            name: block.labels[0].text.clone(),
            applies: self.choice(reader.attribute("command"), &["apply", "plan"]) == 0,
            options: reader.block("plan_options", &[]).map(|block| self.options(&block.body)).unwrap_or_default(),
            module: reader.block("module", &[]).and_then(|block| self.module(&block.body)),
            state_key: self.text(reader.attribute("state_key")),
            variables: self.variables(&mut reader),
            providers: reader.attribute("providers").map(|map| self.provider_map(&map.expr)),
            overrides: self.overrides(&mut reader),
            assertions: reader.blocks("assert", &[]).iter().filter_map(|block| self.assertion(block)).collect(),
            expected: self.list(reader.attribute("expect_failures"), "variable, output, check or resource", expected),
        };
        reader.finish(&mut self.mistakes);
        run
    }

    fn options(&mut self, body: &Body) -> PlanOptions {
        let mut reader = BodyReader::new(body);
        let refresh = reader.attribute("refresh").and_then(|it| self.mistakes.keep(evaluate_constant(&it.expr)));
        let options = PlanOptions {
            mode: [PlanMode::Normal, PlanMode::RefreshOnly]
                [self.choice(reader.attribute("mode"), &["normal", "refresh-only"])],
            refresh: if refresh == Some(Value::Bool(false)) { Refresh::Skip } else { Refresh::All },
            targets: self.list(reader.attribute("target"), "resource or module", address),
            replace: self.list(reader.attribute("replace"), "resource", |expr| address(expr)?.to_instance()),
            ..PlanOptions::default()
        };
        reader.finish(&mut self.mistakes);
        options
    }

    fn module(&mut self, body: &Body) -> Option<HelperModule> {
        let mut reader = BodyReader::new(body);
        let source = self.text(reader.required("source"));
        let version = self.text(reader.attribute("version"));
        reader.finish(&mut self.mistakes);
        Some(HelperModule { source: source?, version })
    }

    fn assertion(&mut self, block: &Block) -> Option<Condition> {
        let mut reader = BodyReader::new(&block.body);
        let condition = reader.required("condition");
        let message = reader.required("error_message");
        reader.finish(&mut self.mistakes);
        Some(Condition { span: block.header, condition: condition?.expr.clone(), error_message: message?.expr.clone() })
    }

    fn provider(&mut self, block: &Block) -> TestProvider {
        let mut reader = BodyReader::new(&block.body);
        let name = ProviderName {
            local: block.labels[0].text.clone(),
            alias: self.text(reader.attribute("alias")).map(Str::from),
        };
        TestProvider { name, span: block.header, body: reader.rest(&mut self.mistakes), mock: None }
    }

    fn mock_provider(&mut self, block: &Block) -> TestProvider {
        let provider = self.provider(block);
        let mut reader = BodyReader::new(&provider.body);
        self.choice(reader.attribute("override_during"), &["apply", "plan"]);
        let mut mock = Mock::default();
        for body in reader.attribute("source").map(|source| self.mock_files(source)).unwrap_or_default() {
            self.mock_data(BodyReader::new(&body), &mut mock);
        }
        self.mock_data(reader, &mut mock);
        TestProvider { name: provider.name, span: provider.span, body: Body::empty(block.header), mock: Some(mock) }
    }

    /// Reads the mock files of the folder that `source` names.
    fn mock_files(&mut self, source: &Attribute) -> Vec<Body> {
        let Some(folder) = self.text(Some(source)) else { return Vec::new() };
        let mut read = || {
            let mut paths = self.host.list_folder(&folder)?;
            paths.retain(|path| path.ends_with(".tfmock.hcl") || path.ends_with(".tfmock.json"));
            paths.sort();
            let load = |path: &String| {
                let (body, mistakes) = load_file(self.sources, path, self.host.read_file(path)?);
                self.mistakes.extend(mistakes);
                Ok(body)
            };
            paths.iter().map(load).collect::<io::Result<_>>()
        };
        read().unwrap_or_else(|error| {
            self.refuse(source.expr.span(), &format!("The mock files in {folder} cannot be read: {error}."));
            Vec::new()
        })
    }

    /// Adds a body's defaults and overrides to the mock. What comes later wins.
    fn mock_data(&mut self, mut reader: BodyReader, mock: &mut Mock) {
        mock.overrides.extend(self.overrides(&mut reader));
        for (kind, mode) in [("mock_resource", Mode::Managed), ("mock_data", Mode::Data)] {
            for block in reader.blocks(kind, &["type"]) {
                let mut inner = BodyReader::new(&block.body);
                self.choice(inner.attribute("override_during"), &["apply", "plan"]);
                mock.defaults.extend(
                    inner.attribute("defaults").map(|it| ((mode, block.labels[0].text.clone()), it.expr.clone())),
                );
                inner.finish(&mut self.mistakes);
            }
        }
        reader.finish(&mut self.mistakes);
    }

    fn provider_map(&mut self, map: &Expr) -> Vec<(ProviderName, ProviderName)> {
        let name = |expr: &Expr| {
            expr.as_traversal().map(|it| ProviderName { local: it.root.clone(), alias: it.attr(0).cloned() })
        };
        let pairs =
            map.as_pairs().and_then(|pairs| pairs.iter().map(|(inner, outer)| name(inner).zip(name(outer))).collect());
        pairs.unwrap_or_else(|| {
            self.refuse(map.span(), "This must map names of providers to names of providers.");
            Vec::new()
        })
    }

    fn overrides(&mut self, reader: &mut BodyReader) -> Vec<Override> {
        let kinds = [
            ("override_resource", Some(Mode::Managed)),
            ("override_data", Some(Mode::Data)),
            ("override_module", None),
        ];
        let mut overrides = Vec::new();
        for (kind, mode) in kinds {
            for block in reader.blocks(kind, &[]) {
                let mut inner = BodyReader::new(&block.body);
                self.choice(inner.attribute("override_during"), &["apply", "plan"]);
                let values =
                    inner.attribute(if mode.is_some() { "values" } else { "outputs" }).map(|it| it.expr.clone());
                let target = inner.required("target").and_then(|it| address(&it.expr));
                match target.filter(|target| target.resource.as_ref().map(|resource| resource.mode) == mode) {
                    Some(target) => overrides.push(Override { span: block.header, target, values }),
                    None => self.refuse(block.header, &format!("The target of this {kind} block is not of that kind.")),
                }
                inner.finish(&mut self.mistakes);
            }
        }
        overrides
    }

    fn variables(&mut self, reader: &mut BodyReader) -> Vec<Attribute> {
        let Some(block) = reader.block("variables", &[]) else { return Vec::new() };
        BodyReader::new(&block.body).all_attributes(&mut self.mistakes).into_iter().cloned().collect()
    }

    /// The position of the attribute's keyword among `words`, or zero if the attribute is not set.
    fn choice(&mut self, attribute: Option<&Attribute>, words: &[&str]) -> usize {
        let Some(expr) = attribute.map(|attribute| &attribute.expr) else { return 0 };
        expr.as_keyword().and_then(|word| words.iter().position(|known| *known == word)).unwrap_or_else(|| {
            self.refuse(expr.span(), &format!("This must be {}, without quotes.", words.join(" or ")));
            0
        })
    }

    fn text(&mut self, attribute: Option<&Attribute>) -> Option<String> {
        let text = self.mistakes.keep(evaluate_constant(&attribute?.expr))?.as_str().map(String::from);
        if text.is_none() {
            self.refuse(attribute?.expr.span(), "This must be a string.");
        }
        text
    }

    fn list<T>(&mut self, attribute: Option<&Attribute>, what: &str, read: impl Fn(&Expr) -> Option<T>) -> Vec<T> {
        let Some(expr) = attribute.map(|attribute| &attribute.expr) else { return Vec::new() };
        expr.as_list().and_then(|items| items.iter().map(read).collect()).unwrap_or_else(|| {
            self.refuse(expr.span(), &format!("This must be a list in which each item names a {what}."));
            Vec::new()
        })
    }

    fn refuse(&mut self, span: Span, detail: &str) {
        self.mistakes.push(Diagnostic::error("Invalid test file", detail).at(span));
    }
}

fn address(expr: &Expr) -> Option<Address> {
    Address::from_traversal(&expr.as_traversal()?).ok()
}

fn expected(expr: &Expr) -> Option<Expected> {
    let traversal = expr.as_traversal()?;
    let block = match traversal.root.as_str() {
        "var" => format!("variable {:?}", traversal.attr(0)?),
        kind @ ("output" | "check") => format!("{kind} {:?}", traversal.attr(0)?),
        _ => {
            let resource = address(expr).filter(|address| address.module.is_root())?.resource?;
            format!("{} {:?} {:?}", resource.mode.keyword(), resource.type_name, resource.name)
        }
    };
    Some(Expected { span: expr.span(), block })
}
