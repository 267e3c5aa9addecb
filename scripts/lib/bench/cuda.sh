# ggml's CUDA backend, which no distribution ships for this ggml. The kit carries the source of the
# 1.0 host, and the machine with the GPU builds both. If the machine that packs has built them, the
# kit carries that build instead.

cuda_source=$kit/llama.cpp.tgz
cuda_build=$kit/llama.cpp-built.txz
cuda_host=$lab/bench/llama.cpp-${host_release[1.0]}

pack_cuda() {
    if [[ -f $cuda_host/.built ]]; then
        once "$kit/.packed-source" pack_cuda_build "$(md5sum <"$cuda_host/libggml-cuda.so")"
        return
    fi
    "$scripts/setup" host-1.0
    once "$kit/.packed-source" pack_pruned_source "$(md5sum <"${BASH_SOURCE[0]}")" "${host_release[1.0]}"
}

# Its argument is only for `once` to notice a change.
pack_cuda_build() {
    say "Packing the build of ggml-cuda"
    rm -f "$cuda_source"
    tar -C "$cuda_host" -cJf "$cuda_build" libggml-cuda.so build/bin
}

# Its arguments are only for `once` to notice a change.
pack_pruned_source() (
    say "Packing llama.cpp's source"
    rm -f "$cuda_build"
    cd "$(host_source 1.0)"
    tar -czf "$cuda_source" CMakeLists.txt LICENSE cmake common include licenses src tools vendor \
        ggml/{CMakeLists.txt,cmake,include} ggml/src/{*.*,ggml-cpu,ggml-cuda}
)

build_cuda_host() {
    mkdir -p "$cuda_host"
    if [[ -f $cuda_build ]]; then
        once "$cuda_host/.built" unpack_cuda_build
    else
        once "$cuda_host/.built" compile_cuda_host
    fi
}

unpack_cuda_build() {
    tar -C "$cuda_host" --no-same-owner -xJf "$cuda_build"
}

# An interrupted build goes on where it stopped.
compile_cuda_host() {
    local build=$cuda_host/build capability=${CUDA_CAPABILITY:-} tool
    need "$cuda_source" "scripts/bench pack"
    PATH=$PATH:/usr/local/cuda/bin:$nvidia/bin
    for tool in nvcc cmake ninja; do
        type -P "$tool" >/dev/null || die "building ggml-cuda needs $tool; \`--peers vulkan\` does without"
    done
    [[ $capability ]] || capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader) ||
        die "no NVIDIA GPU answers; to build for another machine's, set CUDA_CAPABILITY, such as 9.0 for an H100"
    produce "$cuda_host/source" unpack_cuda_source

    say "Building llama.cpp with ggml-cuda for compute capability $capability"
    logged cmake -G Ninja -S "$cuda_host/source" -B "$build" -DCMAKE_BUILD_TYPE=Release \
        -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DCMAKE_CUDA_ARCHITECTURES="${capability/./}-real" \
        -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_{AVX2,FMA,F16C}=ON \
        -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_{APP,EXAMPLES,SERVER,TESTS}=OFF
    logged ninja -C "$build" ggml-cuda ggml-cpu llama-bench
    # Beside llama-bench it would be loaded in this library's runs too.
    mv "$build/bin/libggml-cuda.so" "$cuda_host"
    say "Built it in $SECONDS s"
}

unpack_cuda_source() {
    mkdir "$1"
    # Ninja cannot finish with files from the future, and the two machines' clocks may differ.
    tar -C "$1" --no-same-owner --touch -xzf "$cuda_source"
}

# logged COMMAND...: shows the end of its output, and only if it fails.
logged() {
    "$@" &>"$cuda_host/$1.log" || die "$1 failed:"$'\n'"$(tail -n 40 "$cuda_host/$1.log")"
}
