//! Each call of the provider trait as a request to a provider process.

use async_trait::async_trait;
use hectare_model::statefile::TERRAFORM_VERSION;
use hectare_model::{Attributes, Finding, Identity, ImportSource, Mode, TERRAFORM_REGISTRY};
use hectare_proto::provider::{self as proto, action_event};
use hectare_value::{Path, PathStep, Type, Value};

use crate::client::{Method, method};
use crate::{
    CallResult, Change, Changed, Exchange, Failure, Foreign, Found, Function, Handle, Kind, Plugin, Progress, Provider,
    Remote, Search, Typed, wire,
};

#[async_trait(?Send)]
impl Provider for Plugin {
    async fn validate_provider(&self, (config, ty): Typed<'_>, exchange: &mut Exchange) -> CallResult<()> {
        let request = proto::ValidateProviderRequest { config: exchange.encode(config, ty)? };
        let answer: proto::ValidateProviderResponse =
            self.unary(method!("PrepareProviderConfig", "ValidateProviderConfig"), request, exchange).await?;
        exchange.hear(answer.diagnostics)
    }

    async fn configure(&self, (config, ty): Typed<'_>, exchange: &mut Exchange) -> CallResult<()> {
        let request = proto::ConfigureRequest {
            terraform_version: TERRAFORM_VERSION.into(),
            config: exchange.encode(config, ty)?,
            client_capabilities: exchange.capabilities(),
        };
        self.tell(method!("Configure", "ConfigureProvider"), request, exchange).await
    }

