//! `sql`: one query over a cluster's states, or over those of this folder or its roots.

use std::cell::RefCell;
use std::io::{self, Write};

use hectare_inventory::{Home, Index, Query, edits, lacks_schemas, warning_of_schemas};
use hectare_lang::Diagnostic;
use hectare_model::State;
use hectare_proto::cluster::{Catalog, SqlQuery, SqlTable};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::table::{aligned, cell};
use crate::cluster::{self, Client, Cluster, cluster_failed};
use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::{Failure, Result, failed, sentence};
use crate::project::Project;
use crate::roots::{self, Roots};
use crate::{backend, dispatch, flags, install};

/// A row as an object, with its columns in the query's order.
struct NamedRow<'a>(&'a [String], &'a [Json]);

pub async fn sql(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    args.at_most_one(&[&flags::JSON, &flags::CSV])?;
    let sql = args.operands[0].clone();
    let table = match cluster::is_chosen(context.environment) {
        true => ask_cluster(context, sql).await?,
        false => ask_folders(context, sql).await?,
    };
    ui.report(table.warnings.iter().map(|it| Diagnostic::warning("The answer may be incomplete", it)).collect());
    let rows: Vec<Vec<Json>> = serde_json::from_str(&table.rows).map_err(cluster_failed)?;
    if args.is_on(flags::JSON) {
        return ui.print_json(&Vec::from_iter(rows.iter().map(|row| NamedRow(&table.columns, row))));
    }
    let heading = Vec::from_iter(table.columns.iter().cloned().map(Json::from));
    let lines = [&heading].into_iter().chain(&rows);
    if args.is_on(flags::CSV) {
        return ui.write(|out| write_csv(lines, out));
    }
    aligned(context, lines.map(|line| line.iter().map(|value| one_line(&cell(value))).collect()).collect())
}

/// After a state has come to a cluster without a run. The coordinator has no providers, and so cannot tell by itself
/// which attributes are sensitive.
pub async fn add_to_catalog(context: Context<'_>, state: &State) {
    if !cluster::is_chosen(context.environment) || state.resources.is_empty() {
        return;
    }
    let add = async {
        let catalog = catalog_of(context, state).await?;
        let Some(cluster) = Cluster::of_project(context, &Project::load_root(context)?).await? else { return Ok(()) };
        cluster.add_to_catalog(catalog).await
    };
    if let Err(Failure(causes)) = add.await {
        let cause = causes.iter().next().map(|it| format!("{}. {}", it.summary, it.detail)).unwrap_or_default();
        let detail = format!("`hectare sql` has none of this state's attributes until its next plan. {cause}");
        context.ui.report(Diagnostic::warning("Cannot read the providers' schemas", detail).into());
    }
}

async fn ask_cluster(context: Context<'_>, sql: String) -> Result<SqlTable> {
    if roots::are_wanted(context.args)? {
        let detail = "On a cluster a query has all states that the token covers, so -recursive has no meaning.";
        return Err(failed("Invalid option", detail).hint("leave the flag out, or unset HECTARE_COORDINATOR"));
    }
    match Client::connect(context).await?.connection.coordinator().sql(SqlQuery { sql }).await {
        Err(status) if status.code() == tonic::Code::InvalidArgument => Err(invalid_query(status.message())),
        answer => Ok(answer?.into_inner()),
    }
}

async fn ask_folders(context: Context<'_>, sql: String) -> Result<SqlTable> {
    let cannot_index = |error| failed("Cannot index the state", sentence(error));
    let index = RefCell::new(Index::of_folders().map_err(cannot_index)?);
    let bare = RefCell::new(Vec::new());
    let add = async |name: &str, context: Context<'_>| {
        // Without its root block's settings, the backend could name another state.
        if context.args.has(&flags::BACKEND_CONFIG) {
            backend::initialise(context, &Project::load_root(context)?).await?;
        }
        let Some(state) = dispatch::store(context).await?.read().await? else { return Ok(false) };
        let catalog = catalog_of(context, &state).await?;
        bare.borrow_mut().extend(lacks_schemas(&state, &catalog).then(|| name.to_owned()));
        let home = Home { state: name.into(), workspace: context.workdir.workspace.clone() };
        let mut added = Ok(());
        edits::of_state(&state, None, None, &catalog, &mut |edit| {
            if added.is_ok() {
                added = index.borrow_mut().apply(&home, &[edit]);
            }
        });
        added.map(|()| true).map_err(cannot_index)
    };
    if roots::are_wanted(context.args)? {
        let roots = Roots::find(context)?;
        roots.each(async |root, context| add(&roots.all[root].folder, context).await).await?;
    } else if !add(".", context).await? {
        return Err(failed("No state", "This folder has no state.").hint("-recursive takes the roots below it"));
    }
    let answer =
        index.borrow_mut().answer(&Query { sql, ..Query::default() }).map_err(|cause| invalid_query(&cause))?;
    Ok(SqlTable {
        columns: answer.columns,
        rows: answer.rows,
        warnings: warning_of_schemas(bare.take()).into_iter().collect(),
    })
}

async fn catalog_of(context: Context<'_>, state: &State) -> Result<Catalog> {
    Ok(Catalog::of(&Runner::schemas(context, state).await?, &install::providers(context, None, state)?))
}

fn invalid_query(cause: &str) -> Failure {
    failed("The query cannot be answered", sentence(cause))
}

fn write_csv<'a>(lines: impl Iterator<Item = &'a Vec<Json>>, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    for line in lines {
        writer.write_record(line.iter().map(|value| match value {
            // A spreadsheet takes a cell that starts with an apostrophe as text, and not as a formula.
            Json::String(text)
                if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) =>
            {
                format!("'{text}")
            }
            other => cell(other),
        }))?;
    }
    writer.flush()
}

/// A state's text must neither break a table nor steer a terminal.
fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().collect() } else { String::from(c) }).collect()
}

impl Serialize for NamedRow<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().zip(self.1))
    }
}
