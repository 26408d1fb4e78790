//! Gives the apply of a saved plan the files that its planning wrote, or refuses it before its first change.

use anyhow::bail;
use hectare_lang::Diagnostic;
use hectare_model::Plan;
use hectare_proto::cluster::PlanFiles;
use hectare_run::life::Halt;
use hectare_tree::chunks_of;
use prost::Message;

use super::Execution;

impl Execution<'_> {
    pub(super) async fn restore_files(&self, plan: &Plan) -> Result<(), Halt> {
        let Err(cause) = self.try_restore_files(plan).await else { return Ok(()) };
        let refusal = Diagnostic::error("Saved plan does not fit its files", format!("{cause:#} Nothing was changed."));
        Err(Halt::Failed(refusal.hint("make a new plan").into()))
    }

    async fn try_restore_files(&self, plan: &Plan) -> anyhow::Result<()> {
        let archive = &self.runs.archive;
        let state = &self.live.state;
        let mut files = PlanFiles::decode(plan.files.clone())?;
        if plan.files.is_empty() {
            files.written = archive.written_for_version_1(state, plan).await?;
        }
        if files.root.is_empty() {
            files.root.clone_from(&plan.inputs.root_directory);
        }
        let lacking = self.files.lacking(std::mem::take(&mut files.written), &files.root)?;
        let missing = archive.missing(&state.name, &Vec::from_iter(chunks_of(&lacking).cloned())).await?;
        let is_lost =
            |entry| missing.first().is_some_and(|lost| chunks_of(std::slice::from_ref(entry)).any(|it| it == lost));
        if let Some(lost) = lacking.iter().find(|entry| is_lost(*entry)) {
            bail!(
                "The run {} wrote {:?} while it planned. That file is not here, and the run is no longer kept.",
                files.run,
                lost.path
            );
        }
        self.files.restore(lacking, &files)
    }
}
