//! Decodes a test file's blocks, and finds the mistakes that need no module to be seen.

use std::collections::BTreeSet;

use hectare_config::{Condition, ProviderName};
use hectare_lang::{
    AddressStep, Attribute, Block, Body, BodyReader, Diagnostic, Diagnostics, Expr, Sources, Span, evaluate_constant,
    is_identifier,
};
use hectare_model::{Address, Key, PlanMode, PlanOptions, Refresh};
use hectare_value::{Str, Value};

use super::{Dialect, Expected, HelperModule, RunBlock, TestFile, TestProvider, Timing, header_of};
use crate::host::TestHost;

pub(super) struct Decoder<'a> {
    pub host: &'a dyn TestHost,
    pub mistakes: Diagnostics,
    pub wrong_references: Diagnostics,
    pub sources: &'a mut Sources,
    /// Set by the syntax that only one peer reads, where it bears on mocks.
    pub dialect: Option<Dialect>,
}

impl Decoder<'_> {
    pub(super) fn file(&mut self, body: &Body) -> TestFile {
        let mut reader = BodyReader::new(body);
        let mut file = TestFile {
            declarations: reader.blocks("variable", &["name"]),
            variables: self.variables(&mut reader),
            overrides: self.overrides(&mut reader, Timing::Apply),
            ..TestFile::default()
        };
        file.providers.extend(reader.blocks("provider", &["name"]).iter().map(|block| self.provider(block)));
        file.providers.extend(reader.blocks("mock_provider", &["name"]).iter().map(|block| self.mock_provider(block)));
        self.refuse_repeated(&file.providers);
        for block in reader.blocks("run", &["name"]) {
            let run = self.run(&block, &file.providers);
            file.runs.push(run);
        }
        // Runs go one after another, which gives the results that running them at once would.
        if let Some(block) = reader.block("test", &[]) {
            let mut settings = BodyReader::new(&block.body);
            settings.attribute("parallel");
            self.refuse_experiment(settings.attribute("skip_cleanup").map(|it| it.name_span), "skip_cleanup");
            settings.finish(&mut self.mistakes);
        }
        reader.finish(&mut self.mistakes);
        TestFile { dialect: self.dialect, wrong_references: std::mem::take(&mut self.wrong_references), ..file }
    }

    fn run(&mut self, block: &Block, providers: &[TestProvider]) -> RunBlock {
        if !is_identifier(&block.labels[0].text) {
            let detail = "A run's name starts with a letter or an underscore, and may also hold digits and dashes.";
            self.refuse(block.labels[0].span, detail);
        }
        let mut reader = BodyReader::new(&block.body);
        reader.attribute("parallel");
        self.refuse_experiment(reader.attribute("skip_cleanup").map(|it| it.name_span), "skip_cleanup");
        self.refuse_experiment(reader.block("backend", &["type"]).map(|it| it.header), "backend");
        let run = RunBlock {
            name: block.labels[0].text.clone(),
            applies: self.choice(reader.attribute("command"), &["apply", "plan"]) == 0,
            options: reader.block("plan_options", &[]).map(|block| self.options(&block.body)).unwrap_or_default(),
            module: reader.block("module", &[]).and_then(|block| self.module(&block.body)),
            state_key: self.text(reader.attribute("state_key")),
            variables: self.variables(&mut reader),
            providers: reader
                .attribute("providers")
                .map(|map| self.provider_map(&map.expr, providers))
                .unwrap_or_default(),
            overrides: self.overrides(&mut reader, Timing::Apply),
            assertions: reader.blocks("assert", &[]).iter().filter_map(|block| self.assertion(block)).collect(),
            expected: self.expected_failures(reader.attribute("expect_failures")),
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
        if options.mode == PlanMode::RefreshOnly && options.refresh == Refresh::Skip {
            self.refuse(body.span(), "A refresh-only run cannot have `refresh = false`.");
        }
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
        let condition = condition?.expr.clone();
        if condition.root_names().is_empty() {
            self.refuse(condition.span(), "This condition refers to nothing, so it tests nothing.");
        }
        Some(Condition { span: block.header, condition, error_message: message?.expr.clone() })
    }

    pub(super) fn provider(&mut self, block: &Block) -> TestProvider {
        let mut reader = BodyReader::new(&block.body);
        let name = ProviderName {
            local: block.labels[0].text.clone(),
            alias: self.text(reader.attribute("alias")).map(Str::from),
        };
        let for_each = reader.attribute("for_each").map(|it| it.expr.clone());
        if let (Some(for_each), None) = (&for_each, &name.alias) {
            self.refuse(for_each.span(), "A provider needs an alias to have for_each.");
        }
        let version = self.text(reader.attribute("version"));
        TestProvider { name, span: block.header, for_each, version, body: reader.rest(&mut self.mistakes), mock: None }
    }

    /// OpenTofu lets a mock and a real provider share a name.
    fn refuse_repeated(&mut self, providers: &[TestProvider]) {
        let mut seen = BTreeSet::new();
        for provider in providers.iter().filter(|it| !seen.insert((&it.name, it.mock.is_some()))) {
            self.refuse(provider.span, &format!("Another block here configures {}.", provider.name));
        }
    }

    fn expected_failures(&mut self, attribute: Option<&Attribute>) -> Vec<Expected> {
        let references = self.list(attribute, "block", |expr| expr.as_traversal().map(|_| expr.clone()));
        let read = |expr: &Expr| {
            let detail = "Only a variable, output, check or resource of the tested module can be expected to fail.";
            self.wrong_references.keep(expected(expr).ok_or_else(|| invalid(expr.span(), detail)))
        };
        references.iter().filter_map(read).collect()
    }

    fn provider_map(&mut self, map: &Expr, providers: &[TestProvider]) -> Vec<(ProviderName, ProviderName)> {
        let name = |expr: &Expr| {
            let (local, steps) = expr.unquoted().ok()?.as_address()?;
            match &steps[..] {
                [] => Some(ProviderName { local, alias: None }),
                [AddressStep::Attr(alias)] => Some(ProviderName { local, alias: Some(alias.clone()) }),
                _ => None,
            }
        };
        let pairs =
            map.as_pairs().and_then(|pairs| pairs.iter().map(|(inner, outer)| name(inner).zip(name(outer))).collect());
        let pairs: Vec<(ProviderName, ProviderName)> = pairs.unwrap_or_else(|| {
            self.refuse(map.span(), "This must map names of providers to names of providers.");
            Vec::new()
        });
        for (_, outer) in pairs.iter().filter(|(_, outer)| providers.iter().all(|it| it.name != *outer)) {
            self.wrong_references.push(invalid(map.span(), &format!("The test file has no provider {outer}.")));
        }
        pairs
    }

    fn variables(&mut self, reader: &mut BodyReader) -> Vec<Attribute> {
        let Some(block) = reader.block("variables", &[]) else { return Vec::new() };
        BodyReader::new(&block.body).all_attributes(&mut self.mistakes).into_iter().cloned().collect()
    }

    /// The position of the attribute's keyword among `words`, or zero if the attribute is not set.
    pub(super) fn choice(&mut self, attribute: Option<&Attribute>, words: &[&str]) -> usize {
        let Some(expr) = attribute.map(|attribute| &attribute.expr) else { return 0 };
        expr.as_keyword().and_then(|word| words.iter().position(|known| *known == word)).unwrap_or_else(|| {
            self.refuse(expr.span(), &format!("This must be {}, without quotes.", words.join(" or ")));
            0
        })
    }

    pub(super) fn text(&mut self, attribute: Option<&Attribute>) -> Option<String> {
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

    fn refuse_experiment(&mut self, span: Option<Span>, name: &str) {
        let detail = format!("`{name}` in a test is an experiment of Terraform's, which hectare does not implement.");
        self.mistakes.extend(span.map(|span| Diagnostic::error("Unsupported experiment", detail).at(span)));
    }

    pub(super) fn refuse(&mut self, span: Span, detail: &str) {
        self.mistakes.push(invalid(span, detail));
    }
}

fn invalid(span: Span, detail: &str) -> Diagnostic {
    Diagnostic::error("Invalid test file", detail).at(span)
}

fn address(expr: &Expr) -> Option<Address> {
    Address::from_traversal(&expr.as_traversal()?).ok()
}

fn expected(expr: &Expr) -> Option<Expected> {
    let traversal = expr.as_traversal()?;
    let (block, instance) = match traversal.root.as_str() {
        "var" => (format!("variable {:?}", traversal.attr(0)?), None),
        kind @ ("output" | "check") => (format!("{kind} {:?}", traversal.attr(0)?), None),
        _ => {
            let instance = address(expr).filter(|address| address.module.is_root())?.to_instance()?;
            (header_of(&instance.resource), (instance.key != Key::None).then(|| instance.to_string()))
        }
    };
    Some(Expected { span: expr.span(), block, instance })
}
