//! The arguments of each backend that hectare implements, under the peers' names, and their environment variables.

use std::collections::BTreeSet;

use serde_json::Value;

use self::Form::{List, Map, Number, Path, Switch, Tags, Text};
use super::BackendKind;

pub const USUAL_SCHEMA: &str = "terraform_remote_state";
pub const USUAL_TABLE: &str = "states";
pub const USUAL_NAMESPACE: &str = "default";

pub struct Argument {
    /// `object.member` for a member of an object.
    pub name: &'static str,
    pub form: Form,
    pub is_secret: bool,
    pub variables: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Form {
    Text,
    /// Text that is not empty.
    Path,
    Switch,
    Number,
    List,
    Map,
    /// A list or a map.
    Tags,
}

pub fn of(kind: BackendKind) -> &'static [Argument] {
    match kind {
        BackendKind::Local => LOCAL,
        BackendKind::S3 => S3,
        BackendKind::Http => HTTP,
        BackendKind::Gcs => GCS,
        BackendKind::Azurerm => AZURERM,
        BackendKind::Pg => PG,
        BackendKind::Kubernetes => KUBERNETES,
        BackendKind::Remote => REMOTE,
        BackendKind::Cloud => CLOUD,
    }
}

const LOCAL: &[Argument] = &[plain("path", Path), plain("workspace_dir", Path)];

const S3: &[Argument] = &[
    plain("bucket", Text),
    plain("key", Text),
    plain("workspace_key_prefix", Text),
    plain("region", Text).or(&["AWS_REGION", "AWS_DEFAULT_REGION"]),
    plain("use_lockfile", Switch),
    plain("dynamodb_table", Text),
    plain("acl", Text),
    plain("state_tags", Map),
    plain("lock_tags", Map),
    plain("encrypt", Switch),
    plain("kms_key_id", Text),
    secret("sse_customer_key", Text).or(&["AWS_SSE_CUSTOMER_KEY"]),
    plain("allowed_account_ids", List),
    plain("forbidden_account_ids", List),
    secret("access_key", Text),
    secret("secret_key", Text),
    secret("token", Text),
    plain("profile", Text),
    plain("shared_credentials_file", Text),
    plain("shared_credentials_files", List),
    plain("shared_config_files", List),
    plain("skip_metadata_api_check", Switch),
    plain("ec2_metadata_service_endpoint", Text),
    plain("ec2_metadata_service_endpoint_mode", Text),
    plain("assume_role.role_arn", Text),
    plain("assume_role.session_name", Text),
    plain("assume_role.external_id", Text),
    plain("assume_role.duration", Text),
    plain("assume_role.policy", Text),
    plain("assume_role.policy_arns", List),
    plain("assume_role.tags", Map),
    plain("role_arn", Text),
    plain("session_name", Text),
    plain("external_id", Text),
    plain("assume_role_duration_seconds", Number),
    plain("assume_role_policy", Text),
    plain("assume_role_policy_arns", List),
    plain("assume_role_tags", Map),
    plain("assume_role_with_web_identity.role_arn", Text).or(&["AWS_ROLE_ARN"]),
    plain("assume_role_with_web_identity.session_name", Text).or(&["AWS_ROLE_SESSION_NAME"]),
    plain("assume_role_with_web_identity.duration", Text),
    plain("assume_role_with_web_identity.policy", Text),
    plain("assume_role_with_web_identity.policy_arns", List),
    secret("assume_role_with_web_identity.web_identity_token", Text).or(&["AWS_WEB_IDENTITY_TOKEN"]),
    plain("assume_role_with_web_identity.web_identity_token_file", Text).or(&["AWS_WEB_IDENTITY_TOKEN_FILE"]),
    plain("endpoints.s3", Text).or(&["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"]),
    plain("endpoints.dynamodb", Text).or(&["AWS_ENDPOINT_URL_DYNAMODB", "AWS_DYNAMODB_ENDPOINT"]),
    plain("endpoints.sts", Text).or(&["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"]),
    plain("endpoint", Text),
    plain("dynamodb_endpoint", Text),
    plain("sts_endpoint", Text),
    plain("sts_region", Text),
    plain("use_path_style", Switch),
    plain("force_path_style", Switch),
    plain("use_fips_endpoint", Switch).or(&["AWS_USE_FIPS_ENDPOINT"]),
    plain("use_dualstack_endpoint", Switch).or(&["AWS_USE_DUALSTACK_ENDPOINT"]),
    plain("custom_ca_bundle", Text).or(&["AWS_CA_BUNDLE"]),
    plain("insecure", Switch),
    plain("http_proxy", Text),
    plain("https_proxy", Text),
    plain("no_proxy", Text).or(&["NO_PROXY", "no_proxy"]),
    plain("max_retries", Number),
    // These switch off, or redirect, calls and checks that hectare never makes.
    plain("skip_credentials_validation", Switch),
    plain("skip_region_validation", Switch),
    plain("skip_requesting_account_id", Switch),
    plain("skip_s3_checksum", Switch),
    plain("endpoints.iam", Text),
    plain("iam_endpoint", Text),
];

