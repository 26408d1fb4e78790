//! The plugin's handshake and its gRPC server, which passes messages on as bytes.

use std::convert::Infallible;
use std::path::PathBuf;

use bytes::{Buf, BufMut, Bytes};
use futures::stream;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tower::service_fn;

use crate::Fake;

pub fn serve(protocol: u32, fake: Fake) -> Result<(), Box<dyn std::error::Error>> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(2)
    }));
    let fake: &'static Fake = Box::leak(Box::new(fake));
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(4096).enable_all().build()?;
    runtime.block_on(async {
        let _ignored = signal(SignalKind::interrupt())?;
        let folder = std::env::var_os("PLUGIN_UNIX_SOCKET_DIR").map_or_else(std::env::temp_dir, PathBuf::from);
        let socket = tempfile::Builder::new().prefix("fake").make_in(folder, |path| UnixListener::bind(path))?;
        let (listener, path) = socket.into_parts();
        println!("1|{protocol}|unix|{}|grpc|", path.display());
        // The name goes once the client has come, since this process ends without unwinding.
        let mut path = Some(path);
        let clients = futures::StreamExt::inspect(UnixListenerStream::new(listener), move |_| drop(path.take()));
        Ok(Server::builder().serve_with_incoming(service_fn(move |request| route(fake, request)), clients).await?)
    })
}

/// A unary answer is, on the wire, a stream of one message.
async fn route(fake: &'static Fake, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    if method == "StartStream" {
        // The peers' broker, which never sends a message.
        return Ok(Status::unimplemented(method).into_http());
    }
    let handler = service_fn(move |request: Request<Bytes>| {
        let method = method.clone();
        async move {
            let call = tokio::task::spawn_blocking(move || fake.answer(&method, request.into_inner()));
            let messages = call.await.map_err(|error| Status::internal(error.to_string()))??;
            Ok::<_, Status>(Response::new(stream::iter(messages.into_iter().map(Ok))))
        }
    });
    Ok(Grpc::new(Verbatim).max_decoding_message_size(256 << 20).server_streaming(handler, request).await)
}

struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Verbatim;
    type Decoder = Verbatim;

    fn encoder(&mut self) -> Verbatim {
        Verbatim
    }

    fn decoder(&mut self) -> Verbatim {
        Verbatim
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
