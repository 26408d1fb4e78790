//! Loads configurations from memory.

use std::collections::BTreeMap;

use hectare_config::{Config, LoadOptions, ModuleReader, Purpose, SnapshotReader, VariableSource, load};
use hectare_lang::functions::EmptyHost;
use hectare_model::{ModulePath, Placement, Variables};
use hectare_value::Value;

/// Files by path. A module that is not local lies in `remote`.
struct Files<'a>(&'a [(&'a str, &'a str)]);

fn load_from(reader: &mut dyn ModuleReader, given: Vec<VariableSource>) -> (Config, Variables, Vec<String>) {
    let options =
        LoadOptions { purpose: Purpose::Run, workspace: "default", original_directory: "/", host: &EmptyHost };
    let (config, variables, diagnostics) = load(reader, given, options);
    let errors = diagnostics.iter().filter(|found| found.is_error()).map(|error| {
        format!("{} {}", error.span.map(|span| config.sources.place(span)).unwrap_or_default(), error.summary)
    });
    let errors = errors.collect();
    (config, variables, errors)
}

fn flag(name: &str, text: &str) -> VariableSource {
    VariableSource::Flag { name: name.into(), text: text.into() }
}

#[test]
fn static_mistakes_are_refused_by_name() {
    for (text, expected) in [
        ("resourse a b {}", "1 Unsupported block type"),
        ("terraform {\nstate_store \"a\" {}\n}", "2 Unsupported feature"),
        ("terraform { required_version = \"> 2\" }\nfuture {}", "1 Unsupported language version"),
        ("terraform {\nbackend a {}\ncloud {}\n}", "3 Duplicate backend configuration"),
        ("provider a {}\nprovider a {}", "2 Duplicate provider configuration"),
        ("resource a b { provider = a.west }", "1 Provider configuration not present"),
        ("resource a b {\nprovisioner chef {}\n}", "2 Unknown provisioner"),
        (
            "resource a b {\nprovisioner file {\nwhen = destroy\nx = var.x\n}\n}",
            "4 Invalid reference from destroy provisioner",
        ),
        ("data a b {\nlifecycle { prevent_destroy = true }\n}", "2 Unsupported argument"),
        ("check a {}", "1 Zero assert blocks"),
        ("import { to = a.b }", "1 Invalid import block"),
        ("output a { value = provider::a::f() }", "1 Unknown function provider"),
        ("module a { source = \"./\" }\nmodule b { source = \"./\" }", "1 Modules nested too deep"),
        ("locals { a = local.a }\nmodule a { source = local.a }", "1 Reference chain too long"),
        ("module a { source = a.b.id }", "1 Value not known early enough"),
    ] {
        assert_eq!(load_from(&mut Files(&[("main.tf", text)]), vec![]).2, [format!("main.tf:{expected}")], "{text}");
    }
}

#[test]
fn an_override_needs_something_to_override() {
    let files =
        [("main.tf", "resource a b {}"), ("override.tf", "resource a c {}\nresource a b { depends_on = [a.c] }")];
    let expected = ["override.tf:1 Nothing to override", "override.tf:2 Unsupported override"];
    assert_eq!(load_from(&mut Files(&files), vec![]).2, expected);
}

#[test]
fn an_override_cannot_undo_a_lifecycle() {
    let base = "resource a b {\nlifecycle {\nignore_changes = [x]\nreplace_triggered_by = [a.c]\n}\n}";
    let newer =
        "resource a b {\nlifecycle {\nignore_changes = []\nreplace_triggered_by = []\nprevent_destroy = true\n}\n}";
    let (config, _, errors) = load_from(&mut Files(&[("main.tf", base), ("override.tf", newer)]), vec![]);
    assert_eq!(errors, [""; 0]);
    let merged = &config.root().module.resources.values().next().unwrap().lifecycle;
    assert_eq!(
        (merged.ignore_changes.len(), merged.replace_triggered_by.len(), merged.prevent_destroy.is_some()),
        (1, 1, true)
    );
}

