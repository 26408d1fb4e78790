//! How a root's states and plans are encrypted: its `encryption` block and `TF_ENCRYPTION`, evaluated.
//!
//! As in OpenTofu, only the methods and key providers that something uses are evaluated. No key is fetched here.

mod declared;

use hectare_lang::{Attribute, Block, BodyReader, Diagnostics, load_file};
use hectare_store::{Cipher, KeyProvider, Method, RemoteStateSchemes, Scheme};
use hectare_value::json;
use serde_json::{Map, Value};

use self::declared::{Declared, Target, invalid};
use super::Project;
use super::readers::read_folder;
use crate::context::Context;
use crate::failure::Result;

pub const VARIABLE: &str = "TF_ENCRYPTION";
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Default)]
pub struct Encryption {
    pub state: Cipher,
    /// That of the `plan` block, if there is one.
    own_plan: Option<Cipher>,
    pub remote_states: RemoteStateSchemes,
}

struct Evaluator<'a> {
    context: Context<'a>,
    project: &'a Project,
    declared: &'a Declared,
}

impl Encryption {
    pub(super) fn of(context: Context, project: &Project) -> Result<Encryption> {
        let declared = &declared(context, project)?;
        let evaluator = Evaluator { context, project, declared };
        let cipher =
            |target: &Option<Target>| target.as_ref().map(|it| evaluator.scheme(it).map(Cipher::new)).transpose();
        let mut encryption = Encryption {
            state: cipher(&declared.state)?.unwrap_or_default(),
            own_plan: cipher(&declared.plan)?,
            remote_states: RemoteStateSchemes::default(),
        };
        for (name, target) in &declared.remote_states {
            match (name, evaluator.scheme(target)?) {
                (Some(name), scheme) => drop(encryption.remote_states.named.insert(name.clone(), scheme)),
                (None, scheme) => encryption.remote_states.default = scheme,
            }
        }
        Ok(encryption)
    }

    /// That of the working directory, for a command that needs nothing else of its configuration.
    pub fn of_folder(context: Context) -> Result<Encryption> {
        let files = read_folder(context.workdir.path(".")).unwrap_or_default();
        let is_mentioned = files.values().any(|bytes| may_have_block(&String::from_utf8_lossy(bytes)));
        match is_mentioned || context.environment.setting(VARIABLE).is_some() {
            true => Project::load_root(context)?.encryption(context).cloned(),
            false => Ok(Encryption::default()),
        }
    }

    /// A plan holds the state's secrets, so without a `plan` block it is encrypted as the state is.
    pub fn plan(&self) -> &Cipher {
        self.own_plan.as_ref().unwrap_or(&self.state)
    }

    pub fn has_plan_block(&self) -> bool {
        self.own_plan.is_some()
    }

    /// What `validate` can tell without the values of variables.
    pub fn check_blocks(context: Context, project: &Project) -> Result {
        declared(context, project).map(drop)
    }
}

