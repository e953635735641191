//! The session's [`Host`]: every service is a call to the supervisor.

use std::os::unix::net::UnixStream;

use farwarp_protocol::Code;
use farwarp_protocol::command::Source;
use farwarp_protocol::handshake::capability;

use super::message::{Call, Failure, Services};
use crate::compiler::Job;
use crate::device::DeviceError;
use crate::session::{Host, Resource, Target};
use crate::{helper, ipc, text};

pub struct Supervisor {
    pub calls: UnixStream,
    pub services: Services,
}

impl Supervisor {
    fn call(&self, call: &Call, payload: &[u8]) -> Result<(u64, Vec<u8>), Failure> {
        let answer = ipc::send(&self.calls, call, payload)
            .and_then(|()| ipc::receive::<Result<u64, Failure>>(&self.calls, usize::MAX));
        match answer {
            Ok((result, payload)) => Ok((result?, payload)),
            // No worker outlives its supervisor.
            Err(_) => helper::exit(1),
        }
    }
}

impl Host for Supervisor {
    fn reserve(&mut self, resource: Resource, amount: u64) -> Result<(), String> {
        if amount == 0 {
            return Ok(());
        }
        let answer = self.call(&Call::Reserve(resource, amount), &[]);
        answer.map(drop).map_err(|failure| failure.message)
    }

    fn release(&mut self, resource: Resource, amount: u64) {
        if amount > 0 {
            let _ = self.call(&Call::Release(resource, amount), &[]);
        }
    }

    fn room(&mut self, resource: Resource) -> u64 {
        let answer = self.call(&Call::Room(resource), &[]);
        answer.map_or(0, |(room, _)| room)
    }

    fn closing(&mut self) {
        let _ = self.call(&Call::Closing, &[]);
    }

    fn capabilities(&self) -> Vec<&'static str> {
        let compile = self.services.compiler.is_ok();
        let compile = compile.then_some(capability::COMPILE);
        let cache = self.services.cache.then_some(capability::UPLOAD_CACHE);
        compile.into_iter().chain(cache).collect()
    }

    fn compile(&mut self, source: &Source, target: Target) -> Result<Vec<u8>, DeviceError> {
        let limit = self.services.compiler.clone();
        let limit = limit.map_err(|why| DeviceError::new(Code::UNSUPPORTED, why))?;
        let job = Job::new(source, target).encode();
        if job.len() > limit {
            let (size, limit) = (text::size(job.len() as u64), text::size(limit as u64));
            let message = format!("the source and its headers take {size}; the limit is {limit}");
            return Err(DeviceError::new(Code::COMPILE_FAILED, message));
        }
        match self.call(&Call::Compile, &job) {
            Ok((_, image)) => Ok(image),
            Err(failure) => Err(DeviceError::new(failure.code, failure.message)),
        }
    }

    fn cached(&mut self, hash: &[u8; 32]) -> Option<Vec<u8>> {
        let (_, bytes) = self.call(&Call::Cached(*hash), &[]).ok()?;
        Some(bytes)
    }

    fn cache(&mut self, bytes: &[u8]) {
        if self.services.cache && bytes.len() <= farwarp_protocol::limits::CHUNK_BYTES {
            let _ = ipc::send(&self.calls, &Call::Cache, bytes);
        }
    }
}
