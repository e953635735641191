//! Files as editors save them.

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes stay as they are.
pub(crate) fn normalize(mut bytes: Vec<u8>) -> Vec<u8> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    match bytes.as_slice() {
        [0xef, 0xbb, 0xbf, ..] => bytes.split_off(3),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => bytes,
    }
}

/// Source text, with line ends as the compiler's line splicing expects them.
pub(crate) fn source(text: &str) -> String {
    (text.strip_prefix('\u{feff}').unwrap_or(text))
        .trim_end_matches('\0')
        .replace("\r\n", "\n")
}