const HTTP: &[Argument] = &[
    plain("address", Text).or(&["TF_HTTP_ADDRESS"]),
    plain("update_method", Text).or(&["TF_HTTP_UPDATE_METHOD"]),
    plain("lock_address", Text).or(&["TF_HTTP_LOCK_ADDRESS"]),
    plain("lock_method", Text).or(&["TF_HTTP_LOCK_METHOD"]),
    plain("unlock_address", Text).or(&["TF_HTTP_UNLOCK_ADDRESS"]),
    plain("unlock_method", Text).or(&["TF_HTTP_UNLOCK_METHOD"]),
    plain("username", Text).or(&["TF_HTTP_USERNAME"]),
    secret("password", Text).or(&["TF_HTTP_PASSWORD"]),
    secret("headers", Map),
    plain("skip_cert_verification", Switch),
    plain("retry_max", Number).or(&["TF_HTTP_RETRY_MAX"]),
    plain("retry_wait_min", Number).or(&["TF_HTTP_RETRY_WAIT_MIN"]),
    plain("retry_wait_max", Number).or(&["TF_HTTP_RETRY_WAIT_MAX"]),
    plain("client_certificate_pem", Text).or(&["TF_HTTP_CLIENT_CERTIFICATE_PEM"]),
    secret("client_private_key_pem", Text).or(&["TF_HTTP_CLIENT_PRIVATE_KEY_PEM"]),
    plain("client_ca_certificate_pem", Text).or(&["TF_HTTP_CLIENT_CA_CERTIFICATE_PEM"]),
];

const GCS: &[Argument] = &[
    plain("bucket", Text),
    plain("prefix", Text),
    secret("credentials", Text).or(&["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"]),
    secret("access_token", Text).or(&["GOOGLE_OAUTH_ACCESS_TOKEN"]),
    plain("impersonate_service_account", Text)
        .or(&["GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"]),
    plain("impersonate_service_account_delegates", List),
    secret("encryption_key", Text).or(&["GOOGLE_ENCRYPTION_KEY"]),
    plain("kms_encryption_key", Text).or(&["GOOGLE_KMS_ENCRYPTION_KEY"]),
    plain("storage_custom_endpoint", Text)
        .or(&["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"]),
    plain("universe_domain", Text).or(&["GOOGLE_BACKEND_UNIVERSE_DOMAIN", "GOOGLE_CLOUD_UNIVERSE_DOMAIN"]),
];

