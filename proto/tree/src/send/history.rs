//! The files that `-since` takes from earlier commits are withheld by the same rules as the working tree's.

use hectare_model::{PastFile, Since};

use super::Choice;
use super::git::GitOutput;
use super::rules::{Rules, Surrounding, Verdict};
use super::secrets::has_secret_content;
use crate::is_within;

/// The history, with the reason in place of the content of each file that must stay on this machine.
pub fn without_withheld(since: &Since, choice: &Choice) -> anyhow::Result<Since> {
    let answers = GitOutput::get(&choice.root, choice.home.as_deref());
    let repository = answers.as_ref().map(GitOutput::repository);
    let rules = Rules::new(choice, repository.as_ref())?;
    let mut since = since.clone();
    for (path, file) in since.own.iter().chain([&since.base]).flat_map(|commit| &commit.files) {
        let PastFile::Present(position) = file else { continue };
        let Some(content) = since.contents.get_mut(*position) else { continue };
        let is_sent = |bytes: &[u8]| repository.as_ref().is_some_and(|it| is_sent(&rules, it.top, path, bytes));
        if content.as_ref().is_ok_and(|bytes| !is_sent(bytes)) {
            *content = Err(format!("{path} is withheld from the cluster, and so is its earlier version"));
        }
    }
    Ok(since)
}

fn is_sent(rules: &Rules, top: &str, path: &str, content: &[u8]) -> bool {
    let name_of = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]).filter(|folder| is_within(folder, top));
    let around = folders.try_fold(Surrounding::default(), |outer, folder| rules.enter(folder, &name_of(folder), outer));
    around.is_ok_and(|around| match rules.judge(path, &name_of(path), around) {
        Verdict::Send => true,
        Verdict::SendUnlessSecret => !has_secret_content(&name_of(path), content),
        Verdict::Withhold(_) => false,
    })
}
