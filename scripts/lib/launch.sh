# Finds a program and starts it on its own ggml.
#
# Whatever comes from Debian sid needs sid's C library, so it is started through sid's dynamic
# linker. That linker's search path beats a program's own, which is why it is given folders of
# links (see setup/sid.sh) and never sid's whole library folder, with sid's ggml in it.

# find_program NAME_OR_PATH: prints the file to run.
find_program() {
    local host
    if [[ $1 == */* ]]; then
        [[ -f $1 && -x $1 ]] || die "$1 is not a program"
        echo "$1"
        return
    fi

    host=$(chosen_host)
    if [[ -f $(host_folder "$host")/$1 ]]; then
        echo "$(host_folder "$host")/$1"
    elif ! type -P "$1"; then
        need_host "$host"
        die "$1 is neither a program of host $host nor on PATH"
    fi
}

# ggml_folder PROGRAM: prints the folder with the ggml that this resolved path belongs to.
ggml_folder() {
    local runpath
    runpath=$(readelf --dynamic "$1" 2>/dev/null | grep -E 'R(UN)?PATH' || true)
    if [[ $1 == "$sid"/* || $runpath == *"$sid/"* ]]; then
        host_folder 0.27
    elif [[ $runpath =~ "$lab/"(sid-links/host|host/[^/]+/bin) ]]; then
        echo "${BASH_REMATCH[0]}"
    else
        echo "${1%/*}"
    fi
}

# linker_beside_cpu_backend FOLDER: prints a copy of sid's dynamic linker.
#
# ggml looks for backends beside /proc/self/exe, which is the linker when that starts the
# program. So each ggml gets a copy of the linker, with links to its CPU backends and no others.
linker_beside_cpu_backend() {
    local backends=("$1"/libggml-cpu*.so) key folder draft
    key=$(md5sum <<<"${backends[*]}")
    folder=$sid_links/linkers/${key%% *}
    if [[ ! -d $folder ]]; then
        draft=$(mktemp -d "$folder.XXXXXX")
        cp "$sid_lib/ld-linux-x86-64.so.2" "$draft/ld.so"
        ((${#backends[@]} == 0)) || ln -s "${backends[@]}" "$draft"
        # Tests start in parallel, and one of them may have been quicker.
        mv -T "$draft" "$folder" 2>/dev/null || rm -r "$draft"
    fi
    echo "$folder/ld.so"
}

# launch GPU_STACK PRELOAD PROGRAM ARGUMENT...: replaces this process.
#
# GPU_STACK says whose Level Zero loader, GPU driver and compiler the program gets: `sid`,
# `system`, or `either`, meaning those that belong with its C library. PRELOAD may be empty.
launch() {
    local gpu_stack=$1 preload=$2 program file folder search_path linker
    program=$(find_program "$3")
    shift 3
    file=$(realpath "$program")
    folder=$(ggml_folder "$file")

    if [[ $folder == "${file%/*}" && $gpu_stack != sid ]]; then
        exec "$program" "$@"
    fi

    need "$sid_links/linkers" "scripts/setup sid"
    readelf --file-header "$file" &>/dev/null ||
        die "$program is not an ELF file, so it cannot run on sid's libraries, as this place requires"
    search_path=$folder:$sid_links/runtime
    [[ $gpu_stack == system ]] || search_path+=:$sid_links/gpu
    linker=$(linker_beside_cpu_backend "$folder")
    exec "$linker" --library-path "$search_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        ${preload:+--preload "$preload"} --argv0 "$program" "$file" "$@"
}
