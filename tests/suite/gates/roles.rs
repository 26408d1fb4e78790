//! Every call and every route with every role. A new one fails this test until it is in the table.

use std::collections::BTreeSet;

use axum::http;
use hectare_proto::cluster::*;
use hectare_tests::repository;
use prost::Message;
use tonic::Code;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Access {
    Public,
    AnyToken,
    /// On the state that the call names.
    On(Role),
    /// It shows only what the token covers.
    Filtered(Role),
    UnscopedAdmin,
    /// Only a standby has its token.
    Nobody,
}

/// What each role includes, written out so that the product's own table is tested too.
const ROLES: [(&str, &[Role]); 7] = [
    ("view", &[Role::View]),
    ("approve", &[Role::View, Role::Approve]),
    ("read", &[Role::View, Role::Read]),
    ("plan", &[Role::View, Role::Read, Role::Plan]),
    ("apply", &[Role::View, Role::Read, Role::Plan, Role::Approve, Role::Apply]),
    ("admin", &[Role::View, Role::Read, Role::Plan, Role::Approve, Role::Apply, Role::Admin]),
    ("worker", &[Role::Worker]),
];

fn calls(run: &str) -> Vec<(&'static str, Access, Vec<u8>)> {
    use Access::*;
    let state = Some(StateRef { name: "prod".into(), workspace: "default".into() });
    let own = state.clone().unwrap().encode_to_vec();
    let id = RunRef::of(run).encode_to_vec();
    // The first field of each of these requests is the state, or the state's name.
    let with_state = ReadStateRequest { state: state.clone(), serial: None }.encode_to_vec();
    let scope = ChunkNames { scope: "prod".into(), hashes: Vec::new() }.encode_to_vec();
    let submission =
        |operation: Operation| Submission { state: state.clone(), operation: operation.into(), ..Default::default() };
    let graph = Some(RootGraph { roots: vec![Root::default()], ..Default::default() });
    let roots =
        |operation| RootsSubmission { graph: graph.clone(), submissions: vec![submission(operation)] }.encode_to_vec();
    let write = WriteStateRequest { lock: Some(LockRef { state: state.clone(), id: "none".into() }), state: None };
    vec![
        ("Coordinator/Ping", AnyToken, Vec::new()),
        ("Coordinator/Submit", On(Role::Plan), submission(Operation::Plan).encode_to_vec()),
        ("Coordinator/Submit", On(Role::Plan), submission(Operation::Query).encode_to_vec()),
        ("Coordinator/Submit", On(Role::Apply), submission(Operation::Apply).encode_to_vec()),
        ("Coordinator/Submit", On(Role::Apply), submission(Operation::Import).encode_to_vec()),
        ("Coordinator/SubmitRoots", On(Role::Plan), roots(Operation::Plan)),
        ("Coordinator/SubmitRoots", On(Role::Apply), roots(Operation::Apply)),
        ("Coordinator/Follow", On(Role::View), id.clone()),
        ("Coordinator/ShowPlan", On(Role::View), id.clone()),
        ("Coordinator/Approve", On(Role::Approve), id.clone()),
        ("Coordinator/Cancel", On(Role::Apply), id.clone()),
        ("Coordinator/Resupply", On(Role::Apply), id.clone()),
        ("Coordinator/GetRun", On(Role::View), id.clone()),
        ("Coordinator/ListRuns", Filtered(Role::View), Vec::new()),
        ("Coordinator/ListWorkspaces", On(Role::Read), own.clone()),
        ("Coordinator/CreateWorkspace", On(Role::Apply), own.clone()),
        ("Coordinator/DeleteWorkspace", On(Role::Apply), own.clone()),
        ("Coordinator/ReadState", On(Role::Read), with_state.clone()),
        ("Coordinator/ReadBase", On(Role::Read), id),
        ("Coordinator/SummarizeState", On(Role::Read), own.clone()),
        ("Coordinator/WriteState", On(Role::Apply), write.encode_to_vec()),
        ("Coordinator/LockState", On(Role::Apply), with_state.clone()),
        ("Coordinator/UnlockState", On(Role::Apply), with_state.clone()),
        ("Coordinator/HoldState", On(Role::Apply), with_state.clone()),
        ("Coordinator/ReleaseState", On(Role::Apply), own.clone()),
        ("Coordinator/ListVersions", On(Role::View), own),
        ("Coordinator/ListStates", Filtered(Role::View), Vec::new()),
        ("Coordinator/ListWatches", Filtered(Role::View), Vec::new()),
        ("Coordinator/Sql", Filtered(Role::Read), Vec::new()),
        ("Coordinator/AddToCatalog", On(Role::Apply), with_state.clone()),
        ("Coordinator/Locate", On(Role::Read), with_state.clone()),
        ("Coordinator/Bind", On(Role::Apply), with_state.clone()),
        ("Coordinator/UpdateCopy", On(Role::Apply), with_state),
        ("Coordinator/ListWorkers", Filtered(Role::View), Vec::new()),
        ("Coordinator/CreateToken", UnscopedAdmin, Vec::new()),
        ("Coordinator/ListTokens", UnscopedAdmin, Vec::new()),
        ("Coordinator/RevokeToken", UnscopedAdmin, Vec::new()),
        ("Files/FindMissing", On(Role::Plan), scope.clone()),
        ("Files/Put", On(Role::Plan), scope.clone()),
        ("Files/Get", On(Role::Read), scope.clone()),
        ("Repository/FindMissingPages", On(Role::Plan), scope.clone()),
        ("Repository/FindMissingChunks", On(Role::Plan), scope.clone()),
        ("Repository/PutChunks", On(Role::Plan), scope.clone()),
        ("Repository/PutPages", On(Role::Plan), scope),
        ("SignIn/Begin", Public, Vec::new()),
        ("SignIn/Finish", Public, Vec::new()),
        ("SignIn/Renew", Public, Vec::new()),
        ("Dispatch/Join", Filtered(Role::Worker), Vec::new()),
        ("Dispatch/HandOver", Filtered(Role::Worker), Vec::new()),
        ("Hosting/Host", Nobody, Vec::new()),
    ]
}

