//! Downloads a model's files from Hugging Face, once.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Each with whether a model must have it. The weights come last, so they mark a whole download.
const FILES: [(&str, bool); 3] = [
    ("config.json", true),
    ("tokenizer.json", false),
    ("model.safetensors", true),
];

pub(super) fn fetch(name: &str) -> Result<PathBuf> {
    let cache = (variable("XDG_CACHE_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to download to; set XDG_CACHE_HOME")?;
    let folder = cache.join("farwarp/models").join(name.replace('/', "--"));
    if folder.join("model.safetensors").exists() {
        return Ok(folder);
    }
    let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let agent = agent();
    eprintln!("Downloading {name} to {}", folder.display());
    for (file, is_required) in FILES {
        let url = format!("{}/{name}/resolve/main/{file}", hub.trim_end_matches('/'));
        let mut request = agent.get(&url);
        if let Some(token) = variable("HF_TOKEN") {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        match request.call() {
            Ok(response) => save(response.into_body().into_reader(), &folder, file),
            Err(ureq::Error::StatusCode(404)) if !is_required => Ok(()),
            Err(error) => Err(error.into()),
        }
        .with_context(|| format!("{name} is no folder here, and {url} cannot be downloaded"))?;
    }
    Ok(folder)
}

/// An interrupted download never takes the file's name.
fn save(mut body: impl io::Read, folder: &Path, name: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body, &mut file)?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn agent() -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = (roots.iter())
        .map(|root| Certificate::from_der(root).to_owned())
        .collect();
    #[allow(deprecated, reason = "the SDK already links this provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(6 * 3600)));
    config.build().into()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
