fn main() {
    // The loader closes its drivers, but the report is due when the process ends.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
