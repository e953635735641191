#!/usr/bin/env bash
# Rebuilds the PTX that is checked in beside each .cu file.
#
#   scripts/build-ptx.sh [FILE.cu ...]     default: every .cu file that has a .ptx beside it
#
# Needs nvcc 13.0 on PATH or in $NVCC, and no GPU. Newer PTX fails to load on driver 580.
# A first line of the form `// nvcc: FLAGS` adds flags for that file.
set -euo pipefail

nvcc=${NVCC:-nvcc}
if ! "$nvcc" --version 2>/dev/null | grep -q 'release 13\.0'; then
    echo "build-ptx: needs nvcc 13.0; conda-forge has it as cuda-version=13.0 cuda-nvcc-impl cuda-cudart-dev" >&2
    exit 1
fi

sources=("$@")
if [ ${#sources[@]} -eq 0 ]; then
    cd "$(dirname "$0")/.."
    while IFS= read -r source; do
        if [ -e "${source%.cu}.ptx" ]; then sources+=("$source"); fi
    done < <(git ls-files '*.cu')
fi

for source in "${sources[@]}"; do
    read -ra flags <<<"$(sed -n '1s|^// nvcc:||p' "$source")"
    [[ " ${flags[*]} " == *" -arch="* ]] || flags+=(-arch=compute_75)
    # From the file's own folder, so that no path of this machine ends up in an assert's text.
    name=$(basename "$source" .cu)
    (cd "$(dirname "$source")" && "$nvcc" -ptx "${flags[@]}" "$name.cu" -o "$name.ptx")
    sed -i -E 's|^(\s*\.file\s+[0-9]+ ").*/|\1|' "${source%.cu}.ptx"
    echo "${source%.cu}.ptx"
done
