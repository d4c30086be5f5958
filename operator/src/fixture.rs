//! Metadata for the planners' tests. Brokers are those of a cluster named `demo`.

use std::sync::Arc;

use nsq_cluster::*;

pub fn broker(ordinal: u32) -> BrokerId {
    BrokerId::new(&format!("demo-nsqd-{ordinal}"))
}

/// `size` live brokers, each marked with its own host, and no topics.
pub fn view(size: u32) -> View {
    let mut view = View::default();
    view.settings.size = Some(size);
    for ordinal in 0..size {
        let broker = broker_mut(&mut view, ordinal);
        broker.registration = Some(Registration::default());
        broker.marks.host = Some(format!("node-{ordinal}"));
        broker.live = true;
    }
    view
}

pub fn broker_mut(view: &mut View, ordinal: u32) -> &mut BrokerView {
    Arc::make_mut(view.brokers.entry(broker(ordinal)).or_default())
}

/// Adds `orders`, with one partition that is in sync on `replicas` and led by the first.
pub fn add_orders(view: &mut View, replicas: &[u32]) {
    let replicas: Vec<_> = replicas.iter().copied().map(broker).collect();
    let config = TopicConfig::replicated(replicas.len() as u32);
    let copy = CopyId { directory: 1, generation: 0 };
    let in_sync: Vec<_> =
        replicas.iter().map(|broker| Member { broker: broker.clone(), copy }).collect();
    let state = PartitionState {
        leader: in_sync[0].clone(),
        epoch: Epoch(1),
        in_sync,
        floor: config.min_in_sync,
        counter: 1,
    };
    let revision = Revision(1);
    let partition = PartitionView {
        assignment: Some(Versioned {
            value: Assignment { leader: replicas[0].clone(), replicas },
            revision,
        }),
        state: Some(Versioned { value: state, revision }),
    };
    let owner = Some("shop/orders".into());
    let topic = Topic { owner, ..Topic::new(TopicId(1), "orders".parse().unwrap(), config) };
    let name = topic.name.clone();
    view.topics.insert(
        name,
        Arc::new(TopicView { topic: Arc::new(topic), revision, partitions: vec![partition] }),
    );
}

pub fn orders_mut(view: &mut View) -> &mut TopicView {
    Arc::make_mut(view.topics.get_mut("orders").unwrap())
}

pub fn orders_state_mut(view: &mut View) -> &mut PartitionState {
    &mut orders_mut(view).partitions[0].state.as_mut().unwrap().value
}
