//! Decodes `mock_provider` blocks, their mock files, and overrides.

use std::collections::BTreeSet;
use std::io;

use hectare_lang::{Attribute, Block, Body, BodyReader, Expr, load_file};
use hectare_model::{Address, Mode};

use super::decode::Decoder;
use super::{Dialect, GivenValues, Mock, Override, TestProvider, Timing, is_hidden};

const MOCK_BLOCKS: [(&str, Mode); 3] =
    [("mock_resource", Mode::Managed), ("mock_data", Mode::Data), ("mock_ephemeral", Mode::Ephemeral)];

const OVERRIDE_BLOCKS: [(&str, Option<Mode>); 4] = [
    ("override_resource", Some(Mode::Managed)),
    ("override_data", Some(Mode::Data)),
    ("override_ephemeral", Some(Mode::Ephemeral)),
    ("override_module", None),
];

impl Decoder<'_> {
    pub(super) fn mock_provider(&mut self, block: &Block) -> TestProvider {
        let provider = self.provider(block);
        let mut reader = BodyReader::new(&provider.body);
        let timing = self.timing(&mut reader, Timing::Apply);
        let mut mock = Mock::default();
        for body in reader.attribute("source").map(|source| self.mock_files(source)).unwrap_or_default() {
            self.mock_data(BodyReader::new(&body), timing, &mut mock);
        }
        self.mock_data(reader, timing, &mut mock);
        TestProvider { body: Body::empty(block.header), mock: Some(mock), ..provider }
    }

    /// Reads the mock files of the folder that `source` names.
    fn mock_files(&mut self, source: &Attribute) -> Vec<Body> {
        let Some(folder) = self.text(Some(source)) else { return Vec::new() };
        let mut read = || {
            let mut paths = self.host.list_folder(&folder)?;
            paths.retain(|path| (path.ends_with(".tfmock.hcl") || path.ends_with(".tfmock.json")) && !is_hidden(path));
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
    fn mock_data(&mut self, mut reader: BodyReader, timing: Timing, mock: &mut Mock) {
        mock.overrides.extend(self.overrides(&mut reader, timing));
        for (kind, mode) in MOCK_BLOCKS {
            for block in reader.blocks(kind, &["type"]) {
                let mut inner = BodyReader::new(&block.body);
                let given = self.given_values(&mut inner, "defaults", timing);
                mock.defaults.insert((mode, block.labels[0].text.clone()), given);
                inner.finish(&mut self.mistakes);
            }
        }
        reader.finish(&mut self.mistakes);
    }

    /// `timing` holds for the blocks that have no `override_during` of their own.
    pub(super) fn overrides(&mut self, reader: &mut BodyReader, timing: Timing) -> Vec<Override> {
        let mut overrides = Vec::new();
        let mut targets = BTreeSet::new();
        for (kind, mode) in OVERRIDE_BLOCKS {
            for block in reader.blocks(kind, &[]) {
                let Some(found) = self.override_block(&block, mode, timing) else { continue };
                if !targets.insert(found.target.to_string()) {
                    self.refuse(block.header, &format!("Another block here overrides {}.", found.target));
                }
                overrides.push(found);
            }
        }
        overrides
    }

    fn override_block(&mut self, block: &Block, mode: Option<Mode>, timing: Timing) -> Option<Override> {
        let mut reader = BodyReader::new(&block.body);
        let given = self.given_values(&mut reader, if mode.is_some() { "values" } else { "outputs" }, timing);
        let target = reader.required("target");
        reader.finish(&mut self.mistakes);
        let target = self.target(&target?.expr);
        let target = target.filter(|target| target.resource.as_ref().map(|resource| resource.mode) == mode);
        if target.is_none() {
            self.refuse(block.header, &format!("The target of this {} block is not of that kind.", block.kind));
        }
        Some(Override { span: block.header, target: target?, given })
    }

    /// `[*]` means what no key means: every instance.
    fn target(&mut self, expr: &Expr) -> Option<Address> {
        let traversal = expr.as_traversal_without_splats()?;
        if expr.as_traversal().is_none() {
            self.dialect.get_or_insert(Dialect::OpenTofu);
        }
        Address::from_traversal(&traversal).ok()
    }

    fn given_values(&mut self, reader: &mut BodyReader, argument: &'static str, timing: Timing) -> GivenValues {
        let expr = reader.attribute(argument).map(|it| it.expr.clone());
        GivenValues { expr, timing: self.timing(reader, timing) }
    }

    fn timing(&mut self, reader: &mut BodyReader, inherited: Timing) -> Timing {
        let Some(attribute) = reader.attribute("override_during") else { return inherited };
        self.dialect = Some(Dialect::Terraform);
        [Timing::Apply, Timing::Plan][self.choice(Some(attribute), &["apply", "plan"])]
    }
}