const AZURERM: &[Argument] = &[
    plain("storage_account_name", Text),
    plain("container_name", Text),
    plain("key", Text),
    plain("resource_group_name", Text),
    plain("subscription_id", Text).or(&["ARM_SUBSCRIPTION_ID"]),
    plain("environment", Text).or(&["ARM_ENVIRONMENT"]),
    plain("endpoint", Text).or(&["ARM_ENDPOINT"]),
    plain("snapshot", Switch).or(&["ARM_SNAPSHOT"]),
    secret("customer_provided_key", Text).or(&["ARM_CUSTOMER_PROVIDED_KEY"]),
    plain("encryption_scope", Text).or(&["ARM_ENCRYPTION_SCOPE"]),
    secret("access_key", Text).or(&["ARM_ACCESS_KEY"]),
    secret("sas_token", Text).or(&["ARM_SAS_TOKEN"]),
    plain("use_azuread_auth", Switch).or(&["ARM_USE_AZUREAD"]),
    plain("tenant_id", Text).or(&["ARM_TENANT_ID"]),
    plain("client_id", Text).or(&["ARM_CLIENT_ID"]),
    plain("client_id_file_path", Text).or(&["ARM_CLIENT_ID_FILE_PATH"]),
    secret("client_secret", Text).or(&["ARM_CLIENT_SECRET"]),
    plain("client_secret_file_path", Text).or(&["ARM_CLIENT_SECRET_FILE_PATH"]),
    plain("use_oidc", Switch).or(&["ARM_USE_OIDC"]),
    secret("oidc_token", Text).or(&["ARM_OIDC_TOKEN"]),
    plain("oidc_token_file_path", Text).or(&["ARM_OIDC_TOKEN_FILE_PATH", "AZURE_FEDERATED_TOKEN_FILE"]),
    plain("oidc_request_url", Text).or(&[
        "ARM_OIDC_REQUEST_URL",
        "ACTIONS_ID_TOKEN_REQUEST_URL",
        "SYSTEM_OIDCREQUESTURI",
    ]),
    secret("oidc_request_token", Text).or(&[
        "ARM_OIDC_REQUEST_TOKEN",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
        "SYSTEM_ACCESSTOKEN",
    ]),
    // OpenTofu's name, and Terraform's.
    plain("ado_service_connection_id", Text).or(&[
        "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
        "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
        "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
    ]),
    plain("ado_pipeline_service_connection_id", Text),
    plain("use_aks_workload_identity", Switch).or(&["ARM_USE_AKS_WORKLOAD_IDENTITY"]),
    plain("use_msi", Switch).or(&["ARM_USE_MSI"]),
    plain("msi_endpoint", Text).or(&["ARM_MSI_ENDPOINT"]),
    plain("use_cli", Switch).or(&["ARM_USE_CLI"]),
];

const PG: &[Argument] = &[
    // It is secret if it has a password.
    plain("conn_str", Text).or(&["PG_CONN_STR"]),
    plain("schema_name", Text).or(&["PG_SCHEMA_NAME"]),
    plain("table_name", Text).or(&["PG_TABLE_NAME"]),
    plain("index_name", Text).or(&["PG_INDEX_NAME"]),
    plain("skip_schema_creation", Switch).or(&["PG_SKIP_SCHEMA_CREATION"]),
    plain("skip_table_creation", Switch).or(&["PG_SKIP_TABLE_CREATION"]),
    plain("skip_index_creation", Switch).or(&["PG_SKIP_INDEX_CREATION"]),
];

