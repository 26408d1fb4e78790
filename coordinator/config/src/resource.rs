//! A `resource`, `data`, `ephemeral`, `action` or `list` block.

use std::sync::Arc;

use hectare_lang::{Body, Expr, Span, Traversal};
use hectare_model::{OnFailure, ResourceName, TriggerEvent};
use hectare_value::{Path, Str};

use crate::{Condition, ProviderRef, Repetition};

pub struct Resource {
    pub name: ResourceName,
    pub span: Span,
    /// The block as it is written, with its meta-arguments and after any override.
    pub written: Body,
    /// What the provider's schema describes: the block without its meta-arguments, or the `config` block of an action
    /// or a list.
    pub body: Body,
    pub repetition: Repetition,
    pub provider: ProviderRef,
    pub depends_on: Vec<Traversal>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
    pub lifecycle: Lifecycle,
    pub provisioners: Vec<Provisioner>,
    /// The `check` block that a data source stands in.
    pub check: Option<Str>,
    /// Of a `list` block.
    pub include_resource: Option<Expr>,
    pub limit: Option<Expr>,
}

#[derive(Default)]
pub struct Lifecycle {
    pub create_before_destroy: bool,
    /// None if it is the constant false.
    pub prevent_destroy: Option<Expr>,
    /// `destroy = false`: an object is forgotten where it would be destroyed.
    pub skip_destroy: bool,
    pub ignore_all_changes: bool,
    pub ignore_changes: Vec<(Path, Span)>,
    pub replace_triggered_by: Vec<InstanceRef>,
    pub action_triggers: Vec<ActionTrigger>,
}

/// A resource or action of the same module, maybe one instance of it, maybe an attribute of that.
#[derive(Clone)]
pub struct InstanceRef {
    pub span: Span,
    pub resource: ResourceName,
    /// In `replace_triggered_by` it uses nothing but literals, `count.index` and `each.key`.
    pub key: Option<Expr>,
    pub path: Path,
}

pub struct ActionTrigger {
    pub span: Span,
    pub events: Vec<TriggerEvent>,
    pub condition: Option<Expr>,
    pub actions: Vec<InstanceRef>,
    pub on_failure: OnFailure,
}

pub struct Provisioner {
    /// `local-exec`, `remote-exec` or `file`.
    pub kind: Str,
    pub span: Span,
    pub when: When,
    pub continue_on_failure: bool,
    /// Without the meta-arguments.
    pub body: Body,
    /// The resource's `connection` block and then the provisioner's own, whose arguments win.
    pub connections: Vec<Arc<Body>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Create,
    Destroy,
}

impl Resource {
    pub fn reads_other_state(&self) -> bool {
        self.name.mode == hectare_model::Mode::Data && self.name.type_name == "terraform_remote_state"
    }
}
