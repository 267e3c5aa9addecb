//! The `ggml-sycl` command and `scripts/qualify`, on copies of a real host. `scripts/matrix` covers many more hosts.

mod doctor;
mod install;
mod manual;
mod python;
mod qualify;
mod run;
mod support;
mod surface;
mod tune;
