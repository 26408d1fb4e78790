//! The block graph: every module compiled once, with references resolved to nodes and bodies bound to schemas.

mod build;
mod cycles;
mod dependencies;
mod link;
mod reference;
mod selection;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{
    Check, Config, ImportBlock, InstanceRef, Local, ModuleCall, ModuleId, Output, ProviderBlock, Provisioner, Removed,
    Resource, Variable,
};
use hectare_lang::{BodyPlan, Diagnostic, DiagnosticKind, Diagnostics, Expr, Span, Traversal};
use hectare_model::{
    Address, ConfigResource, Key, Mode, Provider, ProviderConfig, ResourceName, ResourceSchema, Schemas,
};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

pub use build::compile_provisioners;
pub use cycles::components;
pub use dependencies::{StoredDependencies, spread_flag};
pub use hectare_model::NodeName as Name;
pub use reference::{Reference, Subject};
pub use selection::{Filter, Selection};
pub use upstream::{REMOTE_STATE, Upstream};

pub type NodeId = usize;

/// In an action, the name of the instance that triggers it.
const CALLER: &str = "caller";

pub struct Graph {
    pub config: Arc<Config>,
    pub schemas: Schemas,
    pub nodes: Vec<Node>,
    /// By `ModuleId`.
    pub modules: Vec<ModuleGraph>,
    pub providers: BTreeMap<ProviderConfig, NodeId>,
    /// Each node comes after all that it needs.
    pub order: Vec<NodeId>,
    /// A module's version constraints shut out Terraform 1.15 and OpenTofu 1.11.
    pub needs_later_release: bool,
}

#[derive(Default)]
pub struct ModuleGraph {
    pub nodes: Vec<NodeId>,
    pub names: FxHashMap<Name, NodeId>,
    pub provider_meta: BTreeMap<Provider, BodyPlan>,
    /// Its `removed` blocks, by what each is about.
    pub removals: FxHashMap<Address, Arc<Removed>>,
}

pub struct Node {
    pub module: ModuleId,
    /// Its place among its module's nodes, and so among the cells of each instance of that module.
    pub slot: usize,
    pub kind: Kind,
    pub needs: Vec<Need>,
    /// The instances that something waits for singly, sorted.
    pub watched: Vec<Key>,
    /// The length of the longest chain of resources that waits for it.
    pub urgency: u32,
    /// Its value or a condition of it may come out otherwise at the apply, although no object changes. A resource's
    /// arguments do not count, since the apply of an unchanged one does not evaluate them.
    pub is_volatile: bool,
    /// The wrong references that are errors only when they are followed: those in the content of each `dynamic` block,
    /// by its header, and those of `replace_triggered_by`.
    pub wrong_references: BTreeMap<Span, Vec<Diagnostic>>,
}

pub enum Kind {
    /// Its argument is evaluated in the calling module.
    Variable(Arc<Variable>),
    /// A variable's validations. They are apart because they may refer to other variables.
    Validation(Arc<Variable>),
    Local(Arc<Local>),
    Output(Arc<Output>),
    Resource(Box<ResourceNode>),
    /// The action triggers of a resource. They are apart because an action may refer to that resource.
    Triggers(NodeId),
    Provider(Box<ProviderNode>),
    /// The instances of a module call.
    Expand(Arc<ModuleCall>, ModuleId),
    /// One output over all instances of a call. A module as one node would invent cycles.
    CallOutput {
        expand: NodeId,
        output: NodeId,
    },
    /// All that is inside a module call, and the call's whole value.
    Close {
        expand: NodeId,
    },
    Check(Arc<Check>),
    Import(Arc<ImportBlock>),
}

pub struct ResourceNode {
    pub block: Arc<Resource>,
    pub addr: ConfigResource,
    pub schema: Arc<ResourceSchema>,
    pub body: BodyPlan,
    pub provider: NodeId,
    /// The key that a module call above chose, with the module that it calls.
    pub inherited_provider_key: Option<(ModuleId, Arc<Expr>)>,
    pub provisioners: Vec<ProvisionerPlan>,
}