/// The word is common in the arguments of resources, and loading a large root module takes a while.
fn may_have_block(text: &str) -> bool {
    text.match_indices("encryption").any(|(start, word)| {
        let is_in_a_name = text[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        !is_in_a_name && text[start + word.len()..].trim_start().starts_with(['{', '"', '/'])
    })
}

fn declared(context: Context, project: &Project) -> Result<Declared> {
    let mut declared = Declared::default();
    let mut diagnostics = Diagnostics::default();
    for block in &project.config.root().module.encryption {
        declared.merge(&block.body, &mut diagnostics);
    }
    if let Some(text) = context.environment.setting(VARIABLE) {
        let name = if text.trim_start().starts_with('{') { format!("{VARIABLE}.json") } else { VARIABLE.into() };
        let mut quotable = context.ui.quotable();
        let known = quotable.sources.ids().count();
        let (body, mistakes) = load_file(&mut quotable.sources, &name, text.into_bytes());
        // It usually holds a passphrase.
        quotable.secret.extend(quotable.sources.ids().skip(known));
        context.ui.quote_from(quotable);
        declared.merge(&mistakes.into_result(body)?, &mut diagnostics);
    }
    Ok(diagnostics.into_result(declared)?)
}

impl Evaluator<'_> {
    fn scheme(&self, target: &Target) -> Result<Scheme> {
        let missing = format!("This block names no method, and {VARIABLE} gives it none.");
        let method = target.method.as_ref().ok_or_else(|| invalid(missing, target.span))?;
        let methods = [method].into_iter().chain(&target.fallbacks).map(|reference| self.method(reference));
        let methods = methods.collect::<Result<Vec<_>>>()?;
        for argument in &target.enforced {
            match self.value(argument)? {
                Value::Bool(false) | Value::Null => {}
                Value::Bool(true) if !methods.contains(&Method::Unencrypted) => {}
                Value::Bool(true) => {
                    return Err(
                        invalid("Encryption is enforced, so no method can be unencrypted.", argument.span()).into()
                    );
                }
                _ => return Err(invalid("enforced must be true or false.", argument.span()).into()),
            }
        }
        Ok(Scheme { methods }.pinned(&self.context.workdir.folder))
    }

    fn method(&self, reference: &Attribute) -> Result<Method> {
        let block = self.referred_to(reference, "method")?;
        let mut reader = BodyReader::new(&block.body);
        let (keys, aad) = match block.labels[0].text.as_str() {
            "aes_gcm" => (reader.required("keys"), reader.attribute("aad")),
            "unencrypted" => (None, None),
            other => {
                let detail = format!("hectare has the methods aes_gcm and unencrypted, and not {other:?}.");
                return Err(invalid(detail, block.header).into());
            }
        };
        let mut diagnostics = Diagnostics::default();
        reader.finish(&mut diagnostics);
        let Some(keys) = diagnostics.into_result(keys)? else { return Ok(Method::Unencrypted) };
        let aad = serde_json::from_value::<Option<_>>(aad.map(|it| self.value(it)).transpose()?.unwrap_or_default());
        let aad = aad.map_err(|_| invalid("The aad must be a list of numbers from 0 to 255.", block.header))?;
        Ok(Method::AesGcm { keys: Box::new(self.key_provider(keys, 0)?), aad: aad.unwrap_or_default() })
    }

    /// Its errors are at the block's first line, since the excerpt of an argument could show a secret.
    fn key_provider(&self, reference: &Attribute, depth: usize) -> Result<KeyProvider> {
        let block = self.referred_to(reference, "key_provider")?;
        if depth > LONGEST_CHAIN {
            let detail = format!("This chain leads in a circle, or through more than {LONGEST_CHAIN} key providers.");
            return Err(invalid(detail, block.header).into());
        }
        let mut reader = BodyReader::new(&block.body);
        let chain = reader.attribute("chain").map(|chain| self.key_provider(chain, depth + 1)).transpose()?;
        let endpoints = reader.block("endpoints", &[]);
        let mut arguments = self.values(reader)?;
        if let Some(endpoints) = endpoints {
            arguments.insert("endpoints".into(), self.values(BodyReader::new(&endpoints.body))?.into());
        }
        let provider = KeyProvider::new(&block.labels[0].text, &block.labels[1].text, arguments, chain);
        Ok(provider.map_err(|why| invalid(why, block.header))?)
    }

    fn referred_to(&self, reference: &Attribute, kind: &str) -> Result<&Block> {
        let traversal = reference.expr.as_traversal().filter(|it| it.root == kind && it.steps.len() == 2);
        let address = traversal.and_then(|it| Some(format!("{kind}.{}.{}", it.attr(0)?, it.attr(1)?)));
        let misshapen = format!("{} must be a reference such as {kind}.TYPE.NAME.", reference.name);
        let address = address.ok_or_else(|| invalid(misshapen, reference.span()))?;
        let missing = || invalid(format!("{address} is not declared."), reference.span());
        Ok(self
            .declared
            .blocks
            .get(&address)
            .ok_or_else(|| missing().suggest(&address, self.declared.blocks.keys()))?)
    }

    fn values(&self, reader: BodyReader) -> Result<Map<String, Value>> {
        let mut diagnostics = Diagnostics::default();
        let arguments = reader.all_attributes(&mut diagnostics);
        diagnostics.into_result(arguments)?.into_iter().map(|it| Ok((it.name.to_string(), self.value(it)?))).collect()
    }

    fn value(&self, argument: &Attribute) -> Result<Value> {
        let value = self.project.evaluate_early(&argument.expr, self.context.workdir)?.unmark_deep();
        let json = json::encode_plain(&value).ok().and_then(|json| serde_json::from_str(&json).ok());
        Ok(json
            .ok_or_else(|| invalid(format!("{} must be known before the plan.", argument.name), argument.name_span))?)
    }
}
