//! Which of a client's options reach NVRTC.

use crate::session::Target;

/// Long and short spellings of the options that take no value.
const SWITCHES: &[(&str, &str)] = &[
    ("device-as-default-execution-space", "default-device"),
    ("device-debug", "G"),
    ("device-float128", "device-float128"),
    ("device-int128", "device-int128"),
    ("disable-warnings", "w"),
    ("display-error-number", "err-no"),
    ("extra-device-vectorization", "extra-device-vectorization"),
    ("generate-line-info", "lineinfo"),
    ("minimal", "minimal"),
    ("no-display-error-number", "no-err-no"),
    ("no-source-include", "no-source-include"),
    ("restrict", "restrict"),
    ("use_fast_math", "use_fast_math"),
];

/// The same for those that take one. None of them names a file on the gateway.
const VALUED: &[(&str, &str)] = &[
    ("brief-diagnostics", "brief-diag"),
    ("builtin-initializer-list", "builtin-initializer-list"),
    ("builtin-move-forward", "builtin-move-forward"),
    ("define-macro", "D"),
    ("diag-error", "diag-error"),
    ("diag-suppress", "diag-suppress"),
    ("diag-warn", "diag-warn"),
    ("dopt", "dopt"),
    ("fmad", "fmad"),
    ("frandom-seed", "frandom-seed"),
    ("ftz", "ftz"),
    ("gpu-architecture", "arch"),
    ("jump-table-density", "jtd"),
    ("maxrregcount", "maxrregcount"),
    ("Ofast-compile", "Ofc"),
    ("optimization-info", "opt-info"),
    ("prec-div", "prec-div"),
    ("prec-sqrt", "prec-sqrt"),
    ("std", "std"),
    ("undefine-macro", "U"),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Chosen {
    pub options: Vec<String>,
    /// Whether NVRTC will make a cubin.
    pub binary: bool,
}

/// Checks the client's options and settles the architecture. `known` are those that NVRTC has.
pub fn choose(given: &[String], target: Target, known: &[u32]) -> Result<Chosen, String> {
    let mut options = Vec::new();
    let mut wanted = None;
    let given = given.iter().map(|option| option.trim());
    let mut given = given.filter(|option| !option.is_empty());
    while let Some(option) = given.next() {
        let (name, value) = split(option);
        let find = |table: &[(&'static str, &str)]| {
            let mut spellings = table.iter();
            spellings.find_map(|(long, short)| (name == *long || name == *short).then_some(*long))
        };
        match (find(SWITCHES), find(VALUED), value) {
            (Some(switch), _, None) => options.push(format!("--{switch}")),
            (_, Some(long), value) => {
                let value = value.or_else(|| given.next());
                let value = value.ok_or_else(|| format!("the option `{option}` needs a value"))?;
                match long {
                    "gpu-architecture" => wanted = Some(value),
                    _ => options.push(format!("--{long}={value}")),
                }
            }
            _ => return Err(refusal(option, name)),
        }
    }
    let architecture = architecture(wanted, target, known)?;
    options.push(format!("--gpu-architecture={architecture}"));
    Ok(Chosen {
        options,
        binary: architecture.starts_with("sm_"),
    })
}

/// Splits `--name=value`, `-name value` and `-Dvalue`.
fn split(option: &str) -> (&str, Option<&str>) {
    if let Some(value) = option.strip_prefix("-D").or(option.strip_prefix("-U")) {
        let value = value.trim_start_matches([' ', '=']);
        return (&option[1..2], Some(value).filter(|value| !value.is_empty()));
    }
    let bare = option.strip_prefix("--").or(option.strip_prefix('-'));
    let bare = bare.unwrap_or_default();
    match bare.split_once(['=', ' ']) {
        Some((name, value)) => (name, Some(value.trim_start())),
        None => (bare, None),
    }
}

fn refusal(option: &str, name: &str) -> String {
    let advice = if name.starts_with('I') || name.contains("include") {
        "; send your headers with the source instead"
    } else {
        ""
    };
    format!("the gateway does not allow the compiler option `{option}`{advice}")
}

/// A client cannot know which card it gets, so an older architecture stands for the card's own.
fn architecture(wanted: Option<&str>, target: Target, known: &[u32]) -> Result<String, String> {
    let own = target.architecture;
    let (number, suffix) = match wanted {
        None | Some("native") => (own, ""),
        Some(text) => parse_architecture(text)
            .ok_or_else(|| format!("`{text}` is not an architecture like sm_90 or compute_90"))?,
    };
    let suffix = if number < own { "" } else { suffix };
    Ok(if number > own {
        format!("compute_{number}{suffix}")
    } else if known.contains(&own) {
        let kind = if target.binary { "sm" } else { "compute" };
        format!("{kind}_{own}{suffix}")
    } else {
        // The driver compiles PTX for a card that is newer than this NVRTC.
        let older = known.iter().copied().filter(|known| *known < own).max();
        format!("compute_{}", older.unwrap_or(own))
    })
}

fn parse_architecture(text: &str) -> Option<(u32, &str)> {
    let rest = text.strip_prefix("sm_").or(text.strip_prefix("compute_"))?;
    let digits = rest.trim_end_matches(['a', 'f']);
    Some((digits.parse().ok()?, &rest[digits.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(given: &[&str], architecture: u32, binary: bool) -> Result<String, String> {
        let given: Vec<String> = given.iter().map(|option| option.to_string()).collect();
        let target = Target {
            architecture,
            binary,
        };
        choose(&given, target, &[75, 80, 90, 100]).map(|chosen| chosen.options.join(" "))
    }

    #[test]
    fn every_spelling_becomes_one_long_option() {
        let given = [
            "-DN=4",
            "-D",
            "M",
            "-U X",
            "-std",
            "c++17",
            "--fmad=false",
            "-lineinfo",
        ];
        assert_eq!(
            chosen(&given, 90, true).unwrap(),
            "--define-macro=N=4 --define-macro=M --undefine-macro=X --std=c++17 --fmad=false \
             --generate-line-info --gpu-architecture=sm_90"
        );
    }

    #[test]
    fn options_that_name_files_are_refused() {
        for option in [
            "-I/opt",
            "--include-path=/opt",
            "--pre-include=a.h",
            "-include",
            "--create-pch=a",
            "--pch-dir=a",
            "--fdevice-time-trace=a",
            "-Xptxas=-o",
            "--restrict --pre-include=a.h",
            "a.h",
            "-",
        ] {
            let error = chosen(&[option], 90, true).unwrap_err();
            assert!(error.contains(&format!("`{option}`")), "{error}");
        }
        assert!(
            chosen(&["-D"], 90, true)
                .unwrap_err()
                .contains("needs a value")
        );
    }

    #[test]
    fn the_architecture_suits_the_device() {
        for (given, device, binary, expected) in [
            ("", 90, false, "compute_90"),
            ("-arch=sm_52", 90, true, "sm_90"),
            ("--gpu-architecture=compute_90a", 90, true, "sm_90a"),
            ("-arch=sm_90a", 100, true, "sm_100"),
            ("-arch=sm_100", 90, true, "compute_100"),
            ("", 120, true, "compute_100"),
        ] {
            let expected = format!("--gpu-architecture={expected}");
            assert_eq!(chosen(&[given], device, binary).unwrap(), expected);
        }
    }
}
