//! Checks, while planning, that the provisioners which the apply would run can connect and will find their files.

use std::collections::BTreeMap;

use hectare_config::{Provisioner, When};
use hectare_lang::{BodyPlan, Diagnostic, Diagnostics};
use hectare_model::paths::{Recipient, UNKNOWN_PART};
use hectare_model::{Action, Change, connection_mistake};
use hectare_value::Value;

use crate::failure::Attempt;
use crate::graph::{ProvisionerPlan, compile_provisioners};
use crate::refactoring::removal;
use crate::walk::{Instance, Repeat, Scope, Site};

pub(super) async fn check_after_create(instance: &Instance<'_>, change: &Change) -> Attempt<()> {
    let is_created = change.action == Action::Create || change.action.is_replace();
    if !is_created || !needs_check(instance.site, &instance.resource.block.provisioners) {
        return Ok(());
    }
    let scope = instance.scope().with_self(change.after.clone());
    Box::pin(check(&scope, instance.resource.provisioners(), When::Create)).await
}

/// They are those of the object's block, or of the `removed` block that took its place.
pub(super) async fn check_before_destroy(site: &Site<'_>, change: &Change) -> Attempt<()> {
    let runs_provisioners =
        matches!(change.action, Action::Delete | Action::DeleteThenCreate) && change.deposed.is_none();
    if !runs_provisioners {
        return Ok(());
    }
    let graph = site.graph();
    let block = change.addr.config();
    let provisioners = match graph.find_resource(&block).and_then(|id| graph.resource(id)) {
        Some(resource) => &resource.block.provisioners[..],
        None => removal(graph, &block).map_or(&[][..], |removal| &removal.provisioners),
    };
    if !needs_check(site, provisioners) {
        return Ok(());
    }
    let repeat = Repeat { key: change.addr.key.clone(), value: None };
    let detached = Site::detached(site.walk, &change.addr);
    let scope = detached.scope(&repeat).with_self(change.before.clone());
    if let Some(resource) = detached.id().and_then(|id| graph.resource(id)) {
        return Box::pin(check(&scope, resource.provisioners(), When::Destroy)).await;
    }
    let plans = compile_provisioners(provisioners, &mut Diagnostics::default());
    Box::pin(check(&scope, provisioners.iter().zip(&plans), When::Destroy)).await
}

fn needs_check(site: &Site, provisioners: &[Provisioner]) -> bool {
    let is_guarded = site.walk.job.port.environment.path_guard().is_some();
    provisioners.iter().any(|provisioner| is_guarded || is_remote(provisioner))
}

fn is_remote(provisioner: &Provisioner) -> bool {
    provisioner.kind != "local-exec"
}

async fn check<'a>(
    scope: &Scope<'_>,
    provisioners: impl Iterator<Item = (&'a Provisioner, &'a ProvisionerPlan)>,
    when: When,
) -> Attempt<()> {
    for (provisioner, plan) in provisioners.filter(|(provisioner, _)| provisioner.when == when) {
        let mut arguments = BTreeMap::new();
        for body in &plan.connections {
            let connection = preview(scope, body).await?.unmark_deep();
            let given = connection.as_entries().into_iter().flatten().filter(|(_, value)| !value.is_null());
            arguments.extend(given.map(|(name, value)| (name.clone(), value.clone())));
        }
        arguments.retain(|_, value| value.as_str().is_some_and(|text| !text.contains(UNKNOWN_PART)));
        if let Some(detail) = connection_mistake(&Value::object(arguments)).filter(|_| is_remote(provisioner)) {
            return Err(scope.fail(Diagnostic::error("Invalid provisioner", detail).at(provisioner.span)));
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
        let withheld: Diagnostics = errors.into_iter().filter(Diagnostic::is_withheld).collect();
        withheld.into_result(Value::dynamic())
    });
    scope.keep(previewed)
}
