# The hosts of scripts/matrix. They are its own, apart from those of the tests, since it installs into them.

routes=$lab/routes

# conda_host PACKAGE[=VERSION]: prints its environment.
conda_host() {
    local prefix=$routes/conda-${1/=/-}
    once "$prefix.created" create_conda_host "$1" >&2
    echo "$prefix"
}

create_conda_host() {
    local prefix=$routes/conda-${1/=/-}
    type -P micromamba >/dev/null || die "conda-forge's hosts need micromamba on PATH"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1"
}

# long_names_host: prints a folder with llama-simple, whose tensors are as long as stable-diffusion.cpp's.
long_names_host() {
    "$scripts/setup" host-1.0 >&2
    once "$routes/long-names.created" create_long_names_host >&2
    echo "$routes/long-names/bin"
}

create_long_names_host() {
    local source build=$routes/long-names flags="-DNDEBUG -DGGML_MAX_NAME=160"
    source=$(host_source 1.0)
    cmake -G Ninja -S "$source" -B "$build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE="$flags" \
        -DCMAKE_PROJECT_llama.cpp_INCLUDE="$scripts/lib/setup/quick-build.cmake" \
        -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DLLAMA_BUILD_{APP,COMMON}=OFF
    ninja -C "$build" -j "$(nproc)" ggml-cpu llama
    c++ -DGGML_MAX_NAME=160 -I"$source"/{,ggml/}include "$source/examples/simple/simple.cpp" -o "$build/bin/llama-simple" \
        -L"$build/bin" -Wl,-rpath,"$build/bin" -lllama -lggml -lggml-base
}

# base_root: prints a root folder like the image debian:sid-slim.
base_root() {
    once "$routes/base.created" create_base_root >&2
    echo "$routes/base"
}

create_base_root() {
    install_packages debootstrap debian-archive-keyring wget
    as_root rm -rf --one-file-system "$routes/base"
    as_root debootstrap --variant=minbase sid "$routes/base"
    as_root chroot "$routes/base" apt-get clean
}