const ROUTES: [(&str, &str, Access); 19] = [
    ("GET", "/token", Access::Filtered(Role::View)),
    ("GET", "/workers", Access::Filtered(Role::View)),
    ("GET", "/states", Access::Filtered(Role::View)),
    ("GET", "/history", Access::On(Role::View)),
    ("GET", "/drift", Access::Filtered(Role::View)),
    ("GET", "/objects", Access::Filtered(Role::Read)),
    ("GET", "/object", Access::On(Role::Read)),
    ("GET", "/runs", Access::Filtered(Role::View)),
    ("GET", "/runs/{id}", Access::On(Role::View)),
    ("GET", "/runs/{id}/timeline", Access::On(Role::View)),
    ("GET", "/runs/{id}/plan", Access::On(Role::View)),
    ("GET", "/runs/{id}/plan/{part}", Access::On(Role::View)),
    ("POST", "/runs/{id}/approve", Access::On(Role::Approve)),
    ("POST", "/runs/{id}/cancel", Access::On(Role::Apply)),
    ("GET", "/sign-in", Access::Public),
    ("POST", "/sign-in/begin", Access::Public),
    ("POST", "/sign-in/finish", Access::Public),
    ("GET", "/.well-known/openid-configuration", Access::Public),
    ("GET", "/.well-known/jwks.json", Access::Public),
];

struct Holder {
    name: String,
    token: Option<String>,
    /// None if the coordinator is not to know the token.
    roles: Option<&'static [Role]>,
    covers_state: bool,
}

impl Holder {
    /// The code of the refusal that it must get.
    fn refusal(&self, access: Access) -> Option<Code> {
        let has = |role| self.roles.is_some_and(|roles| roles.contains(&role));
        let is_allowed = match access {
            Access::Public => return None,
            Access::Nobody => return Some(Code::Unauthenticated),
            _ if self.roles.is_none() => return Some(Code::Unauthenticated),
            Access::AnyToken => true,
            Access::On(role) => has(role) && self.covers_state,
            Access::Filtered(role) => has(role),
            Access::UnscopedAdmin => has(Role::Admin) && self.covers_state,
        };
        (!is_allowed).then_some(Code::PermissionDenied)
    }
}

fn holders(admin: &Folder) -> Vec<Holder> {
    let create = |name: &str, grant: &[&str]| {
        Some(admin.ok(&[&["tokens", "create"], grant, &[name]].concat()).trim().to_owned())
    };
    let unknown = [
        ("nobody", None),
        ("wrong", Some("wrong".into())),
        ("revoked", create("revoked", &["-role=admin"])),
        ("expired", create("expired", &["-role=admin", "-expires-in=0"])),
    ];
    admin.ok(&["tokens", "revoke", "revoked"]);
    let mut all =
        Vec::from(unknown.map(|(name, token)| Holder { name: name.into(), token, roles: None, covers_state: false }));
    for (role, roles) in ROLES {
        for (covers_state, scope) in [(true, "-expires-in=1h"), (false, "-states=other")] {
            let name = format!("{role}-{covers_state}");
            all.push(Holder {
                token: create(&name, &[&format!("-role={role}"), scope]),
                name,
                roles: Some(roles),
                covers_state,
            });
        }
    }
    all
}

/// A refusal comes in the headers, before any answer.
async fn call(cluster: &Cluster, path: &str, token: Option<&str>, message: &[u8]) -> Option<Code> {
    let channel = Endpoint::from_shared(format!("http://{}", cluster.address)).unwrap().connect().await.unwrap();
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let request = http::Request::post(format!("/hectare.cluster.{path}")).header("content-type", "application/grpc");
    let request =
        token.into_iter().fold(request, |request, token| request.header("authorization", format!("Bearer {token}")));
    let answer =
        channel.oneshot(request.body(tonic::body::Body::new(axum::body::Body::from(frame))).unwrap()).await.unwrap();
    assert_eq!(answer.status(), 200, "{path}");
    let code = answer.headers().get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()));
    code.filter(|code| matches!(code, Code::Unauthenticated | Code::PermissionDenied))
}

