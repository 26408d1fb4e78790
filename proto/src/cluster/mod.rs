//! The cluster protocol of `schema/cluster.proto`, and the model's types to and from its messages.

mod catalogs;
mod diagnostics;
mod events;
mod origins;
mod results;

include!(concat!(env!("OUT_DIR"), "/hectare.cluster.rs"));

pub use diagnostics::{KnownPlaces, diagnostics_from_wire, diagnostics_to_wire};
pub use events::Events;
pub use origins::{conflict, unguarded};

/// The most that one message may hold. Plans and states travel compressed, and whole.
pub const LARGEST_MESSAGE: usize = 512 << 20;

/// The pool of the workers that name none.
pub const DEFAULT_POOL: &str = "default";

/// A message that is well-formed protobuf, but makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

fn malformed(cause: impl ToString) -> Malformed {
    Malformed(cause.to_string())
}

impl std::fmt::Display for StateRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.workspace.as_str() {
            "default" => f.write_str(&self.name),
            workspace => write!(f, "{}:{workspace}", self.name),
        }
    }
}

impl Status {
    pub fn word(self) -> String {
        word(self.as_str_name())
    }
}

impl Operation {
    pub fn word(self) -> String {
        word(self.as_str_name())
    }
}

impl watch::Status {
    pub fn word(self) -> String {
        word(self.as_str_name())
    }
}

impl Drift {
    pub fn kind(&self) -> &'static str {
        if self.is_deleted { "deleted" } else { "changed" }
    }
}

impl root::Stage {
    pub fn word(self) -> String {
        word(self.as_str_name())
    }

    pub fn is_end(self) -> bool {
        self >= root::Stage::Succeeded
    }
}

impl RunRef {
    pub fn of(id: impl Into<String>) -> RunRef {
        RunRef { id: id.into(), plan_digest: String::new() }
    }
}

impl RunInfo {
    /// A parent run's roots. Any other run has none.
    pub fn roots(&self) -> &[Root] {
        self.graph.as_ref().map_or(&[], |graph| &graph.roots)
    }

    pub fn may_write(&self) -> bool {
        !matches!(self.operation(), Operation::Plan | Operation::Query)
    }

    /// Its own state, or those of its roots.
    pub fn states(&self) -> impl Iterator<Item = &StateRef> {
        self.state.iter().chain(self.roots().iter().flat_map(|root| &root.state))
    }
}

impl Role {
    pub const ALL: [Role; 7] =
        [Role::Admin, Role::Apply, Role::Plan, Role::Read, Role::Approve, Role::View, Role::Worker];

    pub fn named(word: &str) -> Option<Role> {
        Role::ALL.into_iter().find(|role| role.word() == word.to_lowercase())
    }

    /// Whether this role may do all that the other may.
    pub fn includes(self, other: Role) -> bool {
        let below: &[Role] = match self {
            Role::Admin => &[Role::Apply],
            Role::Apply => &[Role::Plan, Role::Approve],
            Role::Plan => &[Role::Read],
            Role::Read | Role::Approve => &[Role::View],
            Role::View | Role::Worker => &[],
        };
        self == other || below.iter().any(|role| role.includes(other))
    }

    pub fn word(self) -> String {
        word(self.as_str_name())
    }
}

/// `STATUS_AWAITING_APPROVAL` reads `awaiting-approval`.
fn word(name: &str) -> String {
    name.split('_').skip(1).collect::<Vec<_>>().join("-").to_lowercase()
}
