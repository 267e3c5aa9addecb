# The rows of scripts/matrix. Each ends by writing its line of the table to descriptor 3.

prompt="The capital of France is"
completion=(--model "$models/smol-q8_0.gguf" --prompt "$prompt" --n-predict 4 --temp 0 --ctx-size 256
    --n-gpu-layers 99 -no-cnv --no-warmup --verbose)
# A short stretch of audio context is enough for the eleven seconds.
transcription=(--model "$models/whisper-tiny-q8_0.bin" --file "$models/speech.wav" --audio-ctx 768
    --beam-size 1 --best-of 1)

# simulated PROGRAM...: nothing hands the library to the host; it must find it.
simulated() {
    "$scripts/on" sim:bmg ZE_SIM_REPORT="$work/report" env -u GGML_BACKEND_PATH "$@" </dev/null
}

# record PROGRAM...: runs it, and keeps what it prints for `expect`.
record() {
    rm -f "$work/report"
    "$@" 2>&1 | tee "$work/output"
}

# expect PATTERN...
expect() {
    local pattern
    for pattern; do
        grep -aqE -- "$pattern" "$work/output" || die "the output lacks '$pattern'"
    done
}

# What `install` says only of a host that it has seen to take the library.
host_has_sycl0="The host (lists|loads the library, which gives it) SYCL0: Simulated"

# Prints the version that `install` has just found.
reported_ggml() {
    sed -n 's/^Found .*, with ggml \(.*\)\.$/\1/p' "$work/output"
}

# A host that fell back on its CPU would answer just as well.
expect_work_on_the_device() {
    local launches
    launches=$(sed -n 's/^launches //p' "$work/report")
    ((launches >= 300)) || die "only $launches kernels ran"
    grep -qx 'violations 0' "$work/report" || die "the simulated driver saw violations"
}

# fingerprint FOLDER: every name, type, mode, link and time, and the contents of what may concern us.
fingerprint() {
    find "$1" -xdev \( -type d -printf '%p %m\n' \) -o -printf '%p %y %m %s %T@ %i %l\n' | sort
    find "$1" -xdev -type f -path '*ggml*' -exec md5sum {} + | sort
}

