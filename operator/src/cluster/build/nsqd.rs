use k8s_openapi::api::core::v1::{
    Container, Lifecycle, LifecycleHandler, PodTemplateSpec, SleepAction,
};

use super::{
    Component, Desired, Port,
    pod::{self, DATA_PATH, SecretMount, TLS_FILES},
};
use crate::cluster::certificates;

const TCP: Port = Port { name: "tcp", number: 4150 };
const HTTP: Port = Port { name: "http", number: 4151 };
const LOOKUP: Port = Port { name: "lookup", number: 4161 };
const PEER: Port = Port { name: "peer", number: 4250 };
pub const CLIENT_PORTS: &[Port] = &[TCP, HTTP, LOOKUP];

pub const TOKEN_KEY: &str = "token";

pub fn template(desired: &Desired, etcd_members: u32, cluster_id: &str) -> PodTemplateSpec {
    let admin = SecretMount {
        volume: "admin",
        secret: desired.names.admin_secret(),
        files: vec![(TOKEN_KEY, TOKEN_KEY)],
    };
    let tls = SecretMount::identity(desired, &certificates::NSQD);
    let external = desired.spec.etcd.external.as_ref();
    let external_tls =
        external.and_then(|external| external.tls_secret_name.clone()).map(|secret| SecretMount {
            volume: "etcd-tls",
            secret,
            files: TLS_FILES.map(|file| (file, file)).into(),
        });
    let etcd_tls = if external.is_some() { external_tls.as_ref() } else { Some(&tls) };

    let mut args = vec![
        format!("--data-path={DATA_PATH}"),
        format!("--tcp-address=0.0.0.0:{}", TCP.number),
        format!("--http-address=0.0.0.0:{}", HTTP.number),
        format!("--lookup-address=0.0.0.0:{}", LOOKUP.number),
        format!("--broadcast-address={}", desired.names.host(Component::Nsqd, "$(POD_NAME)")),
        format!("--admin-token-file={}/{TOKEN_KEY}", admin.directory()),
        "--node-name=$(POD_NAME)".into(),
        format!("--peer-address=0.0.0.0:{}", PEER.number),
        "--peer-broadcast-address=$(POD_IP)".into(),
        format!("--peer-tls-dir={}", tls.directory()),
        format!("--cluster-id={cluster_id}"),
        format!("--etcd={}", desired.etcd_endpoints(etcd_members).join(",")),
        // Brokers start together with etcd. Exiting would earn them the kubelet's back-off.
        "--etcd-wait=10m".into(),
        "--balancer=false".into(),
    ];
    args.extend(etcd_tls.map(|tls| format!("--etcd-tls-dir={}", tls.directory())));
    let config = desired.spec.config.clone().unwrap_or_default();
    args.extend(config.auto_create_topics.map(|on| format!("--auto-create-topics={on}")));
    args.extend(config.auto_create_channels.map(|on| format!("--auto-create-channels={on}")));
    args.extend(config.log_level.map(|level| format!("--log-level={level:?}").to_lowercase()));
    args.extend(config.log_format.map(|format| format!("--log-format={format:?}").to_lowercase()));
    args.extend(config.max_msg_size.map(|size| format!("--max-msg-size={}", size.0)));
    args.extend(config.max_body_size.map(|size| format!("--max-body-size={}", size.0)));
    args.extend(
        config.admin_trusted_networks.iter().map(|it| format!("--admin-trusted-network={it}")),
    );
    args.extend(config.admin_hosts.iter().map(|it| format!("--admin-host={it}")));
    args.extend(
        config.lookupd_tcp_addresses.iter().map(|it| format!("--lookupd-tcp-address={it}")),
    );

    let container = Container {
        image: Some(desired.nsqd_image.clone()),
        args: Some(args),
        ports: Some(pod::container_ports(CLIENT_PORTS.iter().chain([&PEER]))),
        readiness_probe: Some(pod::readiness(HTTP, "/ping")),
        resources: Some(pod::resources(desired.spec.resources.as_ref(), "100m", "256Mi")),
        // The Service must stop sending new connections before the broker stops taking them.
        lifecycle: Some(Lifecycle {
            pre_stop: Some(LifecycleHandler {
                sleep: Some(SleepAction { seconds: 2 }),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let secrets: Vec<_> = [admin, tls].into_iter().chain(external_tls).collect();
    pod::template(desired, Component::Nsqd, container, &secrets)
}
