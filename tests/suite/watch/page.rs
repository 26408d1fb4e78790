//! The pages of drift and of objects in a browser, worked by keyboard alone.

use hectare_tests::browser::{Browser, ENTER};
use hectare_tests::cluster::ADMIN_TOKEN;

use super::*;
use crate::observing::page::{MARKUP, assert_nothing_leaked_or_ran};

#[test]
fn drift_leads_to_its_object_which_a_search_and_a_run_lead_to_as_well() {
    let cluster = Cluster::with_workers(1);
    let arguments = format!("for_each = toset([\"{MARKUP}\"]); value = each.key; secret = \"{SECRET}\"");
    let main = thing("database", &format!("{arguments}; tags = {{ \"<b>owner\" = \"shop\" }}"))
        + &thing("app", "depends_on = [fake_thing.database]")
        + &thing("queue", "")
        + &thing("broken", "");
    let estate = Estate::applied(&cluster, &main);
    cluster.folder("<i>other", &thing("database", "")).apply();
    estate.tamper("database", "value", format!("by hand {MARKUP}").into());
    estate.delete("queue");
    estate.after_a_round();
    estate.tamper("broken", "fault", "read_error".into());
    let address = format!("fake_thing.database[\"{MARKUP}\"]");

    let browser = Browser::at(&format!("http://{}/", cluster.address));
    browser.await_text("A token of this cluster");
    browser.press(format!("{ADMIN_TOKEN}{ENTER}"));
    browser.await_text("<i>other");
    browser.activate("states");
    browser.await_text("failing");
    browser.screenshot("states-with-drift");
    browser.activate("drift");
    browser.await_text("Cannot read it");
    browser.activate("changedfake_thing.database");
    browser.await_text(&format!("by hand {MARKUP}"));
    browser.screenshot("drift");
    assert_nothing_leaked_or_ran(&browser);

    browser.activate("Show the object");
    browser.await_text("What depends on it");
    for text in [&address, "<b>owner", "fake_thing.app", "by hand", "create"] {
        assert!(browser.text().contains(text), "{text}");
    }
    browser.screenshot("object");
    assert_nothing_leaked_or_ran(&browser);

    browser.activate(estate.sql("select run from changes where state = 'prod'")[0]["run"].as_str().unwrap());
    browser.activate("plan");
    browser.activate("createfake_thing.app");
    browser.activate("Show the object");
    browser.await_text("Nothing in this state");

    browser.activate("objects");
    browser.tab_to("Search by address");
    browser.press("DATABASE");
    eventually("two are found", || browser.evaluate("document.querySelectorAll('tbody tr').length") == 2);
    assert!(browser.text().contains(&address) && browser.text().contains("<i>other"));
    browser.screenshot("objects");
    browser.press("%'");
    browser.await_text("No object is found");
    assert_nothing_leaked_or_ran(&browser);
}