const KUBERNETES: &[Argument] = &[
    plain("secret_suffix", Text),
    plain("labels", Map),
    plain("namespace", Text).or(&["KUBE_NAMESPACE"]),
    plain("in_cluster_config", Switch).or(&["KUBE_IN_CLUSTER_CONFIG"]),
    plain("load_config_file", Switch).or(&["KUBE_LOAD_CONFIG_FILE"]),
    plain("config_path", Text).or(&["KUBE_CONFIG_PATH"]),
    plain("config_paths", List),
    plain("config_context", Text).or(&["KUBE_CTX"]),
    plain("config_context_auth_info", Text).or(&["KUBE_CTX_AUTH_INFO"]),
    plain("config_context_cluster", Text).or(&["KUBE_CTX_CLUSTER"]),
    plain("host", Text).or(&["KUBE_HOST"]),
    plain("insecure", Switch).or(&["KUBE_INSECURE"]),
    plain("cluster_ca_certificate", Text).or(&["KUBE_CLUSTER_CA_CERT_DATA"]),
    plain("proxy_url", Text).or(&["KUBE_PROXY_URL"]),
    plain("username", Text).or(&["KUBE_USER"]),
    secret("password", Text).or(&["KUBE_PASSWORD"]),
    plain("client_certificate", Text).or(&["KUBE_CLIENT_CERT_DATA"]),
    secret("client_key", Text).or(&["KUBE_CLIENT_KEY_DATA"]),
    secret("token", Text).or(&["KUBE_TOKEN"]),
    plain("exec.api_version", Text),
    plain("exec.command", Text),
    plain("exec.args", List),
    secret("exec.env", Map),
];

const REMOTE: &[Argument] = &[
    plain("hostname", Text),
    plain("organization", Text),
    secret("token", Text),
    plain("workspaces.name", Text),
    plain("workspaces.prefix", Text),
];

const CLOUD: &[Argument] = &[
    plain("hostname", Text).or(&["TF_CLOUD_HOSTNAME"]),
    plain("organization", Text).or(&["TF_CLOUD_ORGANIZATION"]),
    secret("token", Text),
    plain("workspaces.name", Text),
    plain("workspaces.tags", Tags),
    plain("workspaces.project", Text).or(&["TF_CLOUD_PROJECT"]),
];

const fn plain(name: &'static str, form: Form) -> Argument {
    Argument { name, form, is_secret: false, variables: &[] }
}

const fn secret(name: &'static str, form: Form) -> Argument {
    Argument { is_secret: true, ..plain(name, form) }
}

impl Argument {
    const fn or(self, variables: &'static [&'static str]) -> Argument {
        Argument { variables, ..self }
    }
}

impl Form {
    /// With the language's conversions between strings, numbers and booleans.
    pub fn convert(self, value: Value) -> Option<Value> {
        match (self, value) {
            (Path, Value::String(text)) if text.is_empty() => None,
            (Text | Path, value @ Value::String(_)) | (Switch, value @ Value::Bool(_)) => Some(value),
            (Text | Path, value @ (Value::Number(_) | Value::Bool(_))) => Some(value.to_string().into()),
            (Switch, Value::String(text)) => match text.as_str() {
                "true" | "1" => Some(true.into()),
                "false" | "0" => Some(false.into()),
                _ => None,
            },
            (Number, Value::Number(number)) => number.as_u64().map(Value::from),
            (Number, Value::String(text)) => text.parse::<u64>().ok().map(Value::from),
            (List, Value::Array(items)) => items.into_iter().map(|item| Text.convert(item)).collect(),
            (Map, Value::Object(entries)) => {
                entries.into_iter().map(|(key, it)| Some((key, Text.convert(it)?))).collect()
            }
            // Terraform's record of `init` has the tags beside their type.
            (Tags, Value::Object(mut typed)) if typed.get("type").is_some_and(Value::is_array) => {
                Tags.convert(typed.remove("value")?)
            }
            // The list is a set, which the peers' record has sorted.
            (Tags, value @ Value::Array(_)) => {
                let tags: BTreeSet<String> = serde_json::from_value(List.convert(value)?).ok()?;
                Some(tags.into_iter().collect())
            }
            (Tags, value) => Map.convert(value),
            _ => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Text => "a string",
            Path => "a string that is not empty",
            Switch => "true or false",
            Number => "a whole number",
            List => "a list of strings",
            Map => "a map of strings",
            Tags => "a list or a map of strings",
        }
    }
}
