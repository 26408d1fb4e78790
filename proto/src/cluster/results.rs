//! States, tallies, side effects and the results of queries on the wire.

use hectare_model::{SideEffectStatus, SideEffects};
use std::io::{self, BufWriter, Read};

use hectare_model::{InstanceAddr, Listed, State, Tally, codec, statefile};
use hectare_value::{Type, json};

use super::listing::Found;
use super::{self as wire, Malformed, malformed};

const LARGEST_STATE: u64 = 4 << 30;

impl wire::State {
    pub fn pack(state: &State) -> io::Result<wire::State> {
        let mut out = BufWriter::with_capacity(128 << 10, zstd::Encoder::new(Vec::new(), 1)?);
        statefile::write(state, &mut out)?;
        let file = out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.into();
        let doubts = if state.doubts.is_empty() {
            Vec::new()
        } else {
            codec::encode(&state.doubts).map_err(io::Error::other)?
        };
        Ok(wire::State {
            file,
            journal_position: state.revision.journal_position,
            doubts: doubts.into(),
            being_created: state.being_created.iter().map(ToString::to_string).collect(),
        })
    }

    pub fn unpack(&self) -> Result<State, Malformed> {
        let mut text = Vec::new();
        let decoder = zstd::Decoder::new(&self.file[..]).map_err(malformed)?;
        if decoder.take(LARGEST_STATE).read_to_end(&mut text).map_err(malformed)? as u64 == LARGEST_STATE {
            return Err(malformed("the state is past the limit of 4 GiB"));
        }
        let mut state = statefile::read(&text).map_err(malformed)?;
        state.revision.journal_position = self.journal_position;
        if !self.doubts.is_empty() {
            state.doubts = codec::decode(&self.doubts).map_err(malformed)?;
        }
        state.being_created =
            self.being_created.iter().map(|addr| addr.parse()).collect::<Result<_, _>>().map_err(malformed)?;
        Ok(state)
    }
}

impl From<Tally> for wire::Tally {
    fn from(Tally { added, changed, destroyed, imported, forgotten, invoked }: Tally) -> wire::Tally {
        wire::Tally { added, changed, destroyed, imported, forgotten, invoked }
    }
}

impl From<wire::Tally> for Tally {
    fn from(wire::Tally { added, changed, destroyed, imported, forgotten, invoked }: wire::Tally) -> Tally {
        Tally { added, changed, destroyed, imported, forgotten, invoked }
    }
}

impl From<&SideEffects> for wire::SideEffects {
    fn from(side_effects: &SideEffects) -> wire::SideEffects {
        let named = |wanted| {
            side_effects
                .statuses
                .iter()
                .filter(|(_, status)| **status == wanted)
                .map(|(name, _)| name.to_string())
                .collect()
        };
        let [succeeded, failed, unanswered] =
            [SideEffectStatus::Succeeded, SideEffectStatus::Failed, SideEffectStatus::Unanswered].map(named);
        wire::SideEffects { succeeded, failed, unanswered, may_lack_some: side_effects.may_lack_some }
    }
}

impl From<wire::SideEffects> for SideEffects {
    fn from(wire::SideEffects { succeeded, failed, unanswered, may_lack_some }: wire::SideEffects) -> SideEffects {
        let lists = [
            (unanswered, SideEffectStatus::Unanswered),
            (failed, SideEffectStatus::Failed),
            (succeeded, SideEffectStatus::Succeeded),
        ];
        let statuses =
            lists.into_iter().flat_map(|(names, status)| names.into_iter().map(move |name| (name.into(), status)));
        SideEffects { statuses: statuses.collect(), may_lack_some }
    }
}

impl wire::Listing {
    pub fn pack((addr, listed): (InstanceAddr, Vec<Listed>)) -> Result<wire::Listing, Malformed> {
        let found = listed.into_iter().map(
            |Listed { display_name, identity, identity_version, resource, generated_config }| {
                let identity = json::encode(&identity, &Type::Dynamic).map_err(malformed)?;
                let resource = resource.as_ref().map(codec::encode).transpose().map_err(malformed)?.map(Into::into);
                Ok(Found { display_name, identity, identity_version, resource, generated_config })
            },
        );
        Ok(wire::Listing { address: addr.to_string(), found: found.collect::<Result<_, _>>()? })
    }

    pub fn unpack(self) -> Result<(InstanceAddr, Vec<Listed>), Malformed> {
        let listed = self.found.into_iter().map(
            |Found { display_name, identity, identity_version, resource, generated_config }| {
                let identity = json::decode(identity.as_bytes(), &Type::Dynamic).map_err(malformed)?;
                let resource = resource.as_deref().map(codec::decode).transpose().map_err(malformed)?;
                Ok(Listed { display_name, identity, identity_version, resource, generated_config })
            },
        );
        Ok((self.address.parse().map_err(malformed)?, listed.collect::<Result<_, _>>()?))
    }
}
