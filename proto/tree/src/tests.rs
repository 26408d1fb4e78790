//! Trees between real folders and a real git, with the chunks in a map.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use hectare_lang::functions::{FileKind, Pattern, Withheld};
use hectare_model::paths::Recipient;
use hectare_model::{ProviderRelease, ProviderSetup, SetupId};
use hectare_proto::cluster::withheld::Reason;
use hectare_value::Value;
use tempfile::TempDir;

use super::*;

const KEY: &str = "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEA\n";

/// A submitter's disk with a repository in `repo`, whose root module is `repo/infra`.
struct Submitter {
    _folder: TempDir,
    top: PathBuf,
    choice: Choice,
    chunks: HashMap<Bytes, Bytes>,
}

impl Submitter {
    /// Each file holds its own name.
    fn tracking(files: &[&str]) -> Submitter {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().join("repo");
        let root = format!("{}/infra", top.display());
        let choice = Choice { data: format!("{root}/.terraform"), root, ..Choice::default() };
        let submitter = Submitter { _folder: folder, top, choice, chunks: HashMap::new() };
        files.iter().chain(&["infra/main.tf"]).for_each(|file| submitter.write(file, file));
        submitter.shell("git init -q && git add -A");
        submitter
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.top.join(file).parent().unwrap()).unwrap();
        fs::write(self.top.join(file), text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.top.join(file)).unwrap_or_default()
    }

    fn shell(&self, script: &str) {
        shell(&self.top, script);
    }

    fn include(&mut self, item: &str) {
        self.choice.includes.push(Include::new(item, &self.choice.root, None).unwrap());
    }

    fn tree(&mut self) -> (Tree, Pages) {
        let snapshot = send::snapshot(&self.choice).unwrap();
        let mut pages = Pages::new();
        pages.extend(snapshot.pages.into_iter().map(|page| (chunks::hash(&page), Arc::new(read_page(page).unwrap()))));
        let entries = snapshot.tree.inventories.iter().flat_map(|it| inventory::expand(it, &pages).unwrap());
        for entry in entries.filter(|entry| matches!(entry.kind, Some(Kind::File(_)))) {
            let contents = fs::read(entry.path).unwrap().into();
            self.chunks.extend(chunks::split(&contents).into_iter().map(|chunk| (chunks::hash(&chunk), chunk)));
        }
        (snapshot.tree, pages)
    }

    fn listing(&mut self) -> Listing {
        let (tree, pages) = self.tree();
        Listing::open(&tree, &pages).unwrap()
    }

    /// Why each is withheld; none if it is sent.
    fn reasons<const N: usize>(&mut self, files: [&str; N]) -> [Option<Reason>; N] {
        let listing = self.listing();
        files.map(|file| match listing.look_up(&format!("../{file}")) {
            Lookup::File(..) => None,
            Lookup::Withheld(_, withheld) => Some(withheld.reason()),
            Lookup::Hidden(_, reason) => Some(reason),
            _ => panic!("{file} is neither sent nor withheld"),
        })
    }

    fn check_out(&mut self, copy: &mut Mirror) -> usize {
        let (tree, pages) = self.tree();
        let changes = copy.changes_to_reach(&tree, &pages).unwrap();
        let mut hashes = chunks_of(&changes);
        copy.write_sent(&changes, &mut || Ok(self.chunks[hashes.next().unwrap()].clone())).unwrap();
        changes.len()
    }

    fn worker(&mut self) -> Mirror {
        let folder = self.top.with_file_name("worker");
        fs::create_dir(&folder).unwrap();
        let mut copy = Mirror::new(self.listing().layout, &folder).unwrap();
        self.check_out(&mut copy);
        copy
    }

    /// The copy's changes, with what they replace in `sent`, as the coordinator passes them on.
    fn collect(&mut self, copy: &mut Mirror, sent: &Listing) -> Vec<Entry> {
        let mut keep = |hash, chunk| {
            self.chunks.insert(hash, chunk);
            Ok(())
        };
        let scan = copy.scan(&mut keep).unwrap();
        let replacing =
            |entry: Entry| Entry { replaces: sent.get(&entry.path).and_then(digest).unwrap_or_default(), ..entry };
        copy.remember(scan).into_iter().map(replacing).collect()
    }

    fn restore(&self, sent: &Listing, changes: &[Entry]) -> Restored {
        let mut hashes = chunks_of(changes);
        let mut restorer = Restorer::new(sent.layout.clone(), self.choice.data.clone(), "1");
        restorer.write(changes, &mut || Ok(self.chunks[hashes.next().unwrap()].clone())).unwrap()
    }
}

