//! One call to a provider, as a span and as a latency.

use std::time::Instant;

use crate::metrics::PROVIDER_CALLS;
use crate::trace::{KeyValue, Span};

pub struct ProviderCall<'a> {
    provider: &'a str,
    path: &'static str,
    since: Option<Instant>,
    span: Span,
}

impl<'a> ProviderCall<'a> {
    /// `path` is the gRPC method's, as in `/tfplugin6.Provider/ReadResource`.
    #[inline]
    pub fn start(provider: &'a str, path: &'static str) -> ProviderCall<'a> {
        let span = Span::of_call(|| {
            let attributes = vec![
                KeyValue::new("rpc.system", "grpc"),
                KeyValue::new("rpc.method", method_of(path)),
                KeyValue::new("hectare.provider", provider.to_owned()),
            ];
            (path.trim_start_matches('/').into(), attributes)
        });
        ProviderCall { provider, path, since: crate::metrics::are_served().then(Instant::now), span }
    }

    #[inline]
    pub fn end<T, E>(self, answer: &Result<T, E>) {
        self.span.fail_if(|| answer.is_err());
        if let Some(since) = self.since {
            PROVIDER_CALLS.observe([self.provider, method_of(self.path)], since.elapsed());
        }
    }
}

fn method_of(path: &'static str) -> &'static str {
    path.rsplit('/').next().unwrap_or(path)
}
