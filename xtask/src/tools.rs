//! Finds the programs that the tasks need, and installs those that are missing.
//!
//! Build tools come from the system's packages. The rest goes into `target/tools`, at pinned versions.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{self, Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    paths,
    process::{Run, announce, as_root, command, find},
};

/// kube-lab's pins, so that every task uses the same etcd, Helm and kubectl.
const LAB_PACKAGES: &str = include_str!("../../e2e/kube-lab/conda-packages.txt");
const KIND_PACKAGE: &str = "kubernetes-kind=0.31.0";
const NODE_PACKAGE: &str = "nodejs=22.22.3";

pub fn protoc() -> Result<()> {
    // Debian packages protoc's well-known types apart from it, and etcd-client imports them.
    let works = |protoc: PathBuf| {
        let probe = ["--descriptor_set_out=/dev/null", "google/protobuf/descriptor.proto"];
        command(protoc).args(probe).succeeds()
    };
    if env::var_os("PROTOC").is_none() && !find("protoc").is_some_and(works) {
        apt_install("protoc", &["protobuf-compiler", "libprotobuf-dev"])?;
    }
    Ok(())
}

/// The library with which a test sets a broker's clock.
pub fn faketime() -> Result<()> {
    let mut architectures = fs::read_dir("/usr/lib")?.flatten();
    if !architectures.any(|folder| folder.path().join("faketime/libfaketimeMT.so.1").is_file()) {
        apt_install("libfaketime", &["libfaketime"])?;
    }
    Ok(())
}

pub fn buildah() -> Result<PathBuf> {
    system("buildah")
}

pub fn shellcheck() -> Result<PathBuf> {
    system("shellcheck")
}

pub fn etcd() -> Result<PathBuf> {
    let Some(chosen) = env::var_os("ETCD") else { return conda("etcd", lab_pin("etcd")) };
    let chosen = path::absolute(chosen).context("ETCD must be the path of an etcd binary")?;
    ensure!(chosen.is_file(), "ETCD names {}, which is not a file", chosen.display());
    Ok(chosen)
}

pub fn helm() -> Result<PathBuf> {
    conda("helm", lab_pin("kubernetes-helm"))
}

pub fn kubectl() -> Result<PathBuf> {
    conda("kubectl", lab_pin("kubernetes-client"))
}

pub fn kind() -> Result<PathBuf> {
    conda("kind", KIND_PACKAGE)
}

pub fn chromium() -> Result<PathBuf> {
    env::var_os("CHROMIUM").map_or_else(|| system("chromium"), |chosen| Ok(chosen.into()))
}

pub fn nats_server() -> Result<PathBuf> {
    unpacked("nats-server", "usr/sbin", "nats-server")
}

pub fn prometheus() -> Result<PathBuf> {
    unpacked("prometheus", "usr/bin", "prometheus")
}

pub fn promtool() -> Result<PathBuf> {
    unpacked("prometheus", "usr/bin", "promtool")
}

/// Unpacks Debian's package instead of installing it, which would start a server on all addresses.
fn unpacked(package: &str, directory: &str, program: &str) -> Result<PathBuf> {
    if let Some(found) = find(program) {
        return Ok(found);
    }
    let folder = install_once(package, &format!("Debian's {package}"), |folder| {
        refresh_apt(program)?;
        paths::make_empty(folder)?;
        command("apt-get").args(["download", "-qq", package]).current_dir(folder).run()?;
        let package = fs::read_dir(folder)?.next().context("apt-get downloaded nothing")??;
        command("dpkg-deb").arg("--extract").arg(package.path()).arg(folder).run()
    })?;
    Ok(folder.join(directory).join(program))
}

