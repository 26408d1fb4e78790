//! Checks, while planning, that the provisioners which the apply would run will find their files.

use hectare_config::{Provisioner, When};
use hectare_lang::{BodyPlan, Diagnostics};
use hectare_model::paths::{Recipient, UNKNOWN_PART};
use hectare_model::{Action, Change};
use hectare_value::Value;

use crate::failure::Attempt;
use crate::graph::{ProvisionerPlan, compile_provisioners};
use crate::refactoring::removal;
use crate::walk::{Instance, Repeat, Scope, Site};

pub(super) async fn check_after_create(instance: &Instance<'_>, change: &Change) -> Attempt<()> {
    if !is_guarded(instance.site) || !(change.action == Action::Create || change.action.is_replace()) {
        return Ok(());
    }
    let scope = instance.scope().with_self(change.after.clone());
    Box::pin(check(&scope, instance.resource.provisioners(), When::Create)).await
}

/// They are those of the object's block, or of the `removed` block that took its place.
pub(super) async fn check_before_destroy(site: &Site<'_>, change: &Change) -> Attempt<()> {
    let runs_provisioners =
        matches!(change.action, Action::Delete | Action::DeleteThenCreate) && change.deposed.is_none();
    if !is_guarded(site) || !runs_provisioners {
        return Ok(());
    }
    let graph = site.graph();
    let repeat = Repeat { key: change.addr.key.clone(), value: None };
    let detached = Site::detached(site.walk, &change.addr);
    let scope = detached.scope(&repeat).with_self(change.before.clone());
    if let Some(resource) = detached.id().and_then(|id| graph.resource(id)) {
        return Box::pin(check(&scope, resource.provisioners(), When::Destroy)).await;
    }
    let Some(removal) = removal(graph, &change.addr.config()) else { return Ok(()) };
    let plans = compile_provisioners(&removal.provisioners, &mut Diagnostics::default());
    Box::pin(check(&scope, removal.provisioners.iter().zip(&plans), When::Destroy)).await
}

fn is_guarded(site: &Site) -> bool {
    site.walk.job.port.environment.path_guard().is_some()
}

async fn check<'a>(
    scope: &Scope<'_>,
    provisioners: impl Iterator<Item = (&'a Provisioner, &'a ProvisionerPlan)>,
    when: When,
) -> Attempt<()> {
    for (provisioner, plan) in provisioners.filter(|(provisioner, _)| provisioner.when == when) {
        for connection in &plan.connections {
            preview(scope, connection).await?;
        }
        let config = preview(scope, &plan.body).await?;
        let port = scope.site.walk.job.port;
        let recipient = Recipient::Provisioner(&provisioner.kind);
        let refusal = port.check_paths(recipient, &config);
        scope.site.report_findings(&scope.repeat.key, Some(&plan.body), Vec::from_iter(refusal))?;
        port.rely_on_paths(recipient, &config);
    }
    Ok(())
}

/// Fails only for a withheld file. Any other error may be gone by the apply, which makes files and values.
async fn preview(scope: &Scope<'_>, body: &BodyPlan) -> Attempt<Value> {
    let previewed = scope.preview(body, UNKNOWN_PART).await.or_else(|errors| {
        let withheld: Diagnostics = errors.into_iter().filter(hectare_lang::Diagnostic::is_withheld).collect();
        withheld.into_result(Value::dynamic())
    });
    scope.keep(previewed)
}
