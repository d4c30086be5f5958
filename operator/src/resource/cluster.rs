use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, Toleration},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, ByteSize, Period};

/// Kubernetes adds 11 characters to the StatefulSet's name, `X-nsqd`, in a label that holds 63.
pub const MAX_CLUSTER_NAME: usize = 47;
pub const MAX_BROKERS: u32 = 100;

const IMAGE: &str = r"^[a-zA-Z0-9][a-zA-Z0-9._:/@-]*$";
const OBJECT_NAME: &str = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// The cluster as it should be. Every field has a default.
#[derive(Clone, Debug, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(
    group = "nsq-operator.dev",
    version = "v1alpha1",
    kind = "NsqCluster",
    namespaced,
    category = "nsq",
    doc = "A replicated NSQ cluster: its brokers, and the etcd that holds its metadata.",
    status = "NsqClusterStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Brokers", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Balanced", type_ = "string", json_path = ".status.conditions[?(@.type=='Balanced')].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new(format!("size(self.metadata.name) <= {MAX_CLUSTER_NAME}")).message(
        format!("metadata.name must have at most {MAX_CLUSTER_NAME} characters, so that the pods' names fit").as_str()
    ),
    validation = Rule::new("self.metadata.name.matches('^[a-z][-a-z0-9]*$')")
        .message("metadata.name must start with a letter and have no dots, because it names a Service")
)]
#[serde(rename_all = "camelCase")]
pub struct NsqClusterSpec {
    /// How many brokers to run. Partitions move by themselves when it changes, and a leaving broker
    /// is emptied before it stops. It cannot go below any topic's replication factor.
    #[serde(default = "three")]
    #[schemars(range(min = 1, max = MAX_BROKERS))]
    pub replicas: u32,

    /// Each broker's volume. Volumes outlive the cluster. It cannot be changed.
    #[serde(default)]
    pub storage: Storage,

    /// The nsqd image. The default is the one that the operator was installed with.
    #[schemars(length(max = 512), pattern(IMAGE))]
    pub image: Option<String>,

    /// CPU and memory for each broker. The default requests 100m and 256Mi, with no limits.
    pub resources: Option<Resources>,

    /// The etcd that holds the metadata. By default the operator runs it: three members, or one if
    /// the cluster is created with one broker.
    #[serde(default)]
    pub etcd: Etcd,

    /// Additions to the pods of brokers and etcd members.
    pub pod_template: Option<PodTemplate>,

    /// The brokers' settings. A change restarts them one at a time.
    pub config: Option<BrokerConfig>,

    /// How the balancer moves partitions.
    pub rebalance: Option<Rebalance>,
}

fn three() -> u32 {
    3
}

#[derive(Clone, Debug, KubeSchema, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of each volume, at least 1Gi.
    #[serde(default = "default_size")]
    #[schemars(length(max = 32))]
    #[x_kube(
        validation = Rule::new("isQuantity(self) && !quantity(self).isLessThan(quantity('1Gi'))")
            .message("must be a quantity of at least 1Gi")
    )]
    pub size: String,

    /// The StorageClass of the brokers' and etcd's volumes. The default is Kubernetes' default class.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub storage_class_name: Option<String>,
}

fn default_size() -> String {
    "10Gi".into()
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: default_size(), storage_class_name: None }
    }
}

#[derive(Clone, Debug, KubeSchema, Serialize, Deserialize)]
#[x_kube(validation = request_within_limit("cpu"), validation = request_within_limit("memory"))]
pub struct Resources {
    /// What the scheduler sets aside for the container.
    pub requests: Option<Amounts>,
    /// The most that the container may use.
    pub limits: Option<Amounts>,
}

fn request_within_limit(name: &str) -> kube::core::Rule {
    let (request, limit) = (format!("self.requests.{name}"), format!("self.limits.{name}"));
    kube::core::Rule::new(format!(
        "!has(self.requests) || !has({request}) || !has(self.limits) || !has({limit}) || \
         !quantity(string({request})).isGreaterThan(quantity(string({limit})))"
    ))
    .message("must not be more than the limit")
    .field_path(format!(".requests.{name}"))
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct Amounts {
    /// Cores, such as 2 or 500m.
    pub cpu: Option<Amount>,
    /// Bytes, such as 512Mi.
    pub memory: Option<Amount>,
}

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("has(self.external) == has(oldSelf.external)")
        .message("a cluster cannot switch between its own etcd and an external one"),
    validation = Rule::new("!has(self.external) || !(has(self.image) || has(self.resources))")
        .message("image and resources do not apply to an external etcd")
)]
pub struct Etcd {
    /// An etcd that you run, version 3.4 or later. It cannot be added or removed later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<ExternalEtcd>,

    /// The etcd image, with the program at /usr/local/bin/etcd. The default is the one that the
    /// operator was installed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(IMAGE))]
    pub image: Option<String>,

