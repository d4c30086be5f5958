use super::*;
use crate::fixture::{self, add_orders, broker_mut, orders_state_mut};

/// A settled cluster, for each case to disturb.
struct World {
    wanted: u32,
    brokers: SetFacts,
    etcd: SetFacts,
    view: Option<View>,
}

type Change = fn(&mut World);

impl World {
    /// `orders` is on the first three brokers.
    fn settled(size: u32) -> Self {
        let set = |prefix: &str, replicas| {
            let pod = |n| PodFacts {
                name: format!("{prefix}-{n}"),
                uid: String::new(),
                place: Some(Place { host: format!("node-{n}"), zone: None, cordoned: false }),
                health: Health::Ready,
                outdated: false,
            };
            SetFacts { replicas, pods: (0..replicas).map(|n| (n, pod(n))).collect() }
        };
        let mut view = fixture::view(size);
        add_orders(&mut view, &[0, 1, 2]);
        Self {
            wanted: size,
            brokers: set("demo-nsqd", size),
            etcd: set("demo-etcd", 3),
            view: Some(view),
        }
    }

    fn view(&mut self) -> &mut View {
        self.view.as_mut().unwrap()
    }

    fn pod(&mut self, ordinal: u32) -> &mut PodFacts {
        self.brokers.pods.get_mut(&ordinal).unwrap()
    }

    /// As after the first step of going from five brokers to three.
    fn draining(&mut self) {
        self.wanted = 3;
        self.view().settings.size = Some(3);
        (3..5).for_each(|n| broker_mut(self.view(), n).marks.draining = true);
    }

    fn shrink_to(&mut self, replicas: u32) {
        self.brokers.replicas = replicas;
        self.brokers.pods.retain(|&n, _| n < replicas);
        (replicas..5).for_each(|n| broker_mut(self.view(), n).live = false);
    }

    fn plan(self) -> Plan {
        let names = Names {
            cluster: "demo".into(),
            namespace: "shop".into(),
            cluster_domain: "local".into(),
        };
        let metadata = self
            .view
            .map(|view| Metadata { progress: nsq_cluster::progress(&view), view: view.into() });
        plan(&Facts {
            names: &names,
            wanted_brokers: self.wanted,
            brokers: self.brokers,
            etcd_members: 3,
            etcd: self.etcd,
            metadata: metadata.ok_or(Unreachable("no answer".into())),
        })
    }
}

fn plan_after(size: u32, changes: &[Change]) -> Plan {
    let mut world = World::settled(size);
    changes.iter().for_each(|change| change(&mut world));
    world.plan()
}

/// The StatefulSet's size and every write to etcd, in words.
fn steps(scale: &Scale) -> String {
    let mut words = vec![format!("run {}", scale.replicas)];
    words.extend(scale.settings.iter().map(|settings| format!("size {}", settings.size.unwrap())));
    for (broker, marks) in &scale.marks {
        let flags = [(marks.draining, " draining"), (marks.cordoned, " cordoned")];
        let flags: String = flags.iter().filter(|(set, _)| *set).map(|(_, word)| *word).collect();
        words.push(format!("mark {broker} {}{flags}", marks.host.as_deref().unwrap_or("nowhere")));
    }
    words.extend(scale.forget.iter().map(|broker| format!("forget {broker}")));
    words.join(", ").replace("demo-nsqd-", "")
}

#[test]
fn brokers_join_and_leave_one_safe_step_at_a_time() {
    let holds_data: Change = |world| add_orders(world.view(), &[0, 1, 3]);
    let cases: &[(&str, &[Change], &str)] = &[
        ("settled", &[], "run 5"),
        ("growing", &[|w| w.wanted = 7], "run 7, size 7"),
        (
            "cordoned",
            &[|w| w.pod(1).place.as_mut().unwrap().cordoned = true],
            "run 5, mark 1 node-1 cordoned",
        ),
        ("between pods", &[|w| drop(w.brokers.pods.remove(&1))], "run 5"),
        (
            "marked first",
            &[|w| w.wanted = 3],
            "run 5, size 3, mark 3 node-3 draining, mark 4 node-4 draining",
        ),
        ("one is empty", &[World::draining, holds_data], "run 4"),
        ("both are empty", &[World::draining], "run 3"),
        (
            "unassigned but still in sync",
            &[World::draining, |w| {
                orders_state_mut(w.view()).in_sync[2].broker = fixture::broker(4)
            }],
            "run 5",
        ),
        ("pods still stopping", &[World::draining, |w| w.brokers.replicas = 3], "run 3"),
        ("pods gone", &[World::draining, |w| w.shrink_to(3)], "run 3, forget 3, forget 4"),
        (
            "gone but still live",
            &[World::draining, |w| w.shrink_to(3), |w| broker_mut(w.view(), 3).live = true],
            "run 3, forget 4",
        ),
        (
            "scaled back up",
            &[World::draining, |w| w.wanted = 5],
            "run 5, size 5, mark 3 node-3, mark 4 node-4",
        ),
        ("too few for a topic", &[|w| w.wanted = 2], "run 5"),
        (
            "refused midway",
            &[World::draining, |w| w.wanted = 2],
            "run 5, size 5, mark 3 node-3, mark 4 node-4",
        ),
        ("no etcd, down", &[|w| w.wanted = 3, |w| w.view = None], "run 5"),
        ("no etcd, up", &[|w| w.wanted = 6, |w| w.view = None], "run 6"),
        (
            "made again with fewer brokers",
            &[holds_data, |w| w.shrink_to(3), |w| w.wanted = 3],
            "run 4, size 3, mark 3 node-3 draining, forget 4",
        ),
    ];
    for (name, changes, expected) in cases {
        assert_eq!(steps(&plan_after(5, changes).scale), *expected, "{name}");
    }
}

