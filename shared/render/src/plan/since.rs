//! What a plan with `-since` says of the part that it left out.

use hectare_model::{Difference, Plan};

use crate::counted;

/// How many addresses the note lists. `show -json` has them all.
const MOST_LISTED: usize = 20;

pub fn since_note(plan: &Plan) -> Option<String> {
    let summary = plan.since.as_ref()?;
    let instances = counted(summary.left_out as usize, "instance");
    let mut note =
        format!("Left out {instances} that this branch has not changed since {}.", summary.branch.describe_base());
    if !summary.differing.is_empty() {
        note += "\nThe state differs from the branch in these, which are left out and stay as they are:";
    }
    for (address, difference) in summary.differing.iter().take(MOST_LISTED) {
        let how = match difference {
            Difference::OtherValues => "has other values in the state",
            Difference::OnlyInState => "is only in the state",
            Difference::NotInState => "is not in the state",
        };
        note += &format!("\n  {address} {how}");
    }
    if let more @ 1.. = summary.differing.len().saturating_sub(MOST_LISTED) {
        note += &format!("\n  and {more} more");
    }
    Some(note)
}
