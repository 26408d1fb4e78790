//! The test provider: a plugin process for what no real provider does on demand. `README.md` describes its types.

mod cloud;
mod managed;
mod others;
mod schemas;
mod server;
mod wire;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use hectare_proto::provider as proto;
use hectare_value::Value;
use prost::Message;
use tonic::Status;

use cloud::Cloud;
use schemas::Schemas;
use wire::{decode, error, flag, text, warning};

/// Every call blocks a thread of its own, as it would a goroutine.
struct Fake {
    schemas: Schemas,
    cloud: OnceLock<Cloud>,
}

static STOPPED: AtomicBool = AtomicBool::new(false);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_none() {
        for (name, value) in hectare_test_provider::environment_for(&std::env::current_exe()?) {
            println!("export {name}='{}'", value.display());
        }
        return Ok(());
    }
    let is_five = std::env::args().next().is_some_and(|path| path.ends_with("fake5_v1.0.0"));
    let protocol = if is_five { 5 } else { 6 };
    server::serve(protocol, Fake { schemas: Schemas::new(protocol), cloud: OnceLock::new() })
}

impl Fake {
    /// The messages of the answer: one, unless the call streams.
    fn answer(&self, method: &str, request: Bytes) -> Result<Vec<Vec<u8>>, Status> {
        let one = match method {
            "GetSchema" | "GetProviderSchema" => self.schemas.describe().encode_to_vec(),
            "GetResourceIdentitySchemas" => self.schemas.describe_identities().encode_to_vec(),
            "PrepareProviderConfig" | "ValidateProviderConfig" | "ValidateListResourceConfig" => Vec::new(),
            "Configure" | "ConfigureProvider" => self.configure(parse(request)?).encode_to_vec(),
            "ValidateResourceTypeConfig" | "ValidateResourceConfig" => self.validate(parse(request)?).encode_to_vec(),
            "ValidateDataSourceConfig" | "ValidateDataResourceConfig" => Vec::new(),
            "ValidateEphemeralResourceConfig" | "ValidateActionConfig" => Vec::new(),
            "UpgradeResourceState" => self.upgrade(parse(request)?).encode_to_vec(),
            "UpgradeResourceIdentity" => self.upgrade_identity(parse(request)?).encode_to_vec(),
            "ReadResource" => self.read(parse(request)?).encode_to_vec(),
            "PlanResourceChange" => self.plan(parse(request)?).encode_to_vec(),
            "ApplyResourceChange" => self.apply(parse(request)?).encode_to_vec(),
            "ImportResourceState" => self.import(parse(request)?).encode_to_vec(),
            "MoveResourceState" => self.convert(parse(request)?).encode_to_vec(),
            "GenerateResourceConfig" => self.generate(parse(request)?).encode_to_vec(),
            "ReadDataSource" => self.read_data(parse(request)?).encode_to_vec(),
            "OpenEphemeralResource" => self.open(parse(request)?).encode_to_vec(),
            "RenewEphemeralResource" => self.renew(parse(request)?).encode_to_vec(),
            "CloseEphemeralResource" => self.close(parse(request)?).encode_to_vec(),
            "PlanAction" => self.plan_action(parse(request)?).encode_to_vec(),
            "Stop" | "StopProvider" => self.stop().encode_to_vec(),
            "ListResource" => return Ok(self.list(parse(request)?).iter().map(Message::encode_to_vec).collect()),
            "InvokeAction" => return Ok(self.invoke(parse(request)?).iter().map(Message::encode_to_vec).collect()),
            "Shutdown" => std::process::exit(0),
            "GetFunctions" => Vec::new(),
            _ => return Err(Status::unimplemented(method)),
        };
        Ok(vec![one])
    }

    fn configure(&self, request: proto::ConfigureRequest) -> proto::Diagnostics {
        let config = decode(&request.config, &self.schemas.provider);
        assert!(self.cloud.set(Cloud::new(config.clone())).is_ok(), "configured twice");
        drop(self.cloud().call("configure", ""));
        let diagnostics = match text(&config, "fault") {
            "error" => vec![error("Cannot sign in", "token")],
            "warning" => vec![warning("The token expires soon", "token")],
            _ => Vec::new(),
        };
        proto::Diagnostics { diagnostics }
    }

    fn stop(&self) -> proto::Message {
        drop(self.cloud.get().map(|cloud| cloud.call("stop", "")));
        STOPPED.store(true, Relaxed);
        proto::Message::default()
    }

    /// Large real providers crash too if they are used before they are configured.
    fn cloud(&self) -> &Cloud {
        self.cloud.get().expect("a configured provider")
    }

    fn is_legacy(&self) -> bool {
        flag(&self.cloud().config, "legacy")
    }

    /// Puts off everything while its own configuration is unknown, and whatever waits for an absent object.
    fn deferral(&self, client: Option<proto::ClientCapabilities>, subject: &Value) -> Option<proto::Deferred> {
        let needs = text(subject, "needs");
        let reason = match () {
            () if text(subject, "fault") == "defers_unasked" => return Some(proto::Deferred { reason: 3 }),
            () if !self.cloud().config.is_wholly_known() => 2,
            () if subject.get("needs").is_some_and(|needs| !needs.is_known()) => 1,
            () if !needs.is_empty() && self.cloud().load(needs).is_none() => 3,
            () => return None,
        };
        client?.deferral_allowed.then_some(proto::Deferred { reason })
    }
}

fn parse<M: Message + Default>(request: Bytes) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Ends as a Go program does.
fn crash(when: &str) -> ! {
    eprintln!("panic: asked to crash in {when}\n\ngoroutine 1 [running]:\nmain.{when}()");
    std::process::exit(2)
}
