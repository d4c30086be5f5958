//! YAML that every reader takes the same way.
//!
//! kubectl reads YAML 1.1, in which a bare `on`, `n`, `012` or `1_000` is no string, and serde_yaml
//! writes 1.2 and leaves some of those bare. Here only a plain word goes without quotes.

use serde_json::Value;

use super::escape;

const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
/// People look for these first. The other keys follow in the alphabet's order.
const LEADING: [&str; 6] = ["apiVersion", "kind", "metadata", "name", "cluster", "topicName"];

pub fn document(value: &Value) -> String {
    let mut out = String::new();
    block(value, 0, &mut out);
    out
}

/// The first line's indentation has been written.
fn block(value: &Value, depth: usize, out: &mut String) {
    let indent = |place: usize, out: &mut String| {
        out.extend(std::iter::repeat_n("  ", if place == 0 { 0 } else { depth }))
    };
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (place, item) in items.iter().enumerate() {
                indent(place, out);
                out.push_str("- ");
                block(item, depth + 1, out);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| {
                (
                    LEADING.iter().position(|it| it == key).unwrap_or(LEADING.len()),
                    is_block(&value[key]),
                )
            });
            for (place, (key, value)) in fields.into_iter().enumerate() {
                indent(place, out);
                string(key, out);
                match is_block(value) {
                    true => out.extend([":\n", &"  ".repeat(depth + 1)]),
                    false => out.push_str(": "),
                }
                block(value, depth + 1, out);
            }
        }
        Value::String(text) => {
            string(text, out);
            out.push('\n');
        }
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_array().is_some_and(|it| !it.is_empty())
        || value.as_object().is_some_and(|it| !it.is_empty())
}

fn string(text: &str, out: &mut String) {
    let is_word = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-/".contains(&it))
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text));
    match is_word {
        true => out.push_str(text),
        false => out.push_str(&escape::json(&Value::from(text).to_string())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_an_older_reader_would_not_take_as_text_is_quoted() {
        for text in ["on", "No", "n", "Y", "null", "~", "012", "1_000", "1e3", ".inf", "12:30", ""]
        {
            assert_eq!(document(&json!({text: text})), format!("\"{text}\": \"{text}\"\n"));
        }
        assert_eq!(document(&json!(["Order_Events-1.x"])), "- Order_Events-1.x\n");
    }

    #[test]
    fn nested_values_read_back_the_same() {
        let value = json!({
            "list": [[1, [], [2.5]], {"a": {"b": [null, true]}, "name": "x: #y\n\u{85}\u{2028}"}, {}],
            "kind": "-",
        });
        assert_eq!(serde_yaml::from_str::<Value>(&document(&value)).unwrap(), value);
    }
}
