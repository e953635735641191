use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use crate::command_line::{outcome, program};
use crate::{CONFIG, WEIGHTS, expected_tokens};

/// Serves the model `some/tiny` on loopback, and reports each path asked for. The first download
/// of its weights breaks off halfway.
fn start_hub() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (report, paths) = mpsc::channel();
    std::thread::spawn(move || {
        let mut breaks_off = true;
        for mut socket in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            _ = report.send(path.to_owned());
            let (status, body) = match path.strip_prefix("/some/tiny/resolve/main/") {
                Some("config.json") => (200, CONFIG.as_bytes()),
                Some("model.safetensors") => (200, WEIGHTS),
                _ => (404, &[][..]),
            };
            let len = body.len();
            let is_cut = body == WEIGHTS && std::mem::take(&mut breaks_off);
            let head = format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {len}");
            _ = write!(socket, "{head}\r\n\r\n");
            _ = socket.write_all(&body[..if is_cut { len / 2 } else { len }]);
        }
    });
    (url, paths)
}

#[test]
fn a_model_is_downloaded_by_name_once_and_never_in_part() {
    let ((url, paths), cache) = (start_hub(), tempfile::tempdir().unwrap());
    let run = |model: &str| {
        let args = format!("--model {model} --ids 3,14,15 --max-tokens 1");
        let mut command = program(cache.path(), &args);
        command.env("HF_ENDPOINT", &url).env_remove("HF_TOKEN");
        outcome(
            command
                .env("XDG_CACHE_HOME", cache.path())
                .env("NO_PROXY", "*"),
        )
    };
    let printed = format!("3 14 15 {} \n", expected_tokens()[0][0]);

    let message = run("some/tiny").unwrap_err();
    assert!(
        message.contains("model.safetensors cannot be downloaded"),
        "{message}"
    );
    assert_eq!(run("some/tiny").unwrap(), printed);
    assert_eq!(paths.try_iter().count(), 6);
    assert_eq!(run("some/tiny").unwrap(), printed);
    assert!(
        run("../tiny")
            .unwrap_err()
            .contains("neither a folder nor a name")
    );
    assert_eq!(paths.try_iter().count(), 0);
    assert!(run("some/other").unwrap_err().contains("404"));
}
