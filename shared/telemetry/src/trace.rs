//! Spans. Each is the child of the one that its thread or its future is inside. They hold names, and never a value.

use std::borrow::Cow;
use std::collections::HashMap;

use futures::future::Either;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
pub use opentelemetry::{Context, ContextGuard, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use crate::export::{setting, tracer};

/// The W3C headers `traceparent` and `tracestate`, by which another process continues a trace.
pub type Carrier = HashMap<String, String>;

/// Ends when it is dropped. With tracing off it is nothing, and no name or attribute is computed.
pub struct Span(Option<Box<Context>>);

/// The attributes of a task, which its provider calls repeat.
struct Subject(Vec<KeyValue>);

type Description = (Cow<'static, str>, Vec<KeyValue>);

impl Span {
    pub fn start(describe: impl FnOnce() -> Description) -> Span {
        Span::below(Context::current, SpanKind::Internal, describe)
    }

    pub fn continuing(carrier: &Carrier, describe: impl FnOnce() -> Description) -> Span {
        Span::below(|| TraceContextPropagator::new().extract(carrier), SpanKind::Server, describe)
    }

    /// Continues the trace of whatever started this process, if that set `TRACEPARENT`.
    pub fn of_process(describe: impl FnOnce() -> Description) -> Span {
        let header = |name: &str| Some((name.to_owned(), setting(&name.to_uppercase())?));
        let carrier: Carrier = ["traceparent", "tracestate"].into_iter().filter_map(header).collect();
        Span::below(|| TraceContextPropagator::new().extract(&carrier), SpanKind::Internal, describe)
    }

    pub fn of_task(describe: impl FnOnce() -> Description) -> Span {
        let Some((name, attributes)) = tracer().map(|_| describe()) else { return Span(None) };
        let subject = Subject(attributes.clone());
        Span::below(|| Context::current_with_value(subject), SpanKind::Internal, || (name, attributes))
    }

    pub(crate) fn of_call(describe: impl FnOnce() -> Description) -> Span {
        Span::below(Context::current, SpanKind::Client, || {
            let (name, mut attributes) = describe();
            attributes.extend(Context::current().get::<Subject>().iter().flat_map(|subject| subject.0.clone()));
            (name, attributes)
        })
    }

    /// Puts the thread inside it, for as long as the guard lives.
    pub fn enter(&self) -> Option<ContextGuard> {
        self.0.as_deref().cloned().map(Context::attach)
    }

    /// Puts the future inside it.
    pub fn around<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        match self.0.as_deref() {
            None => Either::Left(future),
            Some(context) => Either::Right(Box::pin(future.with_context(context.clone()))),
        }
    }

    /// Without the message, which may quote a value.
    pub fn fail_if(&self, has_failed: impl FnOnce() -> bool) {
        if let Some(context) = self.0.as_ref().filter(|_| has_failed()) {
            context.span().set_status(Status::error(""));
        }
    }

    #[inline]
    fn below(parent: impl FnOnce() -> Context, kind: SpanKind, describe: impl FnOnce() -> Description) -> Span {
        Span(tracer().map(|tracer| {
            let parent = parent();
            let (name, attributes) = describe();
            let span = tracer.span_builder(name).with_kind(kind).with_attributes(attributes);
            Box::new(parent.with_span(span.start_with_context(tracer, &parent)))
        }))
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|context| context.span().end());
    }
}

/// Of the span that the caller is inside; empty if there is none.
pub fn carrier() -> Carrier {
    let mut carrier = Carrier::new();
    TraceContextPropagator::new().inject(&mut carrier);
    carrier
}
