//! Which releases and editions of the language a module is written for: `required_version` and `language` blocks.

use hectare_lang::{Block, BodyReader, Diagnostic, DiagnosticKind, Diagnostics, Expr, evaluate_constant};
use hectare_value::{Str, Type, convert};
use hectare_version::LanguageConstraints;

use super::Decoder;
use super::terraform::terraform;
use crate::version::{OPENTOFU_LEVELS, TERRAFORM_LEVELS, allow_any};

/// One version constraint of a module, with the releases that it speaks of.
pub(super) struct Requirement {
    expr: Expr,
    text: Str,
    peers: &'static [Peer],
}

struct Peer {
    name: &'static str,
    levels: [&'static str; 3],
}

static PEERS: [Peer; 2] =
    [Peer { name: "Terraform", levels: TERRAFORM_LEVELS }, Peer { name: "OpenTofu", levels: OPENTOFU_LEVELS }];

/// The `required_version` of override files, if they have one, replaces those of the others. A constraint that cannot
/// be read is left for the decoder to report.
pub(super) fn requirements(blocks: &[Block], overriding: &[Block]) -> Vec<Requirement> {
    let required = |block: &Block| argument(block, "required_version");
    let of_both = match terraform(overriding).filter_map(required).last() {
        Some(last) => vec![last],
        None => terraform(blocks).filter_map(required).collect(),
    };
    let languages = blocks.iter().filter(|block| block.kind == "language");
    let compatible = languages.flat_map(|block| BodyReader::new(&block.body).blocks("compatible_with", &[]));
    let of_opentofu = compatible.filter_map(|block| Some((argument(&block, "opentofu")?, &PEERS[1..])));
    let read = |(expr, peers): (Expr, &'static [Peer])| {
        let value = convert(&evaluate_constant(&expr).ok()?, &Type::String).ok()?;
        let text = value.as_str().filter(|text| LanguageConstraints::parse(text).is_ok())?.into();
        Some(Requirement { text, expr, peers })
    };
    of_both.into_iter().map(|expr| (expr, &PEERS[..])).chain(of_opentofu).filter_map(read).collect()
}

pub(super) fn unmet(requirements: &[Requirement]) -> Diagnostics {
    requirements.iter().filter(|it| !it.is_met()).map(Requirement::refusal).collect()
}

impl Requirement {
    /// Whether it shuts out the oldest level of each peer that it speaks of.
    pub fn needs_later_release(&self) -> bool {
        !self.peers.iter().any(|peer| self.allows_any(&peer.levels[..1]))
    }

    fn is_met(&self) -> bool {
        self.peers.iter().any(|peer| self.allows_any(&peer.levels))
    }

    fn allows_any(&self, levels: &[&str]) -> bool {
        LanguageConstraints::parse(&self.text).is_ok_and(|constraints| allow_any(&constraints, levels))
    }

    fn refusal(&self) -> Diagnostic {
        let levels: Vec<_> =
            self.peers.iter().map(|peer| format!("{} {}", peer.name, peer.levels.join(", "))).collect();
        let detail = format!("hectare implements {}. This constraint allows none of them.", levels.join(" and "));
        let error = Diagnostic::error("Unsupported language version", detail).at(self.expr.span());
        error.of_kind(DiagnosticKind::UnsupportedVersion)
    }
}

impl Decoder<'_> {
    pub(super) fn language(&mut self, block: &Block) -> Option<()> {
        let mut reader = BodyReader::new(&block.body);
        reader.attribute("edition").and_then(|edition| self.keyword(&edition.expr, &[("tofu2024", ())]));
        self.experiments(&mut reader);
        // Any other argument is for other software.
        let constraints: Vec<_> =
            reader.blocks("compatible_with", &[]).iter().filter_map(|block| argument(block, "opentofu")).collect();
        reader.finish(&mut self.diagnostics);
        if let Some(second) = constraints.get(1) {
            return self.refuse(second.span(), "Duplicate version constraint", "A block may name opentofu only once.");
        }
        self.version_constraint(constraints.first()?).map(drop)
    }

    pub(super) fn experiments(&mut self, reader: &mut BodyReader) {
        self.list::<()>(reader.attribute("experiments"), |decoder, experiment| {
            decoder.refuse(experiment.span(), "Unknown experiment", "hectare has no language experiments.")
        });
    }
}

fn argument(block: &Block, name: &'static str) -> Option<Expr> {
    Some(BodyReader::new(&block.body).attribute(name)?.expr.clone())
}
