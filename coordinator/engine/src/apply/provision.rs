//! Running an object's provisioners, each as a task of its own.

use hectare_config::{Provisioner, When};
use hectare_lang::{Diagnostic, Severity};
use hectare_model::paths::Recipient;
use hectare_model::{Call, InstanceAddr, InstanceCall, Provider, Reply, Work};
use hectare_value::Str;

use super::Applier;
use crate::failure::{Attempt, Failed, diagnose};
use crate::graph::ProvisionerPlan;
use crate::walk::{Scope, connection};

impl Applier<'_> {
    pub(super) async fn provision<'a>(
        &self,
        scope: &Scope<'_>,
        addr: &InstanceAddr,
        provisioners: impl Iterator<Item = (&'a Provisioner, &'a ProvisionerPlan)>,
    ) -> Attempt<()> {
        let job = scope.site.walk.job;
        for (index, (provisioner, plan)) in provisioners.enumerate() {
            let when = if provisioner.when == When::Create { "after" } else { "before" };
            let side_effect = Str::from(format!("provisioner {index} {when} {addr}"));
            let earlier = self.already_run(&side_effect);
            if earlier.is_none() && provisioner.when == When::Destroy && self.side_effects.may_lack_some {
                let detail = "Nobody knows whether it ran before the apply was resumed, and it must not run twice.";
                let mistake = Diagnostic::error("Cannot run this provisioner", detail).at(provisioner.span);
                return Err(scope.fail(mistake.address(addr).hint("apply again")));
            }
            let setup = job.providers.get(&Provider::builtin()).map_err(|missing| scope.fail(missing))?;
            let config = scope.body(&plan.body).await?;
            let refusal = job.port.check_paths(Recipient::Provisioner(&provisioner.kind), &config);
            scope.site.report_findings(&addr.key, Some(&plan.body), Vec::from_iter(refusal))?;
            // The mark keeps the command and its output off the terminal.
            let [config] = self.exposed.borrow().hide([&config]);
            let work = Work::Provision {
                side_effect,
                provisioner: provisioner.kind.clone(),
                config,
                connection: connection(scope, plan).await?,
            };
            let call = InstanceCall { addr: addr.clone(), deposed: None, meta: None, work };
            let outcome = match earlier {
                Some(outcome) => outcome,
                None => job.port.call(setup, Call::Instance(Box::new(call)), scope.site.urgency()).await,
            };
            let may_continue =
                provisioner.continue_on_failure && !matches!(outcome.reply, Reply::NotStarted | Reply::Lost);
            let succeeded = matches!(outcome.reply, Reply::Done) && !outcome.has_errors();
            for finding in outcome.findings {
                let severity = if may_continue { Severity::Warning } else { finding.severity };
                scope
                    .site
                    .report(&addr.key, Diagnostic { severity, ..diagnose(finding).at(provisioner.span).address(addr) });
            }
            if !succeeded && !may_continue {
                return Err(Failed);
            }
        }
        Ok(())
    }
}