/// An interpreter that has the Python clients, pytest, ruff and mypy.
pub fn python() -> Result<PathBuf> {
    let mut packages = Vec::new();
    for project in paths::PYTHON_PROJECTS {
        let pins = fs::read_to_string(paths::root().join(project).join("requirements.txt"))?;
        packages.extend(pins.lines().map(str::to_owned));
    }
    let folder = install_once("python", &format!("{} from PyPI", packages.join(" ")), |folder| {
        if !command("python3").args(["-c", "import ensurepip"]).succeeds() {
            apt_install("Python's venv module", &["python3-venv"])?;
        }
        command("python3").args(["-m", "venv"]).arg(folder).run()?;
        command(folder.join("bin/pip")).args(["install", "--quiet"]).args(&packages).run()
    })?;
    Ok(folder.join("bin/python"))
}

pub struct Node {
    pub interpreter: PathBuf,
    /// For `NODE_PATH`. It holds nsqjs, Playwright and the checkers.
    pub modules: PathBuf,
}

pub fn node() -> Result<Node> {
    let interpreter = conda("node", NODE_PACKAGE)?;
    let project = paths::root().join(paths::CLIENT_DRIVERS);
    let mut lock = DefaultHasher::new();
    fs::read(project.join("package-lock.json"))?.hash(&mut lock);
    let contents =
        format!("nsqjs, Playwright and checkers from npm (lock file {:x})", lock.finish());
    let folder = install_once("npm", &contents, |folder| {
        paths::make_empty(folder)?;
        for file in ["package.json", "package-lock.json"] {
            fs::copy(project.join(file), folder.join(file))?;
        }
        command(&interpreter)
            .arg(interpreter.with_file_name("npm"))
            .args(["ci", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"])
            .current_dir(folder)
            .run()
    })?;
    Ok(Node { interpreter, modules: folder.join("node_modules") })
}

fn lab_pin(package: &str) -> &'static str {
    let pin = LAB_PACKAGES.lines().find(|line| line.split('=').next() == Some(package));
    pin.expect("kube-lab pins the package")
}

fn conda(program: &str, pin: &str) -> Result<PathBuf> {
    let folder = install_once(program, &format!("{pin} from conda-forge"), |folder| {
        let micromamba = find("micromamba").context(
            "micromamba is not on the PATH. It is a single program: get it from your package \
             manager (`brew install micromamba`, `conda install -c conda-forge micromamba`) or as \
             \"Micromamba Installation\" in the Mamba manual says, then run this again",
        )?;
        let mut create = Command::new(micromamba);
        create.args(["create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge"]);
        create.arg("--prefix").arg(folder).arg(pin).run()
    })?;
    Ok(folder.join("bin").join(program))
}

/// Has `install` create `target/tools/NAME`, unless that folder already holds `contents`.
fn install_once(
    name: &str,
    contents: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = paths::output("tools").join(name);
    let stamp = folder.join("installed");
    // Environments hold their own path, so one that has moved is made again.
    let description = format!("{contents} into {}", folder.display());
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&description) {
        announce(format_args!("Installing {description}"));
        paths::make_empty(&folder)?;
        fs::remove_dir(&folder)?;
        install(&folder).with_context(|| format!("installing {contents}"))?;
        fs::write(stamp, description)?;
    }
    Ok(folder)
}

/// A program from the system package of the same name.
fn system(program: &str) -> Result<PathBuf> {
    if find(program).is_none() {
        apt_install(program, &[program])?;
    }
    find(program).with_context(|| format!("{program} is installed, but not on the PATH"))
}

fn apt_install(need: &str, packages: &[&str]) -> Result<()> {
    announce(format_args!("Installing with apt-get: {}", packages.join(" ")));
    refresh_apt(need)?;
    as_root(&[("DEBIAN_FRONTEND", "noninteractive".as_ref())], "apt-get")
        .args(["install", "-qq", "--yes", "--no-install-recommends"])
        .args(packages)
        .read()
        .map(drop)
}

fn refresh_apt(need: &str) -> Result<()> {
    ensure!(
        find("apt-get").is_some(),
        "{need} is missing, and there is no apt-get: install it with your package manager"
    );
    // One unreachable third-party source should not stop the install.
    if let Err(error) = as_root(&[], "apt-get").args(["update", "-qq"]).run() {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}