pub struct ProvisionerPlan {
    pub body: BodyPlan,
    pub connections: Vec<BodyPlan>,
}

pub struct ProviderNode {
    pub addr: ProviderConfig,
    /// None for the empty configuration that is implied.
    pub block: Option<(Arc<ProviderBlock>, BodyPlan)>,
    /// They count only if the configuration is used.
    pub mistakes: Diagnostics,
}

#[derive(Clone, Debug)]
pub struct Need {
    pub node: NodeId,
    /// A literal index: an apply waits for that instance alone.
    pub key: Option<Key>,
    /// The name after `.outputs`, which is all that the reference reads of a `terraform_remote_state`.
    pub output: Option<Str>,
    pub via: Via,
    pub span: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    DependsOn,
    Reference,
    /// A provider, an import, or the call of the module that it stands in.
    Structure,
    /// From a module call to the inside of the module.
    Inside,
    /// An action: it is waited for, but is no dependency in the state.
    Trigger,
}

impl Graph {
    pub fn find(&self, module: ModuleId, name: &Name) -> Option<NodeId> {
        self.modules[module].names.get(name).copied()
    }

    pub fn find_resource(&self, addr: &ConfigResource) -> Option<NodeId> {
        self.find(self.config.find(&addr.module)?, &Name::Resource(addr.resource.clone()))
    }

