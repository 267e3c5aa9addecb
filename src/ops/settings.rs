//! What planning depends on besides the graph and the device. It is passed in, so that tests can take every branch.

use crate::ggml::Generation;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// `GGML_SYCL_ENABLE_FLASH_ATTN`.
    pub flash_attention: bool,
    /// `GGML_SYCL_ENABLE_FUSION`.
    pub fusion: bool,
    /// Of the loaded ggml.
    pub generation: Generation,
    /// As the loaded ggml reports it, such as "0.27.0".
    pub ggml_version: &'static str,
}
