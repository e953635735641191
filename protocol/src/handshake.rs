//! The headers of the HTTP upgrade.

/// The WebSocket subprotocol, which is also the version of the wire format.
pub const SUBPROTOCOL: &str = "farwarp.v1";

/// In the `101` response: an opaque ticket that holds the session's id and secret.
/// In a request: resume the session of that ticket.
pub const SESSION_HEADER: &str = "farwarp-session";

/// In a request: the ordinal of the GPU wanted. Without it, the least loaded.
pub const DEVICE_HEADER: &str = "farwarp-device";

/// In a request: a label for the operator's eyes, percent-encoded UTF-8.
pub const NAME_HEADER: &str = "farwarp-name";

/// In a refusal: the [`Code::name`](crate::Code::name) of the reason. The body explains it in
/// plain text. A refusal without this header comes from a proxy, and may be worth another try.
pub const REFUSAL_HEADER: &str = "farwarp-refusal";

/// Entries of [`Greeting::capabilities`](crate::reply::Greeting::capabilities).
pub mod capability {
    /// The gateway compiles CUDA C++ source.
    pub const COMPILE: &str = "compile";
    /// The gateway keeps uploads by their content hash.
    pub const UPLOAD_CACHE: &str = "upload-cache";
    /// The device runs matrix products.
    pub const GEMM: &str = "gemm";
    /// The device loads cubins and fatbins as well as PTX.
    pub const BINARY_MODULES: &str = "binary-modules";
}
