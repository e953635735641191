#!/usr/bin/env bash
# Builds everything that a GPU box needs into one folder, so that it needs no Rust toolchain.
#
#   scripts/bundle.sh [FOLDER]      default: dist/farwarp
#
# Copy the folder over, then run ./run-tests.sh there. Needs cargo and jq here.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist/farwarp}/tests"
bundle=$(cd "${1:-$root/dist/farwarp}" && pwd)
cd "$root"

# Without default features GPT-2 has no tokenizer or downloader, which its benchmark does not use.
cargo build --release --locked --workspace --no-default-features --bins --examples --test suite --test gateway --bench sharing --message-format json-render-diagnostics |
    jq -r 'select(.executable) | [.target.kind[0], .target.name, .executable] | @tsv' |
    while IFS=$'\t' read -r kind name path; do
        if [ "$kind" = test ]; then cp "$path" "$bundle/tests/$name"; else cp "$path" "$bundle/$name"; fi
    done
find scripts -maxdepth 1 -type f ! -name bundle.sh ! -name build-ptx.sh -exec cp {} "$bundle" \;
echo "$bundle"
