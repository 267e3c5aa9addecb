# The rows of stable-diffusion.cpp. One compilation gives both of its forms, which differ only in libggml.

diffusion_source=$lab/src/stable-diffusion
diffusion_build=$routes/stable-diffusion
diffusion_model=$models/sd-random.safetensors

create_diffusion_host() {
    local source=$diffusion_source/vendor/stable-diffusion.cpp
    produce "$diffusion_source" unpack_source_release stable-diffusion-cpp-python "$1"
    cmake -G Ninja -S "$source" -B "$diffusion_build" -DCMAKE_BUILD_TYPE=Release -DSD_{WEBP,WEBM}=OFF \
        -DCMAKE_PROJECT_stable-diffusion_INCLUDE="$scripts/lib/matrix/diffusion.cmake" \
        -D{SD_BUILD_SHARED_GGML_LIB,BUILD_SHARED_LIBS,GGML_BACKEND_DL}=ON -DGGML_NATIVE=OFF -DGGML_{AVX2,FMA,F16C}=ON
    ninja -C "$diffusion_build" -j "$(nproc)" sd-cli
}

prepare_diffusion() {
    install_packages netpbm
    "$scripts/setup" python
    once "$diffusion_build.created" create_diffusion_host 0.4.7
    produce "$diffusion_model" "$venv/bin/python" "$scripts/models/synthetic_diffusion.py"
}

# draw IMAGE PROMPT COMMAND...
draw() {
    rm -f "$1"
    record "${@:3}" --model "$diffusion_model" --prompt "$2" --output "$1" --width 64 --height 64 --steps 2 \
        --cfg-scale 3 --seed 1 --verbose
}

# largest_difference IMAGE IMAGE: of any colour in any pixel, out of 255.
largest_difference() {
    pamarith -difference <(pngtopam "$1") <(pngtopam "$2") | pamsumm -max -brief
}

# An image that hardly depended on the prompt would agree whatever the text encoder and the UNet computed.
draw_references() {
    [[ ! -f cpu.png ]] || return 0
    draw other.png "two red kites" "$scripts/on" host "$diffusion_build/bin/sd-cli"
    draw cpu.png "a lighthouse" "$scripts/on" host "$diffusion_build/bin/sd-cli"
    expect "VRAM 0.00MB"
    (($(largest_difference cpu.png other.png) >= 32)) || die "the prompt hardly changes the image"
}

# draw_on_the_device COMMAND...: sets $outcome.
draw_on_the_device() {
    local difference
    draw_references
    draw device.png "a lighthouse" simulated GGML_SYCL_DEBUG=1 "$@"
    expect "#[0-9]: SYCL0" ", RAM 0.00MB"
    ! grep -aE 'SYCL1|ggml-sycl: .*declin' "$work/output" || die "a node was declined, or the device is listed twice"
    expect_work_on_the_device
    difference=$(largest_difference cpu.png device.png)
    ((difference <= 2)) || die "the image differs from the CPU's by $difference/255"
    outcome="Draws on SYCL0, within $difference/255 of the CPU's image"
}

scanning_diffusion_row() {
    local before version outcome
    prepare_diffusion
    copy_host diffusion "$diffusion_build/bin"
    before=$(fingerprint diffusion)
    record simulated "$work/package/ggml-sycl" install diffusion
    expect "host loads the library, which gives it SYCL0: Simulated"
    version=$(reported_ggml)
    draw_on_the_device diffusion/sd-cli
    "$work/package/ggml-sycl" uninstall diffusion
    diff <(echo "$before") <(fingerprint diffusion)
    echo "| stable-diffusion.cpp that loads plug-ins | $version | $outcome |" >&3
}

linked_diffusion_row() {
    local before version outcome ggml=$diffusion_source/vendor/stable-diffusion.cpp/ggml
    prepare_diffusion
    copy_host linked-diffusion "$diffusion_build/bin"
    # shellcheck disable=SC2016 # for the dynamic linker
    c++ -shared -fPIC -std=c++17 -DNDEBUG -DGGML_{USE_CPU,SHARED,BUILD} -I"$ggml"/{include,src} \
        "$ggml"/src/ggml-backend-{reg,dl}.cpp -Llinked-diffusion -lggml-{cpu,base} \
        -Wl,-soname,libggml.so.0 -Wl,-rpath,'$ORIGIN' -o "$(realpath linked-diffusion/libggml.so.0)"
    before=$(fingerprint linked-diffusion)
    refused linked-diffusion "ggml-sycl run .*sd-cli"
    version=$(reported_ggml)
    ! record simulated "$work/package/ggml-sycl" doctor linked-diffusion || die "doctor found nothing broken"
    expect "Cure: .*ggml-sycl run"
    draw_on_the_device "$work/package/ggml-sycl" run linked-diffusion/sd-cli
    diff <(echo "$before") <(fingerprint linked-diffusion)
    echo "| stable-diffusion.cpp with its CPU backend linked in | $version | $outcome, through \`ggml-sycl run\` |" >&3
}
