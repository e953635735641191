use farwarp_protocol::Code;

pub type DeviceResult<T> = Result<T, DeviceError>;

/// Why a command was not carried out, in words for the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct DeviceError {
    pub code: Code,
    /// The `CUresult`, or 0. The CPU device gives a fault the number that CUDA would.
    pub driver_code: u32,
    pub message: String,
}

impl DeviceError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            driver_code: 0,
            message: message.into(),
        }
    }

    /// A sticky fault: the device is of no more use to this process.
    pub fn fault(driver_code: u32, message: impl Into<String>) -> Self {
        Self {
            code: Code::FAULT,
            driver_code,
            message: message.into(),
        }
    }

    pub fn is_fault(&self) -> bool {
        self.code == Code::FAULT
    }
}