#[test]
fn providers_are_inherited_passed_or_the_modules_own() {
    let root = "provider a { alias = \"west\" }\nmodule own { source = \"./own\" }\nmodule plain { source = \"./m\" }\n\
                module passed {\nsource = \"./m\"\nproviders = { a = a.west }\n}";
    let files =
        [("main.tf", root), ("m/main.tf", "resource a_b c {}"), ("own/main.tf", "provider a {}\nresource a_b c {}")];
    let (config, _, errors) = load_from(&mut Files(&files), vec![]);
    assert_eq!(errors, [""; 0]);
    let bound = config.modules.iter().flat_map(|node| node.providers.values()).map(|found| found.config.to_string());
    let short: Vec<String> = bound.map(|text| text.replace("[\"registry.opentofu.org/hashicorp/a\"]", "")).collect();
    assert_eq!(short, ["module.own.provider", "provider.west", "provider"]);
}

#[test]
fn a_snapshot_loads_with_the_same_places() {
    let files = [
        ("main.tf", "variable v {}\nmodule a {\nsource = \"./${lower(var.v)}\"\nw = \"x/y/z\"\n}"),
        ("m/main.tf", "variable w {}\nmodule b { source = var.w }"),
        ("remote/main.tf", "output o { value = 1 }"),
    ];
    let given = VariableSource::File { name: "a.tfvars".into(), bytes: b"v = \"M\"".to_vec() };
    let (first, variables, errors) = load_from(&mut Files(&files), vec![given]);
    let (second, _, more) = load_from(&mut SnapshotReader(&first.snapshot), vec![VariableSource::Values(variables)]);
    assert_eq!([errors, more].concat(), [""; 0]);
    assert_eq!(second.modules[2].directory, "remote");
    assert_eq!(first.modules[2].module.outputs["o"].span, second.modules[2].module.outputs["o"].span);
}

#[test]
fn only_the_winning_text_is_read_and_by_its_type() {
    let files = [("main.tf", "variable list { type = list(number) }\nvariable text {}")];
    let given = vec![flag("list", "[broken"), flag("list", "[1]"), flag("text", "[1]")];
    let (_, variables, errors) = load_from(&mut Files(&files), given);
    assert_eq!(errors, [""; 0]);
    assert_eq!(
        [&variables["list"].value, &variables["text"].value],
        [&Value::tuple(vec![Value::int(1)]), &"[1]".into()]
    );
}

#[test]
fn a_mistake_in_a_secret_is_shown_at_its_declaration() {
    let files = [("main.tf", "\nvariable key {\ntype = any\nsensitive = true\n}")];
    let file = VariableSource::File { name: "a.tfvars".into(), bytes: b"key = hunter2".to_vec() };
    assert_eq!(load_from(&mut Files(&files), vec![file]).2, ["main.tf:2 Variables not allowed"]);
    let broken = VariableSource::File { name: "a.tfvars".into(), bytes: b"key = [\n\"hunter2\" 1]".to_vec() };
    assert_eq!(load_from(&mut Files(&files), vec![broken]).2, [" Missing item separator"]);
    assert_eq!(
        load_from(&mut Files(&files), vec![flag("key", "hunter2")]).2,
        ["main.tf:2 Invalid value for input variable"]
    );
}

#[test]
fn later_settings_win_argument_by_argument() {
    let text = "\u{feff}provider \"*\" {\r\nreads = 5\r\nwrites = 1\r\n}\r\nprovider \"aws.prod*\" { writes = 20 }";
    let (config, _, errors) = load_from(&mut Files(&[("hectare.hcl", text)]), vec![]);
    assert_eq!(errors, [""; 0]);
    let expected = Placement { reads: Some(5), writes: Some(20), ..Placement::default() };
    assert_eq!(config.settings.placement("aws.prod_eu"), expected);
    assert_eq!(config.settings.placement("aws").writes, Some(1));
    let wrong = load_from(&mut Files(&[("hectare.hcl", "provider \"a\" {\nwrites = 0\nhom = true\n}")]), vec![]).2;
    assert_eq!(wrong, ["hectare.hcl:2 Invalid setting", "hectare.hcl:3 Invalid setting"]);
}

impl ModuleReader for Files<'_> {
    fn read_folder(&mut self, directory: &str) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let inside = self.0.iter().filter_map(|(path, text)| {
            let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
            (folder == directory).then(|| (name.into(), text.as_bytes().to_vec()))
        });
        Ok(inside.collect())
    }

    fn locate(&mut self, _path: &ModulePath, _source: &str, _version: Option<&str>) -> Result<String, String> {
        Ok("./remote".into())
    }
}
