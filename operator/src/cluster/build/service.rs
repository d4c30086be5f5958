use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};

use super::{Component, Desired, Port, metadata};

/// One address for all clients, which leads to any ready broker.
pub fn front_door(desired: &Desired, ports: &[Port]) -> Service {
    Service {
        metadata: metadata(
            desired,
            desired.names.cluster.clone(),
            desired.names.labels(Component::Nsqd),
        ),
        spec: Some(selecting(desired, Component::Nsqd, ports)),
        status: None,
    }
}

/// Gives each pod its DNS name, before it is ready: etcd members must find each other to get there.
pub fn headless(desired: &Desired, component: Component, ports: &[Port]) -> Service {
    Service {
        metadata: metadata(desired, desired.names.set(component), desired.names.labels(component)),
        spec: Some(ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            ..selecting(desired, component, ports)
        }),
        status: None,
    }
}

fn selecting(desired: &Desired, component: Component, ports: &[Port]) -> ServiceSpec {
    let ports = ports.iter().map(|port| ServicePort {
        name: Some(port.name.into()),
        port: port.number,
        protocol: Some("TCP".into()),
        ..Default::default()
    });
    ServiceSpec {
        selector: Some(desired.names.labels(component)),
        ports: Some(ports.collect()),
        ..Default::default()
    }
}
