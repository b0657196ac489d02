#!/bin/sh
# Installs the `sandlot` command from the Sandlot server that served this script.
#
#   SANDLOT_INSTALL_DIR   where to put it (default: ~/.local/bin, or /usr/local/bin for root)
#
# Nothing runs before the last line, so a download that is cut off does nothing.
set -eu

server=@SERVER@
platform=@PLATFORM@
sha256=@SHA256@

fail() {
    printf 'error: %s\n' "$@" >&2
    exit 1
}

no_binary() {
    printf '%s\n' "error: $1" \
        "For MCP, any system with Node can run:  npx -y --allow-remote=all $server/mcp.tgz" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null 2>&1
}

download() {
    if has curl; then
        if [ -t 2 ]; then progress=--progress-bar; else progress=--silent; fi
        curl --fail --show-error --globoff "$progress" --output "$2" "$1"
    elif has wget; then
        wget -q -O "$2" "$1"
    else
        fail "the download needs curl or wget"
    fi
}

checksum() {
    if has sha256sum; then
        sha256sum <"$1"
    elif has openssl; then
        openssl dgst -sha256 -r <"$1"
    else
        fail "checking the download needs sha256sum or openssl"
    fi
}

# Makes $1 another name for sandlot, unless some other program has that name.
add_alias() {
    for other in "$directory/$1" "$(command -v "$1" || true)"; do
        if { [ -e "$other" ] || [ -L "$other" ]; } && [ "$(readlink "$other" || true)" != sandlot ]; then
            printf 'Left out the alias %s: %s is another program.\n' "$1" "$other"
            return
        fi
    done
    ln -sf sandlot "$directory/$1"
}

main() {
    here="$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)"
    [ "$here" = "$platform" ] || no_binary "this server has a binary for $platform only, and this machine is $here."

    if [ -n "${SANDLOT_INSTALL_DIR:-}" ]; then
        directory=$SANDLOT_INSTALL_DIR
    elif [ "$(id -u)" = 0 ]; then
        directory=/usr/local/bin
    else
        directory=${HOME:?set HOME or SANDLOT_INSTALL_DIR}/.local/bin
    fi
    # In the same directory, so that the last step is a rename and a running sandlot is not disturbed.
    partial=$(mkdir -p -- "$directory" && mktemp -- "$directory/.sandlot.XXXXXX") ||
        fail "cannot write to $directory; choose another directory with SANDLOT_INSTALL_DIR"
    trap 'rm -f -- "$partial"' EXIT
    trap 'exit 1' HUP INT TERM

    download "$server/download/sandlot" "$partial" || fail "cannot download $server/download/sandlot"
    found=$(checksum "$partial")
    [ "${found%% *}" = "$sha256" ] || fail "the download does not match its checksum, so nothing was installed; try again"
    chmod 755 -- "$partial"
    "$partial" --version >/dev/null || no_binary "this server's binary does not run here; it may need a newer C library."
    mv -f -- "$partial" "$directory/sandlot"
    add_alias cps
    add_alias cps-mcp

    printf 'Installed %s in %s.\n' "$("$directory/sandlot" --version)" "$directory"
    case ":$PATH:" in
        *":$directory:"*) ;;
        *) printf 'That directory is not on your PATH. Add it there, in ~/.profile for instance.\n' ;;
    esac
    # So that later commands find this server. An existing login stays as it is.
    "$directory/sandlot" login --address-only --url "$server" 2>/dev/null || true
    printf 'Next:  sandlot login --url %s\n' "$server"
}

main
