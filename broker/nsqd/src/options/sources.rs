//! Go-style flags, environment variables and the configuration file become one command line, so
//! that every value is checked in one way.

use std::{collections::BTreeMap, ffi::OsString, fmt::Display, fs};

use clap::{
    Arg, Command, CommandFactory, Error, FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use toml::Value;

use super::{Options, ignored::Ignored, values::to_json};

/// Where upstream's key is not its flag's name.
const KEYS: [(&str, &str); 4] = [
    ("node-id", "id"),
    ("lookupd-tcp-address", "nsqlookupd_tcp_addresses"),
    ("auth-http-address", "auth_http_addresses"),
    ("e2e-processing-latency-percentile", "e2e_processing_latency_percentiles"),
];

/// Upstream's files set these to `""` for "not set". Elsewhere an empty value is a mistake, such
/// as a variable that a script forgot, and must not switch a safeguard off.
const EMPTY_MEANS_UNSET: [&str; 8] = [
    "data-path",
    "broadcast-address",
    "statsd-address",
    "tls-cert",
    "tls-key",
    "tls-root-ca-file",
    "tls-client-auth-policy",
    "tls-min-version",
];

struct Given {
    values: Vec<String>,
    /// The variable or the key, if it was not a flag.
    origin: Option<String>,
}

/// By flag.
type Layer = BTreeMap<String, Given>;

pub(super) fn read(
    arguments: impl Iterator<Item = OsString>,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Options, Error> {
    let ignored = Ignored::all().map(|ignored| {
        let kind = if ignored.is_switch() { "BOOL" } else { "VALUE" };
        Arg::new(ignored.flag).long(ignored.flag).value_name(kind).hide(true)
    });
    let command = Options::command().args(ignored).args_override_self(true);
    let mut remarks = Vec::new();

    let flags = from_arguments(&command, arguments)?;
    let mut given = without_unset(from_variables(&command, variables, &mut remarks)?);
    given.extend(without_unset(flags));
    let file = match given.get("config").and_then(|it| it.values.last()) {
        Some(path) if path.is_empty() => {
            return Err(mistake("--config is empty; name a file or leave it out"));
        }
        path => path.map(|path| from_file(&command, path)).transpose()?,
    };
    if file.as_ref().is_some_and(Layer::is_empty) {
        remarks.push("the --config file has no settings".into());
    }
    for (flag, keyed) in without_unset(file.unwrap_or_default()) {
        match (given.get(&flag), &keyed.origin) {
            (None, _) => drop(given.insert(flag, keyed)),
            // An image's variables are easily overlooked.
            (Some(Given { values, origin: Some(variable) }), Some(key))
                if *values != keyed.values =>
            {
                remarks.push(format!("{variable} overrides {key}"))
            }
            _ => {}
        }
    }
    for Ignored { flag, reason } in Ignored::all().filter(|it| given.contains_key(it.flag)) {
        remarks.push(format!("--{flag} has no effect: {reason}"));
    }

    let line = given
        .iter()
        .flat_map(|(flag, it)| it.values.iter().map(move |value| format!("--{flag}={value}")));
    let matches = command.clone().try_get_matches_from(["nsqd".into()].into_iter().chain(line));
    let matches = matches.map_err(|error| with_origin(error, &given))?;
    let mut options = Options::from_arg_matches(&matches)?;
    options.remarks = remarks;
    for argument in command.get_arguments() {
        let values = matches.get_raw(argument.get_id().as_str()).into_iter().flatten();
        let mut values = values.map(|it| to_json(kind_of(argument), &it.to_string_lossy()));
        let shown = match argument.get_value_delimiter() {
            Some(_) => values.collect(),
            None => values.next_back().unwrap_or("".into()),
        };
        options.shown.insert(key_of(argument.get_long().unwrap_or_default()), shown);
    }
    options.reconcile().map_err(mistake)?;
    Ok(options)
}

/// Done to each layer by itself, so that a blank variable cannot switch off what a file has set.
fn without_unset(mut layer: Layer) -> Layer {
    layer.retain(|flag, it| {
        !EMPTY_MEANS_UNSET.contains(&flag.as_str())
            || it.values.last().is_some_and(|it| !it.is_empty())
    });
    layer
}

fn from_arguments(
    command: &Command,
    arguments: impl Iterator<Item = OsString>,
) -> Result<Layer, Error> {
    let arguments = arguments.map(text).collect::<Result<Vec<_>, _>>()?;
    let (mut arguments, mut layer) = (arguments.into_iter().peekable(), Layer::new());
    while let Some(argument) = arguments.next() {
        let Some(flag) = argument.strip_prefix("--").or(argument.strip_prefix('-')) else {
            return Err(mistake(format_args!("{argument:?} is not a flag or the value of one")));
        };
        let (flag, value) = flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b.into())));
        let Some(known) = find(command, flag) else { return Err(clap_on(command, flag)) };
        let value = value.or_else(|| match kind_of(known).starts_with("BOOL") {
            true => arguments.next_if(|next| !next.starts_with('-')).or(Some("true".into())),
            false => arguments.next_if(|next| !next.starts_with("--")),
        });
        let value = value.ok_or_else(|| mistake(format_args!("--{flag} needs a value")))?;
        let given = layer.entry(flag.into()).or_insert(Given { values: Vec::new(), origin: None });
        given.values.push(value);
    }
    Ok(layer)
}