#[test]
fn the_tables_have_every_call_and_route() {
    let schema = std::fs::read_to_string(repository("proto/schema/cluster.proto")).unwrap();
    let mut declared = BTreeSet::new();
    for service in schema.split("\nservice ").skip(1) {
        let name = service.split(' ').next().unwrap();
        let lines = service.lines().take_while(|line| *line != "}");
        declared.extend(
            lines.filter_map(|line| Some(format!("{name}/{}", line.trim().strip_prefix("rpc ")?.split('(').next()?))),
        );
    }
    assert_eq!(declared, calls("").into_iter().map(|(path, ..)| path.to_owned()).collect());

    let source = std::fs::read_to_string(repository("coordinator/server/src/api/web/mod.rs")).unwrap();
    let routed =
        source.split(".route(").skip(1).filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
    assert_eq!(BTreeSet::from_iter(routed), ROUTES.iter().map(|(_, path, _)| *path).collect());
}

#[test]
fn every_call_and_route_needs_its_role_and_scope() {
    let cluster = Cluster::with_workers(1);
    let admin = cluster.folder("prod", ONE_OBJECT);
    let run = admin.detach(&APPLY);
    admin.await_status(&run, "succeeded");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = hectare_tests::http();
    for holder in holders(&admin) {
        let token = holder.token.as_deref();
        for (path, access, message) in calls(&run) {
            let refusal = runtime.block_on(call(&cluster, path, token, &message));
            assert_eq!(refusal, holder.refusal(access), "{path} as {}", holder.name);
        }
        for (method, path, access) in ROUTES {
            let prefix = if path.starts_with("/.") { "" } else { "/api/v1" };
            let path = path.replace("{id}", &run).replace("{part}", "0");
            let url = format!("http://{}{prefix}{path}?state=prod&workspace=default&address=a.b", cluster.address);
            let request =
                token.into_iter().fold(client.request(method.parse().unwrap(), url), |it, token| it.bearer_auth(token));
            let refusal = match request.send().unwrap().status().as_u16() {
                401 => Some(Code::Unauthenticated),
                403 => Some(Code::PermissionDenied),
                status => {
                    assert!(status < 500 && status != 405, "{path}: {status}");
                    None
                }
            };
            assert_eq!(refusal, holder.refusal(access), "{path} as {}", holder.name);
        }
    }
}

#[test]
fn a_viewer_sees_plans_and_logs_with_no_secret_and_no_state() {
    let cluster = Cluster::with_workers(1);
    let main = r#"
        variable "hidden" { sensitive = true }
        variable "is_marked" { default = true }
        resource "fake_thing" "changed" {
          name   = "changed"
          value  = var.is_marked ? var.hidden : nonsensitive(var.hidden)
          secret = "swordfish-${var.hidden}"
        }
        resource "terraform_data" "copy" { input = [var.hidden] }
        resource "terraform_data" "unchanged" { input = "only-in-the-state" }
        output "hidden" {
          value     = var.hidden
          sensitive = true
        }"#;
    let admin = cluster.folder("prod", main);
    admin.ok(&["apply", "-auto-approve", "-var=hidden=swordfish-1"]);
    let id = admin.detach(&["apply", "-auto-approve", "-var=hidden=swordfish-2"]);
    admin.await_status(&id, "succeeded");
    assert!(["swordfish-2", "only-in-the-state"].iter().all(|text| admin.ok(&["runs", "plan", &id]).contains(text)));

    let viewer = user(&cluster, "viewer", "view");
    for command in [&["show"][..], &["logs"], &["plan"], &["plan", "-markdown"]] {
        let said = viewer.ok(&[&["runs"], command, &[&id]].concat());
        assert!(
            said.contains("fake_thing.changed") && !said.contains("swordfish") && !said.contains("only-in"),
            "{said}"
        );
    }
    let change = &viewer.json(&["runs", "plan", &id])["resource_changes"][0]["change"];
    assert_eq!((&change["after"]["name"], &change["after_sensitive"]["value"]), (&json!("changed"), &json!(true)));
    for command in [&["state", "pull"][..], &["output"], &["show"], &["plan"]] {
        assert_says(&viewer.refused(command), "has the role view");
    }
    let token = &viewer.environment.last().unwrap().1;
    let updates = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = hectare_client::Dialer::new(&cluster.settings[0].1, token).unwrap().connect().await.unwrap();
        let stream =
            connection.coordinator().follow(FollowRequest { id, ..Default::default() }).await.unwrap().into_inner();
        tokio_stream::StreamExt::collect::<Result<Vec<_>, _>>(stream).await.unwrap()
    });
    for update in updates {
        match update.kind {
            Some(update::Kind::Planned(planned)) => assert!(planned.plan.is_empty()),
            Some(update::Kind::Finished(finished)) => assert_eq!(finished.state, None),
            _ => {}
        }
    }
}
