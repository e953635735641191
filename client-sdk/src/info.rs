use std::fmt;

use farwarp_protocol::handshake::capability;
use farwarp_protocol::reply::Greeting;

use crate::SyncPolicy;

/// What runs a session's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A real GPU.
    Cuda,
    /// The gateway's PTX interpreter. Its timings say nothing about a GPU's.
    Cpu,
    /// A kind that this version of the SDK does not know.
    Other,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
            Self::Other => "other",
        })
    }
}

/// Something that not every gateway can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// It compiles CUDA C++ source.
    Compile,
    /// It keeps uploads for [`UploadSet`](crate::driver::UploadSet).
    UploadCache,
    /// It runs matrix products.
    Gemm,
    /// It loads cubins and fatbins.
    BinaryModules,
}

/// What is settled when a session opens. Nothing here waits.
#[derive(Debug)]
pub struct SessionInfo {
    pub(crate) greeting: Greeting,
    pub(crate) url: String,
    pub(crate) sync: SyncPolicy,
}

impl SessionInfo {
    /// The gateway that took the session.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The number under which the gateway lists and logs the session.
    pub fn id(&self) -> u64 {
        self.greeting.session
    }

    /// The gateway's release.
    pub fn gateway_version(&self) -> &str {
        &self.greeting.gateway_version
    }

    /// The token's tenant, on a gateway that has tokens.
    pub fn tenant(&self) -> Option<&str> {
        Some(self.greeting.tenant.as_str()).filter(|name| !name.is_empty())
    }

    /// Whether a GPU or the CPU runs the kernels.
    pub fn device_kind(&self) -> DeviceKind {
        match self.greeting.device.kind.as_str() {
            "cuda" => DeviceKind::Cuda,
            "cpu" => DeviceKind::Cpu,
            _ => DeviceKind::Other,
        }
    }

    /// How many devices the gateway serves.
    pub fn device_count(&self) -> usize {
        self.greeting.device.count as usize
    }

    /// The CUDA version of the GPU's driver, such as 13000 for 13.0.
    pub fn driver_version(&self) -> Option<u32> {
        Some(self.greeting.device.driver_version).filter(|&version| version != 0)
    }

    /// The most device bytes that the session could hold, were it its tenant's only one.
    pub fn memory_ceiling(&self) -> u64 {
        self.greeting.memory_ceiling
    }

    /// Whether the gateway can do this.
    pub fn supports(&self, capability: Capability) -> bool {
        let name = match capability {
            Capability::Compile => capability::COMPILE,
            Capability::UploadCache => capability::UPLOAD_CACHE,
            Capability::Gemm => capability::GEMM,
            Capability::BinaryModules => capability::BINARY_MODULES,
        };
        self.greeting.capabilities.iter().any(|has| has == name)
    }

    /// What `synchronize` does in this session.
    pub fn sync_policy(&self) -> SyncPolicy {
        self.sync
    }
}
