//! Where things are in the source tree.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub const ADMIN_PAGE: &str = "broker/nsqd/page";
pub const ALERT_TESTS: &str = "deploy/monitoring/alerts.test.yaml";
pub const BROWSER_TEST: &str = "e2e/watching/page";
pub const CHART: &str = "charts/nsq-operator";
pub const CLIENT_DRIVERS: &str = "e2e/clients/drivers";
pub const INSTRUMENT: &str = "broker/fuzz/instrument";
pub const KUBE_LAB: &str = "e2e/kube-lab/kube-lab";
pub const KUBERNETES_TEST: &str = "e2e/kubernetes";
/// Each has a `requirements.txt`, and settings for ruff and mypy.
pub const PYTHON_PROJECTS: [&str; 2] = [KUBERNETES_TEST, CLIENT_DRIVERS];

pub fn root() -> PathBuf {
    // `cargo run` sets the variable. The built-in value is stale if the tree has moved.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().expect("xtask is inside the workspace").to_owned()
}

/// A path under `target/`, for what the tasks make or install.
pub fn output(path: impl AsRef<Path>) -> PathBuf {
    root().join("target").join(path)
}

/// Makes `folder` exist and hold nothing.
pub fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("removing {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("creating {}", folder.display()))
}
