//! Finding a cluster on Kubernetes. kubectl does the talking, so its configuration and its ways of
//! logging in all hold.

use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;

use crate::{
    failure::{Failure, Kind, Result},
    interrupt,
};

const CLUSTERS: &str = "nsqclusters.nsq-operator.dev";
const TCP_PORT: &str = "4150";
const HTTP_PORT: &str = "4151";

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Kubectl {
    /// The NsqCluster's namespace [default: kubectl's]
    #[arg(short, long, global = true)]
    namespace: Option<OsString>,
    /// The context in the kubeconfig
    #[arg(long, global = true)]
    context: Option<OsString>,
    /// The kubeconfig
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// The broker's pod to go through [default: any]
    #[arg(long, global = true, value_name = "NAME")]
    pod: Option<String>,
}

impl Kubectl {
    fn flags(&self) -> impl Iterator<Item = OsString> {
        let all = [
            ("--namespace=", &self.namespace),
            ("--context=", &self.context),
            ("--kubeconfig=", &self.kubeconfig),
        ];
        all.into_iter().filter_map(|(flag, value)| {
            Some(OsString::from_iter([flag.as_ref(), value.as_deref()?]))
        })
    }

    pub fn is_given(&self) -> bool {
        self.flags().next().is_some() || self.pod.is_some()
    }

    fn command(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.args(self.flags());
        command
    }

    fn read(&self, args: &[&str]) -> Result<String> {
        let output = self.command().args(args).output().map_err(no_kubectl)?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(complaint(&String::from_utf8_lossy(&output.stderr))),
        }
    }
}

fn no_kubectl(error: io::Error) -> Failure {
    Failure::io("cannot run kubectl", error).hint("put it on the PATH, or use nsqctl with --url")
}

fn complaint(stderr: &str) -> Failure {
    let last = stderr.trim().lines().next_back().unwrap_or("it gave no reason");
    let kind = match last {
        _ if last.contains("forbidden") || last.contains("Unauthorized") => Kind::NotAllowed,
        _ if last.contains("NotFound") || last.contains("have a resource type") => Kind::NotFound,
        _ => Kind::Unreachable,
    };
    kind.because(format_args!("kubectl: {}", last.trim_start_matches("error: ")))
}

pub struct NsqCluster {
    kubectl: Kubectl,
    pub name: String,
}

/// Addresses on loopback.
pub struct Ports {
    pub http: String,
    pub tcp: String,
}

impl NsqCluster {
    /// The one that is named, or else the namespace's only one.
    pub fn find(kubectl: Kubectl, named: Option<String>) -> Result<Self> {
        let listed =
            kubectl.read(&["get", CLUSTERS, "--output=jsonpath={.items[*].metadata.name}"]);
        let listed = listed.map_err(|failure| {
            failure.hint("check --context and -n, and that the operator is installed there")
        })?;
        let names: Vec<_> = listed.split_whitespace().collect();
        let choose = format!("choose one with --cluster: {}", names.join(", "));
        let name = match (named, &names[..]) {
            (_, []) => {
                let hint = format_args!("give -n; `kubectl get {CLUSTERS} -A` lists them all");
                return Err(Kind::NotFound.because("this namespace has no NsqCluster").hint(hint));
            }
            (None, [only]) => (*only).into(),
            (None, _) => {
                return Err(Kind::Usage
                    .because("this namespace has several clusters")
                    .hint(choose));
            }
            (Some(name), _) if names.contains(&name.as_str()) => name,
            (Some(name), _) => {
                let why = format_args!("this namespace has no NsqCluster {name}");
                return Err(Kind::NotFound.because(why).hint(choose));
            }
        };
        Ok(Self { kubectl, name })
    }

    pub fn token(&self) -> Result<String> {
        let secret = format!("secret/{}-admin", self.name);
        let encoded = self.kubectl.read(&["get", &secret, "--output=jsonpath={.data.token}"]);
        let encoded = encoded.map_err(|failure| {
            failure.hint(format_args!("this needs the token in {secret}, or one in --token-file"))
        })?;
        let token =
            BASE64_STANDARD.decode(encoded.trim()).map_err(|it| Failure::io(&secret, it))?;
        Ok(String::from_utf8_lossy(&token).trim().into())
    }

    /// Opens a port-forward that lasts as long as this process.
    pub fn forward(&self, patience: Duration) -> Result<Ports> {
        let to = match &self.kubectl.pod {
            // Another cluster's pod would be sent this one's token.
            Some(pod) if !is_broker_of(pod, &self.name) => {
                let why = format_args!("--pod must be a broker such as {}-nsqd-0", self.name);
                return Err(Kind::Usage.because(why));
            }
            Some(pod) => format!("pod/{pod}"),
            None => format!("service/{}", self.name),
        };
        let (output, writer) = io::pipe().map_err(no_kubectl)?;
        let mut command = self.kubectl.command();
        command.args(["port-forward", "--address=127.0.0.1", &to]);
        command.args([HTTP_PORT, TCP_PORT].map(|port| format!(":{port}")));
        command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(no_kubectl)?).stderr(writer);
        // In a group of its own it outlives Ctrl-C, so that a command can still clean up.
        interrupt::adopt(command.process_group(0).spawn().map_err(no_kubectl)?);
        drop(command);

        let hint = format!("`kubectl describe nsqcluster {}` says how its brokers are", self.name);
        await_ports(output, patience).map_err(|failure| failure.hint(hint))
    }
}

fn is_broker_of(pod: &str, cluster: &str) -> bool {
    pod.strip_prefix(&format!("{cluster}-nsqd-")).is_some_and(|it| it.parse::<u32>().is_ok())
}

fn await_ports(output: impl Read + Send + 'static, patience: Duration) -> Result<Ports> {
    let (sender, lines) = mpsc::channel();
    // It reads to the end, as kubectl writes a line for each connection and must not block.
    thread::spawn(move || {
        BufReader::new(output).lines().map_while(io::Result::ok).for_each(|it| _ = sender.send(it))
    });
    let (mut http, mut tcp, mut other) = (None, None, String::new());
    loop {
        let line = match lines.recv_timeout(patience) {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => return Err(complaint(&other)),
            Err(RecvTimeoutError::Timeout) => return Err(complaint("no port-forward in time")),
        };
        match line.strip_prefix("Forwarding from ").and_then(|it| it.split_once(" -> ")) {
            Some((address, HTTP_PORT)) => http = Some(address.to_owned()),
            Some((address, TCP_PORT)) => tcp = Some(address.to_owned()),
            _ => other = line,
        }
        if let Some((http, tcp)) = http.clone().zip(tcp.clone()) {
            return Ok(Ports { http, tcp });
        }
    }
}
