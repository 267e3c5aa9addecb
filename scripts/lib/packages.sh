# The distribution's packages.

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        type -P sudo >/dev/null || die "sudo is missing, and this needs root: $*"
        sudo "$@"
    fi
}

is_installed() {
    [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

refresh_package_index() {
    if [[ -z ${package_index_is_fresh:-} ]]; then
        say "Refreshing the package index"
        # One unreachable third-party source fails the command, and does not concern us.
        as_root apt-get update -qq || say "Going on with the package index as it is"
        package_index_is_fresh=yes
    fi
}

# offered_version PACKAGE: prints the version that the distribution would install, if any.
offered_version() {
    LC_ALL=C apt-cache -o APT::Cmd::Pattern-Only=true policy "$1" | sed -n 's/^  Candidate: \([0-9]\)/\1/p'
}

# install_packages PACKAGE...: installs those of the distribution's packages that are missing.
install_packages() {
    local package missing=()
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    if ((${#missing[@]} > 0)); then
        refresh_package_index
        say "Installing ${missing[*]}"
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
    fi
}