    pub fn resource(&self, id: NodeId) -> Option<&ResourceNode> {
        match &self.nodes[id].kind {
            Kind::Resource(resource) => Some(resource),
            _ => None,
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = (NodeId, &ResourceNode)> {
        (0..self.nodes.len()).filter_map(|id| Some((id, self.resource(id)?)))
    }

    pub fn provider(&self, id: NodeId) -> Option<&ProviderNode> {
        match &self.nodes[id].kind {
            Kind::Provider(provider) => Some(provider),
            _ => None,
        }
    }

    pub fn is_caller(&self, id: NodeId, traversal: &Traversal) -> bool {
        traversal.root == CALLER && self.resource(id).is_some_and(|node| node.block.name.mode == Mode::Action)
    }

    /// Each resource that triggers an action, with the reference that does.
    pub fn callers_of(&self, action: NodeId) -> impl Iterator<Item = (&ResourceNode, &InstanceRef)> {
        let name = self.resource(action).map(|node| &node.block.name);
        let resources = self.modules[self.nodes[action].module].nodes.iter().filter_map(|id| self.resource(*id));
        resources.flat_map(move |resource| {
            let references = resource.block.lifecycle.action_triggers.iter().flat_map(|trigger| &trigger.actions);
            references.filter(move |it| Some(&it.resource) == name).map(move |reference| (resource, reference))
        })
    }

    /// The kind of the warning for a deprecated variable or output of this module.
    pub fn deprecation_in(&self, module: ModuleId) -> DiagnosticKind {
        match self.config.modules[module].source.is_installed {
            true => DiagnosticKind::DeprecatedInInstalledModule,
            false => DiagnosticKind::Deprecated,
        }
    }

    /// A node as its own module names it.
    pub fn local_name(&self, id: NodeId) -> String {
        match &self.nodes[id].kind {
            Kind::Variable(variable) | Kind::Validation(variable) => format!("var.{}", variable.name),
            Kind::Local(local) => format!("local.{}", local.name),
            Kind::Output(output) => format!("output.{}", output.name),
            Kind::Resource(resource) => resource.block.name.to_string(),
            Kind::Provider(provider) => {
                ProviderConfig { module: Default::default(), ..provider.addr.clone() }.to_string()
            }
            Kind::Expand(call, _) => format!("module.{}", call.name),
            Kind::Triggers(id) | Kind::CallOutput { expand: id, .. } | Kind::Close { expand: id } => {
                self.local_name(*id)
            }
            Kind::Check(check) => format!("check.{}", check.name),
            Kind::Import(import) => format!("the import of {}", import.to.resource),
        }
    }

    pub fn name(&self, id: NodeId) -> String {
        let path = &self.config.modules[self.nodes[id].module].path;
        if path.is_root() { self.local_name(id) } else { format!("{path}.{}", self.local_name(id)) }
    }

    pub fn span(&self, id: NodeId) -> Option<Span> {
        match &self.nodes[id].kind {
            Kind::Variable(variable) | Kind::Validation(variable) => Some(variable.span),
            Kind::Local(local) => Some(local.span),
            Kind::Output(output) => Some(output.span),
            Kind::Resource(resource) => Some(resource.block.span),
            Kind::Provider(provider) => provider.block.as_ref().map(|(block, _)| block.span),
            Kind::Expand(call, _) => Some(call.span),
            Kind::Triggers(id) | Kind::CallOutput { expand: id, .. } | Kind::Close { expand: id } => self.span(*id),
            Kind::Check(check) => Some(check.span),
            Kind::Import(import) => Some(import.span),
        }
    }

    /// The header of a node's block, for diagnostics.
    pub fn context(&self, id: NodeId) -> Option<String> {
        Some(match &self.nodes[id].kind {
            Kind::Variable(variable) | Kind::Validation(variable) => format!("variable {:?}", variable.name),
            Kind::Local(_) => "locals".into(),
            Kind::Output(output) => format!("output {:?}", output.name),
            Kind::Resource(resource) => resource_context(&resource.block.name),
            Kind::Provider(provider) => format!("provider {:?}", provider.block.as_ref()?.0.name.local),
            Kind::Expand(call, _) => format!("module {:?}", call.name),
            Kind::Triggers(id) | Kind::CallOutput { expand: id, .. } | Kind::Close { expand: id } => {
                self.context(*id)?
            }
            Kind::Check(check) => format!("check {:?}", check.name),
            Kind::Import(_) => "import".into(),
        })
    }

    /// The call that leads to a module, and the module that it stands in.
    pub fn call_of(&self, module: ModuleId) -> Option<(ModuleId, &Arc<ModuleCall>)> {
        let node = &self.config.modules[module];
        let parent = node.parent?;
        Some((parent, self.config.modules[parent].module.calls.get(node.path.0.last()?)?))
    }
}

impl Kind {
    /// The names that a test file's `provider` block sees in place of the module's.
    pub fn test_names(&self) -> Option<&BTreeMap<Str, Value>> {
        let Kind::Provider(provider) = self else { return None };
        provider.block.as_ref().map(|(block, _)| &block.test_names)
    }

    /// A check sees the world as the rest of the run leaves it, and nothing waits for one.
    pub fn runs_last(&self) -> bool {
        match self {
            Kind::Check(_) => true,
            Kind::Resource(resource) => resource.block.check.is_some(),
            _ => false,
        }
    }
}

impl ProviderNode {
    /// `aws` or `aws.prod`, as `hectare.hcl` names it.
    pub fn label(&self) -> String {
        self.block.as_ref().map_or_else(|| self.addr.provider.name().to_owned(), |(block, _)| block.name.to_string())
    }
}

impl ResourceNode {
    pub fn is_create_before_destroy(&self) -> bool {
        self.block.lifecycle.create_before_destroy
    }

    pub fn uses_caller(&self) -> bool {
        let mut is_used = false;
        if self.block.name.mode == Mode::Action {
            self.body.traversals(&mut |traversal| is_used |= traversal.root == CALLER);
        }
        is_used
    }

    pub fn provisioners(&self) -> impl Iterator<Item = (&Provisioner, &ProvisionerPlan)> {
        self.block.provisioners.iter().zip(&self.provisioners)
    }
}

fn resource_context(name: &ResourceName) -> String {
    format!("{} {:?} {:?}", name.mode.keyword(), name.type_name, name.name)
}
