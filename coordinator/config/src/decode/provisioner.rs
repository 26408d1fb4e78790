//! `provisioner` and `connection` blocks.

use std::sync::Arc;

use hectare_lang::{Block, Body, BodyReader, Diagnostic, Traversal};

use super::Decoder;
use crate::{Provisioner, When};

const KINDS: [&str; 3] = ["local-exec", "remote-exec", "file"];

impl Decoder<'_> {
    pub(super) fn provisioners(&mut self, reader: &mut BodyReader) -> Vec<Provisioner> {
        let shared = self.connection(reader);
        reader.blocks("provisioner", &["type"]).iter().map(|block| self.provisioner(block, shared.clone())).collect()
    }

    fn provisioner(&mut self, block: &Block, shared: Option<Arc<Body>>) -> Provisioner {
        let kind = block.labels[0].text.clone();
        if !KINDS.contains(&kind.as_str()) {
            let detail = format!("There is no provisioner {kind:?}; hectare has {}.", KINDS.join(", "));
            self.diagnostics
                .push(Diagnostic::error("Unknown provisioner", detail).at(block.header).suggest(&kind, KINDS));
        }
        let mut reader = BodyReader::new(&block.body);
        let times = [("create", When::Create), ("destroy", When::Destroy)];
        let when = reader.attribute("when").and_then(|when| self.keyword(&when.expr, &times));
        let reactions = [("continue", true), ("fail", false)];
        let continues = reader.attribute("on_failure").and_then(|found| self.keyword(&found.expr, &reactions));
        self.reserved_blocks(&mut reader, &["lifecycle"]);
        let provisioner = Provisioner {
            kind,
            span: block.header,
            when: when.unwrap_or(When::Create),
            continue_on_failure: continues.unwrap_or(false),
            connections: shared.into_iter().chain(self.connection(&mut reader)).collect(),
            body: self.remainder(reader),
        };
        if provisioner.when == When::Destroy {
            for body in provisioner.connections.iter().map(Arc::as_ref).chain([&provisioner.body]) {
                body.expressions(&mut |expr| expr.traversals(&mut |used| self.check_destroy_reference(used)));
            }
        }
        provisioner
    }

    fn connection(&mut self, reader: &mut BodyReader) -> Option<Arc<Body>> {
        reader.block("connection", &[]).map(|block| Arc::new(self.remainder(BodyReader::new(&block.body))))
    }

    /// Other objects may be gone by the time a resource is destroyed.
    fn check_destroy_reference(&mut self, used: &Traversal) {
        match (used.root.as_str(), used.attr(0).map(|name| name.as_str())) {
            ("self" | "path" | "terraform" | "tofu", _) | ("count", Some("index")) | ("each", Some("key")) => {}
            _ => {
                let detail =
                    "A destroy-time provisioner and its connection may use only self, count.index and each.key.";
                self.error(used.span, "Invalid reference from destroy provisioner", detail);
            }
        }
    }
}
