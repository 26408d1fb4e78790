//! `-since` plans a branch's own change, and leaves the work that it lacks alone.

mod cluster;
mod mistakes;
mod ownership;
mod selection;

use hectare_tests::Folder;

const NOTHING: [&str; 0] = [];

/// A repository whose `main` is applied, with the branch `mine` checked out.
struct Repository {
    folder: Folder,
}

fn thing(name: &str, arguments: &str) -> String {
    format!("resource \"fake_thing\" \"{name}\" {{\nname = \"{name}\"\n{arguments}\n}}\n")
}

fn output(name: &str, value: &str) -> String {
    format!("output \"{name}\" {{\nvalue = {value}\n}}\n")
}

/// `c` takes its value from `b`.
fn three(a: u32, b: u32) -> String {
    thing("a", &format!("value = {a}"))
        + &thing("b", &format!("value = {b}"))
        + &thing("c", "value = fake_thing.b.value")
}

impl Repository {
    fn with_main(text: &str) -> Repository {
        Repository::with_files(Folder::with_main(text), &[], &[])
    }

    fn with_files(folder: Folder, files: &[(&str, &str)], arguments: &[&str]) -> Repository {
        let repository = Repository::unapplied(folder, files);
        repository.folder.ok(&[&["apply", "-auto-approve"], arguments].concat());
        repository
    }

    fn unapplied(folder: Folder, files: &[(&str, &str)]) -> Repository {
        let repository = Repository { folder };
        repository.folder.write(".gitignore", ".terraform*\n!.terraformignore\n*.tfstate*\n*.plan\ncloud\n");
        repository.write(files);
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository.commit();
        repository.git(&["checkout", "--quiet", "-b", "mine"]);
        repository
    }

    fn git(&self, arguments: &[&str]) -> String {
        self.folder.git(arguments)
    }

    fn commit(&self) {
        self.folder.commit();
    }

    fn write(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| self.folder.write(name, text));
    }

    fn edit(&self, main: &str) {
        self.folder.write("main.tf", main);
    }

    /// Someone commits these files to `main` and applies them. The branch must have no uncommitted change.
    fn colleague_applies(&self, files: &[(&str, &str)], arguments: &[&str]) {
        self.git(&["checkout", "--quiet", "main"]);
        self.write(files);
        self.commit();
        self.folder.ok(&[&["apply", "-auto-approve"], arguments].concat());
        self.git(&["checkout", "--quiet", "mine"]);
    }

    fn colleague_applies_main(&self, main: &str) {
        self.colleague_applies(&[("main.tf", main)], &[]);
    }

    /// What `plan -since=main` would do to each object and output.
    fn changes(&self, arguments: &[&str]) -> Vec<String> {
        let plan = self.folder.plan(&[&["-since=main"], arguments].concat());
        let objects = plan["resource_changes"].as_array().into_iter().flatten();
        let objects = objects.map(|it| (it["address"].as_str().unwrap().replace("fake_thing.", ""), &it["change"]));
        let outputs = plan["output_changes"].as_object().into_iter().flatten();
        let describe = |(address, change): (String, &serde_json::Value)| {
            let actions = Vec::from_iter(change["actions"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
            (actions != ["no-op"]).then(|| format!("{} {address}", actions.join("+")))
        };
        objects.chain(outputs.map(|(name, change)| (format!("output.{name}"), change))).filter_map(describe).collect()
    }

    fn apply(&self) -> String {
        self.folder.ok(&["apply", "-auto-approve", "-since=main"])
    }

    /// All that a refused apply printed, on one line.
    fn refusal(&self, arguments: &[&str]) -> String {
        let said = self.folder.refused(&[&["apply", "-auto-approve", "-since=main"], arguments].concat());
        Vec::from_iter(said.split_whitespace().filter(|word| *word != "│")).join(" ")
    }

    #[track_caller]
    fn assert_needs_merge(&self, arguments: &[&str], cause: &str) {
        let said = self.refusal(arguments);
        assert!(said.contains("The branch needs a merge") && said.contains(cause), "{said}");
    }

    /// The state must be just what this configuration makes.
    fn assert_state_is(&self, main: &str) {
        self.edit(main);
        self.folder.ok(&["plan", "-detailed-exitcode"]);
    }
}