    /// CPU and memory for each member. The default requests 50m and 128Mi, with no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("self.endpoints.all(url, url.startsWith('https:') == has(self.tlsSecretName))")
        .message("must all be https if tlsSecretName is set, and all http if it is not")
        .field_path(".endpoints"),
    validation = Rule::new(
        "(has(self.clusterId) ? self.clusterId : '') == (has(oldSelf.clusterId) ? oldSelf.clusterId : '')"
    )
    .message("cannot be changed")
    .field_path(".clusterId")
)]
#[serde(rename_all = "camelCase")]
pub struct ExternalEtcd {
    /// Client URLs that work from the operator's namespace too, such as https://etcd.infra.svc:2379.
    #[schemars(
        length(min = 1, max = 9),
        inner(
            length(max = 300),
            pattern(r"^https?://([a-zA-Z0-9.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}$")
        )
    )]
    pub endpoints: Vec<String>,

    /// A Secret in this namespace with ca.crt, tls.crt and tls.key, for mutual TLS with etcd.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub tls_secret_name: Option<String>,

    /// What sets this cluster's keys apart from others' in the same etcd. The default is unique to
    /// this Kubernetes cluster, namespace and name. Set it only to take over the keys of a cluster
    /// that no longer runs, from its status.clusterId. It cannot be changed.
    #[schemars(length(max = 160), pattern(r"^[a-zA-Z0-9._-]+$"))]
    pub cluster_id: Option<String>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct PodTemplate {
    /// Labels and annotations.
    pub metadata: Option<PodMetadata>,
    /// Where the pods may run, and how their images are pulled.
    pub spec: Option<PodSettings>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct PodMetadata {
    /// Labels for the pods. The operator's own labels win over these.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations for the pods. Changing one restarts the pods one at a time.
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Labels that a node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Taints that the pods tolerate.
    pub tolerations: Option<Vec<Toleration>>,
    /// The pods' PriorityClass.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub priority_class_name: Option<String>,
    /// Secrets in this namespace with which to pull the images.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerConfig {
    /// Whether a topic is created when a client first uses it. The default is true.
    pub auto_create_topics: Option<bool>,
    /// Whether a channel is created when a client first subscribes to it. The default is true.
    pub auto_create_channels: Option<bool>,
    /// The least severe messages to log. The default is info.
    pub log_level: Option<LogLevel>,
    /// Lines of text, or one JSON object on each line. The default is text.
    pub log_format: Option<LogFormat>,
    /// The largest message, such as 4Mi. The default is 1Mi, and the most is 64Mi.
    pub max_msg_size: Option<ByteSize>,
    /// The largest MPUB. The default is 5Mi, and the most is 64Mi.
    pub max_body_size: Option<ByteSize>,
    /// Networks such as 10.4.0.0/24 whose hosts may make admin calls without the token, for
    /// tools that cannot send one, such as nsqadmin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 43), pattern(r"^[0-9a-fA-F:.]+/[0-9]{1,3}$")))]
    pub admin_trusted_networks: Vec<String>,
    /// The DNS names under which browsers open the admin page, such as an Ingress's. A
    /// port-forward needs none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 253), pattern(r"^[-a-zA-Z0-9.]+$")))]
    pub admin_hosts: Vec<String>,
    /// The host:port of each nsqlookupd that the brokers also register with, while consumers move
    /// over from an existing NSQ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        inner(length(max = 260), pattern(r"^[-a-zA-Z0-9.]+:[0-9]{1,5}$"))
    )]
    pub lookupd_tcp_addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, JsonSchema, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebalance {
    /// How long a broker may be absent before its replicas are rebuilt on others, at least 10s.
    /// The default is 5m.
    pub replace_after: Option<Period>,
}

/// The cluster as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NsqClusterStatus {
    /// Ready is True when every broker and etcd member runs as the spec says. Balanced is True when
    /// all brokers have joined or left, and no partition is moving or needs to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    /// The metadata.generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// How many broker pods exist.
    #[serde(default)]
    pub replicas: u32,

    /// How many broker pods are ready.
    #[serde(default)]
    pub ready_replicas: u32,

    /// The label selector of the broker pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// What sets this cluster's keys apart in etcd.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,

    /// Where each broker is and what it holds. It is absent while etcd cannot be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<BrokerStatus>,
}

/// One broker.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct BrokerStatus {
    /// Its pod's name.
    pub name: String,
    /// The node that it last ran on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// That node's zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Whether it is in touch with etcd.
    pub live: bool,
    /// Whether it is being emptied before it leaves.
    pub draining: bool,
    /// How many partition replicas it holds or has been assigned.
    pub replicas: u32,
    /// How many partitions it leads.
    pub leaders: u32,
}
