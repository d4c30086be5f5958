//! `cargo xtask sim`, and the proof that it can fail.
//!
//! For the proof, the sources are copied, and in the copy every fsync and every listed safety
//! condition gets a switch. So one build serves all removals, and the sources that ship have none.

use std::{ffi::OsString, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::{
    build, paths,
    process::{Run, announce, command},
};

const PACKAGE: &str = "nsq-sim";
const LIST: &str = "broker/sim/removals.toml";
/// Every fsync in these folders is removed, listed or not.
const SYNCING: [&str; 2] = ["broker/log/src", "broker/data/src"];
const SEAM: &str = "broker/log/src/fs.rs";
const SWITCHES: &str = r#"
pub fn removed(name: &str) -> bool {
    static REMOVED: std::sync::OnceLock<Vec<String>> = std::sync::OnceLock::new();
    let read = || std::env::var("REMOVED").unwrap().split(" + ").map(String::from).collect();
    REMOVED.get_or_init(read).iter().any(|removed| removed == name)
}
pub fn sync_directory_unless(name: &str, path: &Path) -> Result<(), LogError> {
    if removed(name) { Ok(()) } else { sync_directory(path) }
}
impl File {
    pub fn sync_data_unless(&self, name: &str) -> io::Result<()> {
        if removed(name) { Ok(()) } else { self.sync_data() }
    }
}
"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    together: Vec<Vec<String>>,
    condition: Vec<Condition>,
    /// Removals that break no promise by themselves, each with the reason.
    redundant: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    name: String,
    file: String,
    /// An expression that the file holds once. Line breaks and indentation do not count.
    code: String,
    /// What follows it, where the file holds it more than once.
    #[serde(default)]
    before: String,
    instead: String,
}

pub fn run(args: &[OsString]) -> Result<()> {
    build::checked(PACKAGE)?.run()?;
    command(build::checked_binary(PACKAGE)?).args(args).run()
}

/// Tries those whose names hold one of `patterns`, or all, on up to `seeds` seeds each.
pub fn try_removals(patterns: &[String], seeds: u64) -> Result<()> {
    let list: List = toml::from_str(&fs::read_to_string(paths::root().join(LIST))?)?;
    let (copy, mut names) = (paths::output("removals"), Vec::new());
    for part in ["Cargo.toml", "Cargo.lock", "broker"] {
        copy_with_switches(Path::new(part), &copy, &list, &mut names)?;
    }
    let listed = list.condition.iter().map(|it| &it.name).chain(list.redundant.keys());
    if let Some(stale) =
        listed.chain(list.together.iter().flatten()).find(|name| !names.contains(name))
    {
        bail!("{LIST} lists \"{stale}\", which is not in the code");
    }
    build::checked(PACKAGE)?.current_dir(&copy).run()?;

    announce("With nothing removed");
    command(build::checked_binary(PACKAGE)?)
        .env("REMOVED", "")
        .arg(format!("--seeds={seeds}"))
        .run()?;
    let mut missed = Vec::new();
    names.extend(list.together.iter().map(|group| group.join(" + ")));
    names.retain(|name| patterns.is_empty() || patterns.iter().any(|it| name.contains(it)));
    for name in &names {
        let mut sim = command(build::checked_binary(PACKAGE)?);
        sim.env("REMOVED", name).arg(format!("--seeds={seeds}")).arg("--max-failures=1");
        let output = sim.output()?;
        ensure!(matches!(output.status.code(), Some(0 | 1)), "without {name}: {}", output.status);
        let output = String::from_utf8(output.stdout)?;
        match (output.lines().find(|line| line.contains("FAILED")), list.redundant.get(name)) {
            (Some(failure), _) => println!("caught     {name}: {failure:.110}"),
            (None, Some(reason)) => println!("redundant  {name}: {reason}"),
            (None, None) => {
                println!("MISSED     {name}");
                missed.push(name.as_str());
            }
        }
    }
    announce(format_args!("Tried {} removals", names.len()));
    ensure!(missed.is_empty(), "the simulation passes without: {}", missed.join("; "));
    Ok(())
}