    async fn validate(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<()> {
        let method = match kind.mode {
            Mode::Managed => method!("ValidateResourceTypeConfig", "ValidateResourceConfig"),
            Mode::Data => method!("ValidateDataSourceConfig", "ValidateDataResourceConfig"),
            Mode::Ephemeral => method!("ValidateEphemeralResourceConfig"),
            Mode::Action => method!("ValidateActionConfig"),
            Mode::List => return self.validate_open_list(kind, config, exchange).await,
        };
        self.tell(method, config_request(kind, config, exchange)?, exchange).await
    }

    async fn upgrade(
        &self,
        kind: &Kind,
        version: u64,
        stored: &Attributes,
        exchange: &mut Exchange,
    ) -> CallResult<Value> {
        let request =
            proto::UpgradeRequest { type_name: name(kind), version: version as i64, raw: wire::raw_state(stored) };
        let answer: proto::ValueResponse = self.unary(method!("UpgradeResourceState"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.decode(answer.value, &kind.ty)
    }

    async fn upgrade_identity(
        &self,
        kind: &Kind,
        stored: &Identity,
        exchange: &mut Exchange,
    ) -> CallResult<Option<Value>> {
        let version = stored.schema_version as i64;
        let request = proto::UpgradeRequest { type_name: name(kind), version, raw: wire::raw_json(&stored.json) };
        let answer: proto::UpgradeIdentityResponse =
            self.unary(method!("UpgradeResourceIdentity"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.decode_identity(kind, answer.identity)
    }

    async fn read(&self, kind: &Kind, current: &Remote, exchange: &mut Exchange) -> CallResult<Remote> {
        let request = proto::ReadRequest {
            type_name: name(kind),
            current_state: exchange.encode(&current.value, &kind.ty)?,
            private: current.private.clone(),
            provider_meta: exchange.encode_meta()?,
            client_capabilities: exchange.capabilities(),
            current_identity: exchange.encode_identity(kind, current.identity.as_ref())?,
        };
        let answer: proto::ReadResponse = self.unary(method!("ReadResource"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)?;
        remote(kind, (answer.new_state, &answer.private, answer.new_identity), exchange)
    }

    async fn plan(&self, kind: &Kind, change: Change<'_>, exchange: &mut Exchange) -> CallResult<Changed> {
        let request = proto::PlanRequest {
            type_name: name(kind),
            prior_state: exchange.encode(change.prior, &kind.ty)?,
            proposed_new_state: exchange.encode(&change.next.value, &kind.ty)?,
            config: exchange.encode(change.config, &kind.ty)?,
            prior_private: change.next.private.clone(),
            provider_meta: exchange.encode_meta()?,
            client_capabilities: exchange.capabilities(),
            prior_identity: exchange.encode_identity(kind, change.next.identity.as_ref())?,
            planned_private: exchange.planned_private.clone(),
        };
        let answer: proto::PlanResponse = self.unary(method!("PlanResourceChange"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)?;
        Ok(Changed {
            object: remote(kind, (answer.planned_state, &answer.planned_private, answer.planned_identity), exchange)?,
            requires_replace: answer.requires_replace.into_iter().map(wire::path).collect(),
            legacy: answer.legacy_type_system,
        })
    }

    async fn apply(&self, kind: &Kind, change: Change<'_>, exchange: &mut Exchange) -> CallResult<Changed> {
        let request = proto::ApplyRequest {
            type_name: name(kind),
            prior_state: exchange.encode(change.prior, &kind.ty)?,
            planned_state: exchange.encode(&change.next.value, &kind.ty)?,
            config: exchange.encode(change.config, &kind.ty)?,
            planned_private: change.next.private.clone(),
            provider_meta: exchange.encode_meta()?,
            planned_identity: exchange.encode_identity(kind, change.next.identity.as_ref())?,
        };
        let answer: proto::ApplyResponse = self.unary(method!("ApplyResourceChange"), request, exchange).await?;
        exchange.findings.extend(wire::findings(answer.diagnostics));
        let mut object = remote(kind, (answer.new_state, &answer.private, None), exchange)?;
        // A bad identity is an error, but no reason to lose the object.
        object.identity = exchange.decode_identity(kind, answer.new_identity).unwrap_or_default();
        Ok(Changed { object, requires_replace: Vec::new(), legacy: answer.legacy_type_system })
    }

    async fn import(&self, kind: &Kind, source: &ImportSource, exchange: &mut Exchange) -> CallResult<Vec<Remote>> {
        let (id, identity) = match source {
            ImportSource::Id(id) => (id.clone(), None),
            ImportSource::Identity(identity) => (String::new(), exchange.encode_identity(kind, Some(identity))?),
        };
        let request =
            proto::ImportRequest { type_name: name(kind), id, client_capabilities: exchange.capabilities(), identity };
        let answer: proto::ImportResponse = self.unary(method!("ImportResourceState"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)?;
        let (ours, others): (Vec<_>, Vec<_>) =
            answer.imported_resources.into_iter().partition(|found| found.type_name == kind.name.as_str());
        exchange.findings.extend(others.iter().map(|other| {
            let detail = format!("The provider also offered an object of type {}; import it too.", other.type_name);
            Finding::warning("Related object not imported", detail)
        }));
        ours.into_iter().map(|found| remote(kind, (found.state, &found.private, found.identity), exchange)).collect()
    }

    async fn convert(&self, kind: &Kind, source: Foreign<'_>, exchange: &mut Exchange) -> CallResult<Remote> {
        // Providers recognise one another by the address that they were written against.
        let host = if source.provider.is_public() { TERRAFORM_REGISTRY } else { source.provider.host() };
        let identity = source.data.identity.as_ref();
        let request = proto::MoveRequest {
            source_provider_address: source.provider.with_host(host).to_string(),
            source_type_name: source.type_name.into(),
            source_schema_version: source.data.schema_version as i64,
            source_state: wire::raw_state(&source.data.attributes),
            target_type_name: name(kind),
            source_private: source.data.private.clone(),
            source_identity: identity.and_then(|identity| wire::raw_json(&identity.json)),
            source_identity_schema_version: identity.map_or(0, |identity| identity.schema_version as i64),
        };
        let answer: proto::MoveResponse = self.unary(method!("MoveResourceState"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        remote(kind, (answer.target_state, &answer.target_private, answer.target_identity), exchange)
    }

    async fn generate_config(&self, kind: &Kind, state: &Value, exchange: &mut Exchange) -> CallResult<Value> {
        let request = proto::ConfigRequest { client_capabilities: None, ..config_request(kind, state, exchange)? };
        let answer: proto::ValueResponse = self.unary(method!("GenerateResourceConfig"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.decode(answer.value, &kind.ty)
    }

    async fn call(
        &self,
        (name, schema): Function<'_>,
        arguments: &[Value],
        exchange: &mut Exchange,
    ) -> CallResult<Value> {
        let parameters = schema.parameters.iter().chain(schema.variadic.iter().cycle());
        let arguments = arguments.iter().zip(parameters).map(|(argument, to)| exchange.encode(argument, &to.ty));
        let arguments = arguments.filter_map(Result::transpose).collect::<CallResult<_>>()?;
        let request = proto::FunctionRequest { name: name.into(), arguments };
        let answer: proto::FunctionResponse = self.unary(method!("CallFunction"), request, exchange).await?;
        if let Some(error) = answer.error {
            let path = error.function_argument.map(|index| Path(vec![PathStep::Index(index)]));
            return exchange.refuse(Finding { path, ..Finding::error("Error in function call", error.text) });
        }
        exchange.decode(answer.result, &schema.returns)
    }

    async fn read_data(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<Value> {
        let request = proto::ReadDataRequest {
            type_name: name(kind),
            config: exchange.encode(config, &kind.ty)?,
            provider_meta: exchange.encode_meta()?,
            client_capabilities: exchange.capabilities(),
        };
        let answer: proto::ReadDataResponse = self.unary(method!("ReadDataSource"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)?;
        exchange.decode(answer.state, &kind.ty)
    }

    async fn open(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<(Value, Handle)> {
        let request = config_request(kind, config, exchange)?;
        let answer: proto::OpenResponse = self.unary(method!("OpenEphemeralResource"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)?;
        let handle = Handle { private: answer.private, renew_at: wire::time(answer.renew_at) };
        Ok((exchange.decode(answer.result, &kind.ty)?, handle))
    }

    async fn renew(&self, kind: &Kind, handle: &Handle, exchange: &mut Exchange) -> CallResult<Handle> {
        let request = proto::HandleRequest { type_name: name(kind), private: handle.private.clone() };
        let answer: proto::RenewResponse = self.unary(method!("RenewEphemeralResource"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        Ok(Handle { private: answer.private.or_else(|| handle.private.clone()), renew_at: wire::time(answer.renew_at) })
    }

    async fn close(&self, kind: &Kind, handle: &Handle, exchange: &mut Exchange) -> CallResult<()> {
        let request = proto::HandleRequest { type_name: name(kind), private: handle.private.clone() };
        self.tell(method!("CloseEphemeralResource"), request, exchange).await
    }

    async fn validate_list(&self, kind: &Kind, search: Search<'_>, exchange: &mut Exchange) -> CallResult<()> {
        let options = (&Value::Bool(search.include_resource), &Value::int(search.limit));
        self.validate_list_with(kind, search.config, options, exchange).await
    }

    async fn list(&self, kind: &Kind, search: Search<'_>, exchange: &mut Exchange) -> CallResult<Vec<Found>> {
        let request = proto::ListRequest {
            type_name: name(kind),
            config: exchange.encode(search.config, &kind.ty)?,
            include_resource_object: search.include_resource,
            limit: search.limit,
        };
        let mut events = self.stream(method!("ListResource"), request, exchange).await?;
        let mut found = Vec::new();
        while (found.len() as i64) < search.limit
            && let Some(event) = self.next(&mut events, exchange).await?
        {
            found.extend(listed(event, search, exchange)?);
        }
        Ok(found)
    }

    async fn plan_action(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<()> {
        let request = config_request(kind, config, exchange)?;
        let answer: proto::PlanActionResponse = self.unary(method!("PlanAction"), request, exchange).await?;
        exchange.hear(answer.diagnostics)?;
        exchange.hear_deferral(answer.deferred)
    }

    async fn invoke(
        &self,
        kind: &Kind,
        config: &Value,
        progress: Progress<'_>,
        exchange: &mut Exchange,
    ) -> CallResult<()> {
        let request = config_request(kind, config, exchange)?;
        let mut events = self.stream(method!("InvokeAction"), request, exchange).await?;
        while let Some(proto::ActionEvent { kind }) = self.next(&mut events, exchange).await? {
            match kind {
                Some(action_event::Kind::Progress(message)) => progress(&message.text),
                Some(action_event::Kind::Completed(result)) => return exchange.hear(result.diagnostics),
                None => {}
            }
        }
        exchange.findings.push(Finding::error("Action did not complete", "The provider never said how it ended."));
        Err(Failure::Unanswered)
    }

    async fn stop(&self) {
        // The calls that it cuts short report for themselves.
        let _: CallResult<proto::Message> =
            self.unary(method!("Stop", "StopProvider"), proto::Empty {}, &mut Exchange::default()).await;
    }
}

impl Plugin {
    /// A call whose whole answer is its diagnostics.
    async fn tell(&self, method: Method, request: impl prost::Message + 'static, to: &mut Exchange) -> CallResult<()> {
        let answer: proto::Diagnostics = self.unary(method, request, to).await?;
        to.hear(answer.diagnostics)
    }

    /// Validates a `list` block whose options are not evaluated yet.
    async fn validate_open_list(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<()> {
        let options = (&Value::unknown(Type::Bool), &Value::unknown(Type::Number));
        self.validate_list_with(kind, config, options, exchange).await
    }

    async fn validate_list_with(
        &self,
        kind: &Kind,
        config: &Value,
        (include_resource, limit): (&Value, &Value),
        exchange: &mut Exchange,
    ) -> CallResult<()> {
        let request = proto::ValidateListRequest {
            type_name: name(kind),
            config: exchange.encode(config, &kind.ty)?,
            include_resource_object: exchange.encode(include_resource, &Type::Bool)?,
            limit: exchange.encode(limit, &Type::Number)?,
        };
        self.tell(method!("ValidateListResourceConfig"), request, exchange).await
    }
}

fn name(kind: &Kind) -> String {
    kind.name.as_str().to_owned()
}

fn config_request(kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<proto::ConfigRequest> {
    let config = exchange.encode(config, &kind.ty)?;
    Ok(proto::ConfigRequest { type_name: name(kind), config, client_capabilities: exchange.capabilities() })
}

fn remote(
    kind: &Kind,
    (state, private, identity): (Option<proto::DynamicValue>, &[u8], Option<proto::Identity>),
    exchange: &mut Exchange,
) -> CallResult<Remote> {
    Ok(Remote {
        value: exchange.decode(state, &kind.ty)?,
        // A copy, since a slice would keep the whole receive buffer alive for as long as the state.
        private: bytes::Bytes::copy_from_slice(private),
        identity: exchange.decode_identity(kind, identity)?,
    })
}

/// None for an event that only warns.
fn listed(event: proto::ListEvent, search: Search, exchange: &mut Exchange) -> CallResult<Option<Found>> {
    let warns = !event.diagnostics.is_empty();
    exchange.hear(event.diagnostics)?;
    let Some(identity) = exchange.decode_identity(search.listed, event.identity)? else {
        let finding = Finding::error("Provider listed an object without identity", "This is a bug in the provider.");
        return if warns { Ok(None) } else { exchange.refuse(finding) };
    };
    let resource = exchange.decode(event.resource_object.filter(|_| search.include_resource), &search.listed.ty)?;
    Ok(Some(Found { display_name: event.display_name, identity, resource: Some(resource).filter(|r| !r.is_null()) }))
}
