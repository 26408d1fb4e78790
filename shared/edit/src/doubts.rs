//! What becomes of objects in doubt when another state takes the place of theirs.

use std::collections::HashSet;

use hectare_model::{Address, InstanceAddr, Intent, Key, State};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is in doubt in both states, after two different creates. Settle one of them with `hectare recover` first."
)]
pub struct DoubtClash(pub InstanceAddr);

/// The instances in doubt that an address names, in order.
pub fn doubts_matching(state: &State, address: &Address) -> Vec<InstanceAddr> {
    let is_named = |addr: &&InstanceAddr| match address.to_instance() {
        Some(named) => {
            named.resource_addr() == addr.resource_addr() && (named.key == Key::None || named.key == addr.key)
        }
        None => address.contains(addr),
    };
    state.doubts.keys().filter(is_named).cloned().collect()
}

/// Gives `incoming` the doubts of the state that it replaces, since those creates may have happened whichever state is
/// kept. A later version of that state settles each doubt whose object it holds.
pub fn carry_doubts(present: &State, incoming: &mut State) -> Result<(), DoubtClash> {
    let is_later =
        incoming.revision.lineage == present.revision.lineage && incoming.revision.serial > present.revision.serial;
    let known: HashSet<u64> = incoming.doubts.values().map(|intent| intent.ticket.token).collect();
    for (addr, intent) in &present.doubts {
        let is_known = known.contains(&intent.ticket.token);
        let other = incoming.doubts.get(addr).filter(|other| other.ticket.token != intent.ticket.token);
        match other {
            None if is_later && holds_result(present, incoming, addr, intent) => drop(incoming.doubts.remove(addr)),
            _ if is_known => {}
            None => drop(incoming.doubts.insert(addr.clone(), intent.clone())),
            Some(_) if is_later => {}
            Some(_) => return Err(DoubtClash(addr.clone())),
        }
    }
    Ok(())
}

/// The object that a replacement was to take the place of is no result, whether or not it has been destroyed.
fn holds_result(present: &State, incoming: &State, addr: &InstanceAddr, intent: &Intent) -> bool {
    let Some(found) = incoming.instance(addr).and_then(|instance| instance.current.as_ref()) else { return false };
    let mut known = present.instance(addr).into_iter().flat_map(|instance| instance.objects());
    intent.could_have_made(&found.data) && !known.any(|(_, object)| object.data.is_same_object(&found.data))
}

#[cfg(test)]
mod tests {
    use hectare_model::statefile;

    use super::*;

    /// `a.b` has the object with this id and name, and a doubt with this token about a create of the name `new`.
    fn state(serial: u64, object: Option<(&str, &str)>, token: Option<u64>) -> State {
        let provider = r#""provider":"provider[\"x/a\"]""#;
        let resource = object.map(|(id, name)| {
            let instance = format!(r#"{{"schema_version":0,"attributes":{{"id":"{id}","name":"{name}"}}}}"#);
            format!(r#"{{"mode":"managed","type":"a","name":"b",{provider},"instances":[{instance}]}}"#)
        });
        let doubt = token.map(|token| {
            let ticket = r#""sent_to":"","tainted":false,"create_before_destroy":false,"dependencies":[]"#;
            format!(r#"{{"address":"a.b",{provider},"sent":{{"id":null,"name":"new"}},"token":"{token}",{ticket}}}"#)
        });
        let [resource, doubt] = [resource, doubt].map(Option::unwrap_or_default);
        let file = format!(
            r#"{{"version":4,"lineage":"l","serial":{serial},"resources":[{resource}],"hectare_doubts":[{doubt}]}}"#
        );
        statefile::read(file.as_bytes()).unwrap()
    }

    fn is_left_in_doubt(present: State, mut incoming: State) -> Result<bool, DoubtClash> {
        carry_doubts(&present, &mut incoming).map(|()| !incoming.doubts.is_empty())
    }

    #[test]
    fn only_a_later_state_with_the_new_object_settles_a_doubt() {
        let old = Some(("1", "old"));
        let twin = Some(("1", "new"));
        let new = Some(("2", "new"));
        for (present, incoming, stays) in [
            (state(5, None, Some(1)), state(6, new, None), false),
            (state(5, None, Some(1)), state(6, new, Some(1)), false),
            (state(5, twin, Some(1)), state(6, new, None), false),
            (state(5, None, Some(1)), state(6, None, None), true),
            (state(5, None, Some(1)), state(4, new, None), true),
            (state(5, None, Some(1)), state(6, old, None), true),
            (state(5, twin, Some(1)), state(6, twin, None), true),
            (state(5, None, None), state(6, None, Some(1)), true),
        ] {
            let shown = format!("{present:?} and {incoming:?}");
            assert_eq!(is_left_in_doubt(present, incoming), Ok(stays), "{shown}");
        }
    }

    #[test]
    fn two_creates_at_one_address_are_never_taken_for_one() {
        assert!(is_left_in_doubt(state(5, None, Some(1)), state(4, None, Some(2))).is_err());
    }
}
