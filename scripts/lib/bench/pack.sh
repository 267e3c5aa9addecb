# Writes the kit: Debian sid's llama.cpp with all that it loads, the source of ggml-cuda, this library
# and its command.

kit_programs=(llama-bench test-backend-ops test-llama-archs whisper-bench)
# From ctest/, built here because the machine with the GPU may have no compiler.
kit_checks=(large random_nodes quantizing fusion extremes differential many_experts)

# pack_kit [EARLIER_LIBRARY]
pack_kit() {
    need "$library" "cargo build --release"
    need "${library%/*}/ggml-sycl" "cargo build --release --workspace"
    "$scripts/setup" sid python
    mkdir -p "$kit"
    once "$kit/.packed" pack_runtime "$(cat "${BASH_SOURCE[0]}" "$sid/var/lib/dpkg/status" | md5sum)"
    pack_cuda
    pack_op_cases
    # The earlier build is copied first, as it may be the one that the kit has now.
    if (($# == 0)); then
        rm -f "$kit/earlier.so"
    elif [[ ! $1 -ef $kit/earlier.so ]]; then
        cp "$1" "$kit/earlier.so"
    fi
    cp "$library" "${library%/*}/ggml-sycl" "$kit"
    build_checks
    pack_newest_op_tests
    say "$kit is ready: $(du -sh "$kit" | cut -f1)"
}

build_checks() {
    local name
    for name in "${kit_checks[@]}"; do
        GGML_HOST=0.27 "$scripts/host-cc" "$kit/$name" "$root/ctest/$name.c" -O2
    done
    build_suite_libraries 0.27 "$kit"
}

# build_suite_libraries HOST FOLDER
build_suite_libraries() {
    local source
    for source in "$root"/ctest/suite/*.c; do
        GGML_HOST=$1 "$scripts/host-cc" "$2/$(basename "$source" .c).so" "$source" -O2 -shared
    done
}

# It has a dynamic linker of its own, since ggml looks for the CPU backend beside that.
pack_newest_op_tests() {
    local folder=$kit/ggml-1.0
    mkdir -p "$folder"
    cp "$(host_folder 1.0)"/{test-backend-ops,libggml.so.1,libggml-base.so.1,libggml-cpu.so} "$folder"
    cp "$sid_lib/ld-linux-x86-64.so.2" "$folder/ld.so"
    GGML_HOST=1.0 "$scripts/host-cc" "$folder/one_op" "$root/ctest/one_op.c" -O2
    build_suite_libraries 1.0 "$folder"
}

# Takes a checksum of the recipe and of sid only so that `once` notices when they change.
pack_runtime() {
    local draft=$lab/kit.draft
    say "Packing llama.cpp and its libraries"
    rm -rf "$draft"
    mkdir -p "$draft"/{bin,lib,vulkan,python}

    # ggml finds the CPU backend beside the dynamic linker; see lib/launch.sh.
    cp "${kit_programs[@]/#/$sid_links/host/}" "$sid_links/host/libggml-cpu-haswell.so" "$draft/bin"
    cp "$sid_lib"/ggml/backends*/libggml-vulkan.so "$draft/vulkan"
    copy_dependencies "$draft/lib" "$draft"/{bin,vulkan}/*
    cp "$sid_lib/ld-linux-x86-64.so.2" "$draft/bin/ld.so"
    # NVIDIA's driver asks for these stubs, which must match the C library.
    cp "$sid_lib"/{libdl.so.2,libpthread.so.0,librt.so.1} "$draft/lib"
    add_loaders "$draft/lib"
    cp -r "$venv"/lib/python3*/site-packages/gguf "$draft/python"

    tar -C "$draft" --exclude __pycache__ -czf "$kit/runtime.tgz" .
    rm -r "$draft"
}

# copy_dependencies FOLDER ELF_FILE...
copy_dependencies() {
    local file
    for file in "${@:2}"; do
        "$sid_lib/ld-linux-x86-64.so.2" --library-path "$sid_links/host:$sid_links/runtime" --list "$file"
    done | sed -n 's/^\tlib.* => \(.*\) (0x.*/\1/p' | sort -u | xargs -d '\n' cp -t "$1"
}

# add_loaders FOLDER: a headless machine lacks the GL loaders that NVIDIA's Vulkan driver opens,
# and the OpenCL loader that comes with CUDA does not find the OpenCL driver.
add_loaders() {
    local packages=$1/packages package
    refresh_package_index
    mkdir "$packages"
    (cd "$packages" && apt-get download -qq ocl-icd-libopencl1 libegl1 libgl1 libgles2 libglvnd0 libglx0 libopengl0)
    for package in "$packages"/*.deb; do
        dpkg --extract "$package" "$packages"
    done
    mv "$packages"/usr/lib/x86_64-linux-gnu/*.so* "$1"
    rm -r "$packages"
}
