#!/usr/bin/env bash
# Checks that `netsim exec` at 10 ms predicts a real run at 70 ms within 10%. Takes about 25 s.
#
#   cargo build --release -p farwarp-netsim --bins --examples
#   scripts/check-prediction.sh [cuda|cpu] [FOLDER OF THE PROGRAMS]
set -euo pipefail
device=${1:-cuda}
# In a bundle, the programs lie beside this script.
folder=$(dirname "$0")
[[ -x $folder/netsim ]] || folder=$folder/../target/release
folder=${2:-$folder}
program=$folder/sync_points
[[ -x $program ]] || program=$folder/examples/sync_points

if [[ $device == cuda ]]; then
    declare -A sizes=([naive]="1 80 500000" [reduced]="80 1000 500000" [graph]="80 1000 500000")
else
    declare -A sizes=([naive]="1 80 256" [reduced]="80 20 256" [graph]="80 20 256")
fi

# Prints, in seconds, the time that follows $3 in the report of pattern $1 at a round trip of $2.
figure() {
    # shellcheck disable=SC2086 # a size is three arguments
    FARWARP_SYNC=strict "$folder/netsim" exec --device "$device" --rtt "$2" -- \
        "$program" "$1" ${sizes[$1]} 2>&1 |
        awk -v label="$3" '
            { log_text = log_text $0 "\n" }
            sub("^ *" label, "") { print $1 / ($2 == "ms" ? 1000 : 1); found = 1 }
            END { if (!found) { printf "%s", log_text > "/dev/stderr"; exit 1 } }'
}

status=0
printf '%-8s %10s %10s %7s\n' pattern predicted real error
for pattern in naive reduced graph; do
    predicted=$(figure "$pattern" 10ms "at +70 ms")
    real=$(figure "$pattern" 70ms "Ran for")
    awk -v pattern="$pattern" -v predicted="$predicted" -v real="$real" 'BEGIN {
        error = 100 * (predicted / real - 1)
        printf "%-8s %8.2f s %8.2f s %+6.1f%%\n", pattern, predicted, real, error
        exit (error > 10 || error < -10)
    }' || status=1
done
exit $status
