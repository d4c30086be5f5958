//! Packs static binaries into image archives, with no daemon and no registry.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    build, paths,
    process::{Run, announce, command},
    tools,
};

pub struct Images {
    pub archives: Vec<PathBuf>,
    /// Chart values that name the images.
    pub values: PathBuf,
}

struct Image {
    repository: String,
    tag: String,
    archive: PathBuf,
}

pub fn build() -> Result<Images> {
    let (buildah, etcd) = (tools::buildah()?, tools::etcd()?);
    let [nsqd, operator] = build::static_release(["nsqd", "nsq-operator"])?;

    let folder = paths::output("images");
    paths::make_empty(&folder)?;
    let operator = pack(&buildah, "nsq-operator", &operator, &folder)?;
    let nsqd = pack(&buildah, "nsqd", &nsqd, &folder)?;
    let etcd = pack(&buildah, "etcd", &etcd, &folder)?;

    let values = folder.join("values.yaml");
    let [operator_value, nsqd_value, etcd_value] = [&operator, &nsqd, &etcd].map(|image| {
        format!("image: {{repository: {}, tag: \"{}\"}}", image.repository, image.tag)
    });
    fs::write(
        &values,
        format!("{operator_value}\nnsqd:\n  {nsqd_value}\netcd:\n  {etcd_value}\n"),
    )?;
    announce(format_args!("Wrote {}", values.display()));
    Ok(Images { archives: vec![operator.archive, nsqd.archive, etcd.archive], values })
}

/// Builds `deploy/NAME.Dockerfile` around `binary`, into `folder/NAME.tar`.
fn pack(buildah: &Path, name: &str, binary: &Path, folder: &Path) -> Result<Image> {
    ensure_static(binary)?;
    // A store of its own leaves the user's images alone.
    let scratch = tempfile::tempdir().context("creating a temporary folder")?;
    let buildah = || {
        let mut buildah = command(buildah);
        buildah.args(["--storage-driver", "vfs"]);
        buildah.arg("--root").arg(scratch.path().join("store"));
        buildah.arg("--runroot").arg(scratch.path().join("run"));
        buildah
    };
    let context = scratch.path().join("context");
    // The modes are explicit because the image's user must get in whatever the umask is.
    command("install").args(["-d", "-m", "755"]).arg(context.join("data")).run()?;
    command("install").args(["-m", "755"]).arg(binary).arg(context.join(name)).run()?;

    // With a fixed timestamp the id depends on the content alone, so pods roll only on a change.
    let id = buildah()
        .args(["build", "--quiet", "--isolation", "chroot", "--timestamp", "0"])
        .args(["--file", &format!("deploy/{name}.Dockerfile")])
        .arg(&context)
        .read()?;
    let tag = id.get(..12).with_context(|| format!("buildah gave no image id: {id:?}"))?.to_owned();
    let repository = format!("localhost/{name}");
    let destination = format!("docker-archive:{name}.tar:{repository}:{tag}");
    buildah().args(["push", "--quiet", &id, &destination]).current_dir(folder).run()?;

    let archive = folder.join(format!("{name}.tar"));
    announce(format_args!("Packed {repository}:{tag} as {}", archive.display()));
    Ok(Image { repository, tag, archive })
}

/// In an empty image, a dynamic binary would fail with a baffling "no such file or directory".
fn ensure_static(binary: &Path) -> Result<()> {
    let linked = command("ldd").arg(binary).output().context("cannot start `ldd`")?;
    let libraries = String::from_utf8_lossy(&linked.stdout);
    ensure!(!libraries.contains("=>"), "{} is not static:\n{libraries}", binary.display());
    Ok(())
}
