//! The real AWS provider, against moto.

use super::*;
use crate::backends::s3::MOTO;

#[test]
fn a_changed_tag_and_a_deleted_bucket_are_reported() {
    let cluster = Cluster::with_workers(1);
    let url = &MOTO.url;
    let main = format!(
        r#"provider "aws" {{
          region     = "us-east-1"
          access_key = "testing"
          secret_key = "testing"
          endpoints {{
            s3        = "{url}"
            s3control = "{url}"
            sts       = "{url}"
            iam       = "{url}"
          }}
          s3_use_path_style           = true
          skip_credentials_validation = true
          skip_metadata_api_check     = true
          skip_requesting_account_id  = true
        }}
        resource "aws_s3_bucket" "it" {{
          for_each = toset(["tagged", "deleted", "untouched"])
          bucket   = "watched-${{each.key}}"
          tags     = each.key == "tagged" ? {{ owner = "shop" }} : null
        }}"#
    );
    let estate = Estate::unapplied(&cluster, "");
    estate.folder.write("provider.tf", &main);
    estate.folder.apply();
    // moto drops the tags that come with a new bucket, so it takes a second apply to set them.
    estate.folder.apply();
    let tags = "<Tagging><TagSet><Tag><Key>owner</Key><Value>someone</Value></Tag></TagSet></Tagging>";
    for request in
        [MOTO.aws("s3", "PUT", "/watched-tagged?tagging").body(tags), MOTO.aws("s3", "DELETE", "/watched-deleted")]
    {
        request.send().unwrap().error_for_status().unwrap();
    }
    let found = estate.after_a_round()["objects"].take();
    assert_eq!(texts(&found, "address"), ["aws_s3_bucket.it[\"deleted\"]", "aws_s3_bucket.it[\"tagged\"]"]);
    assert_eq!(texts(&found, "kind"), ["deleted", "changed"]);
    assert!(texts(&found, "difference")[1].contains("\"shop\" -> \"someone\""), "{found}");
    let holder = estate.sql("select state from resources where attributes ->> 'bucket' = 'watched-untouched'");
    assert_eq!(texts(&holder, "state"), ["prod"]);
}
