# ggml's CUDA backend, which no distribution ships for this ggml. The kit carries the source of the
# 1.0 host, and the machine with the GPU builds both.

cuda_source=$kit/llama.cpp.tgz
cuda_host=$lab/bench/llama.cpp-${host_release[1.0]}

pack_cuda_source() {
    "$scripts/setup" host-1.0
    once "$kit/.packed-source" pack_pruned_source "$(md5sum <"${BASH_SOURCE[0]}")" "${host_release[1.0]}"
}

# Its arguments are only for `once` to notice a change.
pack_pruned_source() (
    say "Packing llama.cpp's source"
    cd "$(host_source 1.0)"
    tar -czf "$cuda_source" CMakeLists.txt LICENSE cmake common include licenses src tools vendor \
        ggml/{CMakeLists.txt,cmake,include} ggml/src/{*.*,ggml-cpu,ggml-cuda}
)

build_cuda_host() {
    mkdir -p "$cuda_host"
    once "$cuda_host/.built" compile_cuda_host
}

# An interrupted build goes on where it stopped.
compile_cuda_host() {
    local build=$cuda_host/build capability tool
    need "$cuda_source" "scripts/bench pack"
    PATH=$PATH:/usr/local/cuda/bin:$nvidia/bin
    for tool in nvcc nvidia-smi cmake ninja; do
        type -P "$tool" >/dev/null || die "building ggml-cuda needs $tool; \`--peers vulkan\` does without"
    done
    capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader)
    produce "$cuda_host/source" unpack_cuda_source

    say "Building llama.cpp with ggml-cuda for compute capability $capability"
    logged cmake -G Ninja -S "$cuda_host/source" -B "$build" -DCMAKE_BUILD_TYPE=Release \
        -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DCMAKE_CUDA_ARCHITECTURES="${capability/./}-real" \
        -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_{AVX2,FMA,F16C}=ON \
        -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_{APP,EXAMPLES,SERVER,TESTS}=OFF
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
