# Where things are, and how the scripts talk to their user. Every script sources this first.
# shellcheck disable=SC2034 # the variables are for the scripts that source this file

set -euo pipefail
shopt -s inherit_errexit nullglob

root=$(realpath "${BASH_SOURCE[0]%/*}/../..")
scripts=$root/scripts

# Both are exported as absolute paths, so that a nested script agrees with this one even if
# the working directory or XDG_CACHE_HOME has changed in between.
lab=${GGML_LAB:-${XDG_CACHE_HOME:-~/.cache}/ggml-sycl-lab}
lab=$(realpath -m "$lab")
export GGML_LAB=$lab
if [[ -n ${CARGO_TARGET_DIR:-} ]]; then
    CARGO_TARGET_DIR=$(realpath -m "$CARGO_TARGET_DIR")
fi

library=${CARGO_TARGET_DIR:-$root/target}/release/libggml_sycl.so
simulated_driver=${library%/*}/liblevel_zero_sim.so

sid=$lab/sid
sid_lib=$sid/usr/lib/x86_64-linux-gnu
sid_links=$lab/sid-links
models=$lab/models
venv=$lab/py
xeshim=$lab/xeshim.so

# The first exists only if `scripts/setup tools` had to install a versioned Rust package.
PATH=$lab/rust/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# need FILE COMMAND: stops unless FILE exists, naming the command that makes it.
need() {
    [[ -e $1 ]] || die "$1 is missing; run \`$2\`"
}

# Prints the comment at the top of the running script.
print_help() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

usage_error() {
    print_help >&2
    exit 2
}

# is_one_of WORD CHOICE...
is_one_of() {
    local choice
    for choice in "${@:2}"; do
        [[ $1 != "$choice" ]] || return 0
    done
    return 1
}

case ${1:-} in
-h | --help)
    print_help
    exit
    ;;
esac
