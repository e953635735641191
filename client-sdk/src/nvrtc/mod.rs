//! Kernels in the forms that users have them: PTX, cubin, fatbin and CUDA C++ source.
//!
//! The gateway compiles source, so the client needs no toolkit.
//!
//! ```
//! use farwarp::nvrtc::{CompileOptions, compile_ptx_with_opts};
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let gpu = farwarp::driver::CudaContext::connect(gateway.url())?;
//! # if !gpu.session_info().supports(farwarp::Capability::Compile) { return Ok(()); }
//!
//! let source = r#"
//!     #include "twice.cuh"
//!     extern "C" __global__ void answer(int *out) { *out = twice(HALF); }
//! "#;
//! let options = CompileOptions { options: vec!["-DHALF=21".into()], ..Default::default() };
//! let ptx = compile_ptx_with_opts(source, options)?
//!     .with_header("twice.cuh", "__device__ int twice(int x) { return 2 * x; }");
//! gpu.load_module(ptx)?.wait_loaded()?; // a compile error would come from here
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod headers;

use std::fmt;
use std::path::PathBuf;

use farwarp_protocol::command::{Source, SourceFile};
use farwarp_protocol::record::Scratch;

use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result, distinct_error};
use crate::text;

/// Where cudarc also keeps these.
#[doc(hidden)]
pub mod safe {
    pub use super::{CompileError, CompileOptions, Ptx, compile_ptx, compile_ptx_with_opts};
}

distinct_error! {
    /// A header of the source could not be read. Errors of the compiler itself come from the
    /// gateway, at the first wait after [`load_module`](crate::driver::CudaContext::load_module).
    CompileError
}

/// Something that [`load_module`](crate::driver::CudaContext::load_module) can load. Making one is
/// local.
#[derive(Clone)]
pub struct Ptx(Image);

#[derive(Clone)]
enum Image {
    Bytes(Vec<u8>),
    File(PathBuf),
    Source(Source),
}

impl Ptx {
    /// A file of PTX, a cubin or a fatbin on this machine. It is read when the module is loaded.
    pub fn from_file<P: Into<PathBuf>>(path: P) -> Self {
        Self(Image::File(path.into()))
    }

    /// PTX text.
    pub fn from_src<S: Into<String>>(src: S) -> Self {
        Self::from_binary(src.into().into_bytes())
    }

    /// A cubin or a fatbin, which only a real GPU loads, or the bytes of PTX text.
    pub fn from_binary(data: Vec<u8>) -> Self {
        Self(Image::Bytes(data))
    }

    /// Lets source from [`compile_ptx`] include `text` under that name. Other images ignore it.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, text: impl AsRef<str>) -> Self {
        if let Image::Source(source) = &mut self.0 {
            let (name, text) = (name.into(), text::source(text.as_ref()));
            source.headers.retain(|header| header.name != name);
            source.headers.push(SourceFile { name, text });
        }
        self
    }

    /// The bytes to send, and whether they are source.
    pub(crate) fn into_image(self) -> Result<(Vec<u8>, bool)> {
        let bytes = match self.0 {
            Image::Source(source) => return Ok((Scratch::default().archive(&source).into(), true)),
            Image::Bytes(bytes) => bytes,
            Image::File(path) => std::fs::read(&path).map_err(|error| {
                DriverError::new(
                    ErrorKind::Io,
                    format!("cannot read {}: {error}", path.display()),
                )
            })?,
        };
        Ok((text::normalize(bytes), false))
    }
}

impl<S: Into<String>> From<S> for Ptx {
    fn from(src: S) -> Self {
        Self::from_src(src)
    }
}

impl fmt::Debug for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Image::Bytes(bytes) => write!(f, "Ptx({} bytes)", bytes.len()),
            Image::File(path) => write!(f, "Ptx({path:?})"),
            Image::Source(source) => write!(f, "Ptx(source of {:?})", source.program.name),
        }
    }
}

/// How to compile CUDA C++. `None` leaves NVRTC's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    /// Flush denormal `f32` values to zero.
    pub ftz: Option<bool>,
    /// Round square roots exactly.
    pub prec_sqrt: Option<bool>,
    /// Round divisions exactly.
    pub prec_div: Option<bool>,
    /// Fuse multiplications with additions.
    pub fmad: Option<bool>,
    /// Further NVRTC options, one an entry, such as `-DSIZE=4`. The gateway refuses any that could
    /// reach its files.
    pub options: Vec<String>,
    /// NVRTC's `--use_fast_math`. cudarc passes only `--fmad=true` for this.
    pub use_fast_math: Option<bool>,
    /// The most registers for each thread.
    pub maxrregcount: Option<usize>,
    /// Folders on this machine. The headers that the source includes from them travel with it.
    /// The working directory counts only if it is listed, as `.`.
    pub include_paths: Vec<String>,
    /// Such as `compute_80`. By default the gateway chooses for its device.
    pub arch: Option<&'static str>,
    /// The source's file name in logs and asserts.
    pub name: Option<String>,
}

/// Prepares CUDA C++ for the gateway to compile when the module is loaded. Local.
#[track_caller]
pub fn compile_ptx<S: AsRef<str>>(src: S) -> Result<Ptx, CompileError> {
    compile_ptx_with_opts(src, CompileOptions::default())
}

/// As [`compile_ptx`], with options. Local: it reads the headers that the source includes from
/// beneath `include_paths`, and no other file.
#[track_caller]
pub fn compile_ptx_with_opts<S: AsRef<str>>(
    src: S,
    opts: CompileOptions,
) -> Result<Ptx, CompileError> {
    let call = Call::here(&"compile_ptx");
    let flag = |name, value: Option<bool>| value.map(|value| format!("--{name}={value}"));
    let mut options: Vec<_> = [
        (opts.use_fast_math == Some(true)).then(|| "--use_fast_math".into()),
        flag("ftz", opts.ftz),
        flag("prec-sqrt", opts.prec_sqrt),
        flag("prec-div", opts.prec_div),
        flag("fmad", opts.fmad),
        (opts.maxrregcount).map(|count| format!("--maxrregcount={count}")),
        opts.arch.map(|arch| format!("--gpu-architecture={arch}")),
    ]
    .into_iter()
    .flatten()
    .collect();
    let mut folders: Vec<_> = opts.include_paths.into_iter().map(PathBuf::from).collect();
    let mut given = opts.options.into_iter();
    while let Some(option) = given.next() {
        match (option.strip_prefix("-I")).or_else(|| option.strip_prefix("--include-path")) {
            Some("") => folders.extend(given.next().map(PathBuf::from)),
            Some(folder) => folders.push(folder.trim_start_matches(['=', ' ']).into()),
            None => options.push(option),
        }
    }

    let (text, headers) = headers::gather(&text::source(src.as_ref()), &folders)
        .map_err(|message| CompileError(call.error(ErrorKind::Io, message)))?;
    let name = opts.name.unwrap_or_else(|| "kernel.cu".into());
    Ok(Ptx(Image::Source(Source {
        program: SourceFile { name, text },
        headers,
        options,
    })))
}
