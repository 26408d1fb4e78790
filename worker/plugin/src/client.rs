//! The gRPC connection to one provider process.

use std::error::Error;
use std::time::Duration;

use hectare_model::Finding;
use hectare_proto::provider as proto;
use hectare_telemetry::ProviderCall;
use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::log::Log;
use crate::process::{Process, Protocol};
use crate::{Attachment, CallResult, Catalog, Exchange, Failure, Launch, wire};

/// The same limit as providers set for themselves.
const LARGEST_MESSAGE: usize = 256 << 20;
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// A running provider. Dropping it kills the process; `shut_down` lets it clean up first.
pub struct Plugin {
    name: String,
    protocol: Protocol,
    grpc: Grpc<Channel>,
    /// None if someone else has started it, and will end it.
    process: Option<Process>,
}

/// A method's path in protocol 5 and in protocol 6.
#[derive(Clone, Copy)]
pub(crate) struct Method(pub &'static str, pub &'static str);

macro_rules! method {
    ($both:literal) => {
        method!($both, $both)
    };
    ($five:literal, $six:literal) => {
        $crate::client::Method(concat!("/tfplugin5.Provider/", $five), concat!("/tfplugin6.Provider/", $six))
    };
}
pub(crate) use method;

const STDIO: Method = Method("/plugin.GRPCStdio/StreamStdio", "/plugin.GRPCStdio/StreamStdio");
const SHUTDOWN: Method = Method("/plugin.GRPCController/Shutdown", "/plugin.GRPCController/Shutdown");

impl Plugin {
    /// On Linux the process dies with the thread that calls this, so call it from one that outlives the provider.
    pub async fn start(launch: &Launch<'_>) -> Result<Plugin, Finding> {
        let failed = |cause: String| Finding::error(format!("Cannot start the provider {}", launch.name), cause);
        let log = Log::new(launch);
        let (process, handshake) = Process::start(launch, log.clone()).await.map_err(failed)?;
        let connecting = async { Endpoint::from_shared(handshake.url)?.connect().await };
        let channel = match connecting.await {
            Ok(channel) => channel,
            Err(error) => {
                let ending = process.end(Duration::from_millis(200)).await;
                return Err(failed(format!("Cannot connect to it ({}), and {ending}", root_cause(&error))));
            }
        };
        let grpc = Grpc::new(channel).max_decoding_message_size(LARGEST_MESSAGE);
        tokio::spawn(drain_stdio(grpc.clone(), log));
        Ok(Plugin { name: launch.name.to_owned(), protocol: handshake.protocol, grpc, process: Some(process) })
    }

    pub async fn attach(name: &str, Attachment(handshake): &Attachment) -> Result<Plugin, Finding> {
        let connecting = async { Endpoint::from_shared(handshake.url.clone())?.connect().await };
        let channel = connecting.await.map_err(|error| {
            let detail = format!("TF_REATTACH_PROVIDERS has it at {}: {}.", handshake.url, root_cause(&error));
            Finding::error(format!("Cannot connect to the provider {name}"), detail)
        })?;
        let grpc = Grpc::new(channel).max_decoding_message_size(LARGEST_MESSAGE);
        Ok(Plugin { name: name.to_owned(), protocol: handshake.protocol, grpc, process: None })
    }

    pub async fn catalog(&self, exchange: &mut Exchange) -> CallResult<Catalog> {
        let mut schemas: proto::SchemaResponse =
            self.unary(method!("GetSchema", "GetProviderSchema"), proto::Empty {}, exchange).await?;
        exchange.absorb(wire::findings(std::mem::take(&mut schemas.diagnostics)))?;
        let identities = match self.send(method!("GetResourceIdentitySchemas"), proto::Empty {}).await {
            Ok(answer) => answer,
            Err(status) if status.code() == Code::Unimplemented => proto::IdentitySchemasResponse::default(),
            Err(status) => return Err(self.explain(status, exchange).await),
        };
        exchange.absorb(wire::findings(identities.diagnostics))?;
        let protocol = self.protocol as u32;
        let identities = identities.identity_schemas;
        Catalog::decode(proto::StoredSchemas { protocol, schemas: Some(schemas), identities })
            .or_else(|finding| exchange.refuse(finding))
    }

