//! Sends spans where the standard `OTEL_*` variables say.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{bail, ensure};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider, SpanData};
use tonic::transport::ClientTlsConfig;

/// The SDK drops what its queue cannot hold, and its own default is a fraction of a second of a large run.
const QUEUED_SPANS: usize = 1 << 16;

static TRACING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();
static HAS_LOST_SPANS: AtomicBool = AtomicBool::new(false);

/// The SDK tells of a failed export only in the log, and the command line has none.
#[derive(Debug)]
struct Watched(SpanExporter);

impl opentelemetry_sdk::trace::SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(batch).await.inspect_err(|_| HAS_LOST_SPANS.store(true, Ordering::Relaxed))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// Does nothing unless an endpoint or an exporter is named.
pub fn start_tracing(service: &'static str) -> anyhow::Result<()> {
    if !is_wanted()? {
        return Ok(());
    }
    let batches = match setting("OTEL_BSP_MAX_QUEUE_SIZE") {
        Some(_) => BatchConfigBuilder::default(),
        None => BatchConfigBuilder::default().with_max_queue_size(QUEUED_SPANS),
    };
    let processor = BatchSpanProcessor::builder(Watched(exporter()?)).with_batch_config(batches.build()).build();
    let provider = SdkTracerProvider::builder().with_span_processor(processor).with_resource(resource(service)).build();
    let tracer = provider.tracer("hectare");
    let _ = TRACING.set((provider, tracer));
    Ok(())
}

/// Waits up to five seconds for the collector to take the spans that have ended.
pub fn finish_tracing() -> anyhow::Result<()> {
    let has_finished = TRACING.get().is_none_or(|(provider, _)| provider.shutdown().is_ok());
    ensure!(has_finished && !HAS_LOST_SPANS.load(Ordering::Relaxed), "the collector did not take all spans");
    Ok(())
}

/// With tracing off, this one load is all that a span costs.
#[inline]
pub(crate) fn tracer() -> Option<&'static SdkTracer> {
    TRACING.get().map(|(_, tracer)| tracer)
}

fn is_wanted() -> anyhow::Result<bool> {
    if setting("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match setting("OTEL_TRACES_EXPORTER").as_deref() {
        None => Ok(otlp_setting("ENDPOINT").is_some()),
        Some("none") => Ok(false),
        Some("otlp") => Ok(true),
        Some(other) => bail!("OTEL_TRACES_EXPORTER names {other:?}, and only otlp is built"),
    }
}

fn exporter() -> anyhow::Result<SpanExporter> {
    if let Some(name) = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].iter().find(|it| otlp_setting(it).is_some())
    {
        bail!("OTEL_EXPORTER_OTLP_{name} is not built; SSL_CERT_FILE names an authority to trust");
    }
    match otlp_setting("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Ok(SpanExporter::builder().with_http().build()?),
        Some("grpc") => {
            // The connection must outlive the program's own runtimes, which are gone when the last spans go out.
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let _inside = Box::leak(Box::new(runtime)).enter();
            let mut builder = SpanExporter::builder().with_tonic();
            if otlp_setting("ENDPOINT").is_some_and(|url| url.starts_with("https:")) {
                builder = builder.with_tls_config(ClientTlsConfig::new().with_enabled_roots());
            }
            Ok(builder.build()?)
        }
        Some(other) => bail!("the OTLP protocol {other:?} is not built; http/protobuf and grpc are"),
    }
}

fn resource(service: &'static str) -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = setting("OTEL_SERVICE_NAME").is_some()
        || setting("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if is_named { resource } else { resource.with_service_name(service) }.build()
}

fn otlp_setting(name: &str) -> Option<String> {
    setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub(crate) fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}
