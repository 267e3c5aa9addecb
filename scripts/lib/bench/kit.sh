# Uses the kit on the machine with the GPU.

# Where container runtimes put NVIDIA's driver. An ordinary installation needs no such hint.
nvidia=/usr/local/nvidia

# Sets $runtime. That is outside the checkout, which may be copied anew before every run.
unpack_kit() {
    local checksum
    need "$kit/runtime.tgz" "scripts/bench pack"
    need "$kit/${library##*/}" "scripts/bench pack"
    checksum=$(md5sum <"$kit/runtime.tgz")
    runtime=$lab/bench/runtime-${checksum:0:8}
    produce "$runtime" unpack_runtime
}

unpack_runtime() {
    mkdir -p "$1"/{icd,opencl}
    tar -C "$1" --no-same-owner -xzf "$kit/runtime.tgz"
    echo libnvidia-opencl.so.1 >"$1/icd/nvidia.icd"
    # A host that is built on this machine needs the OpenCL loader, and none of sid's libraries.
    cp "$1"/lib/libOpenCL.so* "$1/opencl"
}

# run_python SCRIPT ARGUMENT...: replaces this process.
run_python() {
    unpack_kit
    PYTHONPATH=$runtime/python:$scripts/models exec python3 "$scripts/lib/bench/$1" "${@:2}"
}

# run_from_kit BACKEND PROGRAM ARGUMENT...: replaces this process.
run_from_kit() {
    local names=("${kit_programs[@]}" "${kit_checks[@]}" one_op) program=$runtime/bin/$2 host
    is_one_of "$2" "${names[@]}" || die "the kit has no '$2'; choose from: ${names[*]}"
    is_one_of "$2" "${kit_programs[@]}" || program=$kit/$2
    [[ $1 != cuda || $2 == llama-bench || $2 == one_op ]] || die "only llama-bench and one_op run on cuda"
    [[ $1 != vulkan || $2 != one_op ]] || die "one_op needs ggml 1.0, and Debian's Vulkan backend is for 0.27"
    choose_backend "$1"

    host=$(chosen_host)
    if [[ $2 == llama-bench && ($1 == cuda || ($1 != vulkan && $host == 1.0)) ]]; then
        need "$cuda_host/.built" "scripts/bench build"
        LD_LIBRARY_PATH=$runtime/opencl:$nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
            exec "$cuda_host/build/bin/llama-bench" "${@:3}"
    fi
    local linker=$runtime/bin/ld.so libraries=$runtime/lib:$nvidia/lib64:/usr/lib/x86_64-linux-gnu
    if [[ $2 == one_op || ($2 == test-backend-ops && $1 != vulkan && $host == 1.0) ]]; then
        linker=$kit/ggml-1.0/ld.so program=$kit/ggml-1.0/$2 libraries=$kit/ggml-1.0:$libraries
    fi
    [[ $1 != cuda ]] || libraries+=${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    # Debian's ggml reports its own backend folder as missing, once for each kind of backend.
    exec "$linker" --library-path "$libraries" \
        "$program" "${@:3}" 2> >(sed -u '/ggml_backend_load_best: failed to enumerate/d' >&2)
}

# choose_backend ours|cuda|vulkan|LIBRARY
choose_backend() {
    case $1 in
    ours)
        choose_our_library "$kit/${library##*/}"
        ;;
    cuda)
        export GGML_BACKEND_PATH=$cuda_host/libggml-cuda.so
        ;;
    vulkan)
        export GGML_BACKEND_PATH=$runtime/vulkan/libggml-vulkan.so
        if [[ -d $nvidia/share/vulkan ]]; then
            export VK_DRIVER_FILES=$nvidia/share/vulkan/icd.d/nvidia_icd.json
            export __EGL_VENDOR_LIBRARY_FILENAMES=$nvidia/share/glvnd/egl_vendor.d/10_nvidia.json
        fi
        ;;
    *)
        [[ -f $1 ]] || die "unknown backend '$1'; choose ours, cuda, vulkan or the path of an earlier build"
        choose_our_library "$(realpath "$1")"
        # Neither build may use the kernels or the tuning results of the other.
        export SYCL_CACHE_DIR=$lab/bench/earlier-cache
        ;;
    esac
}

choose_our_library() {
    export GGML_BACKEND_PATH=$1
    if [[ -z ${ONEAPI_DEVICE_SELECTOR:-} ]]; then
        export ONEAPI_DEVICE_SELECTOR=opencl:gpu OCL_ICD_VENDORS=$runtime/icd
    fi
}
