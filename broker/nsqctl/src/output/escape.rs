//! Making text harmless to a terminal.

use std::{borrow::Cow, fmt::Write};

/// Control codes, and what reorders or breaks a line as it is shown.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
        // YAML does not allow these.
        || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// One line, with escapes for what is unsafe or is not UTF-8.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(clean) = str::from_utf8(bytes).ok().filter(|it| !it.contains(is_unsafe)) {
        return clean.into();
    }
    let mut escaped = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                _ if !is_unsafe(character) => escaped.push(character),
                ..='\x7f' => escaped.extend((character as u8).escape_ascii().map(char::from)),
                _ => escaped.extend(character.escape_unicode()),
            }
        }
        escaped.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    escaped.into()
}

/// JSON escapes only the first 32 codes. The others can occur only inside its strings.
pub fn json(json: &str) -> Cow<'_, str> {
    let is_left_bare = |character| character >= '\x7f' && is_unsafe(character);
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match is_left_bare(character) {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b]0;x\x07\r\n\x7f\u{9b}\u{202e}";

    #[test]
    fn no_control_code_or_stray_byte_is_left() {
        let bytes = [HOSTILE.as_bytes(), b"\x9b\xff"].concat();
        assert_eq!(text(&bytes), r"é\x1b]0;x\x07\r\n\x7f\u{9b}\u{202e}\x9b\xff");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let escaped = json(&serde_json::to_string(HOSTILE).unwrap()).into_owned();
        assert!(!escaped.contains(is_unsafe), "{escaped:?}");
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }
}
