use std::io::{self, ErrorKind::WouldBlock, IoSlice, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use farwarp_transport::Socket;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::error::{DriverError, ErrorKind, Result};
use crate::text;

pub(super) fn config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_file {
        let wrong = |why: &dyn std::fmt::Display| {
            let message = format!("cannot use the CA file {}: {why}", path.display());
            DriverError::new(ErrorKind::Settings, message)
        };
        let pem = text::normalize(std::fs::read(path).map_err(|error| wrong(&error))?);
        for certificate in CertificateDer::pem_slice_iter(&pem) {
            let certificate = certificate.map_err(|error| wrong(&error))?;
            roots.add(certificate).map_err(|error| wrong(&error))?;
        }
        if roots.is_empty() {
            return Err(wrong(&"it holds no certificate in PEM form"));
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    // Named, since the process may have no default provider, or another.
    // ring needs only a C compiler to build. It is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| DriverError::new(ErrorKind::Tls, error))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config))
}

/// What to do about the two usual failures of a handshake, as the end of a sentence.
pub(super) fn advice(error: &io::Error) -> &'static str {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => "; if it does not use TLS, write ws://",
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "; to trust a private CA, name its file in FARWARP_CA_FILE"
        }
        _ => "",
    }
}

/// rustls' own stream type will not read while a write is blocked, which could deadlock two
/// saturated directions.
pub(super) struct TlsSocket {
    tls: ClientConnection,
    tcp: TcpStream,
}

impl TlsSocket {
    pub fn handshake(
        config: Arc<ClientConfig>,
        host: &str,
        mut tcp: TcpStream,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
        let mut tls = ClientConnection::new(config, name).map_err(invalid)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        Ok(Self { tls, tcp })
    }

    fn flush_what_fits(&mut self) -> io::Result<()> {
        match self.flush() {
            Err(error) if error.kind() == WouldBlock => Ok(()),
            result => result,
        }
    }
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl Read for TlsSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == WouldBlock => {}
                result => return result,
            }
            if self.tls.read_tls(&mut self.tcp)? == 0 {
                return Ok(0);
            }
            self.tls.process_new_packets().map_err(invalid)?;
        }
    }
}

impl Write for TlsSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        let taken = self.tls.writer().write_vectored(parts)?;
        self.flush_what_fits()?;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            if self.tls.write_tls(&mut self.tcp)? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}

impl Socket for TlsSocket {
    fn stream(&self) -> &TcpStream {
        &self.tcp
    }
}
