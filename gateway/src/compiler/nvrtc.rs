//! NVRTC, loaded from a given path. cudarc's bindings search only the loader's own path.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result};
use libloading::Library;

use super::File;
use super::options::Chosen;
use crate::confine::paths::entries;

/// The start of a log says what went wrong, and must fit in one reply.
const LOG_BYTES: usize = 32 * 1024;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;

/// A pair of functions that give a result's size and then its bytes.
struct Getter {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

pub struct Nvrtc {
    create: Create,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    error_name: unsafe extern "C" fn(c_int) -> *const c_char,
    architecture_count: unsafe extern "C" fn(*mut c_int) -> c_int,
    architectures: unsafe extern "C" fn(*mut u32) -> c_int,
    log: Getter,
    ptx: Getter,
    cubin: Getter,
}

impl Nvrtc {
    /// The libraries stay loaded until the process exits, which it does after one program.
    pub fn load(path: &Path) -> Result<Self> {
        let open = |path: &Path| -> Result<&'static Library> {
            // SAFETY: the operator installed this library, so its initializers are trusted.
            Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
        };
        // NVRTC opens this one by its bare name, which works later only if it is loaded already.
        let folder = path.parent().context("the library has no folder")?;
        for builtins in entries(folder, |name| name.starts_with("libnvrtc-builtins.so")) {
            let _ = open(&builtins);
        }
        let library = open(path)?;
        macro_rules! symbol {
            ($name:literal) => {
                // SAFETY: the field that receives it has the signature that nvrtc.h declares.
                *unsafe { library.get($name) }?
            };
        }
        Ok(Self {
            create: symbol!("nvrtcCreateProgram"),
            compile: symbol!("nvrtcCompileProgram"),
            error_name: symbol!("nvrtcGetErrorString"),
            architecture_count: symbol!("nvrtcGetNumSupportedArchs"),
            architectures: symbol!("nvrtcGetSupportedArchs"),
            log: Getter {
                size: symbol!("nvrtcGetProgramLogSize"),
                bytes: symbol!("nvrtcGetProgramLog"),
            },
            ptx: Getter {
                size: symbol!("nvrtcGetPTXSize"),
                bytes: symbol!("nvrtcGetPTX"),
            },
            cubin: Getter {
                size: symbol!("nvrtcGetCUBINSize"),
                bytes: symbol!("nvrtcGetCUBIN"),
            },
        })
    }

    pub fn architectures(&self) -> Vec<u32> {
        let mut count = 0;
        // SAFETY: the call writes one `int`.
        unsafe { (self.architecture_count)(&mut count) };
        let mut all = vec![0; count.max(0) as usize];
        // SAFETY: the call writes as many `int`s as the one before announced.
        unsafe { (self.architectures)(all.as_mut_ptr()) };
        all
    }

    /// Returns the image, or the compiler's log.
    pub fn compile(
        &self,
        source: &File,
        headers: &[File],
        how: &Chosen,
    ) -> Result<Vec<u8>, String> {
        let main = CStrings::new([&source.text, &source.name])?;
        let texts = CStrings::new(headers.iter().map(|header| &header.text))?;
        let names = CStrings::new(headers.iter().map(|header| &header.name))?;
        let options = CStrings::new(&how.options)?;

        let mut program = ptr::null_mut();
        let (text, name) = (main.pointers[0], main.pointers[1]);
        // SAFETY: every pointer is to a live C string, and both arrays have `count` of them.
        self.check(unsafe {
            (self.create)(
                &mut program,
                text,
                name,
                texts.count,
                texts.all(),
                names.all(),
            )
        })?;
        // SAFETY: `program` was just created, and `options` has `count` live C strings.
        let compiled = self.check(unsafe { (self.compile)(program, options.count, options.all()) });
        if let Err(status) = compiled {
            let log = self.get(program, &self.log).unwrap_or_default();
            let shown = String::from_utf8_lossy(&log[..log.len().min(LOG_BYTES)]);
            let shown = shown.trim_end_matches(['\0', '\n']);
            let cut = if log.len() > LOG_BYTES {
                "\n[the log goes on]"
            } else {
                ""
            };
            return Err(format!("{status}\n{shown}{cut}"));
        }
        if how.binary {
            return self.get(program, &self.cubin);
        }
        let mut ptx = self.get(program, &self.ptx)?;
        ptx.pop_if(|last| *last == 0);
        Ok(ptx)
    }

    fn get(&self, program: Program, getter: &Getter) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: `program` is live, since none is ever destroyed, and the call writes one `size_t`.
        self.check(unsafe { (getter.size)(program, &mut size) })?;
        let mut bytes = vec![0; size];
        // SAFETY: the call writes as many bytes as the one before announced.
        self.check(unsafe { (getter.bytes)(program, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }

    fn check(&self, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static C string for every status, known or not.
        let name = unsafe { CStr::from_ptr((self.error_name)(status)) };
        Err(name.to_string_lossy().into_owned())
    }
}

struct CStrings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
    count: c_int,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self, String> {
        let owned = texts.into_iter().map(|text| CString::new(text.as_str()));
        let owned: Vec<CString> = owned
            .collect::<Result<_, _>>()
            .map_err(|_| "the source, a header or an option contains a NUL character")?;
        Ok(Self {
            pointers: owned.iter().map(|text| text.as_ptr()).collect(),
            count: c_int::try_from(owned.len()).map_err(|_| "there are too many headers")?,
            _owned: owned,
        })
    }

    fn all(&self) -> Strings {
        self.pointers.as_ptr()
    }
}
