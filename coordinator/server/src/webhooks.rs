//! Tells the operator's webhooks of events, in the form of the Standard Webhooks specification.
//!
//! A message stays in etcd until its webhook has taken it, so the next leader goes on trying. One may thus come twice,
//! with the same id.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_json::cluster::time;
use hectare_proto::cluster::StateRef;
use hectare_proto::stored::Delivery;
use hectare_retry::Backoff;
use hmac::{Hmac, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::lock;
use crate::policy::{Event, PolicyFile, Webhook};
use crate::storage::{Etcd, Stored, Write};

const FOLDER: &str = "deliveries/";
const BACKOFF: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(300));
const LONGEST_TRYING: i64 = 24 * 3600;
/// For each webhook, so that one which is down holds up no other.
const MOST_WAITING: usize = 1000;
const SENT_AT_ONCE: usize = 4;
/// A message names no more objects than this.
pub const MOST_LISTED: usize = 100;

pub struct Webhooks {
    etcd: Arc<Etcd>,
    policy: Arc<PolicyFile>,
    /// By the webhook's name.
    queues: Mutex<HashMap<String, Arc<Queue>>>,
}

struct Queue {
    /// The ids of its messages.
    waiting: Mutex<HashSet<String>>,
    turns: Semaphore,
}

impl Webhooks {
    pub async fn open(etcd: Arc<Etcd>, policy: Arc<PolicyFile>) -> Stored<Arc<Webhooks>> {
        let left = etcd.list::<Delivery>(FOLDER, 0).await?;
        let webhooks = Arc::new(Webhooks { etcd, policy, queues: Mutex::default() });
        for found in left {
            let id = found.key[FOLDER.len()..].to_owned();
            lock(&webhooks.queue(&found.value.webhook).waiting).insert(id.clone());
            tokio::spawn(webhooks.clone().deliver(id, found.value));
        }
        Ok(webhooks)
    }

    pub fn wants(&self, event: Event, state: &StateRef) -> bool {
        self.policy.current().webhooks.iter().any(|webhook| is_for(webhook, event, &[state]))
    }

    /// Returns once the messages are stored. `occasion` tells this event from others of its kind, also for another leader.
    pub async fn tell(self: &Arc<Self>, event: Event, states: &[&StateRef], occasion: &str, data: impl Fn() -> Value) {
        let policy = self.policy.current();
        for webhook in policy.webhooks.iter().filter(|webhook| is_for(webhook, event, states)) {
            let digest = Sha256::digest(json!([webhook.name, event.word(), occasion]).to_string());
            let id = format!("msg_{}", &format!("{digest:x}")[..32]);
            if !self.queue(&webhook.name).admit(&id, webhook) {
                continue;
            }
            let created_at = crate::now();
            let body = json!({"type": event.word(), "timestamp": time(created_at), "data": data()}).to_string();
            let delivery = Delivery { webhook: webhook.name.clone(), body, created_at };
            let write = Write::default().put(&self.etcd, &format!("{FOLDER}{id}"), &delivery);
            if let Err(error) = self.etcd.commit(write).await {
                tracing::warn!(%error, webhook = webhook.name, "cannot store a message, so only this leader sends it");
            }
            tokio::spawn(self.clone().deliver(id, delivery));
        }
    }

    async fn deliver(self: Arc<Self>, id: String, delivery: Delivery) {
        let name = delivery.webhook.as_str();
        let queue = self.queue(name);
        for pause in BACKOFF.pauses() {
            let turn = queue.turns.acquire().await;
            // The operator may have mended the block, or removed it.
            let policy = self.policy.current();
            let Some(webhook) = policy.webhooks.iter().find(|webhook| webhook.name == name) else { break };
            let Err(cause) = send(webhook, &id, &delivery.body).await else { break };
            drop(turn);
            if crate::now() - delivery.created_at > LONGEST_TRYING {
                tracing::error!(webhook = name, id, cause, "gave up on a message");
                break;
            }
            tracing::warn!(webhook = name, id, cause, "cannot send a message, and will try again");
            tokio::time::sleep(pause).await;
        }
        // If this fails, the next leader only sends it once more.
        let _ = self.etcd.commit(Write::default().delete(&self.etcd, &format!("{FOLDER}{id}"))).await;
        lock(&queue.waiting).remove(&id);
    }

    fn queue(&self, webhook: &str) -> Arc<Queue> {
        let new = || Arc::new(Queue { waiting: Mutex::default(), turns: Semaphore::new(SENT_AT_ONCE) });
        lock(&self.queues).entry(webhook.into()).or_insert_with(new).clone()
    }
}

impl Queue {
    fn admit(&self, id: &str, webhook: &Webhook) -> bool {
        let mut waiting = lock(&self.waiting);
        if waiting.len() >= MOST_WAITING {
            tracing::error!(webhook = webhook.name, "dropped a message, since {MOST_WAITING} are waiting");
            return false;
        }
        waiting.insert(id.into())
    }
}

fn is_for(webhook: &Webhook, event: Event, states: &[&StateRef]) -> bool {
    webhook.events.contains(&event)
        && webhook.states.as_ref().is_none_or(|wanted| states.iter().any(|state| wanted.is_match(&state.name)))
}

async fn send(webhook: &Webhook, id: &str, body: &str) -> Result<(), String> {
    let timestamp = crate::now().to_string();
    let mac = Hmac::<Sha256>::new_from_slice(&webhook.key).expect("HMAC takes a key of any length");
    let signature = mac.chain_update(format!("{id}.{timestamp}.{body}")).finalize().into_bytes();
    let request = (webhook.http.post(&webhook.url))
        .header("content-type", "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    match request.body(body.to_owned()).send().await {
        Ok(answer) if answer.status().is_success() => Ok(()),
        Ok(answer) => Err(format!("it answered {}", answer.status())),
        Err(error) => Err(format!("{:#}", anyhow::Error::from(error.without_url()))),
    }
}
