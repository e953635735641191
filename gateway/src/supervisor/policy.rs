//! Everything that a reload replaces: the config, the tokens and the certificate.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::cache::Cache;
use crate::config::{Config, Tenant, Tls};
use crate::session::Settings;
use crate::tokens::{Digest, Scope, Tokens};
use crate::{confine, text};

pub struct Policy {
    pub config: Config,
    /// With a token file, even an empty one, every client needs a token.
    pub tokens: Option<Tokens>,
    pub tls: Option<TlsAcceptor>,
}

/// Who sent a request.
#[derive(Debug, Clone)]
pub struct Identity {
    pub tenant: Tenant,
    /// None on a gateway without tokens.
    pub token: Option<(Digest, Scope)>,
}

impl Policy {
    pub fn load(config: Config) -> Result<Self> {
        let tokens = config.token_file.as_deref().map(|path| {
            ensure!(
                path.exists(),
                "the token file {} does not exist; `farwarp-gateway token create` makes it",
                path.display()
            );
            Tokens::load(path)
        });
        Ok(Self {
            tokens: tokens.transpose()?,
            tls: config.tls.as_ref().map(acceptor).transpose()?,
            config,
        })
    }

    /// Refuses to start a gateway that would be open to more people than its operator meant.
    pub fn check_exposure(&self) -> Result<()> {
        let Config { listen, .. } = self.config;
        if !listen.ip().to_canonical().is_loopback() {
            ensure!(
                self.tokens
                    .as_ref()
                    .is_some_and(|file| !file.all.is_empty()),
                "a gateway with no tokens listens on loopback only, not on {listen}; \
                 make one with `farwarp-gateway token create` and pass --token-file"
            );
            ensure!(
                self.tls.is_some() || self.config.allow_plaintext,
                "plain ws:// on {listen} would show tokens and data to the network; \
                 pass --tls-cert and --tls-key, or --allow-plaintext behind a TLS proxy"
            );
        }
        if let (true, Err(why)) = (self.needs_confinement(), self.confinement()) {
            bail!(
                "workers cannot be confined, as {why}, so a tenant who takes one over could read \
                 the token file and the TLS key; pass --allow-unconfined to serve tenants anyway"
            );
        }
        Ok(())
    }

    pub fn needs_confinement(&self) -> bool {
        self.tokens.is_some() && !self.config.allow_unconfined
    }

    pub fn confinement(&self) -> Result<(), String> {
        if !self.config.workers.confine {
            return Err("`workers.confine` is false".into());
        }
        confine::check_support()
    }

    /// What no helper process may open.
    pub fn secrets(&self) -> Vec<PathBuf> {
        let config = &self.config;
        let key = config.tls.as_ref().map(|tls| tls.key.clone());
        let cache = Cache::directory(&config.cache);
        let paths = [config.token_file.clone(), key, config.path.clone(), cache];
        let paths = paths.into_iter().flatten();
        paths.flat_map(std::path::absolute).collect()
    }

    pub fn identify(&self, bearer: Option<&str>) -> Result<Identity, &'static str> {
        let Some(tokens) = &self.tokens else {
            return Ok(Identity {
                tenant: Tenant::anonymous(),
                token: None,
            });
        };
        let bearer = bearer.ok_or("this gateway needs a token, and none was sent")?;
        let token = tokens.find(bearer);
        let token = token.ok_or("the token is wrong, or has been revoked")?;
        Ok(Identity {
            tenant: token.tenant.clone(),
            token: Some((token.sha256.clone(), token.scope)),
        })
    }

    pub fn still_admits(&self, identity: &Identity) -> bool {
        let (Some(tokens), Some((digest, scope))) = (&self.tokens, &identity.token) else {
            return self.tokens.is_none();
        };
        tokens.all.iter().any(|token| {
            token.sha256 == *digest && token.scope == *scope && token.tenant == identity.tenant
        })
    }

    /// A session's settings, but for those that depend on its device.
    pub fn settings(&self, identity: &Identity) -> Settings {
        let config = &self.config;
        let tenant = identity.token.as_ref().map(|_| identity.tenant.to_string());
        Settings {
            tenant: tenant.unwrap_or_default(),
            module_bytes: config.limits.module_size,
            window_bytes: config.limits.window,
            auto_graphs: config.auto_graphs.enabled,
            auto_graph_nodes: config.auto_graphs.nodes,
            spin: config.workers.spin,
            grace: config.timeouts.grace,
            heartbeat: config.timeouts.heartbeat,
            idle_timeout: config.timeouts.idle,
            ..Settings::default()
        }
    }

    /// Settings that are allowed, but are probably mistakes.
    pub fn doubts(&self) -> Vec<String> {
        let tokens = || self.tokens.iter().flat_map(|file| &file.all);
        let tenants = self.config.tenants.keys();
        tenants
            .filter(|tenant| !tokens().any(|token| token.tenant == **tenant))
            .map(|tenant| format!("the config has a quota for `{tenant}`, who has no token"))
            .collect()
    }
}

fn acceptor(files: &Tls) -> Result<TlsAcceptor> {
    let (cert, key) = (files.cert.display(), files.key.display());
    let chain = CertificateDer::pem_slice_iter(text::read(&files.cert)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .with_context(|| format!("{cert} holds no certificate in PEM format"))?;
    // The parser's own error could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(text::read(&files.key)?.as_bytes())
        .ok()
        .with_context(|| format!("{key} holds no unencrypted private key in PEM format"))?;
    // ring builds with nothing but a C compiler. It has no post-quantum key exchange.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| format!("cannot use the key {key} with the certificate {cert}"))?;
    // Resuming TLS 1.3 saves no round trip.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
