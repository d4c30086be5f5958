//! Choosing messages by their headers: a consumer's `ext_filter`, or a channel's own conditions.
//! All matching takes linear time.

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::header;

pub const MAX_FILTER_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ext_filter is too large: the limit is {MAX_FILTER_BYTES} bytes, and 1 MiB once compiled")]
pub struct FilterTooLarge;

#[derive(Clone, Debug)]
enum Test {
    Equals { path: Vec<String>, value: String },
    Matches { path: Vec<String>, pattern: Regex },
    OneOf { name: String, values: Vec<String> },
    All(Vec<Test>),
    Any(Vec<Test>),
}

#[derive(Clone, Debug)]
pub struct Filter {
    test: Test,
    inverse: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExtFilter {
    r#type: Option<i64>,
    inverse: Option<bool>,
    filter_ext_key: Option<String>,
    filter_data: Option<String>,
    filter_data_list: Option<Vec<ExtFilter>>,
}

impl ExtFilter {
    fn parts(&self) -> Option<(Vec<String>, &str)> {
        let [key, data] = [&self.filter_ext_key, &self.filter_data]
            .map(|text| text.as_deref().filter(|text| !text.is_empty()));
        Some((path(key?), data?))
    }

    fn equals(&self) -> Option<Test> {
        self.parts().map(|(path, value)| Test::Equals { path, value: value.into() })
    }

    fn matches(
        &self,
        regex: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Test>, FilterTooLarge> {
        let Some((path, source)) = self.parts().and_then(|(path, data)| Some((path, regex(data)?)))
        else {
            return Ok(None);
        };
        match RegexBuilder::new(&source).size_limit(MAX_COMPILED_BYTES).build() {
            Err(regex::Error::CompiledTooBig(_)) => Err(FilterTooLarge),
            compiled => Ok(compiled.ok().map(|pattern| Test::Matches { path, pattern })),
        }
    }

    fn list(&self) -> Option<Test> {
        let items = self.filter_data_list.as_ref().filter(|items| !items.is_empty())?;
        let never = || Test::Any(Vec::new());
        let tests = items.iter().map(|item| item.equals().unwrap_or_else(never)).collect();
        match self.filter_ext_key.as_deref()? {
            "" => None,
            "any" => Some(Test::Any(tests)),
            "all" => Some(Test::All(tests)),
            _ => Some(never()),
        }
    }
}

impl Filter {
    /// From the JSON of an `ext_filter`. One that is not valid means no filter: some SDKs always
    /// send such a one.
    pub fn of_consumer(json: &str) -> Result<Option<Self>, FilterTooLarge> {
        if json.len() > MAX_FILTER_BYTES {
            return Err(FilterTooLarge);
        }
        let given: ExtFilter = serde_json::from_str(json).unwrap_or_default();
        let test = match given.r#type {
            Some(1) => given.equals(),
            Some(2) => given.matches(|regex| Some(regex.to_owned()))?,
            Some(3) => given.matches(glob_as_regex)?,
            Some(4) => given.list(),
            _ => None,
        };
        Ok(test.map(|test| Self { test, inverse: given.inverse == Some(true) }))
    }

    /// From header names, each with values such as `a || b`. `None` if every message would pass.
    pub fn of_channel<'a>(conditions: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let test = |(name, values): (&str, &str)| {
            let values = values.split("||").map(str::trim).filter(|value| !value.is_empty());
            let values: Vec<_> = values.map(String::from).collect();
            let any = values.is_empty() || values.iter().any(|value| value == "*");
            (!any).then(|| Test::OneOf { name: name.into(), values })
        };
        let tests: Vec<_> = conditions.filter_map(test).collect();
        (!tests.is_empty()).then_some(Self { test: Test::All(tests), inverse: false })
    }

    pub fn passes(&self, header: Option<&[u8]>) -> bool {
        header.is_some_and(|header| self.test.holds(header)) != self.inverse
    }
}

impl Test {
    fn holds(&self, header: &[u8]) -> bool {
        match self {
            Self::Equals { path, value } => {
                header::string_at(header, path).is_some_and(|it| it == *value)
            }
            Self::Matches { path, pattern } => {
                pattern.is_match(&header::string_at(header, path).unwrap_or_default())
            }
            Self::OneOf { name, values } => header::field(header, name)
                .is_some_and(|found| values.iter().any(|it| *it == found)),
            Self::All(tests) => tests.iter().all(|test| test.holds(header)),
            Self::Any(tests) => tests.iter().any(|test| test.holds(header)),
        }
    }
}

