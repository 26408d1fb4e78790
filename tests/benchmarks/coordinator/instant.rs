//! A worker that speaks the real protocol, starts no provider, and says yes to every task at once.

use std::sync::{Arc, LazyLock};

use hectare_client::Dialer;
use hectare_lang::schema::{Attribute, Block};
use hectare_link::{LinkEnd, Timing, Unpacker, VERSION};
use hectare_model::{
    Call, Decoded, Effect, Goal, Mode, Order, Outcome, PlanWork, Planned, Proposal, ProviderSchema, Reply, Report,
    ResourceSchema, Task, Work, codec,
};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Frame, Hello};
use hectare_value::Type;
use tokio_stream::wrappers::UnboundedReceiverStream;

static THING: LazyLock<Arc<ResourceSchema>> = LazyLock::new(|| {
    let block = Block::new([("name".into(), Attribute::required(Type::String))], []);
    Arc::new(ResourceSchema { version: 0, block: Arc::new(block), identity: None })
});

pub async fn work(dialer: Dialer, name: String, slots: usize) {
    let (outgoing, to_send) = tokio::sync::mpsc::unbounded_channel();
    let version = VERSION.into();
    let pool = "default".into();
    let slots = slots as u32;
    let hello = Hello { version, incarnation: name.clone(), name, pool, slots, ..Hello::default() };
    outgoing.send(Frame { body: Some(Body::Hello(hello)), ..Frame::default() }).unwrap();
    let mut dispatch = dialer.connect().await.unwrap().dispatch();
    let mut frames = dispatch.join(UnboundedReceiverStream::new(to_send)).await.unwrap().into_inner();
    let mut link_end = LinkEnd::default();
    let mut unpacker = Unpacker::default();
    let mut heartbeat = tokio::time::interval(Timing::default().heartbeat());
    link_end.attach(outgoing);
    loop {
        let frame = tokio::select! {
            frame = frames.message() => frame,
            _ = heartbeat.tick() => {
                link_end.beat(None);
                continue;
            }
        };
        let Ok(Some(frame)) = frame else { return };
        let Some((run, Body::Order(packed))) = link_end.accept(frame) else { continue };
        let report = match unpacker.unpack(codec::decode(&packed).unwrap()).unwrap() {
            Order::Tasks(tasks) => Report::Outcomes(tasks.into_iter().map(answer).collect()),
            Order::Release => Report::Released(Vec::new()),
            _ => continue,
        };
        link_end.send(&run, Body::Report(codec::encode(&report).unwrap().into()));
    }
}

fn answer(task: Task) -> Outcome {
    let reply = match task.call {
        Call::Schema(_) => Reply::Schema(Box::new(ProviderSchema {
            config: Arc::default(),
            meta: None,
            types: [((Mode::Managed, "fake_thing".into()), THING.clone())].into(),
            functions: Default::default(),
            known_types: Vec::new(),
        })),
        Call::Instance(call) => match call.work {
            Work::Plan(PlanWork { goal: Goal::Match(desired), .. }) => {
                let proposal = Proposal {
                    effect: Effect::Create,
                    after: desired.config,
                    identity: Default::default(),
                    replace_paths: Default::default(),
                    private: Default::default(),
                };
                Reply::Planned(Box::new(Planned { proposal: Some(proposal), ..Planned::default() }))
            }
            Work::Write(work) => Reply::Applied(Some(Box::new(Decoded::from_value(work.config, &THING).unwrap()))),
            _ => Reply::Failed,
        },
        _ => Reply::Done,
    };
    Outcome { id: task.id, reply, findings: Vec::new() }
}