fn from_variables(
    command: &Command,
    variables: impl Iterator<Item = (OsString, OsString)>,
    remarks: &mut Vec<String>,
) -> Result<Layer, Error> {
    let mut layer = Layer::new();
    for (name, value) in variables {
        let name = name.to_string_lossy().into_owned();
        let Some(flag) = name.strip_prefix("NSQD_").map(flag_of) else { continue };
        if find(command, &flag).is_some() {
            layer.insert(flag, Given { values: vec![text(value)?], origin: Some(name) });
        // Kubernetes sets such variables for a Service whose name starts with nsqd.
        } else if !name.contains("_PORT") && !name.contains("_SERVICE_") {
            remarks.push(format!("{} is not a setting, and has no effect", name.escape_debug()));
        }
    }
    Ok(layer)
}

fn from_file(command: &Command, path: &str) -> Result<Layer, Error> {
    let unreadable = |error: &dyn Display| mistake(format_args!("--config {path}: {error}"));
    let content = fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    let table: toml::Table = content.parse().map_err(|error| unreadable(&error))?;
    let mut layer = Layer::new();
    for (key, value) in table {
        let (flag, origin) = (flag_of(&key), format!("the key {key:?} in {path}"));
        let Some(known) = find(command, &flag).filter(|_| flag != "config") else {
            let error = clap_on(command, &flag);
            let similar = error.get(ContextKind::SuggestedArg).map(ToString::to_string);
            let hint = similar.map(|it| format!("; is it {}?", key_of(it.trim_start_matches('-'))));
            return Err(mistake(format_args!("{origin} is unknown{}", hint.unwrap_or_default())));
        };
        let items = match value {
            Value::Array(items) if known.get_value_delimiter().is_some() || known.is_hide_set() => {
                items
            }
            value => vec![value],
        };
        let values = items.into_iter().map(|item| match item {
            Value::String(text) => Ok(text),
            Value::Integer(millis) if kind_of(known) == "DURATION" => Ok(format!("{millis}ms")),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(item.to_string()),
            _ => Err(mistake(format_args!("{origin} cannot be of type {}", item.type_str()))),
        });
        let given = Given { values: values.collect::<Result<_, _>>()?, origin: Some(origin) };
        if layer.insert(flag.clone(), given).is_some() {
            return Err(unreadable(&format_args!("two keys set --{flag}")));
        }
    }
    Ok(layer)
}

fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|argument| argument.get_long() == Some(flag))
}

fn kind_of(argument: &Arg) -> &str {
    argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str())
}

fn key_of(flag: &str) -> String {
    let special = KEYS.iter().find(|(known, _)| *known == flag);
    special.map_or_else(|| flag.replace('-', "_"), |(_, key)| key.to_string())
}

fn flag_of(key: &str) -> String {
    let key = key.to_ascii_lowercase();
    let special = KEYS.iter().find(|(_, known)| *known == key);
    special.map_or_else(|| key.replace('_', "-"), |(flag, _)| flag.to_string())
}

/// The help, the version, or the complaint about a flag that is no setting.
fn clap_on(command: &Command, flag: &str) -> Error {
    let dashes = if flag.len() == 1 { "-" } else { "--" };
    let outcome = command.clone().try_get_matches_from(["nsqd", &format!("{dashes}{flag}")]);
    outcome.err().unwrap_or_else(|| mistake(format_args!("{dashes}{flag} is not a flag")))
}

fn with_origin(error: Error, given: &Layer) -> Error {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = argument.trim_start_matches('-').split(' ').next().unwrap_or_default();
    let Some(origin) = given.get(flag).and_then(|it| it.origin.as_ref()) else { return error };
    let complaint = error.to_string();
    mistake(format_args!("{origin}: {}", complaint.trim_start_matches("error: ").trim_end()))
}

fn text(value: OsString) -> Result<String, Error> {
    value.into_string().map_err(|value| mistake(format_args!("{value:?} is not UTF-8")))
}

fn mistake(text: impl Display) -> Error {
    Error::raw(ErrorKind::InvalidValue, format!("{text}\n"))
}
