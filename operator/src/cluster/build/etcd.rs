//! etcd's pods. They use only flags that versions 3.4 to 3.6 share.

use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};

use super::{
    Component, Desired, Port,
    pod::{self, DATA_PATH, SecretMount, TLS_FILES},
};
use crate::cluster::certificates;

pub const CLIENT_PORT: i32 = 2379;
const PEER_PORT: i32 = 2380;
pub const PORTS: &[Port] =
    &[Port { name: "client", number: CLIENT_PORT }, Port { name: "peer", number: PEER_PORT }];
/// Plain HTTP, since the kubelet has no client certificate. It serves only health and metrics.
const METRICS: Port = Port { name: "metrics", number: 2381 };

/// etcd's default quota of 2 GiB, and room for its write-ahead log and snapshots.
pub const VOLUME_SIZE: &str = "4Gi";

pub fn template(desired: &Desired, members: u32) -> PodTemplateSpec {
    let names = &desired.names;
    let own_host = names.host(Component::Etcd, "$(POD_NAME)");
    let peers = (0..).zip(desired.etcd_hosts(members)).map(|(ordinal, host)| {
        format!("{}=https://{host}:{PEER_PORT}", names.pod(Component::Etcd, ordinal))
    });
    let mut args = vec![
        "--name=$(POD_NAME)".into(),
        // etcd wants a directory of its own with mode 0700, which the volume's root is not.
        format!("--data-dir={DATA_PATH}/etcd"),
        format!("--listen-client-urls=https://0.0.0.0:{CLIENT_PORT}"),
        format!("--listen-peer-urls=https://0.0.0.0:{PEER_PORT}"),
        format!("--listen-metrics-urls=http://0.0.0.0:{}", METRICS.number),
        format!("--advertise-client-urls=https://{own_host}:{CLIENT_PORT}"),
        format!("--initial-advertise-peer-urls=https://{own_host}:{PEER_PORT}"),
        format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
        format!("--initial-cluster-token={}.{}", names.cluster, names.namespace),
        "--auto-compaction-mode=periodic".into(),
        "--auto-compaction-retention=10m".into(),
        // A member that comes back must not depose a working leader.
        "--pre-vote=true".into(),
        "--logger=zap".into(),
        // The same authority signs the brokers, which are clients and must not pass as members.
        format!("--peer-cert-allowed-cn={}", certificates::ETCD.name),
    ];
    let tls = SecretMount::identity(desired, &certificates::ETCD);
    for side in ["", "peer-"] {
        args.push(format!("--{side}client-cert-auth=true"));
        for (flag, file) in ["trusted-ca-file", "cert-file", "key-file"].into_iter().zip(TLS_FILES)
        {
            args.push(format!("--{side}{flag}={}/{file}", tls.directory()));
        }
    }

    let container = Container {
        image: Some(desired.etcd_image.clone()),
        command: Some(vec!["/usr/local/bin/etcd".into()]),
        args: Some(args),
        ports: Some(pod::container_ports(PORTS.iter().chain([&METRICS]))),
        readiness_probe: Some(pod::readiness(METRICS, "/health")),
        resources: Some(pod::resources(desired.spec.etcd.resources.as_ref(), "50m", "128Mi")),
        ..Default::default()
    };
    pod::template(desired, Component::Etcd, container, &[tls])
}
