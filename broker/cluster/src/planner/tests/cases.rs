use super::sketch::{Sketch, id, spread};
use crate::{
    PartitionId, TopicId,
    planner::{
        Pace,
        pacing::{COPIES_PER_BROKER, COPIES_PER_CLUSTER},
    },
    progress,
};

/// Each row: what it shows; brokers; `event:broker` pairs; replication factor; before; after.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, u32, &str, &str)] = &[
    ("a balanced cluster stays",         "a b c", "", 3, "abc bac cab", "abc bac cab"),
    ("no broker, no assignment",         "a", "absent:a", 1, ":", "-"),
    ("takes the brokers there are",      "a b c", "absent:b drain:c", 3, ":", "a"),
    ("tops up a short assignment",       "a b c", "", 3, "a", "abc"),
    ("a lost assignment finds the data", "a b c d", "", 2, ":dc", "dc"),
    ("absence moves leadership only",    "a b c d", "absent:a", 3, "abc:cb", "cab"),
    ("a lost broker is replaced",        "a b c d", "lost:a", 3, "abc:cb", "cbd"),
    ("within its zone",                  "a/x b/y c/y d/x", "lost:a", 2, "ba:b", "bd"),
    ("unless there is no replacement",   "a b c", "lost:c", 3, "abc:ab", "abc"),
    ("or it has the only copy",          "a b", "lost:a", 1, "a", "a"),
    ("a forgotten broker is replaced",   "a b c", "", 3, "abz:ab", "abc"),
    ("a draining broker is emptied",     "a b c d", "drain:c", 3, "abc", "abd"),
    ("even of a lone replica",           "a b", "drain:a", 1, "a", "b"),
    ("but not below the factor",         "a b", "drain:a", 2, "ab", "ba"),
    ("a cordon moves leadership only",   "a b c", "cordon:a", 2, "ab:ab", "ba"),
    ("a cordoned broker beats a dead one", "a b", "absent:a cordon:b", 2, "ab:b", "ba"),
    ("a recovering broker gains nothing", "a b", "recovering:b", 2, "ab ab", "ab ab"),
    ("and loses nothing",                "a b", "recovering:b", 2, "ab ba", "ab ba"),
    ("but leads if nobody else can",     "a b", "absent:a recovering:b", 2, "ab:b", "ba"),
    ("a dead target is given up",        "a b c d", "absent:d", 3, "abd:abc", "abc"),
    ("so is a draining one",             "a b c d e", "drain:d", 3, "abd:abc", "abc"),
    ("a drain finds another target",     "a b c d e", "drain:c absent:d", 3, "abd:abc", "abe"),
    ("shrinking keeps the copy in sync", "a b c", "", 1, "abc:c", "c"),
    ("even on a cordoned broker",        "a b c", "cordon:c", 1, "abc:c", "c"),
    ("shrinking keeps zones apart",      "a/x b/x c/y", "", 2, "abc", "ac"),
    ("shrinking drops the absent",       "a b c", "absent:b", 2, "abc", "ac"),
    ("zones are restored",               "a/x b/x c/y", "", 2, "ab bc", "ac bc"),
    ("hosts are restored",               "a/x/h b/x/h c/x/i", "", 2, "ab bc", "ac bc"),
    ("no move that cannot finish",       "a/x b/x c/y d/z", "absent:c", 3, "abc:ab", "abc"),
];

fn sketch(brokers: &str, events: &str) -> Sketch {
    let mut sketch = Sketch::with(brokers);
    for (event, name) in events.split_whitespace().filter_map(|event| event.split_once(':')) {
        match event {
            "absent" => sketch.broker(name).live = false,
            "drain" => sketch.broker(name).marks.draining = true,
            "cordon" => sketch.broker(name).marks.cordoned = true,
            "recovering" => _ = sketch.conditions.recovering.insert(id(name)),
            "lost" => {
                sketch.broker(name).live = false;
                sketch.conditions.lost.insert(id(name));
            }
            _ => panic!("unknown event {event}"),
        }
    }
    sketch
}

#[test]
fn each_case_gets_its_plan_in_one_step() {
    for &(name, brokers, events, replication_factor, before, after) in CASES {
        let mut sketch = sketch(brokers, events);
        sketch.given(replication_factor, before);
        sketch.write(&sketch.plan(Pace::AllAtOnce));
        assert_eq!(sketch.assignments(), after, "{name}");
        assert_eq!(sketch.plan(Pace::AllAtOnce), [], "{name}");
    }
}

#[test]
fn leadership_passes_along_a_chain_when_no_pair_can_even_it() {
    // a leads 2 and d none, and they share no partition. The replicas are even already.
    let mut sketch = Sketch::with("a b c d");
    for partition in ["ab", "ac", "bd", "cd"] {
        sketch.given(2, partition);
    }
    let moves = sketch.plan(Pace::AllAtOnce);
    assert_eq!((moves.len(), sketch.write(&moves)), (2, 0));
    assert_eq!(sketch.leaders(), [1, 1, 1, 1]);
}

