//! The roots of `-recursive`: `find` says which they are, and `order` which is next. Each is then an ordinary run, with a
//! context of its own. No graphs are merged, and no root has another's lock.

mod find;
pub mod order;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use hectare_lang::DiagnosticKind;
use hectare_run::roots::{Edges, describe_cycle, errors_in};

use self::find::{Found, Rule};
use self::order::{Pass, Reading, Status};
use crate::context::{Context, Estate, Installed, Shared};
use crate::failure::{Failure, Result, failed};
use crate::flags::{self, Args, Flag};
use crate::render::counted;
use crate::render::diagnostic::Quotable;
use crate::workdir::{Workdir, check_workspace_name};
use crate::{cluster, embedded};

const ROOTS_AT_ONCE: usize = 16;

/// These name a part of one root, or a file of one run.
const FOR_ONE_ROOT: [&Flag; 13] = [
    flags::TARGET.flag(),
    flags::TARGET_FILE.flag(),
    flags::EXCLUDE.flag(),
    flags::EXCLUDE_FILE.flag(),
    flags::REPLACE.flag(),
    flags::INVOKE.flag(),
    flags::STATE.flag(),
    flags::STATE_OUT.flag(),
    flags::BACKUP.flag(),
    flags::GENERATE_CONFIG_OUT.flag(),
    flags::REPORT.flag(),
    flags::GRAPH_PLAN.flag(),
    flags::GRAPH_TYPE.flag(),
];

pub struct Roots<'a> {
    pub context: Context<'a>,
    pub all: Vec<Root>,
    /// Those that `root` blocks, or a saved plan, give.
    pub edges: Edges,
    pub shared: Rc<Shared>,
    /// How many are worked on at once.
    pub limit: usize,
}

/// One root module in one workspace.
pub struct Root {
    pub name: String,
    pub folder: String,
    pub workdir: Workdir,
    /// Those of its state, once its backend is known.
    pub identities: RefCell<Vec<String>>,
    args: Args,
    installed: Installed,
    quotable: RefCell<Quotable>,
}

