//! The data source, the ephemeral resource, the list and the action.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use hectare_proto::provider::{self as proto, action_event::Kind};
use hectare_value::{Type, Value};

use crate::wire::{decode, encode, error, number, text, warning, with};
use crate::{Fake, crash};

/// A lease's private bytes: its name, its fault, how often it was renewed, and its period.
type Lease = (String, String, u64, Option<u64>);

impl Fake {
    pub fn read_data(&self, request: proto::ReadDataRequest) -> proto::ReadDataResponse {
        let block = &self.schemas.echo;
        let cloud = self.cloud();
        let config = decode(&request.config, block);
        let _call = cloud.call("data", text(&config, "input"));
        cloud.delay("read_ms", &config);
        let echoed = with(&config, "output", config.get("input").cloned().unwrap_or_else(Value::null));
        let mut state = with(&echoed, "account", text(&cloud.config, "account"));
        let mut diagnostics = Vec::new();
        match text(&config, "fault") {
            "crash" => crash("data"),
            "error" => diagnostics.push(error("Cannot read it", "input")),
            "null" => state = Value::Null(block.implied_type()),
            "unknown" => state = with(&state, "account", Value::unknown(Type::String)),
            _ => {}
        }
        let deferred = self.deferral(request.client_capabilities, &config);
        proto::ReadDataResponse { state: encode(&state, block), diagnostics, deferred }
    }

    pub fn open(&self, request: proto::ConfigRequest) -> proto::OpenResponse {
        let config = decode(&request.config, &self.schemas.lease);
        let lease: Lease =
            (text(&config, "name").into(), text(&config, "fault").into(), 0, number(&config, "renew_ms"));
        let _call = self.cloud().call("open", &lease.0);
        self.cloud().trace(&format!("open {}", lease.0));
        proto::OpenResponse {
            result: encode(&with(&config, "token", format!("token-of-{}", lease.0)), &self.schemas.lease),
            deferred: self.deferral(request.client_capabilities, &config),
            diagnostics: failure(&lease, "open"),
            renew_at: lease.3.map(after),
            private: seal(&lease),
        }
    }

    /// It is recorded as `NAME N`, where N counts the renewals that the private bytes know of.
    pub fn renew(&self, request: proto::HandleRequest) -> proto::RenewResponse {
        let mut lease = unseal(request);
        lease.2 += 1;
        let _call = self.cloud().call("renew", &format!("{} {}", lease.0, lease.2));
        proto::RenewResponse {
            diagnostics: failure(&lease, "renew"),
            renew_at: lease.3.map(after),
            private: seal(&lease),
        }
    }

    pub fn close(&self, request: proto::HandleRequest) -> proto::Diagnostics {
        let lease = unseal(request);
        let _call = self.cloud().call("close", &format!("{} {}", lease.0, lease.2));
        self.cloud().trace(&format!("close {}", lease.0));
        proto::Diagnostics { diagnostics: failure(&lease, "close") }
    }

    /// It heeds no limit, which leaves that to the client.
    pub fn list(&self, request: proto::ListRequest) -> Vec<proto::ListEvent> {
        let config = decode(&request.config, &self.schemas.search);
        let _call = self.cloud().call("list", text(&config, "prefix"));
        let ids = self.cloud().ids().into_iter().filter(|id| id.starts_with(text(&config, "prefix")));
        let things = ids.map(|id| self.fetch(&self.schemas.thing, &id)).map(|thing| proto::ListEvent {
            identity: self.identity(&request.type_name, text(&thing, "id")),
            display_name: format!("Thing {}", text(&thing, "name")),
            resource_object: encode(&thing, &self.schemas.thing).filter(|_| request.include_resource_object),
            diagnostics: Vec::new(),
        });
        let complaint = match text(&config, "fault") {
            "error" => Some(error("Cannot list them", "")),
            "warning" => Some(warning("Some may be missing", "")),
            _ => None,
        };
        things
            .chain(complaint.map(|found| proto::ListEvent { diagnostics: vec![found], ..Default::default() }))
            .collect()
    }

    pub fn plan_action(&self, request: proto::ConfigRequest) -> proto::PlanActionResponse {
        let config = decode(&request.config, &self.schemas.note);
        let refusal = (text(&config, "fault") == "plan_error").then(|| error("Cannot plan the note", "message"));
        let deferred = self.deferral(request.client_capabilities, &config);
        proto::PlanActionResponse { diagnostics: refusal.into_iter().collect(), deferred }
    }

    pub fn invoke(&self, request: proto::ConfigRequest) -> Vec<proto::ActionEvent> {
        let config = decode(&request.config, &self.schemas.note);
        let cloud = self.cloud();
        let message = text(&config, "message");
        let _call = cloud.call("invoke", message);
        cloud.trace(&format!("note {message}{}", "*".repeat(text(&config, "password").len())));
        cloud.wait_for_release();
        let diagnostics = match text(&config, "fault") {
            "crash" => crash("invoke"),
            "error" => vec![error("Cannot send the note", "")],
            _ => Vec::new(),
        };
        let progress = Kind::Progress(proto::Message { text: format!("Noting {message}") });
        [progress, Kind::Completed(proto::Diagnostics { diagnostics })]
            .map(|kind| proto::ActionEvent { kind: Some(kind) })
            .into()
    }
}

fn failure((_, fault, ..): &Lease, verb: &str) -> Vec<proto::Diagnostic> {
    (fault.strip_suffix("_error") == Some(verb)).then(|| error(&format!("Cannot {verb} it"), "")).into_iter().collect()
}

fn seal(lease: &Lease) -> Option<Bytes> {
    serde_json::to_vec(lease).ok().map(Bytes::from)
}

fn unseal(request: proto::HandleRequest) -> Lease {
    serde_json::from_slice(&request.private.unwrap_or_default()).expect("the private bytes of a lease")
}

fn after(milliseconds: u64) -> proto::Timestamp {
    let due = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default() + Duration::from_millis(milliseconds);
    proto::Timestamp { seconds: due.as_secs() as i64, nanos: due.subsec_nanos() as i32 }
}
