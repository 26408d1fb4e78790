//! The results of conditions, variable validations and `check` blocks, as plans and states report them.

use std::fmt::{self, Display, Formatter};

use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::{Key, ModuleInstance, ModulePath, ResourceName};

/// The results for one block, over all its instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub module: ModulePath,
    pub subject: CheckSubject,
    pub status: CheckStatus,
    pub objects: Vec<ObjectCheck>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckSubject {
    Resource(ResourceName),
    Output(Str),
    Check(Str),
    Variable(Str),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectCheck {
    pub module: ModuleInstance,
    pub key: Key,
    pub status: CheckStatus,
    pub failures: Vec<String>,
}

/// Ordered so that the status of a whole is the greatest among its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckStatus {
    Pass,
    Unknown,
    Fail,
    Error,
}

impl Display for CheckSubject {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            CheckSubject::Resource(resource) => resource.fmt(f),
            CheckSubject::Output(name) => write!(f, "output.{name}"),
            CheckSubject::Check(name) => write!(f, "check.{name}"),
            CheckSubject::Variable(name) => write!(f, "var.{name}"),
        }
    }
}