# served TITLE PATH PATTERN PROGRAM...: installs, runs the program, and uninstalls.
served() {
    local title=$1 path=$2 pattern=$3 before version outcome="Runs on SYCL0" option=()
    "$work/package/ggml-sycl" uninstall "$path" # what a failed run left
    before=$(fingerprint "$path")
    record simulated "$work/package/ggml-sycl" install "$path"
    expect "$host_has_sycl0"
    version=$(reported_ggml)
    if grep -q 'One step is left.*--device SYCL0' "$work/output"; then
        option=(--device SYCL0)
        outcome+=" with \`--device SYCL0\`, as \`install\` says"
    fi

    record simulated "${@:4}" "${option[@]}"
    expect "$pattern" SYCL0
    ! grep -aq SYCL1 "$work/output" || die "the device is listed twice"
    expect_work_on_the_device

    "$work/package/ggml-sycl" uninstall "$path"
    if ((${#option[@]} > 0)); then
        record simulated "$work/package/ggml-sycl" run "${@:4}"
        expect "$pattern" SYCL0
        expect_work_on_the_device
        outcome+=", or through \`ggml-sycl run\`"
    fi
    diff <(echo "$before") <(fingerprint "$path")
    echo "| $title | $version | $outcome |" >&3
}

# conda_version PREFIX PACKAGE
conda_version() {
    local record=("$1/conda-meta/$2"-[0-9]*.json)
    basename "${record[0]}" | cut -d - -f 2
}

conda_llama_row() {
    local prefix program
    prefix=$(conda_host "$1")
    program=$prefix/bin/llama-completion
    [[ -e $program ]] || program=$prefix/bin/llama-cli # its earlier name
    served "conda-forge's llama.cpp $(conda_version "$prefix" llama.cpp)" "$prefix" Paris "$program" "${completion[@]}"
}

conda_whisper_row() {
    local prefix
    prefix=$(conda_host whisper.cpp)
    served "conda-forge's whisper.cpp $(conda_version "$prefix" whisper.cpp)" "$prefix" "your country" \
        "$prefix/bin/whisper-cli" "${transcription[@]}"
}

# copy_host COPY FOLDER...: a copy that loads its own libraries, as a release does.
copy_host() {
    local folder
    mkdir -p "$1"
    for folder in "${@:2}"; do
        cp -a "$folder/." "$1"
    done
    # shellcheck disable=SC2016 # for the dynamic linker
    find "$1" -type f \( -name 'lib*' -o -name 'llama-*' -o -name 'sd-*' \) -exec patchelf --set-rpath '$ORIGIN' {} \;
}

newest_row() {
    copy_host newest "$(host_folder 1.0)"
    served "llama.cpp built as its CPU release is" "$work/newest" Paris newest/llama-completion "${completion[@]}"
}

source_build_row() {
    copy_host built "$(host_folder 1.0)" "$lab/linked-cpu"
    served "llama.cpp with its CPU backend linked in, as CMake's defaults give" "$work/built" Paris \
        built/llama-completion "${completion[@]}"
}

linked_row() {
    local library="a stand-in for upstream's library"
    copy_host linked "$(host_folder 1.0)" "$lab/linked"
    if [[ -n ${UPSTREAM_SYCL:-} ]]; then
        cp "$UPSTREAM_SYCL" linked/libggml-sycl.so.1.0.0
        library="upstream's library"
    fi
    served "llama.cpp linked against $library" "$work/linked" Paris linked/llama-completion "${completion[@]}"
}

long_names_row() {
    local folder
    folder=$(long_names_host)
    served "llama.cpp built with \`GGML_MAX_NAME=160\`" "$folder" Paris \
        "$folder/llama-simple" -m "$models/smol-q8_0.gguf" -n 4 "$prompt"
}

# refused PATH WAY_OUT
refused() {
    local before
    before=$(fingerprint "$1")
    ! record simulated "$work/package/ggml-sycl" install "$1" || die "it was not refused"
    expect "$2"
    diff <(echo "$before") <(fingerprint "$1")
}

expect_one_line() {
    [[ $(grep -ac 'ggml-sycl:' "$work/output") == 1 ]] || die "the library did not log exactly one line"
    expect "ggml-sycl: .*runs without SYCL"
}

refusal="Refused by \`install\`; copied in by hand, it logs one line and the host carries on"

too_old_row() {
    local prefix
    prefix=$(conda_host llama.cpp=6441)
    refused "$prefix" "too old"
    record simulated GGML_BACKEND_PATH="$work/package/libggml-sycl.so" "$prefix/bin/llama-cli" "${completion[@]}"
    expect Paris
    expect_one_line
    echo "| conda-forge's llama.cpp 6441 | before 0.9.4 | $refusal |" >&3
}

# in_own_network COMMAND...: with a loopback interface and nothing else, and no process left after.
in_own_network() {
    as_root unshare --net --pid --mount-proc --kill-child sh -c 'ip link set lo up && exec "$@"' - "$@"
}

# ollama's server looks for GPUs by asking a runner, with each folder of backends in turn.
ollama_row() {
    local prefix
    prefix=$(conda_host ollama=0.24.0)
    refused "$prefix" "upgrade ollama"
    mkdir ollama
    cp -a "$prefix"/{bin,lib} ollama
    install -D "$work/package/libggml-sycl.so" ollama/lib/ollama/sycl/libggml-sycl.so
    record in_own_network env {OLLAMA,LD}_LIBRARY_PATH="$work/ollama/lib/ollama:$work/ollama/lib/ollama/sycl" sh -c '
        ollama/bin/ollama runner --ollama-engine --port 8080 &
        wget -O- --retry-connrefused --tries 20 --waitretry 1 http://127.0.0.1:8080/info && kill -0 $!'
    expect "200 OK" "loaded CPU backend"
    expect_one_line
    echo "| conda-forge's ollama 0.24 | its own | $refusal |" >&3
}
