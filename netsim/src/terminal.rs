//! What an output stream may be sent.

use std::io::IsTerminal;

/// Whether `stream` can show a progress line that redraws itself.
pub fn is_interactive(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Whether `stream` can show colour, and the user has not declined it with `NO_COLOR`.
pub fn has_colour(stream: &impl IsTerminal) -> bool {
    is_interactive(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Spells out control characters, so that a name from outside cannot steer the terminal.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}
