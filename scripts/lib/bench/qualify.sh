# Runs `ggml-sycl qualify` from the kit, with Vulkan beside this library.

# qualify_from_kit ARGUMENT...: replaces this process.
qualify_from_kit() {
    need "$kit/ggml-sycl" "scripts/bench pack"
    # The command's programs start as the benchmark's own do, so that the two can be compared.
    cat >"$runtime/launcher" <<END
#!/usr/bin/env bash
exec ${scripts@Q}/bench run "\${1/theirs/vulkan}" "\${2##*/}" "\${@:3}"
END
    chmod +x "$runtime/launcher"
    choose_backend ours
    GGML_HOST=0.27 exec "$runtime/bin/ld.so" --library-path "$runtime/lib:$nvidia/lib64:/usr/lib/x86_64-linux-gnu" \
        "$kit/ggml-sycl" --library "$GGML_BACKEND_PATH" qualify "$runtime/bin" --launcher "$runtime/launcher" "$@"
}
