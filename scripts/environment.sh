# Sourced by the other scripts. `environment FOLDER PIP_ARGUMENT...` makes a virtual environment in the
# checkout, and installs into it again only when the arguments or pyproject.toml have changed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidate
    # TensorFlow's wheels trail the newest Python, so versions known to have them come first.
    local check='import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, int(sys.argv[1])))'
    for newest in 13 99; do
        for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
            if "$candidate" -c "$check" "$newest" 2>/dev/null; then
                echo "$candidate"
                return
            fi
        done
    done
    echo "Shardsmith needs Python 3.11 or newer. Install it, or name it in PYTHON." >&2
    return 1
}

environment() {
    local folder=$root/$1 wanted python
    shift
    wanted="$* $(cksum <"$root/pyproject.toml")"
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Setting up $folder. The first time takes a few minutes." >&2
        python=$(find_python)
        "$python" -m venv --clear "$folder"
        "$folder/bin/python" -m pip install --quiet "$@" >&2
        echo "$wanted" >"$folder/installed"
    fi
}

project_environment() {
    environment .venv --editable "${root}[dev]"
    export PATH=$root/.venv/bin:$PATH
}