#[test]
fn three_brokers_grow_to_five_and_back_with_the_fewest_copies() {
    let mut sketch = Sketch::with("a/x/1 b/y/2 c/z/3");
    sketch.create(10, 3);
    assert!(progress(&sketch.view).is_balanced());

    sketch.add_brokers("d/x/1 e/y/2");
    assert_eq!(progress(&sketch.view).planned, sketch.plan(Pace::AllAtOnce).len());
    assert!(!progress(&sketch.view).is_balanced());
    assert_eq!(sketch.settle(), 10);
    assert_eq!((sketch.replicas(), sketch.leaders()), (vec![5, 5, 10, 5, 5], vec![2; 5]));
    assert_eq!(progress(&sketch.view).sharing_host, 0);

    sketch.broker("d").marks.draining = true;
    sketch.broker("e").marks.draining = true;
    assert_eq!(sketch.settle(), 10);
    assert_eq!(sketch.replicas(), [10, 10, 10, 0, 0]);
    assert_eq!(spread(sketch.leaders()[..3].to_vec()), 1);
    assert!(progress(&sketch.view).is_balanced());
}

#[test]
fn topics_are_spread_even_when_the_totals_are_even() {
    let mut sketch = Sketch::with("a b");
    sketch.given(1, "a a a a");
    sketch.given(1, "b b b b");
    assert_eq!(sketch.settle(), 4);
    assert_eq!((sketch.only(0).replicas(), sketch.only(1).replicas()), (vec![2, 2], vec![2, 2]));

    let mut sketch = Sketch::with("a b");
    sketch.given(2, "ab ab");
    sketch.given(2, "ba ba");
    assert_eq!(sketch.settle(), 0);
    assert_eq!((sketch.only(0).leaders(), sketch.only(1).leaders()), (vec![1, 1], vec![1, 1]));
}

#[test]
fn small_topics_created_one_by_one_need_no_copying() {
    let mut sketch = Sketch::with("a/x b/x c/y d/y e/z");
    (0..100).for_each(|_| sketch.create(1, 3));
    assert_eq!(sketch.replicas(), [50, 50, 50, 50, 100]);
    assert_eq!(sketch.leaders(), [20; 5]);
    assert_eq!(sketch.plan(Pace::AllAtOnce), []);
}

#[test]
fn only_a_few_copies_run_at_once() {
    let mut sketch = Sketch::with("a b c");
    sketch.create(60, 3);
    let mut one_more = sketch.clone();
    one_more.add_brokers("d");
    assert_eq!(one_more.write(&one_more.plan(Pace::FewAtATime)), COPIES_PER_BROKER);
    assert_eq!(one_more.plan(Pace::FewAtATime), []);

    sketch.add_brokers("d e f g");
    let started = sketch.write(&sketch.plan(Pace::FewAtATime));
    assert!((COPIES_PER_BROKER + 1..=COPIES_PER_CLUSTER).contains(&started), "{started}");
}

#[test]
fn a_repair_does_not_wait_for_other_moves() {
    let mut sketch = sketch("a b c d e f g", "lost:g");
    sketch.given(1, &"b:a c:a d:a ".repeat(COPIES_PER_BROKER));
    sketch.given(2, "ag:a");
    let repaired = PartitionId { topic: TopicId(1), index: 0 };
    let moves = sketch.plan(Pace::FewAtATime);
    let repair = moves.iter().find(|step| step.partition == repaired).expect("a repair");
    assert!(!repair.assignment.replicas.contains(&id("g")));
}

#[test]
fn an_untouchable_partition_is_left_alone() {
    let mut sketch = sketch("a b", "drain:a");
    sketch.given(1, "a a");
    sketch.conditions.untouchable.insert(PartitionId { topic: TopicId(0), index: 0 });
    sketch.settle();
    assert_eq!(sketch.assignments(), "a b");
}

#[test]
fn progress_counts_what_is_wrong() {
    let mut sketch = sketch("a/x/h b/x/h c/x/i d/x/j", "absent:d");
    sketch.given(2, "ac ab ca:cb dc:d ca:ac");
    let report = progress(&sketch.view);
    assert_eq!((report.moving, report.unavailable), (3, 1));
    assert_eq!((report.under_replicated, report.sharing_host), (1, 1));
    assert_eq!(Vec::from_iter(report.replicas.into_values()), [4, 2, 4, 1]);
    assert_eq!(Vec::from_iter(report.leaders), [(id("a"), 3), (id("c"), 1), (id("d"), 1)]);
}
