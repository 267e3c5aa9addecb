# What pip installs. It runs in a virtual environment, since the system's Python is not ours.

setup_venv() {
    once "$venv/.created" create_venv
}

create_venv() {
    install_packages ca-certificates python3-venv
    python3 -m venv "$venv"
}

pip_install() {
    say "Installing $*"
    "$venv/bin/pip" install --disable-pip-version-check "$@"
}

setup_python() {
    setup_venv
    once "$venv/.models" pip_install gguf==0.19.0 huggingface_hub ml_dtypes numpy safetensors
}

# unpack_source_release PACKAGE VERSION FOLDER
unpack_source_release() {
    setup_venv
    mkdir -p "$3"
    "$venv/bin/pip" download --disable-pip-version-check --no-deps --no-binary "$1" --dest "$3" "$1==$2"
    tar -xzf "$3"/*.tar.gz -C "$3" --strip-components=1
    rm "$3"/*.tar.gz
}

setup_cpu_device() {
    install_packages ocl-icd-libopencl1
    setup_venv
    once "$lab/ocl/.installed" install_cpu_runtime 2026.2.0
}

install_cpu_runtime() {
    rm -rf "$lab/ocl"
    pip_install --prefix "$lab/ocl" "intel-opencl-rt==$1" "intel-cmplr-lib-rt==$1"
    mkdir "$lab/ocl/icd"
    echo "$lab/ocl/lib/libintelocl.so" >"$lab/ocl/icd/cpu.icd"
}
