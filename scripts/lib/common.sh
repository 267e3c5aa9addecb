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

# The tests set GGML_BUILD_DIR to the folder of their own Cargo profile.
library=${GGML_BUILD_DIR:-${CARGO_TARGET_DIR:-$root/target}/release}/libggml_sycl.so
simulated_driver=${library%/*}/liblevel_zero_sim.so
emulator=${library%/*}/libxe_emulator.so

sid=$lab/sid
sid_lib=$sid/usr/lib/x86_64-linux-gnu
sid_links=$lab/sid-links
models=$lab/models
venv=$lab/py
xeshim=$lab/xeshim.so
emulated_chips=(bmg b70 lnl dg2 mtl)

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

# Prints the seed that chooses a sample of test cases. It follows the commit, so that CI tries other cases each time and
# a failure can still be repeated. Outside a git checkout it follows the kernels' text.
test_seed() {
    local commit
    if [[ -n ${GGML_TEST_SEED:-} ]]; then
        echo "$GGML_TEST_SEED"
    elif [[ -e $root/.git ]] && commit=$(git -C "$root" rev-parse --verify --quiet HEAD 2>/dev/null); then
        echo $((16#${commit:0:8}))
    else
        find "$root/spirv" -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | cksum | cut -d ' ' -f 1
    fi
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
