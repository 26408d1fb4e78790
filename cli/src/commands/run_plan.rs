//! `runs plan`: a run's plan as JSON, or as Markdown for a comment on a pull request.

use std::io::Read;

use hectare_model::Tally;
use hectare_proto::cluster::{RunInfo, RunRef, ShowPlanRequest};

use crate::cluster::{Client, cluster_failed};
use crate::context::Context;
use crate::failure::Result;
use crate::flags;
use crate::render::counted;
use crate::render::plan::summary;

/// GitHub takes 65,536 characters in a comment.
const LONGEST_COMMENT: usize = 60_000;
const LEFT_OUT: &str = "The rest does not fit here. `hectare runs show` has all of it.\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Text,
    Json,
}

pub async fn plan(context: Context<'_>) -> Result {
    let client = Client::connect(context).await?;
    let info = async |id: &str| client.connection.coordinator().get_run(RunRef::of(id)).await.map(|it| it.into_inner());
    let run = info(&context.args.operands[0]).await?;
    if context.args.is_on(flags::MARKDOWN) {
        let mut comment = heading(&run);
        if run.graph.is_none() {
            comment += &section(&client, &run, "The plan", comment.len()).await?;
        }
        for root in run.roots().iter().filter(|root| root.has_changes) {
            if !comment.ends_with(LEFT_OUT) {
                let title = format!("{}: {}", root.name, summary(&root.planned.unwrap_or_default().into()));
                comment += &section(&client, &info(&root.run).await?, &title, comment.len()).await?;
            }
        }
        return context.ui.print(&comment);
    }
    if run.graph.is_none() {
        return context.ui.print(&(shown(&client, &run.id, Shape::Json).await? + "\n"));
    }
    let mut members = Vec::new();
    for root in run.roots() {
        members.push(format!("{}:{}", serde_json::json!(root.name), shown(&client, &root.run, Shape::Json).await?));
    }
    context.ui.print(&format!("{{\"roots\":{{{}}}}}\n", members.join(",")))
}

/// The text never has a secret, and the JSON has them only for a caller who may read the state.
pub async fn shown(client: &Client, id: &str, shape: Shape) -> Result<String> {
    let request = ShowPlanRequest { id: id.into(), as_json: shape == Shape::Json };
    let compressed = client.connection.coordinator().show_plan(request).await?.into_inner().text;
    let mut text = String::new();
    zstd::Decoder::new(&compressed[..]).and_then(|mut it| it.read_to_string(&mut text)).map_err(cluster_failed)?;
    Ok(text)
}

fn heading(run: &RunInfo) -> String {
    let subject =
        run.state.as_ref().map_or_else(|| counted(run.root_count as usize, "root"), |it| code(&it.to_string()));
    let counts = run.planned.map_or("There is no whole plan.".into(), |planned| summary(&Tally::from(planned)));
    let mut lines = vec![
        format!("### Plan for {subject}\n\n**{counts}**\n"),
        format!("- Run `{}`: {}", run.id, run.status().word()),
    ];
    lines.extend(
        run.provenance.iter().filter(|it| !it.commit.is_empty()).map(|it| format!("- Commit {}", code(&it.commit))),
    );
    lines.extend(run.waiting_for.iter().map(|what| format!("- Waiting for {}", code(what))));
    lines.extend(run.approvals.iter().map(|approval| format!("- Approved by {}", code(&approval.by))));
    lines.extend(run.override_reason.iter().map(|reason| format!("- The rules were overridden: {}", code(reason))));
    lines.join("\n") + "\n"
}

/// `used` bytes of the comment are taken already.
async fn section(client: &Client, run: &RunInfo, title: &str, used: usize) -> Result<String> {
    let mut text = String::new();
    for verdict in &run.verdicts {
        let outcome = match (verdict.has_passed, verdict.is_advisory) {
            (true, _) => "has passed",
            (false, true) => "advises against it",
            (false, false) => "**refuses it**",
        };
        text += &format!("\nThe check {} {outcome}.\n", code(&verdict.check));
        text.extend((!verdict.has_passed && !verdict.words.is_empty()).then(|| indented(&verdict.words)));
    }
    text += &format!("\n<details><summary>{}</summary>\n", escaped(title));
    let plan = indented(shown(client, &run.id, Shape::Text).await?.trim_matches('\n'));
    let room = LONGEST_COMMENT.saturating_sub(used + text.len());
    if plan.len() <= room {
        return Ok(format!("{text}{plan}\n</details>\n"));
    }
    let fitting = plan[..plan.floor_char_boundary(room)].rsplit_once('\n').unwrap_or_default().0;
    Ok(format!("{text}{fitting}\n\n</details>\n\n{LEFT_OUT}"))
}

/// A block of code that no line of its text can end, as one could end a fence.
fn indented(text: &str) -> String {
    format!("\n{}", String::from_iter(text.split(['\n', '\r']).map(|line| format!("    {line}\n"))))
}

/// Inside code, a name makes no link and mentions nobody.
fn code(text: &str) -> String {
    format!("`{}`", text.replace('`', "'"))
}

fn escaped(text: &str) -> String {
    format!("<code>{}</code>", text.replace('&', "&amp;").replace('<', "&lt;"))
}
