# Compilers, loaders and linters.

oldest_clang=15

setup_tools() {
    install_packages build-essential ca-certificates libze1 ocl-icd-libopencl1
    setup_kernel_compiler
    setup_rust
}

setup_linters() {
    setup_rust
    if ! { cargo fmt --version && cargo clippy --version; } &>/dev/null; then
        if type -P rustup >/dev/null; then
            rustup component add rustfmt clippy
        else
            install_packages rustfmt rust-clippy
        fi
    fi
    install_packages shellcheck
    setup_python # mypy reads these packages' annotations
    once "$venv/.linters" pip_install ruff==0.17.8 mypy==2.5.0 clang-format==22.1.8
}

setup_packager() {
    install_packages binutils xz-utils
    setup_venv
    once "$venv/.packager" pip_install cargo-zigbuild==0.23.4 ziglang==0.15.2 wheel==0.45.1
}

# clang and llvm-spirv must come from the same LLVM, and every distribution has different ones.
setup_kernel_compiler() {
    local translator version
    for translator in /usr/bin/llvm-spirv-[0-9]*; do
        version=${translator##*-}
        if ((version >= oldest_clang)) && is_installed "clang-$version"; then
            install_packages "llvm-$version"
            return
        fi
    done

    refresh_package_index
    for version in $(apt-cache pkgnames llvm-spirv- | sed -n 's/^llvm-spirv-\([0-9]*\)$/\1/p' | sort -rn); do
        if ((version >= oldest_clang)) && [[ -n $(offered_version "clang-$version") ]]; then
            install_packages {clang,llvm,llvm-spirv}-"$version"
            return
        fi
    done
    die "this distribution has no clang-N with llvm-spirv-N for any N from $oldest_clang on"
}

setup_rust() {
    local wanted
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    if ! has_rust "$wanted" && ! type -P rustup >/dev/null; then
        install_rust "$wanted"
        hash -r
    fi
    has_rust "$wanted" ||
        die "this needs Rust $wanted or newer: get rustup if you lack it, then run \`rustup install stable && rustup default stable\`"
}

# has_rust VERSION: is that version, or a later one, on PATH?
has_rust() {
    local version
    read -r _ version _ < <(cargo --version 2>/dev/null) && dpkg --compare-versions "$version" ge "$1"
}

# install_rust VERSION: beside plain rustc, Debian has a newer rustc-web and Ubuntu has rustc-1.N.
install_rust() {
    local package suffix
    refresh_package_index
    for package in rustc rustc-web $(apt-cache pkgnames rustc-1. | grep -Ex 'rustc-1\.[0-9]+' | sort -rV); do
        if dpkg --compare-versions "$(offered_version "$package")" ge "$1"; then
            suffix=${package#rustc}
            install_packages {rustc,cargo,rustfmt}"$suffix" "rust$suffix-clippy"
            if [[ -d /usr/lib/rust$suffix/bin ]]; then
                ln -sfn "/usr/lib/rust$suffix" "$lab/rust"
            fi
            return
        fi
    done
    if [[ -n $(offered_version rustup) ]]; then
        install_packages rustup
        rustup default stable
    fi
}
