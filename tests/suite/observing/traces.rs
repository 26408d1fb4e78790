//! Traces, as a collector gets them over either protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::{Folder, eventually};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest as Export, ExportTraceServiceResponse as Exported,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;
use tonic::transport::server::TcpIncoming;

use super::SECRET;

const MAIN: &str = r#"
    resource "fake_thing" "a" {
      for_each = toset(["x"])
      name     = "a-plain-value"
      secret   = "swordfish-4711"
    }"#;

struct Collector {
    url: String,
    received: Received,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<Export>>>);

#[derive(Debug)]
struct Span {
    service: String,
    name: String,
    trace: Vec<u8>,
    id: Vec<u8>,
    parent: Vec<u8>,
    attributes: BTreeMap<String, String>,
    has_failed: bool,
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(&self, request: tonic::Request<Export>) -> tonic::Result<tonic::Response<Exported>> {
        self.0.lock().unwrap().push(request.into_inner());
        Ok(tonic::Response::new(Exported::default()))
    }
}

impl Collector {
    fn start() -> Collector {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let received = Received::default();
        let _inside = runtime.enter();
        let by_http = received.clone();
        let take = async move |body: bytes::Bytes| by_http.0.lock().unwrap().push(Export::decode(body).unwrap());
        let routes = tonic::service::Routes::new(TraceServiceServer::new(received.clone())).into_axum_router();
        let routes = routes.route("/v1/traces", axum::routing::post(move |body| async move { take(body).await }));
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let mut server = tonic::transport::Server::builder().accept_http1(true);
        runtime.spawn(server.add_routes(routes.into()).serve_with_incoming(incoming));
        Collector { url, received, _runtime: runtime }
    }

    fn environment(&self) -> Vec<(&'static str, String)> {
        vec![("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.clone()), ("OTEL_BSP_SCHEDULE_DELAY", "100".into())]
    }

    fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for batch in self.received.0.lock().unwrap().iter().flat_map(|export| export.resource_spans.clone()) {
            let whole = format!("{batch:?}");
            assert!(!whole.contains(SECRET) && !whole.contains("a-plain-value"), "{whole}");
            let service = &texts(batch.resource.unwrap().attributes)["service.name"];
            spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                service: service.clone(),
                name: span.name,
                trace: span.trace_id,
                id: span.span_id,
                parent: span.parent_span_id,
                attributes: texts(span.attributes),
                has_failed: span.status.is_some_and(|status| status.code == 2),
            }));
        }
        spans
    }
}

fn texts(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    let text = |KeyValue { key, value }| match value?.value? {
        any_value::Value::StringValue(text) => Some((key, text)),
        _ => None,
    };
    attributes.into_iter().filter_map(text).collect()
}

/// From the provider's call that made the object up to the root, which every other span must have too.
fn ancestry_of_the_create(spans: &[Span]) -> Vec<String> {
    let parent = |span: &&Span| spans.iter().find(|other| other.id == span.parent);
    assert_eq!(spans.iter().map(|span| &span.trace).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(spans.iter().filter(|span| parent(span).is_none()).count(), 1, "{spans:#?}");
    let call = spans.iter().find(|span| span.name.ends_with("/ApplyResourceChange")).unwrap();
    assert_eq!(call.attributes["hectare.address"], "fake_thing.a[\"x\"]");
    assert_eq!(call.attributes["hectare.action"], "create");
    std::iter::successors(Some(call), parent).map(|span| format!("{}: {}", span.service, span.name)).collect()
}

#[test]
fn three_processes_make_one_connected_trace() {
    let collector = Collector::start();
    let mut cluster = Cluster::only_etcd();
    cluster.settings.extend(collector.environment());
    cluster.start_coordinator(cluster.coordinator_command().envs(collector.environment()));
    let mut worker = cluster.worker_command("w1");
    let _worker = Process::start(worker.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), cluster.path("w1.log"));
    cluster.folder("traced", MAIN).apply();

    let have_ended = |spans: Vec<Span>| ["run", "work"].iter().all(|name| spans.iter().any(|span| span.name == *name));
    eventually("the servers' spans arrive", || have_ended(collector.spans()));
    let expected = [
        "hectare-worker: tfplugin6.Provider/ApplyResourceChange",
        "hectare-worker: create",
        "hectare-worker: work",
        "hectare-coordinator: run",
        "hectare: hectare apply",
    ];
    assert_eq!(ancestry_of_the_create(&collector.spans()), expected);
}

#[test]
fn an_embedded_run_continues_its_callers_trace_and_marks_a_failure() {
    let collector = Collector::start();
    let mut folder = Folder::with_main(&MAIN.replace("for_each", "fault = \"create_partial\"\nfor_each"));
    folder.environment = collector.environment();
    folder.environment.extend([
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc".into()),
        ("OTEL_SERVICE_NAME", "ci".into()),
        ("TRACEPARENT", format!("00-{}-{}-01", "07".repeat(16), "09".repeat(8))),
    ]);
    folder.refused(&["apply", "-auto-approve"]);

    let spans = collector.spans();
    let expected = ["ci: tfplugin6.Provider/ApplyResourceChange", "ci: create", "ci: hectare apply"];
    assert_eq!(ancestry_of_the_create(&spans), expected);
    assert!(spans[0].trace == [7; 16] && spans.iter().any(|span| span.parent == [9; 8]));
    let failed: Vec<_> = spans.iter().filter(|span| span.has_failed).map(|span| &span.name).collect();
    assert_eq!(failed, ["create", "hectare apply"]);
}

#[test]
fn tracing_that_is_off_or_broken_fails_no_command() {
    let collector = Collector::start();
    let nobody = format!("http://{}", super::free_address());
    for (variable, value, warning) in [
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_SAMPLER", "always_off", None),
        ("OTEL_TRACES_EXPORTER", "zipkin", Some("only otlp is built")),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", Some("\"http/json\" is not built")),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem", Some("CLIENT_KEY is not built")),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &nobody, Some("Cannot send traces")),
    ] {
        let mut folder = Folder::with_main("");
        folder.environment = vec![collector.environment().remove(0), (variable, value.into())];
        let ran = folder.run(&["version", "-json"]);
        assert!(warning.map_or(ran.stderr.is_empty(), |text| ran.stderr.contains(text)), "{variable}: {}", ran.stderr);
        serde_json::from_str::<serde_json::Value>(&ran.succeeded()).unwrap();
    }
    assert!(collector.spans().is_empty());
}
