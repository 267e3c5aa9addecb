# Builds and runs the Docker images with buildah, which needs no engine. Its store lasts only as long as a row.

base_image=docker.io/library/debian:sid-slim

# Every setting is on the command line, since sudo drops the environment.
set_up_store() {
    install_packages buildah jq
    store=$routes/images
    buildah=(buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs)
    delete_store
}

delete_store() {
    as_root rm -rf --one-file-system "$store"
}

buildah() {
    as_root env "${buildah[@]}" "$@"
}

# The Dockerfiles start from Debian's image. A root from debootstrap takes its name, so that no registry is needed.
import_base() {
    local folder container
    folder=$(base_root)
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$folder" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
    buildah commit --quiet --rm "$container" "$base_image"
}

# build_image NAME [OPTION...]: only Docker's format keeps a health check.
build_image() {
    buildah bud --isolation chroot --pull-never --format docker --file "$root/docker/$1.Dockerfile" --tag "$1" \
        "${@:2}" "$root"
}

# image_setting IMAGE FILTER: prints a part of the configuration that the build gave it.
image_setting() {
    buildah inspect --type image "$1" | jq --raw-output --exit-status ".Docker.config | $2"
}

# in_container [NAME=VALUE...] PROGRAM...: in $container, with the image's variables, as its user or else as $user.
in_container() {
    in_own_network "${buildah[@]}" run --isolation chroot ${user:+--user "$user"} --volume "$models:/models:ro" \
        --volume "$work/stand-in:/stand-in:ro" --volume "$lab/ocl/lib:/ocl:ro" "$container" env "$@" </dev/null
}

stand_ins=(LD_LIBRARY_PATH=/stand-in OCL_ICD_VENDORS=/stand-in ZE_SIM_CACHE=/tmp/sim-cache
    ZE_ENABLE_ALT_DRIVERS=/stand-in/liblevel_zero_sim.so CL_CONFIG_LLVM_OPTIONS=-pragma-unroll-threshold=0)

# These are mounted, so none of them is in the image.
gather_stand_ins() {
    install -D --mode 644 --target-directory stand-in "$simulated_driver" "$xeshim" \
        /usr/lib/x86_64-linux-gnu/libOpenCL.so.1
    echo /ocl/libintelocl.so >stand-in/cpu.icd
    # A form with the recording, for whisper-server.
    {
        printf -- '--edge\r\nContent-Disposition: form-data; name="file"; filename="speech.wav"\r\n\r\n'
        cat "$models/speech.wav"
        printf -- '\r\n--edge--\r\n'
    } >stand-in/form
    chmod -R a+rX stand-in
}

# With Intel's own driver and compiler, and nothing behind them: every kernel is built, none runs.
run_on_intels_driver() {
    local bench=(LD_PRELOAD=/stand-in/xeshim.so XESHIM_DEVICE=bmg XESHIM_LOG=1 GGML_SYCL_SELF_CHECK=0 GGML_SYCL_DEBUG=1
        llama-bench -m /models/smol-q8_0.gguf -p 0 -n 4 -r 1 -v)
    record in_container "${bench[@]}"
    expect "SYCL0.*Arc" "walkers[^0-9]*[0-9]{3}" "compiling [0-9a-f]{32}"
    # The second start must find the cache that this user, who has no home, has written.
    record in_container "${bench[@]}"
    ! grep -aq "ggml-sycl: compiling" "$work/output" || die "the kernel cache was not used"
}

# serve IMAGE OPTIONS REQUEST: starts the entry point, waits for the health check, and sends the request.
serve() {
    local entry_point health
    entry_point=$(image_setting "$1" '.Entrypoint | @sh')
    health=$(image_setting "$1" '.Healthcheck.Test[1]')
    record in_container "${stand_ins[@]}" sh -c "
        echo user \$(id -u)
        ZE_SIM_REPORT=/tmp/report $entry_point $2 &
        for _ in \$(seq 300); do wget -qO- http://127.0.0.1:8080/health && break; sleep 1; done
        $health && $3 && kill \$! && wait"
    expect "^user 1000$" "No link is broken"
    in_container cat /tmp/report >"$work/report"
    expect_work_on_the_device
}

# expect_exit_on_device_loss IMAGE OPTIONS
expect_exit_on_device_loss() {
    local entry_point
    entry_point=$(image_setting "$1" '.Entrypoint | @sh')
    record in_container "${stand_ins[@]}" ZE_SIM_FAIL=zeCommandQueueExecuteCommandLists:3:lost \
        sh -c "timeout 300 $entry_point $2; echo exit status \$?"
    expect "exit status 75"
}

# check_official_recipe FOLDER...: the official images run as root, and keep a release's files in /app.
check_official_recipe() {
    local container
    rm -rf app
    copy_host app "$@"
    container=$(buildah from --pull-never llama)
    buildah add --quiet "$container" app /app
    buildah config --user 0:0 "$container"
    buildah commit --quiet --rm "$container" release
    build_image official --build-arg IMAGE=release --build-arg PROGRAM=/app/llama-bench
    container=$(buildah from --pull-never official)
    record in_container "${stand_ins[@]}" /app/llama-bench --list-devices
    expect "SYCL0: Simulated"
    buildah rm "$container"
    buildah rmi official release
}

# image_row llama|whisper
image_row() {
    local store buildah container files size before version
    set_up_store
    gather_stand_ins
    import_base
    build_image "$1"
    container=$(buildah from --pull-never "$1")
    files=$(buildah mount "$container")
    size=$(as_root du -sx --apparent-size --block-size MB "$files" | cut -f 1)
    record in_container sh -c 'command -v cc; command -v make; /sbin/ldconfig -p'
    expect libze_intel_gpu
    ! grep -E '/(cc|make)$|libsycl|libmkl' "$work/output" || die "the image has build tools or oneAPI"

    if [[ $1 == llama ]]; then
        run_on_intels_driver
        serve llama "-m /models/smol-q8_0.gguf -c 256 -np 1" "wget -qO- --post-data \
            '{\"prompt\": \"$prompt\", \"n_predict\": 4, \"temperature\": 0}' http://127.0.0.1:8080/completion"
        expect Paris
        expect_exit_on_device_loss llama "-m /models/smol-q8_0.gguf -c 256"
    else
        serve whisper "-m /models/whisper-tiny-q8_0.bin --audio-ctx 768" "wget -qO- --post-file /stand-in/form \
            --header 'Content-Type: multipart/form-data; boundary=edge' http://127.0.0.1:8080/inference"
        expect "your country"
        expect_exit_on_device_loss whisper "-m /models/whisper-tiny-q8_0.bin"
    fi

    user=0:0 in_container ggml-sycl uninstall
    before=$(in_container bash -c "$(declare -f fingerprint); fingerprint /usr")
    user=0:0 record in_container "${stand_ins[@]}" ggml-sycl install
    expect "$host_has_sycl0"
    version=$(reported_ggml)
    user=0:0 in_container ggml-sycl uninstall
    diff <(echo "$before") <(in_container bash -c "$(declare -f fingerprint); fingerprint /usr")

    if [[ $1 == llama ]]; then
        check_official_recipe "$(host_folder 1.0)"
        check_official_recipe "$(host_folder 1.0)" "$lab/linked"
    fi
    delete_store
    echo "| Debian sid's $1.cpp, in [its image](docker.md) of ${size%MB} MB | $version | Runs on SYCL0 |" >&3
}
