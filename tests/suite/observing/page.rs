//! The web page and reports in a browser, worked by keyboard alone.

use hectare_tests::browser::{Browser, DOWN, ENTER};
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster};
use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, eventually};
use serde_json::Value;

use super::{SECRET, provider};

pub const MARKUP: &str = "</script><img src=x onerror=window.taken=1>";

/// A chain of three, beside objects that end at about the same times and have nothing to do with it.
const ESTATE: &str = r#"
    resource "fake_thing" "network" {
      name     = "network"
      write_ms = 300
    }
    resource "fake_thing" "database" {
      for_each = toset(["</script><img src=x onerror=window.taken=1>"])
      name     = "database"
      value    = fake_thing.network.id
      secret   = "swordfish-4711"
      write_ms = 900
    }
    resource "fake_thing" "bystander" {
      count    = 8
      name     = "bystander${count.index}"
      write_ms = 100 * count.index
    }
    resource "fake_thing" "app" {
      name       = "app"
      write_ms   = 200
      depends_on = [fake_thing.database, fake_thing.bystander]
      provisioner "local-exec" { command = "echo '<img src=x>said'" }
    }"#;

pub fn assert_nothing_leaked_or_ran(browser: &Browser) {
    assert!(!browser.evaluate("document.documentElement.outerHTML").as_str().unwrap().contains(SECRET));
    assert_eq!(browser.evaluate("window.taken ?? document.querySelector('main img')"), Value::Null);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

fn walk_the_critical_path(browser: &Browser) {
    browser.await_text("12 steps in");
    browser.tab_to("Steps by worker");
    for address in ["network", &format!("database[\"{MARKUP}\"]"), "app"] {
        browser.press(DOWN);
        assert_eq!(
            browser.evaluate("document.querySelector('.caption code').textContent"),
            format!("fake_thing.{address}")
        );
    }
    let is_painted = "(it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean))(document.querySelector('canvas'))";
    eventually("the chart is painted", || browser.evaluate(is_painted) == true);
}

#[test]
fn a_run_is_reviewed_approved_and_followed() {
    let mut cluster = Cluster::with_workers(2);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("<b>shop", &(provider(&cloud) + ESTATE));
    let id = folder.detach(&["apply"]);
    let browser = Browser::at(&format!("http://{}/", cluster.address));
    browser.await_text("A token of this cluster");
    browser.press(format!("a-wrong-token{ENTER}"));
    browser.await_text("does not know this token");
    browser.press(format!("{ADMIN_TOKEN}{ENTER}"));
    browser.await_text("awaiting approval");

    browser.activate("<b>shop");
    browser.await_text("11 to add");
    browser.screenshot("plan");
    browser.tab_to("Search addresses");
    browser.press("IMG");
    browser.await_text("1 to 1 of 1");
    browser.activate("createfake_thing.database");
    browser.await_text("(sensitive value)");
    assert!(browser.text().contains(&format!("# fake_thing.database[\"{MARKUP}\"] will be created")));
    browser.screenshot("change");
    assert_nothing_leaked_or_ran(&browser);

    // The next leader's plan takes the place of the one that was on show.
    cluster.coordinator = None;
    browser.await_text("Cannot reach the coordinator");
    cluster.start_coordinator(&mut cluster.coordinator_command());
    browser.await_text("1 to 11 of 11");

    cloud.hold();
    browser.activate("Approve");
    browser.activate("Yes, approve");
    browser.activate("timeline");
    browser.await_text("0 of 11");
    browser.await_text("Running longest");
    browser.screenshot("running");
    browser.activate("states");
    browser.await_text("Held by");
    browser.await_text("fake_thing.app and 10 more");
    browser.activate("apply");
    cloud.release();
    browser.await_text("11 added");
    assert_eq!(folder.run_info(&id)["approved_by"], "admin");
    browser.await_text("12 steps in");
    browser.tab_to("Steps by worker");
    browser.press(DOWN);
    browser.await_text(", from ");
    browser.activate("messages");
    browser.await_text("fake_thing.app: <img src=x>said");
    assert_nothing_leaked_or_ran(&browser);

    look_after_a_failure(&browser, &folder, &cloud);
    browser.activate("workers");
    browser.await_text("w2");
    browser.activate("runs");
    browser.await_text("cancelled");
    browser.screenshot("runs");
    assert_nothing_leaked_or_ran(&browser);
    browser.activate("Sign out");
    assert_eq!(browser.evaluate("sessionStorage.length + localStorage.length + document.cookie.length"), 0);
}

/// Leaves an object in doubt, finds it on the page, and cancels the next run there.
fn look_after_a_failure(browser: &Browser, folder: &Folder, cloud: &Cloud) {
    let lost = "resource \"fake_thing\" \"lost\" {\nname = \"lost\"\nfault = \"create_garbage\"\n}";
    folder.write("lost.tf", lost);
    folder.refused(&["apply", "-auto-approve"]);
    browser.activate("runs");
    browser.await_text("failed");
    browser.activate("<b>shop");
    browser.await_text("does not fit the provider's own schema");
    browser.screenshot("failed");
    browser.activate("states");
    browser.await_text("<b>shop\tfake_thing.lost");
    browser.screenshot("states");
    browser.activate("<b>shop");
    browser.await_text("History of <b>shop");
    browser.await_text("Serial");

    let objects = cloud.objects();
    let id = folder.detach(&["destroy"]);
    browser.activate("runs");
    browser.await_text("awaiting approval");
    browser.activate("<b>shop");
    browser.await_text("11 to destroy");
    browser.activate("Cancel run");
    browser.activate("Yes, cancel");
    folder.await_status(&id, "cancelled");
    assert_eq!(cloud.objects(), objects);
}

#[test]
fn a_report_draws_the_critical_path_of_an_embedded_run_and_of_a_clusters() {
    let cluster = Cluster::with_workers(1);
    // The bystanders must not be what the last object waits for longest, however slow the machine.
    let estate = ESTATE.replace(", fake_thing.bystander]", "]").replace("100 * count.index", "30 * count.index");
    let estate = estate.replace("command = \"echo '<img src=x>said'\"", "command = \"sleep 0.3\"");
    let browser = Browser::at("about:blank");
    for (folder, worker) in [(Folder::with_main(&estate), "local"), (cluster.folder("reported", &estate), "w1")] {
        folder.ok(&["apply", "-auto-approve", "-report=report.html"]);
        browser.open(&format!("file://{}/report.html", folder.path().display()));
        walk_the_critical_path(&browser);
        assert!(browser.text().contains(&format!("on {worker}, from")));
        browser.screenshot("report");
        assert_nothing_leaked_or_ran(&browser);
    }
}

#[test]
fn a_report_is_refused_early_or_written_even_for_a_failure() {
    let folder = Folder::with_main("resource \"fake_thing\" \"a\" {\nname = \"a\"\nfault = \"create_partial\"\n}");
    assert!(
        folder.refused(&["apply", "-auto-approve", "-report=none/report.html"]).contains("Cannot write the report")
    );
    assert!(folder.refused(&["apply", "-detach", "-report=report.html"]).contains("-report"));
    assert_eq!(folder.read("terraform.tfstate"), "");
    folder.refused(&["apply", "-auto-approve", "-report=report.html"]);
    assert!(folder.read("report.html").contains("[\"fake_thing.a\",\"create\",0,"));
}

#[test]
fn the_graph_of_many_roots_is_reviewed_approved_and_followed() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("estate", "");
    for root in ["network", "database", "app"] {
        let text = std::fs::read_to_string(hectare_tests::repository(&format!("examples/roots/{root}/main.tf")));
        folder.write(&format!("{root}/main.tf"), &text.unwrap());
    }
    folder.write("<img>/main.tf", "terraform {\n backend \"local\" {}\n}");
    let id = folder.detach(&["apply", "-recursive"]);
    let browser = Browser::at(&format!("http://{}/#/runs/{id}", cluster.address));
    browser.await_text("A token of this cluster");
    browser.press(format!("{ADMIN_TOKEN}{ENTER}"));
    browser.await_text("awaiting approval");
    let left_of = |root: &str| {
        let node = format!("document.querySelector('.roots [aria-label=\"{root}: planned\"]')");
        browser.evaluate(&format!("{node}.getBoundingClientRect().left")).as_f64().unwrap()
    };
    assert!(left_of("<img>") == left_of("network") && left_of("network") < left_of("database"));
    assert!(left_of("database") < left_of("app"));
    browser.screenshot("roots");
    browser.activate("database");
    browser.await_text("Part of");
    assert!(!browser.text().contains("Approve"));
    browser.activate(&id);
    browser.await_text("apply 4 roots");
    browser.activate("Approve");
    browser.activate("Yes, approve");
    let succeeded = "document.querySelectorAll('.roots [data-word=succeeded]').length";
    eventually("all roots have succeeded", || browser.evaluate(succeeded) == 4);
    assert_nothing_leaked_or_ran(&browser);
}
