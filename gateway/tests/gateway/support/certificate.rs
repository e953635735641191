use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The lines of a config that serve what [`issue`] writes into the gateway's folder.
pub const TLS: &str = "tls = { cert = \"fullchain.pem\", key = \"privkey.pem\" }\n";

/// Writes a certificate for 127.0.0.1 from a new authority, and returns the authority's file.
pub fn issue(folder: &Path, authority: &str) -> PathBuf {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, authority);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let certificate = params.signed_by(&key, &issuer).unwrap();
    fs::write(folder.join("fullchain.pem"), certificate.pem()).unwrap();
    fs::write(folder.join("privkey.pem"), key.serialize_pem()).unwrap();
    let file = folder.join(format!("{authority}.pem"));
    fs::write(&file, issuer.pem()).unwrap();
    file
}
