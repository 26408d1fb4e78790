//! Providers that leak are replaced, and many of them share a budget.

use hectare_tests::fake::{Cloud, environment, lives, peak};
use hectare_tests::{Folder, Ran, binary};

#[test]
fn a_leaking_provider_is_drained_and_replaced_below_a_gibibyte() {
    let folder = Folder::with_main(
        r#"provider "fake" {
             cloud   = "cloud"
             leak_kb = 2048
           }
           ephemeral "fake_lease" "l" { name = "l" }
           resource "fake_member" "a" {
             count      = 300
             group      = "all"
             name       = "m${count.index}"
             depends_on = [ephemeral.fake_lease.l]
           }"#,
    );
    folder.apply();
    let cloud = Cloud(folder.path().join("cloud"));
    assert!(cloud.calls().iter().all(|call| call.memory < 1 << 30));
    let writers = lives(cloud.calls_to("create"));
    assert!(writers.len() > 1 && peak(&writers) == 1, "one writer at a time: {writers:?}");
    assert_eq!(cloud.members("all").len(), 300);
    let pids = |verb| cloud.calls_to(verb).iter().map(|call| call.pid).collect::<Vec<_>>();
    assert_eq!(pids("open"), pids("close"));
}

#[test]
fn two_hundred_configurations_share_a_budget_of_a_gibibyte() {
    let folder = Folder::with_main(
        r#"locals { accounts = toset([for n in range(200) : tostring(n)]) }
           provider "fake" {
             alias      = "each"
             for_each   = local.accounts
             cloud      = "cloud"
             account    = each.key
             ballast_mb = 20
           }
           resource "fake_thing" "a" {
             for_each = local.accounts
             provider = fake.each[each.key]
             name     = each.key
           }"#,
    );
    let mut apply = folder.command(&["apply", "-auto-approve"]);
    let apply = apply.env("HECTARE_MEMORY", "1G").stdout(std::process::Stdio::null()).spawn().unwrap();
    let cloud = Cloud(folder.path().join("cloud"));
    let mut most = 0;
    let apply = watch(apply, |pid| most = most.max(memory_of_children(pid)));
    Ran::from(apply.wait_with_output().unwrap()).succeeded();
    assert_eq!(cloud.objects().len(), 200);
    assert!((512 << 20..1100 << 20).contains(&most), "{} MiB", most >> 20);
}

#[test]
fn providers_may_take_more_files_than_the_soft_limit_which_provisioners_keep() {
    let folder = Folder::with_main(
        r#"locals { accounts = toset([for n in range(30) : tostring(n)]) }
           provider "fake" {
             alias    = "each"
             for_each = local.accounts
             cloud    = "cloud"
           }
           resource "fake_thing" "a" {
             for_each = local.accounts
             provider = fake.each[each.key]
             name     = each.key
           }
           resource "terraform_data" "last" {
             depends_on = [fake_thing.a]
             provisioner "local-exec" { command = "ulimit -Sn >limit" }
           }"#,
    );
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "ulimit -Sn 64 && exec \"$0\" apply -auto-approve"]).arg(binary("hectare"));
    Ran::from(shell.current_dir(folder.path()).envs(environment()).output().unwrap()).succeeded();
    assert_eq!((Cloud(folder.path().join("cloud")).objects().len(), folder.read("limit").trim()), (30, "64"));
}

fn watch(mut process: std::process::Child, mut look: impl FnMut(u32)) -> std::process::Child {
    while process.try_wait().unwrap().is_none() {
        look(process.id());
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    process
}

/// All are found before any is weighed, so that none counts beside its successor.
fn memory_of_children(parent: u32) -> u64 {
    let resident = |process: &std::path::Path| {
        let status = std::fs::read_to_string(process.join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next();
        let is_provider = field("PPid:")? == parent.to_string() && field("Name:")?.starts_with("terraform");
        field("VmRSS:")?.parse::<u64>().ok().filter(|_| is_provider)
    };
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let children: Vec<_> = processes.filter(|process| resident(process).is_some()).collect();
    children.iter().filter_map(|process| resident(process)).sum::<u64>() << 10
}
