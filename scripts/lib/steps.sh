# Ways to do a step only if it has not been done, and never to take half of it for the whole.

# once STAMP COMMAND...: runs the command, unless the same one has run to its end before.
# Adding a package or changing a version among its arguments therefore runs it again.
once() {
    local stamp=$1
    shift
    if [[ ! -f $stamp || $(<"$stamp") != "$*" ]]; then
        rm -f "$stamp"
        "$@"
        echo "$*" >"$stamp"
    fi
}

# produce PATH COMMAND...: unless PATH exists, has `COMMAND... DRAFT` make it under another name.
produce() {
    local path=$1
    shift
    if [[ ! -e $path ]]; then
        say "Making ${path#"$lab/"}"
        mkdir -p "${path%/*}"
        rm -rf "$path.draft"
        "$@" "$path.draft"
        mv -T "$path.draft" "$path"
    fi
}
