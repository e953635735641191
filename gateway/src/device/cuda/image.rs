//! Looks over a module's image before the driver does. The driver is given no length, so it would
//! read past the end of one that is cut short.

use farwarp_protocol::Code;
use object::LittleEndian;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};

use crate::device::{DeviceError, DeviceResult};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50u32.to_le_bytes();
/// This one starts a struct of host pointers, which the driver would follow.
const FATBIN_WRAPPER_MAGIC: &[u8] = &0x4662_43B1u32.to_le_bytes();
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Image {
    /// Aligned for the driver, and followed by a NUL.
    pub words: Vec<u64>,
    /// Names that may be variables. The driver knows which are.
    pub symbols: Vec<String>,
    pub may_print: bool,
}

impl Image {
    pub fn check(bytes: &[u8]) -> DeviceResult<Self> {
        let invalid = |message: String| DeviceError::new(Code::INVALID_MODULE, message);
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let is_fatbin = bytes.starts_with(FATBIN_MAGIC);
        let symbols = if bytes.starts_with(ELF_MAGIC) {
            cubin_symbols(bytes)
                .map_err(|cause| invalid(format!("the cubin is damaged or cut short: {cause}")))?
        } else if is_fatbin {
            check_fatbin(bytes)
                .ok_or_else(|| invalid("the fatbin is damaged or cut short".into()))?;
            Vec::new()
        } else {
            let text = String::from_utf8_lossy(bytes);
            let text = text.trim_end_matches('\0');
            if text.contains('\0')
                || bytes.starts_with(FATBIN_WRAPPER_MAGIC)
                || !text.contains(".version")
            {
                return Err(invalid(
                    "the module is not PTX (which starts with `.version`), a cubin or a fatbin"
                        .into(),
                ));
            }
            ptx_symbols(text)
        };

        let mentions = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
        let mut words = vec![0; bytes.len() / 8 + 1];
        for (word, chunk) in words.iter_mut().zip(bytes.chunks(8)) {
            let mut padded = [0; 8];
            padded[..chunk.len()].copy_from_slice(chunk);
            *word = u64::from_ne_bytes(padded);
        }
        // A fatbin may be compressed.
        Ok(Self {
            words,
            symbols,
            may_print: is_fatbin || mentions(b"vprintf"),
        })
    }
}

fn ptx_symbols(text: &str) -> Vec<String> {
    let declared = |line: &str| {
        let declaration = line.split(['=', ';', '[']).next()?;
        let mut words = declaration.split_whitespace();
        words.find(|word| matches!(*word, ".global" | ".const"))?;
        words.next_back().map(String::from)
    };
    text.lines().filter_map(declared).collect()
}

fn cubin_symbols(bytes: &[u8]) -> Result<Vec<String>, String> {
    let read = || -> object::Result<Option<Vec<String>>> {
        let header = FileHeader64::<LittleEndian>::parse(bytes)?;
        let endian = header.endian()?;
        if header
            .program_headers(endian, bytes)?
            .iter()
            .any(|segment| segment.data(endian, bytes).is_err())
        {
            return Ok(None);
        }
        let sections = header.sections(endian, bytes)?;
        for section in sections.iter() {
            // Shared memory and variables without a value have a size and no bytes.
            let name = sections.section_name(endian, section)?;
            let is_empty =
                |prefix: &[u8]| name.windows(prefix.len()).any(|window| window == prefix);
            if !(is_empty(b".nv.shared") || is_empty(b".nv.local") || name.ends_with(b".nv.global"))
            {
                section.data(endian, bytes)?;
            }
        }
        let table = sections.symbols(endian, bytes, SHT_SYMTAB)?;
        let variables = table
            .iter()
            .filter(|symbol| symbol.st_type() != STT_FUNC && symbol.st_size(endian) > 0);
        let name = |symbol| {
            table
                .symbol_name(endian, symbol)
                .map(|name| String::from_utf8_lossy(name).into_owned())
        };
        variables.map(name).collect::<object::Result<_>>().map(Some)
    };
    read()
        .map_err(|error| error.to_string())?
        .ok_or_else(|| "a segment lies past its end".into())
}

/// A fatbin is a header and entries, and each of those gives its own length and its payload's.
fn check_fatbin(bytes: &[u8]) -> Option<()> {
    let number = |bytes: &[u8], at: usize, len: usize| {
        Some(
            bytes
                .get(at..at + len)?
                .iter()
                .rev()
                .fold(0usize, |value, &byte| value << 8 | usize::from(byte)),
        )
    };
    let mut entries = bytes
        .get(number(bytes, 6, 2)?.max(16)..)?
        .get(..number(bytes, 8, 8)?)?;
    while !entries.is_empty() {
        let header_len = number(entries, 4, 4).filter(|&len| len >= 16)?;
        entries = entries.get(header_len..)?.get(number(entries, 8, 8)?..)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        Image::check(bytes)
            .err()
            .expect("the image is refused")
            .message
    }

    #[test]
    fn ptx_ends_in_a_nul_and_lists_its_variables() {
        let text = "\u{feff}.version 9.0\r\n.visible .global .align 4 .u32 count = 3;\r\n\
                    .const .align 4 .b8 table[16];\r\nld.global.u32 %r1, [count];\r\n";
        let image = Image::check(text.as_bytes()).unwrap();
        assert_eq!(image.symbols, ["count", "table"]);
        assert_eq!(image.words[0].to_ne_bytes(), *b".version");
        assert_eq!(image.words.last().unwrap().to_ne_bytes()[7], 0);
        assert!(!image.may_print);
    }

    #[test]
    fn a_fatbin_is_refused_at_every_shorter_length() {
        let header = [FATBIN_MAGIC, &[1, 0, 16, 0], &24u64.to_le_bytes()].concat();
        let entry = [
            &[2, 0, 1, 1][..],
            &16u32.to_le_bytes(),
            &8u64.to_le_bytes(),
            &[7; 8],
        ]
        .concat();
        let fatbin = [header, entry].concat();
        assert!(Image::check(&fatbin).is_ok());
        for len in FATBIN_MAGIC.len()..fatbin.len() {
            assert_eq!(
                refusal(&fatbin[..len]),
                "the fatbin is damaged or cut short"
            );
        }
    }

    #[test]
    fn other_bytes_never_reach_the_driver() {
        assert!(refusal(b"\x7fELF\x02\x01\x01").starts_with("the cubin is damaged or cut short"));
        assert!(
            refusal(&[FATBIN_WRAPPER_MAGIC, b".version"].concat())
                .starts_with("the module is not PTX")
        );
        assert!(refusal(b".version 9.0\0.target").starts_with("the module is not PTX"));
    }
}
