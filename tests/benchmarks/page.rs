//! How quick the web page is with 100,000 objects, in headless Chromium against a real cluster.
//!
//!     cargo build --release --workspace && cargo bench -p hectare-tests --bench page

use std::time::Instant;

use hectare_tests::browser::{Browser, ENTER};
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster};

const MAIN: &str = r#"
    module "cell" {
      source = "./cell"
      count  = 100
    }"#;
const CELL: &str = r#"
    resource "terraform_data" "a" { count = 500 }
    resource "terraform_data" "b" {
      count = 500
      input = terraform_data.a[count.index].id
    }"#;

fn main() {
    let cluster = Cluster::with_workers(3);
    let folder = cluster.folder("large", MAIN);
    folder.write("cell/main.tf", CELL);
    let id = folder.detach(&["apply"]);
    let page = format!("http://{}/", cluster.address);
    let browser = Browser::at(&page);
    browser.await_text("A token of this cluster");
    browser.press(format!("{ADMIN_TOKEN}{ENTER}"));
    folder.await_status(&id, "awaiting-approval");

    // Until the text is there and a frame has been painted.
    let time = |what: &str, text: &str, act: &dyn Fn()| {
        let start = Instant::now();
        act();
        browser.await_text(text);
        browser.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
        println!("{:>6} ms  {what}", start.elapsed().as_millis());
    };
    let open = |tab: &str| browser.open(&format!("{page}#/runs/{id}/{tab}"));
    time("open the plan, as the first to look", "of 100,000", &|| open("plan"));
    browser.tab_to("Search addresses");
    time("search it", "of 50,000", &|| browser.press("b"));
    browser.tab_to("createmodule");
    time("open a change", "will be created", &|| browser.press(ENTER));
    browser.screenshot("large-plan");
    open("messages");

    folder.ok(&["runs", "approve", &id]);
    folder.await_status(&id, "succeeded");
    time("open the timeline", "100,000 steps", &|| open("timeline"));
    browser.screenshot("large-timeline");
    browser.tab_to("Steps by worker");
    time("zoom in", "100,000 steps", &|| browser.press('+'));
}
