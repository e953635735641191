//! Loads modules and lists what is in them.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::ptr;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option};
use farwarp_protocol::Code;
use smallvec::SmallVec;

use super::driver::{check, output, text};
use super::handles::RawModule;
use super::image::Image;
use crate::device::{DeviceError, DeviceResult, Global, Kernel, Launch, Param, function_attribute};

const LOG_BYTES: usize = 16 * 1024;

/// By number.
pub(super) const ATTRIBUTES: [CUfunction_attribute; function_attribute::COUNT] = [
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_CACHE_MODE_CA,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
];

pub struct Function {
    pub(super) raw: sys::CUfunction,
    _module: Rc<RawModule>,
}

/// The pointers to a launch's parameters that the driver wants. They borrow from the launch.
#[inline]
pub(super) fn param_pointers(launch: &Launch<Function>) -> SmallVec<[*mut c_void; 16]> {
    let pointer = |param: &Param| {
        launch.params[param.offset..][..param.size]
            .as_ptr()
            .cast_mut()
            .cast()
    };
    launch.kernel.params.iter().map(pointer).collect()
}

pub(super) fn load(image: &Image) -> DeviceResult<Rc<RawModule>> {
    let mut log = vec![0; LOG_BYTES];
    let mut options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values = [
        log.as_mut_ptr().cast(),
        ptr::without_provenance_mut::<c_void>(LOG_BYTES - 1),
    ];
    // SAFETY: `Image` ends in a NUL and holds the sizes that it declares. The log keeps its last NUL.
    unsafe {
        let start = image.words.as_ptr().cast();
        output(|module| {
            sys::cuModuleLoadDataEx(module, start, 2, options.as_mut_ptr(), values.as_mut_ptr())
        })
        .map(|module| Rc::new(RawModule(module)))
        .map_err(|error| {
            let message = format!("{error}\n{}", text(log.as_ptr())).trim_end().into();
            DeviceError { message, ..error }
        })
    }
}

/// Also loads each kernel, so that its first launch does not have to.
pub(super) fn kernels(module: &Rc<RawModule>) -> DeviceResult<Vec<Kernel<Function>>> {
    // SAFETY: the module is alive, and the list has room for the count that it gave.
    let functions = unsafe {
        let count = output(|count| sys::cuModuleGetFunctionCount(count, module.0))?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            check(sys::cuModuleEnumerateFunctions(
                functions.as_mut_ptr(),
                count,
                module.0,
            ))?;
        }
        functions
    };
    functions
        .into_iter()
        .map(|raw| {
            describe(Function {
                raw,
                _module: module.clone(),
            })
        })
        .collect()
}

fn describe(function: Function) -> DeviceResult<Kernel<Function>> {
    let raw = function.raw;
    let attributes: [Cell<i32>; function_attribute::COUNT] = Default::default();
    let mut params = Vec::new();
    // SAFETY: the function's module is alive. Each call writes the values that it is pointed to.
    let name = unsafe {
        check(sys::cuFuncLoad(raw))?;
        for (value, id) in attributes.iter().zip(ATTRIBUTES) {
            value.set(output(|value| sys::cuFuncGetAttribute(value, id, raw))?);
        }
        // There is no call for the count before CUDA 13.2: the first index past the end is refused.
        let mut param = Param { offset: 0, size: 0 };
        loop {
            match sys::cuFuncGetParamInfo(raw, params.len(), &mut param.offset, &mut param.size) {
                sys::CUresult::CUDA_ERROR_INVALID_VALUE => break,
                status => check(status)?,
            }
            params.push(param);
        }
        text(output(|name| sys::cuFuncGetName(name, raw))?)
    };
    Ok(Kernel {
        name,
        params,
        attributes,
        function,
    })
}

pub(super) fn global(module: &RawModule, name: &str) -> DeviceResult<Option<Global>> {
    let Ok(c_name) = CString::new(name) else {
        return Ok(None);
    };
    let (mut address, mut len) = (0, 0);
    // SAFETY: the module is alive, the name ends in a NUL, and the call writes two integers.
    match check(unsafe {
        sys::cuModuleGetGlobal_v2(&mut address, &mut len, module.0, c_name.as_ptr())
    }) {
        Ok(()) => Ok(Some(Global {
            name: name.into(),
            address,
            len: len as u64,
        })),
        Err(error) if error.is_fault() || error.code == Code::OUT_OF_MEMORY => Err(error),
        Err(_) => Ok(None),
    }
}