    /// Returns once the process is gone.
    pub async fn shut_down(&self) {
        let Some(process) = &self.process else { return };
        if !process.has_ended() {
            // It drops the connection rather than answer.
            let asking = unary::<_, proto::Empty>(self.grpc.clone(), SHUTDOWN.0, proto::Empty {});
            let _ = tokio::time::timeout(EXIT_PATIENCE, asking).await;
        }
        process.end(EXIT_PATIENCE).await;
    }

    pub fn has_ended(&self) -> bool {
        self.process.as_ref().is_some_and(Process::has_ended)
    }

    /// In bytes; none where the system does not tell.
    pub fn resident_memory(&self) -> Option<u64> {
        self.process.as_ref()?.resident_memory()
    }

    pub(crate) async fn unary<Q, A>(&self, method: Method, request: Q, exchange: &mut Exchange) -> CallResult<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.check_alive(exchange).await?;
        match self.send(method, request).await {
            Ok(answer) => Ok(answer),
            Err(status) => Err(self.explain(status, exchange).await),
        }
    }

    pub(crate) async fn stream<Q, A>(
        &self,
        method: Method,
        request: Q,
        exchange: &mut Exchange,
    ) -> CallResult<Streaming<A>>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.check_alive(exchange).await?;
        let call = ProviderCall::start(&self.name, self.path(method));
        let opened = open_stream(self.grpc.clone(), PathAndQuery::from_static(self.path(method)), request).await;
        call.end(&opened);
        match opened {
            Ok(stream) => Ok(stream),
            Err(status) => Err(self.explain(status, exchange).await),
        }
    }

    pub(crate) async fn next<A>(&self, stream: &mut Streaming<A>, exchange: &mut Exchange) -> CallResult<Option<A>> {
        match stream.message().await {
            Ok(event) => Ok(event),
            Err(status) => Err(self.explain(status, exchange).await),
        }
    }

    async fn send<Q, A>(&self, method: Method, request: Q) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let call = ProviderCall::start(&self.name, self.path(method));
        let answer = unary(self.grpc.clone(), self.path(method), request).await;
        call.end(&answer);
        answer
    }

    fn path(&self, Method(five, six): Method) -> &'static str {
        if self.protocol == Protocol::Five { five } else { six }
    }

    /// What is not sent to a dead process leaves nothing in doubt.
    async fn check_alive(&self, exchange: &mut Exchange) -> CallResult<()> {
        if self.has_ended() { exchange.refuse(self.crash().await) } else { Ok(()) }
    }

    async fn explain(&self, status: Status, exchange: &mut Exchange) -> Failure {
        // A status that the provider sent has no source; one that the transport made up does.
        let connection_broke = status.source().is_some() || self.has_ended();
        let (finding, failure) = match status.code() {
            _ if connection_broke => (self.crash().await, Failure::Unanswered),
            // These come from the provider's gRPC server before any handler runs.
            Code::Unimplemented | Code::InvalidArgument => (self.rejection(&status), Failure::Refused),
            _ => (self.rejection(&status), Failure::Unanswered),
        };
        exchange.findings.push(finding);
        failure
    }

    async fn crash(&self) -> Finding {
        let ending = match &self.process {
            Some(process) => process.end(EXIT_PATIENCE).await,
            None => "the connection to it broke.".into(),
        };
        Finding::error(format!("The provider {} crashed", self.name), format!("It gave no answer, and {ending}"))
    }

    fn rejection(&self, status: &Status) -> Finding {
        let detail = format!("The call ended with the status {:?}: {}", status.code(), status.message());
        Finding::error(format!("The provider {} failed", self.name), detail)
    }
}

async fn unary<Q, A>(mut grpc: Grpc<Channel>, path: &'static str, request: Q) -> Result<A, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc.unary(Request::new(request), PathAndQuery::from_static(path), ProstCodec::default()).await?.into_inner())
}

async fn open_stream<Q, A>(mut grpc: Grpc<Channel>, path: PathAndQuery, request: Q) -> Result<Streaming<A>, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc.server_streaming(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

/// What a provider's code prints comes this way, and blocks it if nobody reads.
async fn drain_stdio(grpc: Grpc<Channel>, log: Log) -> Result<(), Status> {
    let mut stream = open_stream(grpc, PathAndQuery::from_static(STDIO.0), proto::Empty {}).await?;
    while let Some(proto::StdioData { data, .. }) = stream.message().await? {
        log.write(&data);
    }
    Ok(())
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
