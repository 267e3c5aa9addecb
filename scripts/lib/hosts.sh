# The hosts: builds of llama.cpp, each named after the version of ggml inside it.

# The release of llama-cpp-python whose source holds that ggml. Debian sid provides 0.27.
declare -A host_release=([0.15]=0.3.30 [1.0]=0.3.38)

# Prints the host that GGML_HOST chooses.
chosen_host() {
    local host=${GGML_HOST:-0.27}
    is_one_of "$host" 0.15 0.27 1.0 || die "unknown GGML_HOST '$host'; choose 0.15, 0.27 or 1.0"
    echo "$host"
}

# host_folder HOST: prints the folder with its programs, its libraries and its CPU backend.
host_folder() {
    if [[ $1 == 0.27 ]]; then
        echo "$sid_links/host"
    else
        echo "$lab/host/${host_release[$1]}/bin"
    fi
}

# host_source HOST: prints the llama.cpp tree of a host that is built from source.
host_source() {
    echo "$lab/src/${host_release[$1]}/vendor/llama.cpp"
}

# host_include_folders HOST: prints the folders with ggml's and llama.cpp's headers, one a line.
host_include_folders() {
    if [[ $1 == 0.27 ]]; then
        echo "$sid_links/include"
    else
        printf '%s\n' "$(host_source "$1")"/{ggml/include,include}
    fi
}

# need_host HOST: stops unless it is installed.
need_host() {
    need "$(host_folder "$1")/llama-perplexity" "scripts/setup host-$1"
}