fn copy_with_switches(
    path: &Path,
    copy: &Path,
    list: &List,
    names: &mut Vec<String>,
) -> Result<()> {
    let source = paths::root().join(path);
    if source.is_dir() {
        fs::create_dir_all(copy.join(path))?;
        let mut entries = fs::read_dir(source)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let copy_entry =
            |it: &fs::DirEntry| copy_with_switches(&path.join(it.file_name()), copy, list, names);
        return entries.iter().try_for_each(copy_entry);
    }
    // The simulation needs no file that is not text.
    let Ok(mut text) = fs::read_to_string(source) else { return Ok(()) };
    if path == Path::new("Cargo.toml") {
        let mut manifest: toml::Table = text.parse()?;
        manifest["workspace"]["members"] = vec!["broker/sim"].into();
        // Another version keeps cargo from taking these crates for the real ones.
        manifest["workspace"]["package"]["version"] = "0.0.0".into();
        text = manifest.to_string();
    } else if path == Path::new(SEAM) {
        text += SWITCHES;
    } else if SYNCING.iter().any(|folder| path.starts_with(folder)) {
        text = switch_syncs(path, &text, names);
    }
    for condition in list.condition.iter().filter(|it| path == Path::new("broker").join(&it.file)) {
        text = condition.switch(&text).with_context(|| format!("{LIST}: {}", condition.name))?;
        names.push(condition.name.clone());
    }
    if path.ends_with("lib.rs") {
        let alias = if path.starts_with(SYNCING[0]) { "extern crate self as nsq_log;" } else { "" };
        text = format!("#![allow(warnings)] {text}{alias}");
    }
    let target = copy.join(path);
    if fs::read_to_string(&target).ok().as_ref() != Some(&text) {
        fs::create_dir_all(copy)?;
        fs::write(target, text)?;
    }
    Ok(())
}

/// Each fsync is named after its file and function, and what it syncs.
fn switch_syncs(path: &Path, text: &str, names: &mut Vec<String>) -> String {
    let (file, mut function) = (path.strip_prefix("broker").unwrap_or(path).display(), "");
    let mut switched = String::new();
    for line in text.lines() {
        let declared = line.split_once("fn ").and_then(|(_, rest)| rest.split(['(', '<']).next());
        function = declared.unwrap_or(function);
        let mut name = |what| {
            let numbered =
                (1..).map(|number| format!("fsync of {what} {number} in {file} {function}"));
            names.extend(numbered.into_iter().find(|name| !names.contains(name)));
            format!("{:?}", names[names.len() - 1])
        };
        switched += &if line.contains(".sync_data()") {
            line.replace(".sync_data()", &format!(".sync_data_unless({})", name("file")))
        } else if line.contains("sync_directory(") && function != "sync_directory" {
            let call = format!("nsq_log::fs::sync_directory_unless({}, ", name("directory"));
            line.replace("sync_directory(", &call)
        } else {
            line.to_owned()
        };
        switched.push('\n');
    }
    switched
}

impl Condition {
    fn switch(&self, text: &str) -> Result<String> {
        let Self { name, code, before, instead, .. } = self;
        let solid = |(_, char): &(usize, char)| !char.is_whitespace();
        let wanted: Vec<_> =
            code.chars().chain(before.chars()).filter(|it| !it.is_whitespace()).collect();
        let chars: Vec<_> = text.char_indices().filter(solid).collect();
        let matches = |window: &&[(usize, char)]| window.iter().map(|(_, char)| char).eq(&wanted);
        let found: Vec<_> = chars.windows(wanted.len()).filter(matches).collect();
        let [found] = found[..] else { bail!("the code is there {} times, not once", found.len()) };
        let (start, last) = (found[0].0, found[code.char_indices().filter(solid).count() - 1].0);
        let (head, tail) = (&text[..start], &text[last + 1..]);
        Ok(format!(
            "{head}(if nsq_log::fs::removed({name:?}) {{ {instead} }} else {{ {code} }}){tail}"
        ))
    }
}