#[test]
fn an_outdated_pod_is_replaced_only_when_the_cluster_can_spare_it() {
    let new_image: Change = |w| (0..3).for_each(|n| w.pod(n).outdated = true);
    let first_done: Change = |w| w.pod(0).outdated = false;
    let new_etcd: Change = |w| w.etcd.pods.values_mut().for_each(|pod| pod.outdated = true);
    fn stuck() -> Health {
        Health::Stuck("ImagePullBackOff".into())
    }
    let cases: &[(&str, &[Change], Option<&str>)] = &[
        ("up to date", &[], None),
        ("first", &[new_image], Some("demo-nsqd-0")),
        ("second", &[new_image, first_done], Some("demo-nsqd-1")),
        ("etcd before brokers", &[new_image, new_etcd], Some("demo-etcd-0")),
        ("last one stopping", &[new_image, |w| w.pod(0).health = Health::Stopping], None),
        ("last one missing", &[new_image, |w| drop(w.brokers.pods.remove(&0))], None),
        (
            "last one recovering",
            &[new_image, first_done, |w| w.pod(0).health = Health::Running],
            None,
        ),
        (
            "last one unregistered",
            &[new_image, first_done, |w| broker_mut(w.view(), 0).live = false],
            None,
        ),
        (
            "catching up",
            &[new_image, first_done, |w| orders_state_mut(w.view()).in_sync.truncate(2)],
            None,
        ),
        ("no etcd", &[new_image, |w| w.view = None], None),
        ("unready first", &[new_image, |w| w.pod(2).health = Health::Running], Some("demo-nsqd-2")),
        ("bad image", &[new_image, first_done, |w| w.pod(0).health = stuck()], None),
        (
            "bad image and another unready",
            &[
                new_image,
                first_done,
                |w| w.pod(0).health = stuck(),
                |w| w.pod(1).health = Health::Running,
            ],
            None,
        ),
        (
            "bad image reverted",
            &[|w| w.pod(0).outdated = true, |w| w.pod(0).health = stuck()],
            Some("demo-nsqd-0"),
        ),
        (
            "etcd that never had a quorum",
            &[
                new_etcd,
                |w| w.view = None,
                |w| w.etcd.pods.values_mut().for_each(|pod| pod.health = Health::Running),
                |w| w.etcd.pods.get_mut(&0).unwrap().outdated = false,
            ],
            Some("demo-etcd-1"),
        ),
    ];
    for (name, changes, expected) in cases {
        assert_eq!(
            plan_after(3, changes).restart.map(|pod| pod.name).as_deref(),
            *expected,
            "{name}"
        );
    }
}

#[test]
fn while_metadata_is_lost_no_broker_is_removed_or_rolled() {
    let mut world = World::settled(5);
    world.draining();
    world.pod(1).outdated = true;
    let witness = nsq_cluster::Witness { cluster_uid: "old".into(), parts: 1 };
    world.view().recovery.witnesses.insert(fixture::broker(4), witness);
    let plan = world.plan();
    assert_eq!((plan.scale.replicas, plan.restart), (5, None));
    assert_eq!([plan.ready.reason, plan.balanced.reason], ["MetadataLost"; 2]);
}

#[test]
fn conditions_hold_only_once_the_spec_has_been_reached() {
    let cases: &[(u32, &[Change], [&str; 2])] = &[
        (3, &[], ["Running", "Balanced"]),
        (3, &[|w| w.wanted = 5], ["PodsNotReady", "BrokerAbsent"]),
        (3, &[|w| w.wanted = 2], ["ScaleDownRefused", "ScaleDownRefused"]),
        (3, &[|w| w.view = None], ["EtcdUnreachable", "EtcdUnreachable"]),
        (3, &[|w| broker_mut(w.view(), 1).live = false], ["BrokerAbsent", "BrokerAbsent"]),
        (3, &[|w| w.pod(1).outdated = true], ["Updating", "Balanced"]),
        (3, &[|w| w.pod(1).health = Health::Stuck("no room".into())], ["PodStuck", "Balanced"]),
        (3, &[|w| drop(w.etcd.pods.remove(&2))], ["PodsNotReady", "Balanced"]),
        (3, &[|w| w.pod(0).place.as_mut().unwrap().cordoned = true], ["Running", "Rebalancing"]),
        (3, &[|w| orders_state_mut(w.view()).in_sync.truncate(2)], ["Running", "Rebalancing"]),
        (
            3,
            &[
                |w| w.pod(1).place = w.pod(0).place.clone(),
                |w| broker_mut(w.view(), 1).marks.host = Some("node-0".into()),
            ],
            ["Running", "ReplicasShareHosts"],
        ),
        (5, &[|w| w.wanted = 3], ["Running", "ScalingDown"]),
        (5, &[World::draining, |w| w.shrink_to(3)], ["Running", "ScalingDown"]),
    ];
    for (row, (size, changes, expected)) in cases.iter().enumerate() {
        let plan = plan_after(*size, changes);
        assert_eq!([plan.ready.reason, plan.balanced.reason], *expected, "row {row}");
    }
}

#[test]
fn a_wait_or_a_refusal_says_what_it_is_about() {
    let blocked = plan_after(
        3,
        &[|w| w.pod(1).outdated = true, |w| orders_state_mut(w.view()).in_sync.truncate(2)],
    );
    assert_eq!(
        blocked.ready.message,
        "pod demo-nsqd-1 is out of date, and waits for partition 0 of topic orders to be in sync"
    );
    let refused = plan_after(3, &[|w| w.wanted = 2]).ready.message;
    assert!(
        refused
            .starts_with("spec.replicas: cannot go down to 2, because topic orders has 3 replicas")
    );
}
