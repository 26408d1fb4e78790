//! Planning one managed instance.

use hectare_model::contract;
use hectare_model::{
    Decoded, Desired, Effect, Goal, IgnoreChanges, Origin, PlanWork, Planned, Proposal, Replace, Reply,
};
use hectare_plugin::{CallResult, Change, Changed, Remote};
use hectare_value::{Marks, Path, Value};

use super::{Object, TaskContext, whole};
use crate::{generate, gzip};

const INVALID_PLAN: &str = "Provider produced invalid plan";

/// What the provider would make of one configuration and one prior object.
pub(super) struct Draft {
    pub object: Object,
    pub replace_paths: Vec<Path>,
}

impl TaskContext<'_> {
    pub async fn plan(&mut self, work: &PlanWork) -> CallResult<Reply> {
        let stored = self.load(&work.origin).await?;
        let is_stale = work.refresh && !stored.is_absent() && !matches!(work.origin, Origin::Import(_));
        let refreshed = if is_stale { Some(self.refresh(&stored).await?) } else { None };
        let current = refreshed.as_ref().unwrap_or(&stored);
        // To the peers, a mark that the state lacks is drift if a refresh adds it, and otherwise an update.
        let lacks_marks = matches!(work.origin, Origin::Stored(_)) && self.lacks_marks(&stored);
        let mut planned = Planned {
            drifted_from: (current.remote.value != stored.remote.value || lacks_marks && is_stale)
                .then(|| self.marked(&stored)),
            refreshed: self.keep(current, &work.origin)?,
            identity: current.remote.identity.clone().filter(|_| !current.is_absent()),
            ..Planned::default()
        };
        planned.proposal = match &work.goal {
            Goal::Observe => None,
            Goal::Destroy | Goal::GenerateConfig if current.is_absent() => None,
            Goal::Destroy => Some(self.propose_deletion(current).await?),
            Goal::Match(desired) => Some(self.propose(current, desired).await?),
            Goal::GenerateConfig => {
                let (config, text) = self.generate_config(&self.kind.clone(), &current.remote.value).await?;
                planned.generated_config = Some(text);
                let desired = Desired { config, ignore: IgnoreChanges::Paths([].into()), replace: Replace::IfRequired };
                // The text is a guess, and worth having even if the provider finds fault with it.
                self.propose(current, &desired).await.ok()
            }
        };
        if let Some(proposal) = planned.proposal.as_mut().filter(|it| it.effect == Effect::NoOp)
            && lacks_marks
            && !is_stale
        {
            proposal.effect = Effect::Update;
        }
        planned.deferred = self.exchange.deferred;
        Ok(Reply::Planned(Box::new(planned)))
    }

    /// Whether the schema calls something sensitive that was not stored as such.
    fn lacks_marks(&self, Object { remote, sensitive }: &Object) -> bool {
        let by_schema = self.block().sensitive_paths(&remote.value);
        !by_schema.iter().all(|path| sensitive.contains(path)) && {
            let as_stored = remote.value.mark_paths(sensitive, Marks::SENSITIVE);
            let all = as_stored.mark_paths(&by_schema, Marks::SENSITIVE).marked_paths(Marks::SENSITIVE);
            let known = as_stored.marked_paths(Marks::SENSITIVE);
            !all.iter().all(|path| known.iter().any(|outer| path.starts_with(outer)))
        }
    }

    /// An object that has not changed goes on sharing its text with the stored one.
    fn keep(&mut self, current: &Object, origin: &Origin) -> CallResult<Option<Decoded>> {
        if current.is_absent() {
            return Ok(None);
        }
        let mut decoded = self.decoded(current)?;
        if let Origin::Stored(stored) = origin
            && stored.attributes == decoded.data.attributes
        {
            decoded.data.attributes = stored.attributes.clone();
        }
        Ok(Some(decoded))
    }

    async fn propose(&mut self, current: &Object, desired: &Desired) -> CallResult<Proposal> {
        self.validate(&desired.config).await?;
        if current.is_absent() || desired.replace == Replace::Tainted {
            let creation = self.draft(&self.absent(), &desired.config, None).await?;
            return Ok(self.proposal(if current.is_absent() { Effect::Create } else { Effect::Replace }, creation));
        }
        let update = self.draft(current, &desired.config, Some(&desired.ignore)).await?;
        if desired.replace == Replace::Forced || !update.replace_paths.is_empty() {
            return self.propose_replacement(update, &desired.config).await;
        }
        let mut proposal = self.proposal(Effect::Update, update);
        let before = self.marked(current);
        if is_unchanged(&before, &proposal.after) {
            (proposal.effect, proposal.after) = (Effect::NoOp, before);
        }
        Ok(proposal)
    }

    /// The new object takes nothing from the old, not even what `ignore_changes` names.
    async fn propose_replacement(&mut self, update: Draft, config: &Value) -> CallResult<Proposal> {
        let mut nothing = self.absent();
        nothing.remote.private = update.object.remote.private;
        let known = self.exchange.findings.len();
        let creation = self.draft(&nothing, config, None).await?;
        // Its warnings repeat those of the first plan.
        self.exchange.findings.truncate(known);
        Ok(self.proposal(Effect::Replace, Draft { replace_paths: update.replace_paths, ..creation }))
    }

    async fn propose_deletion(&mut self, current: &Object) -> CallResult<Proposal> {
        let mut gone = Remote { value: self.kind.null(), ..current.remote.clone() };
        let mut identity = None;
        if self.guard.catalog.capabilities.plans_destroys {
            self.secrets.note(&self.marked(current));
            let change = Change { prior: &current.remote.value, next: &gone, config: &gone.value };
            let planned = self.guard.provider.plan(&self.kind, change, self.exchange).await?.object;
            if !planned.value.is_null() && self.exchange.deferred.is_none() {
                self.blame(INVALID_PLAN, whole("it planned an object where one is to be destroyed"))?;
            }
            (gone.private, identity) = (planned.private, planned.identity);
        }
        let Remote { value: after, private, .. } = gone;
        Ok(Proposal { effect: Effect::Delete, after, identity, replace_paths: Vec::new(), private })
    }

    /// Asks the provider for a plan, and checks it.
    pub(super) async fn draft(
        &mut self,
        prior: &Object,
        config: &Value,
        ignore: Option<&IgnoreChanges>,
    ) -> CallResult<Draft> {
        let marked_prior = self.marked(prior);
        self.secrets.note(&marked_prior);
        let recompressed = gzip::with_stored_bytes(config, &prior.remote.value);
        let config = recompressed.as_ref().unwrap_or(config);
        let config = match ignore {
            Some(ignore) => &contract::config_ignoring(self.block(), &marked_prior, config, ignore),
            None => config,
        };
        let mut sensitive = config.marked_paths(Marks::SENSITIVE);
        // What is ephemeral leaves no trace, not even that it was sensitive.
        let ephemeral = config.marked_paths(Marks::EPHEMERAL);
        sensitive.retain(|path| !ephemeral.iter().any(|outer| path.starts_with(outer)));
        let config = config.unmark_deep();
        let before = &prior.remote.value;
        let proposed = Remote { value: contract::proposed(self.block(), before, &config), ..prior.remote.clone() };
        let change = Change { prior: before, next: &proposed, config: &config };
        let Changed { mut object, requires_replace, legacy } =
            self.guard.provider.plan(&self.kind, change, self.exchange).await?;

        self.check_plan(change, &object.value, legacy)?;
        if let Some(ignore) = ignore.filter(|_| legacy) {
            // The old SDK may rewrite an ignored value, which would show as a change after all.
            object.value = contract::plan_ignoring(before, &object.value, ignore);
        }
        let replace_paths = match contract::replace_paths(self.block(), before, &object.value, requires_replace) {
            Ok(paths) => paths,
            Err(breach) => self.blame(INVALID_PLAN, vec![breach]).map(|()| Vec::new())?,
        };
        Ok(Draft { object: Object { remote: object, sensitive }, replace_paths })
    }

    fn check_plan(&mut self, change: Change, planned: &Value, legacy: bool) -> CallResult<()> {
        let breaches = match planned {
            Value::Null(_) => whole("it planned no object where the configuration has one"),
            _ if legacy || self.exchange.deferred.is_some() => contract::check_write_only(self.block(), planned),
            _ => contract::check_plan(self.block(), change.prior, change.config, planned),
        };
        self.blame(INVALID_PLAN, breaches)
    }

    fn proposal(&self, effect: Effect, Draft { object, replace_paths }: Draft) -> Proposal {
        let after = self.marked(&object);
        Proposal { effect, after, identity: object.remote.identity, replace_paths, private: object.remote.private }
    }

    /// A configuration that would match the object, as a value and as the text of a block's body.
    pub(super) async fn generate_config(
        &mut self,
        kind: &hectare_plugin::Kind,
        state: &Value,
    ) -> CallResult<(Value, String)> {
        let block = &kind.schema.block;
        let config = if self.guard.catalog.capabilities.generates_config {
            self.guard.provider.generate_config(kind, state, self.exchange).await?
        } else {
            generate::guess(block, state)
        };
        Ok(generate::write(block, &config))
    }
}

fn is_unchanged(before: &Value, after: &Value) -> bool {
    before == after
        || before.try_equals(after) == Some(true)
            && before.marked_paths(Marks::SENSITIVE) == after.marked_paths(Marks::SENSITIVE)
}