fn shell(folder: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

fn is_withheld<T>(result: std::io::Result<T>) -> bool {
    result.is_err_and(|error| Withheld::of(&error).is_some())
}

#[test]
fn the_tree_is_what_git_has_or_would_add_and_the_roots_own_folder() {
    let mut submitter = Submitter::tracking(&["config/a.yaml"]);
    submitter.write(".gitignore", "build/\n*.log\n");
    ["config/new.yaml", "build/out", "config/a.log", "infra/build/out", "../outside"]
        .iter()
        .for_each(|it| submitter.write(it, ""));
    assert_eq!(submitter.reasons(["config/a.yaml", "config/new.yaml", "infra/build/out"]), [None; 3]);
    assert_eq!(submitter.reasons(["build/out", "build/none", "config/a.log"]), [Some(Reason::IgnoredByGit); 3]);
    assert_eq!(submitter.reasons(["../outside", ".git/config"]), [Some(Reason::NotIncluded), Some(Reason::ToolData)]);
    submitter.shell("mkdir config/build");
    assert_eq!(submitter.listing().kind("../config/build/none").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(submitter.listing().kind("../config/none").unwrap_err().kind(), ErrorKind::NotFound);

    fs::remove_dir_all(submitter.top.join(".git")).unwrap();
    assert_eq!(submitter.reasons(["infra/build/out", "config/a.yaml"]), [None, Some(Reason::NotIncluded)]);
}

#[test]
fn secrets_stay_unless_git_tracks_them_or_they_are_named() {
    let by_name =
        ["infra/.env.local", "infra/prod.tfvars.bak", "a.s3.tfbackend", "x/old.tfstate.1", "backend.hcl", "id_rsa"];
    let mut submitter = Submitter::tracking(&["tracked.tfvars", "infra/loaded.tfvars"]);
    submitter.choice.variable_files.push(format!("{}/loaded.tfvars", submitter.choice.root));
    by_name.iter().chain(&[".env.example"]).for_each(|file| submitter.write(file, "text"));
    submitter.write("infra/deploy", KEY);
    submitter.write("infra/account.json", &serde_json::json!({"private_key": KEY}).to_string());
    submitter.write("infra/copy.json", "\u{feff}{\r\n \"version\": 4, \"lineage\": \"a\"}");
    submitter.write("infra/out", "hectare plan\n\u{2}");
    submitter.write("infra/old", r#"{"version":4,"serial":1,"resources":[]}"#);
    submitter.write("infra/prod.hcl", "bucket = \"b\"\r\nsecret_key = \"k\"");
    submitter.write("infra/cli", "credentials \"example.com\" {\n  token = \"t\"\n}");
    submitter.write("infra/ca.pem", "-----BEGIN CERTIFICATE-----\nMIIE");
    assert_eq!(submitter.reasons(by_name), [Some(Reason::Secret); 6]);
    let by_content = [
        "infra/deploy",
        "infra/account.json",
        "infra/copy.json",
        "infra/out",
        "infra/old",
        "infra/prod.hcl",
        "infra/cli",
    ];
    assert_eq!(submitter.reasons(by_content), [Some(Reason::Secret); 7]);
    assert_eq!(submitter.reasons(["tracked.tfvars", ".env.example", "infra/ca.pem"]), [None; 3]);

    ["..", "../**", "deploy", "*.tfvars"].iter().for_each(|item| submitter.include(item));
    let reasons = submitter.reasons(["infra/deploy", "id_rsa", "infra/loaded.tfvars"]);
    assert_eq!(reasons, [None, Some(Reason::Secret), Some(Reason::VariableFile)]);
}

#[test]
fn under_terragrunt_copies_of_tracked_files_count_and_hints_start_from_the_unit() {
    let mut submitter = Submitter::tracking(&["modules/app/test.env"]);
    submitter.write(".gitignore", ".terragrunt-cache\nbuild\n");
    submitter
        .shell("mkdir -p build infra/.terragrunt-cache/a; touch build/out; cp -r modules infra/.terragrunt-cache/a/b");
    submitter.write("infra/.terragrunt-cache/a/b/app/.env", "untracked");
    let unit = submitter.choice.root.clone();
    submitter.choice.root += "/.terragrunt-cache/a/b/app";
    let listing = submitter.listing();
    assert!(listing.file("test.env").is_ok());
    let hint = |path: &str| listing.file(path).unwrap_err().to_string().split('"').nth(1).unwrap().to_owned();
    let hints = [hint(".env"), hint(&format!("{unit}/../build"))];
    assert_eq!(hints, [".terragrunt-cache/*/*/app/.env", "../build"]);
    submitter.choice.includes.push(Include::new(&hints[0], &unit, None).unwrap());
    assert!(submitter.listing().file(".env").is_ok());
}

#[test]
fn what_terraformignore_names_or_a_filter_decrypts_stays() {
    let mut submitter = Submitter::tracking(&["docs/a", "infra/notes/a", "vault/a", "infra/vault/a"]);
    submitter.write(".terraformignore", "\u{feff}docs/\r\n");
    submitter.write("infra/.terraformignore", "notes/\r.terraform/\r");
    submitter.write("infra/.terraform/modules/m/notes/test.key", KEY);
    submitter.write("infra/.terraform/providers/p", "");
    submitter.write(".gitattributes", "**/vault/* filter=crypt\n");
    submitter.shell("git config filter.crypt.smudge cat");
    submitter.include("../docs");
    assert_eq!(submitter.reasons(["docs/a", "infra/notes/a"]), [Some(Reason::Terraformignore); 2]);
    assert_eq!(submitter.reasons(["vault/a", "infra/vault/a"]), [Some(Reason::FilteredByGit), None]);
    let data = submitter.reasons(["infra/.terraform/modules/m/notes/test.key", "infra/.terraform/providers/p"]);
    assert_eq!(data, [None, Some(Reason::ToolData)]);
}

#[test]
fn includes_add_ignored_and_outside_files_and_tell_that_one_is_absent() {
    let mut submitter = Submitter::tracking(&[]);
    submitter.write(".gitignore", "build/\n");
    ["build/a/x.zip", "build/a/x.log", "../keys/a.pub", "../keys/other"]
        .iter()
        .for_each(|file| submitter.write(file, ""));
    ["../build/**/*.zip", "../../keys/a.pub", "../../optional"].iter().for_each(|item| submitter.include(item));
    assert_eq!(submitter.reasons(["build/a/x.zip", "../keys/a.pub"]), [None; 2]);
    assert_eq!(
        submitter.reasons(["build/a/x.log", "../keys/other"]),
        [Some(Reason::IgnoredByGit), Some(Reason::NotIncluded)]
    );
    assert_eq!(submitter.listing().kind("../../optional").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_search_fails_only_where_a_withheld_folder_could_hold_a_match() {
    let mut submitter = Submitter::tracking(&["a/x.yaml", "infra/y.yaml"]);
    submitter.write(".gitignore", "/hidden/\nlocal.yaml\n");
    ["hidden/z.yaml", "a/local.yaml", "infra/.terraform/providers/LICENSE"]
        .iter()
        .for_each(|file| submitter.write(file, ""));
    submitter.shell("ln -s ../a infra/linked; ln -s .. a/loop; ln -s /nowhere far");
    let listing = submitter.listing();
    let search = |folder, pattern| listing.search(folder, &Pattern::new(pattern).unwrap());
    assert_eq!(search(".", "**/*.yaml").unwrap(), ["linked/local.yaml", "linked/x.yaml", "y.yaml"]);
    assert_eq!(search("..", "{a,infra}/*.yaml").unwrap(), ["a/local.yaml", "a/x.yaml", "infra/y.yaml"]);
    assert!(["**/*.yaml", "h*/*", "f*"].into_iter().all(|pattern| is_withheld(search("..", pattern))));
    assert!(is_withheld(search("../hidden", "*")) && is_withheld(search("../..", "*")));

    assert_eq!(listing.kind("linked/local.yaml").unwrap(), FileKind::File);
    assert!(is_withheld(listing.file("linked/local.yaml")) && is_withheld(listing.kind("../far")));
}

#[test]
fn a_link_to_a_folder_of_modules_leads_to_those_that_are_used() {
    let mut submitter = Submitter::tracking(&[]);
    let outside = submitter.top.parent().unwrap().display().to_string();
    let files = ["../modules/used/policy", "../modules/other/policy", "../data/modules/m/policy"];
    files.iter().for_each(|file| submitter.write(file, "text"));
    submitter.shell(&format!("ln -s {outside}/modules infra/modules; ln -s ../../data infra/.terraform; ln -s .. up"));
    submitter.choice.data = format!("{outside}/data");
    submitter.choice.modules = vec![format!("{outside}/modules/used"), format!("{outside}/data/modules/m")];

    let listing = submitter.listing();
    assert!(is_withheld(listing.file("modules/other/policy")) && is_withheld(listing.file("../up/repo/infra/main.tf")));
    let _worker = submitter.worker();
    for file in ["modules/used/policy", ".terraform/modules/m/policy"] {
        assert_eq!(listing.kind(file).unwrap(), FileKind::File);
        let on_worker = format!("{outside}/worker/tree{}/{file}", submitter.choice.root);
        assert!(fs::canonicalize(on_worker).unwrap().starts_with(format!("{outside}/worker")));
    }
}

#[test]
fn an_edit_changes_one_page_and_a_fresh_checkout_none() {
    let mut submitter = Submitter::tracking(&[]);
    (0..2000).for_each(|number| submitter.write(&format!("src/{number}"), ""));
    let (_, before) = submitter.tree();
    submitter.shell("touch -d 2001-01-01 src/*; echo edited > src/7");
    let (_, after) = submitter.tree();
    assert!(before.len() > 4);
    assert_eq!(after.keys().filter(|hash| !before.contains_key(*hash)).count(), 1);
}

#[test]
fn the_index_never_hides_a_change_and_names_sort_by_their_bytes() {
    let mut submitter = Submitter::tracking(&["a/x", "a.b/x", "a.b.c", "a-", "a0/x", ":(odd)*", "src/7"]);
    (0..300).for_each(|number| submitter.write(&format!("src/{number}"), "old"));
    submitter.shell("touch -d 2001-01-01 src src/*; touch \"$(printf 'a/\\377')\" ':!new'");
    submitter.tree();
    let index = submitter.top.join(".git/hectare-index");
    assert!(index.exists());

    submitter.shell("echo -n new > src/7; rm src/8; touch src/added; touch -d 2001-01-01 src src/*");
    let (indexed, _) = submitter.tree();
    fs::write(&index, "damaged").unwrap();
    assert_eq!(indexed.inventories[0].pages, submitter.tree().0.inventories[0].pages);
    assert_eq!(submitter.reasons(["a/x", "a.b/x", ":(odd)*", ":!new", "src/added"]), [None; 5]);
    assert_eq!(submitter.reasons(["a/\u{fffd}"]), [Some(Reason::Unreadable)]);
}

#[test]
fn changes_come_back_with_their_times_and_only_once() {
    let mut submitter = Submitter::tracking(&["same", "edited", "gone/file", "moved/file"]);
    submitter.shell("touch -d 2001-01-01 same gone");
    let sent = submitter.listing();
    let mut copy = submitter.worker();
    let time = |place: PathBuf| place.metadata().unwrap().mtime();
    assert!(["../same", "../gone"].iter().all(|path| time(copy.root().join(path)) == time(submitter.top.join("same"))));

    let work = "cd ..; seq 400000 > edited; rm -r gone; mv moved renamed; ln -s $PWD/same link; ln same twin; \
                mkdir -p new/.git; echo x > new/.git/config; echo x > new/file; touch -d 2002-01-01 new/file new";
    shell(&copy.root(), work);
    let changes = submitter.collect(&mut copy, &sent);
    assert!(submitter.restore(&sent, &changes).conflicts.is_empty());
    assert!(submitter.read("edited").ends_with("400000\n"));
    assert_eq!([submitter.read("renamed/file"), submitter.read("new/.git/config")], ["moved/file", ""]);
    assert_eq!(fs::read_link(submitter.top.join("link")).unwrap(), submitter.top.join("same"));
    assert!(!submitter.top.join("gone").exists() && !submitter.top.join("moved").exists());
    assert!(["new", "new/file"].iter().all(|path| time(submitter.top.join(path)) == time(copy.root().join("../new"))));
    assert_eq!(submitter.collect(&mut copy, &sent), []);

    shell(&copy.root(), "cd ..; echo y >> twin; echo y >> renamed/file");
    let names = |entry: Entry| sent.layout.show(&entry.path);
    assert_eq!(
        Vec::from_iter(submitter.collect(&mut copy, &sent).into_iter().map(names)),
        ["../renamed/file", "../same", "../twin"]
    );
}

#[test]
fn nothing_is_overwritten_unless_it_is_what_was_sent() {
    let mut submitter = Submitter::tracking(&["infra/edited", "infra/deleted", "infra/plain"]);
    submitter.write("infra/.env", "only copy");
    let sent = submitter.listing();
    let mut copy = submitter.worker();
    shell(
        &copy.root(),
        "rm .env deleted; mkdir folder; for f in .env edited plain new folder/a id_rsa; do echo run > $f; done",
    );
    ["edited", "deleted", "new", "folder"].iter().for_each(|file| submitter.write(&format!("infra/{file}"), "mine"));

    let changes = submitter.collect(&mut copy, &sent);
    let restored = submitter.restore(&sent, &changes);
    let conflicts: Vec<_> = restored.conflicts.iter().map(|conflict| conflict.path.as_str()).collect();
    assert_eq!(conflicts, ["deleted", ".env", "edited", "folder", "new"]);
    let read = |file: &str| submitter.read(&format!("infra/{file}"));
    assert_eq!([".env", "edited", "deleted", "new", "folder"].map(read), ["only copy", "mine", "mine", "mine", "mine"]);
    assert_eq!([".env.run-1", "edited.run-1", "folder.run-1/a", "plain"].map(read), ["run\n"; 4]);

    // The key came from the cluster, so the next run has it, until someone puts another there.
    assert_eq!(submitter.reasons(["infra/id_rsa", "infra/.env"]), [None, Some(Reason::Secret)]);
    submitter.write("infra/id_rsa", KEY);
    assert_eq!(submitter.reasons(["infra/id_rsa"]), [Some(Reason::Secret)]);
}

#[test]
fn nothing_is_written_outside_the_areas() {
    let mut submitter = Submitter::tracking(&[]);
    let sent = submitter.listing();
    symlink(submitter.top.parent().unwrap(), submitter.top.join("up")).unwrap();
    for path in ["../out", "up/out", ".git/hooks/out", "infra/terraform.tfstate", "infra/.terraform/cluster-files"] {
        let kind = Some(Kind::File(Default::default()));
        let change = Entry { path: format!("{}/{path}", submitter.top.display()), kind, ..Entry::default() };
        assert_eq!(submitter.restore(&sent, &[change]).failures.len(), 1, "{path}");
        assert!(!submitter.top.join(path).exists());
    }
}

#[test]
fn a_worker_notices_a_look_for_a_withheld_file() {
    let mut submitter = Submitter::tracking(&[]);
    ["infra/.env", "infra/.terraform/providers/p", "infra/.terraform/environment"]
        .iter()
        .for_each(|it| submitter.write(it, "text"));
    let copy = submitter.worker();
    shell(&copy.root(), "test -f .terraform/environment -a ! -d .terraform/providers/p");
    assert!(copy.take_withheld_reads().unwrap().is_empty());
    shell(&copy.root(), "ls -la >/dev/null; find .. -type f >/dev/null");
    assert!(copy.take_withheld_reads().unwrap().is_empty());
    shell(&copy.root(), "test ! -f .env; ! echo x 2>/dev/null >> .env");
    assert_eq!(copy.take_withheld_reads().unwrap()[0].path, ".env");
    assert!(copy.take_withheld_reads().unwrap().is_empty());
}

#[test]
fn a_copy_serves_the_next_run_without_a_trace_of_the_last() {
    let mut submitter = Submitter::tracking(&["a", "b", "c", "d/e"]);
    let mut copy = submitter.worker();
    shell(
        &copy.root(),
        "cd ..; echo x >> a; rm .git; mkdir .git; echo x > .git/HEAD; echo x > new; echo x > ../escaped",
    );
    copy.discard_changes().unwrap();
    shell(&copy.root(), "test ! -e ../a -a ! -e ../new -a ! -e ../../escaped");
    submitter.shell("rm -r d; echo edited > b");
    assert_eq!(submitter.check_out(&mut copy), 6);
    shell(&copy.root(), r#"cd ..; test "$(cat a b c)" = "$(printf 'aedited\nc')" -a ! -e d -a -L .git"#);
}

#[test]
fn arguments_that_name_withheld_files_are_refused() {
    let mut submitter = Submitter::tracking(&["src/index.js", "scripts/run.sh"]);
    submitter.write(".gitignore", "node_modules\n");
    ["src/node_modules/dep.js", "infra/.env"].iter().for_each(|file| submitter.write(file, ""));
    let listing = submitter.listing();
    let root = submitter.choice.root.as_str();
    let files_with_paths = &mut Default::default();
    let mut refusal = |owner: &str, mounts, config: serde_json::Value| {
        let release =
            ProviderRelease { provider: format!("hashicorp/{owner}").parse().unwrap(), ..ProviderRelease::builtin() };
        let setup = ProviderSetup { id: SetupId(0), release, configured: None };
        let recipient = if owner == "local-exec" { Recipient::Provisioner(owner) } else { Recipient::Object(&setup) };
        let config = &value(&config);
        let checked = Guard { listing: &listing, mounts, recipient, config, files_with_paths }
            .check(&recipient.path_arguments(config));
        checked.err().map(|finding| finding.detail).unwrap_or_default()
    };
    let cases = [
        ("archive", serde_json::json!({"source_dir": "../src"}), "../src/node_modules"),
        ("archive", serde_json::json!({"source_dir": "../src", "excludes": ["node_modules/**"]}), ""),
        ("archive", serde_json::json!({"source_dir": "."}), ".env"),
        ("local", serde_json::json!({"filename": "/elsewhere/out"}), "/elsewhere/out"),
        ("local", serde_json::json!({"filename": format!("{root}/../new/out"), "content": ".env"}), ""),
        ("docker", serde_json::json!({"build": [{"context": "../src"}]}), "../src/node_modules"),
        ("aws", serde_json::json!({"filename": "/elsewhere/fn.zip"}), "/elsewhere/fn.zip"),
        (
            "aws",
            serde_json::json!({"path": "/", "source": "/dev/null", "name": ".env", "tags": {"source": "../src"}}),
            "",
        ),
        ("local-exec", serde_json::json!({"command": "echo \u{fffd} >>.env"}), ".env"),
        ("local-exec", serde_json::json!({"command": "cd ../src && zip -r x.zip ."}), "../src/node_modules"),
        (
            "local-exec",
            serde_json::json!({"command": "ls node_modules/*", "working_dir": "../src"}),
            "../src/node_modules",
        ),
        ("local-exec", serde_json::json!({"command": "../../tools/run"}), "../../tools/run"),
        ("local-exec", serde_json::json!({"command": "echo $(git rev-parse HEAD)"}), "../.git"),
        (
            "local-exec",
            serde_json::json!({"command": "# not .env\necho no .env; /bin/sh ../scripts/run.sh . .. $X/.env"}),
            "",
        ),
    ];
    for (owner, config, named) in cases {
        let detail = refusal(owner, Mounts::AtSubmittersPaths, config.clone());
        assert!(
            if named.is_empty() { detail.is_empty() } else { detail.contains(&format!("{named:?}")) },
            "{config}: {detail}"
        );
    }
    let absolute = serde_json::json!({"source": format!("{root}/main.tf")});
    assert_eq!(refusal("aws", Mounts::AtSubmittersPaths, absolute.clone()), "");
    assert_eq!(refusal("local", Mounts::Elsewhere, absolute.clone()), "");
    assert!(refusal("aws", Mounts::Elsewhere, absolute).contains("mount namespace"));

    let generated = serde_json::json!({"filename": "build.sh", "content": format!("cd {root}")});
    let command = serde_json::json!({"command": "sh ./build.sh"});
    assert_eq!(refusal("local", Mounts::Elsewhere, generated), "");
    assert_eq!(refusal("local-exec", Mounts::AtSubmittersPaths, command.clone()), "");
    assert!(refusal("local-exec", Mounts::Elsewhere, command).contains("mount namespace"));
}

fn value(json: &serde_json::Value) -> Value {
    match json {
        serde_json::Value::Array(items) => Value::tuple(items.iter().map(value).collect()),
        serde_json::Value::Object(fields) => {
            Value::object(fields.iter().map(|(name, field)| (name.into(), value(field))))
        }
        other => Value::string(other.as_str().unwrap()),
    }
}