/// Keys are split at dots, unless a backslash comes first.
fn path(text: &str) -> Vec<String> {
    let (mut keys, mut key, mut chars) = (Vec::new(), String::new(), text.chars());
    while let Some(char) = chars.next() {
        match char {
            '.' => keys.push(std::mem::take(&mut key)),
            '\\' => key.extend(chars.next()),
            _ => key.push(char),
        }
    }
    keys.push(key);
    keys
}

/// `*`, `?`, `[a-c]`, `[!a-c]`, `{a,b}` and `\`. `None` if a bracket is left open.
fn glob_as_regex(glob: &str) -> Option<String> {
    let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
    let (mut regex, mut chars, mut depth) = (String::from(r"(?s)\A"), glob.chars().peekable(), 0);
    while let Some(char) = chars.next() {
        match char {
            '*' => regex += ".*",
            '?' => regex += ".",
            '\\' => regex += &literal(chars.next()?),
            '{' => (regex, depth) = (regex + "(?:", depth + 1),
            ',' if depth > 0 => regex += "|",
            '}' if depth > 0 => (regex, depth) = (regex + ")", depth - 1),
            '[' => {
                regex += if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" };
                loop {
                    match chars.next()? {
                        ']' => break regex += "]",
                        '-' => regex += "-",
                        '\\' => regex += &literal(chars.next()?),
                        char => regex += &literal(char),
                    }
                }
            }
            _ => regex += &literal(char),
        }
    }
    (depth == 0).then(|| regex + r"\z")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HEADER: &[u8] = br#"{"city":"new york","n":7,"a":{"b":"deep"},"a.b":"flat"}"#;

    fn consumer(kind: u8, key: &str, data: &str) -> Option<Filter> {
        let json = json!({"type": kind, "filter_ext_key": key, "filter_data": data});
        Filter::of_consumer(&json.to_string()).unwrap()
    }

    #[test]
    fn each_kind_of_consumer_filter_matches_as_the_forks_does() {
        for (kind, key, data, passes) in [
            (1, "city", "new york", true),
            (1, "city", "new", false),
            (1, "n", "7", false),
            (1, "a.b", "deep", true),
            (1, r"a\.b", "flat", true),
            (2, "city", "w y", true),
            (2, "city", "^york", false),
            (2, "missing", "^$", true),
            (3, "city", "new*", true),
            (3, "city", "york", false),
            (3, "city", "{old,n?w} [x-z][!a]rk", true),
            (3, "city", "new.york", false),
        ] {
            let filter = consumer(kind, key, data).unwrap();
            assert_eq!(filter.passes(Some(HEADER)), passes, "{kind} {key} {data}");
            assert!(!filter.passes(None));
        }
    }

    #[test]
    fn a_list_needs_any_or_all_and_can_be_inverted() {
        let items = json!([
            {"filter_ext_key": "city", "filter_data": "new york"},
            {"filter_ext_key": "a.b", "filter_data": "other"},
        ]);
        for (word, inverse, passes) in [
            ("any", false, true),
            ("all", false, false),
            ("all", true, true),
            ("most", false, false),
        ] {
            let json = json!({"type": 4, "inverse": inverse, "filter_ext_key": word, "filter_data_list": items});
            let filter = Filter::of_consumer(&json.to_string()).unwrap().unwrap();
            assert_eq!(filter.passes(Some(HEADER)), passes, "{word} {inverse}");
        }
    }

    #[test]
    fn an_invalid_filter_is_none_and_a_huge_one_is_refused() {
        for (kind, key, data) in [
            (0, "k", "v"),
            (9, "k", "v"),
            (1, "", "v"),
            (2, "k", "("),
            (3, "k", "[a"),
            (3, "k", "{a"),
        ] {
            assert!(consumer(kind, key, data).is_none(), "{kind} {key} {data}");
        }
        assert!(Filter::of_consumer(r#"{"type":1,"filter_ext_key":null}"#).unwrap().is_none());
        let explosive =
            json!({"type": 2, "filter_ext_key": "k", "filter_data": "((a{999}){999}){999}"});
        assert!(Filter::of_consumer(&explosive.to_string()).is_err());
        assert!(Filter::of_consumer(&" ".repeat(5000)).is_err());
    }

    #[test]
    fn a_channel_needs_one_listed_value_of_every_header() {
        let passes = |conditions: &[(&str, &str)]| {
            Filter::of_channel(conditions.iter().copied()).map(|it| it.passes(Some(HEADER)))
        };
        assert_eq!(passes(&[("city", "paris||new york "), ("n", "6 || 7")]), Some(true));
        assert_eq!(passes(&[("city", "new york"), ("n", "8")]), Some(false));
        assert_eq!(passes(&[("a.b", "flat")]), Some(true));
        assert_eq!(passes(&[("missing", "*"), ("other", " ")]), None);
    }
}