impl<'a> Roots<'a> {
    /// Also says what it has taken for roots, and why.
    pub fn find(context: Context<'a>) -> Result<Roots<'a>> {
        refuse_what_is_for_one_root(context)?;
        let findings = find::find(context)?;
        let mut all = Vec::new();
        let mut rules = Vec::new();
        let mut listing = Vec::new();
        for (folder, found) in &findings.roots {
            for workspace in workspaces(found) {
                let own = Vec::from_iter(found.rules.iter().filter(|rule| holds_for(rule, workspace)));
                let root = Root::new(context, folder, workspace, &own)?;
                listing.push(format!("  {} ({})", root.name, found.sign));
                all.push(root);
                rules.push(own);
            }
        }
        listing.insert(0, format!("Found {}:", counted(all.len(), "root")));
        listing.extend(findings.left_out.iter().map(|(folder, why)| format!("Left out {folder}, which is {why}.")));
        context.ui.tell_each(&listing)?;
        let mut roots = Roots::of(context, all)?;
        for (root, rules) in rules.into_iter().enumerate() {
            rules.into_iter().try_for_each(|rule| roots.add_dependencies(root, rule))?;
        }
        Ok(roots)
    }

    pub fn of(context: Context<'a>, all: Vec<Root>) -> Result<Roots<'a>> {
        Ok(Roots {
            context,
            edges: Edges::none(all.len()),
            all,
            shared: Rc::new(Shared {
                memory: embedded::memory_budget(context.environment)?,
                modules: Default::default(),
                connection: Default::default(),
                git_outputs: Default::default(),
            }),
            limit: context.args.number(flags::PARALLEL_ROOTS)?.unwrap_or(ROOTS_AT_ONCE),
        })
    }

    pub fn add_edge(&mut self, root: usize, earlier: usize) -> Result {
        let added = self.edges.add(root, earlier);
        added.map_err(|cycle| failed("Cycle between roots", describe_cycle(&cycle, |root| &self.all[root].name)))
    }

    pub fn pass(&self, edges: Edges, reading: Reading) -> Arc<Pass> {
        let roots = self.all.iter().map(|root| (root.name.clone(), root.identities.borrow().clone()));
        Pass::new(roots.collect(), edges, reading)
    }

    /// Does `work` for each root in the pass's order. A failure is reported under its root's name.
    pub async fn run(&self, pass: &Arc<Pass>, work: impl AsyncFn(usize, Context<'_>) -> Result<Status>) {
        let attempt = async |root: usize| {
            if self.context.ui.signals.have_come() {
                return Status::Skipped(root);
            }
            self.within(root, pass, async |context| work(root, context).await).await.unwrap_or(Status::Failed)
        };
        pass.run(self.limit, attempt).await
    }

    /// Gives each root's result, in no order among them. It fails if any does, once all have had their turn.
    pub async fn each<T>(&self, work: impl AsyncFn(usize, Context<'_>) -> Result<T>) -> Result<Vec<T>> {
        let results = RefCell::new(Vec::from_iter(self.all.iter().map(|_| None)));
        let keep = async |root: usize, context: Context<'_>| {
            let result = work(root, context).await?;
            results.borrow_mut()[root] = Some(result);
            Ok(Status::Succeeded(None))
        };
        self.run(&self.pass(Edges::none(self.all.len()), Reading::IsIgnored), keep).await;
        let results = results.into_inner();
        let failures = self.all.iter().zip(&results).filter(|(_, result)| result.is_none());
        self.refuse_for(failures.map(|(root, _)| root))?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Does `work` in one root's context.
    pub async fn within<T>(
        &self,
        root: usize,
        pass: &Arc<Pass>,
        work: impl AsyncFnOnce(Context<'_>) -> Result<T>,
    ) -> Option<T> {
        let own = &self.all[root];
        let mut ui = self.context.ui.for_root(&own.name);
        // A variable file for all roots has values that some do not declare.
        if self.context.args.has(&flags::VAR_FILE) {
            ui.silence(DiagnosticKind::UndeclaredVariable);
        }
        ui.quote_from(own.quotable.take());
        let estate = Estate { other_roots: pass.seen_by(root), shared: self.shared.clone() };
        let context = Context {
            args: &own.args,
            ui: &ui,
            workdir: &own.workdir,
            installed: &own.installed,
            estate: Some(&estate),
            is_program: false,
            ..self.context
        };
        let result = work(context).await.map_err(|Failure(diagnostics)| ui.report(diagnostics)).ok();
        own.quotable.replace(ui.quotable());
        result
    }

    /// Fails if there is any. Their own errors have been shown.
    pub fn refuse_for<'r>(&self, failures: impl Iterator<Item = &'r Root>) -> Result {
        match &Vec::from_iter(failures.map(|root| root.name.as_str()))[..] {
            [] => Ok(()),
            _ if self.context.ui.signals.have_come() => Err(failed("Interrupted", "Nothing more was changed.")),
            names => Err(errors_in(names).into()),
        }
    }

    /// Two roots with one state would each destroy the other's objects.
    pub fn check_states_differ(&self) -> Result {
        let mut owners = HashMap::new();
        for root in &self.all {
            if let Some(first) = root.identities.borrow().iter().find_map(|it| owners.insert(it.clone(), &root.name)) {
                let detail = format!("The backends of {first} and {} name the same state.", root.name);
                return Err(failed("Two roots have one state", detail));
            }
        }
        Ok(())
    }

    fn add_dependencies(&mut self, root: usize, rule: &Rule) -> Result {
        for pattern in &rule.block.depends_on {
            let matches = |other: &Root| {
                other.folder != self.all[root].folder
                    && rule.name_of(self.context, &other.folder).is_some_and(|name| pattern.is_match(name))
            };
            for earlier in Vec::from_iter((0..self.all.len()).filter(|other| matches(&self.all[*other]))) {
                self.add_edge(root, earlier)?;
            }
        }
        Ok(())
    }
}

impl Root {
    /// Without a workspace, it is in the one that is selected there.
    fn new(context: Context, folder: &str, workspace: Option<&str>, rules: &[&Rule]) -> Result<Root> {
        let mut root =
            Root::named(context, workspace.map_or(folder.into(), |it| format!("{folder}:{it}")), folder, workspace)?;
        let in_root = |path: &String| root.workdir.path(path).to_string_lossy().into_owned();
        let blocks = || rules.iter().map(|rule| &rule.block);
        let var_files = blocks().flat_map(|block| &block.var_files).map(|path| (*flags::VAR_FILE, in_root(path)));
        let settings = blocks().flat_map(|block| &block.backend_config);
        let settings =
            settings.map(|it| (*flags::BACKEND_CONFIG, if it.contains('=') { it.clone() } else { in_root(it) }));
        root.args = root.args.with_defaults(var_files.chain(settings).collect());
        Ok(root)
    }

    /// The roots with these names and folders, and the variable files that `hectare.hcl` gives them.
    pub fn with_their_variables<'n>(
        context: Context,
        named: impl Iterator<Item = (&'n str, &'n str)>,
    ) -> Result<Vec<Root>> {
        let findings = find::find(context)?;
        let root = |(name, folder): (&str, &str)| {
            let workspace = name.strip_prefix(folder).and_then(|rest| rest.strip_prefix(':'));
            let rules = findings.roots.get(folder).into_iter().flat_map(|found| &found.rules);
            Root::new(context, folder, workspace, &Vec::from_iter(rules.filter(|rule| holds_for(rule, workspace))))
        };
        named.map(root).collect()
    }

    pub fn named(context: Context, name: String, folder: &str, workspace: Option<&str>) -> Result<Root> {
        let mut workdir = context.workdir.below(folder, context.environment)?;
        if let Some(workspace) = workspace {
            check_workspace_name(workspace)?;
            workdir.workspace = workspace.into();
        }
        Ok(Root {
            name,
            folder: folder.into(),
            workdir,
            identities: RefCell::default(),
            args: context.args.without(&flags::ALL_ROOTS).without(&flags::PARALLEL_ROOTS),
            installed: Installed::default(),
            quotable: RefCell::default(),
        })
    }
}

/// Whether the command is to take many roots.
pub fn are_wanted(args: &Args) -> Result<bool> {
    match (args.is_on(flags::ALL_ROOTS), args.has(&flags::PARALLEL_ROOTS)) {
        (false, true) => Err(failed("Missing option", "-parallel-roots needs -recursive.")),
        (is_on, _) => Ok(is_on),
    }
}

fn workspaces(found: &Found) -> BTreeSet<Option<&str>> {
    let named =
        BTreeSet::from_iter(found.rules.iter().flat_map(|rule| &rule.block.workspaces).map(|it| Some(it.as_str())));
    if named.is_empty() { [None].into() } else { named }
}

fn holds_for(rule: &Rule, workspace: Option<&str>) -> bool {
    rule.block.workspaces.is_empty() || rule.block.workspaces.iter().any(|own| Some(own.as_str()) == workspace)
}

pub fn refuse_what_is_for_one_root(context: Context) -> Result {
    let args = context.args;
    let refuse = |detail: &str, hint: &str| Err(failed("Incompatible options", detail).hint(hint));
    if let Some(flag) = FOR_ONE_ROOT.into_iter().find(|flag| args.has(flag)) {
        return refuse(
            &format!("{flag} is for one root, and cannot be used with many."),
            "run the command in that root",
        );
    }
    if args.is_on(flags::DETACH) && !cluster::is_chosen(context.environment) {
        return refuse("-detach needs a cluster, and HECTARE_COORDINATOR is not set.", "leave the flag out");
    }
    if args.is_on(flags::DRAW_CYCLES) {
        return refuse(
            "-draw-cycles cannot be used with many roots, whose cycles are always drawn.",
            "leave the flag out",
        );
    }
    if context.workdir.data_in_root.is_absolute() || context.workdir.data_in_root.starts_with("..") {
        return refuse(
            "TF_DATA_DIR names a folder outside the root, which many roots would share.",
            "give it a name such as .data",
        );
    }
    Ok(())
}
