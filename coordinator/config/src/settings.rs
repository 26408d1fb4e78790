//! `hectare.hcl`: limits and placement for provider configurations.

use hectare_model::Placement;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each label pattern with what it sets, in the file's order.
    pub providers: Vec<(String, Placement)>,
}
