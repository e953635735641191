#!/usr/bin/env bash
# Runs `launch` and `transfer` at 70 ms over the modelled link and over real TCP (--packets), and
# checks that `launch` agrees within 5%. Needs network privileges. Takes about a minute.
#
#   cargo build --release -p farwarp-netsim
#   scripts/compare-link-modes.sh [cuda|cpu] [FOLDER OF THE PROGRAMS]
set -euo pipefail
device=${1:-cuda}
# In a bundle, the programs lie beside this script.
folder=$(dirname "$0")
[[ -x $folder/netsim ]] || folder=$folder/../target/release
folder=${2:-$folder}

log=$(mktemp)
trap 'rm "$log"' EXIT

# Prints each row's pattern and seconds.
measure() {
    "$folder/netsim" --device "$device" --rtt 70ms --seed 1 --sync strict --budget none --no-native \
        --csv - "$@" 2>"$log" | awk -F, '
            NR == 1 { for (i = 1; i <= NF; i++) column[$i] = i; next }
            { print $column["pattern"], $column["seconds"] }' || { cat "$log" >&2; return 1; }
}

# Takes a label, the largest difference allowed in percent, and netsim's flags.
compare() {
    local label=$1 limit=$2 modelled packets
    shift 2
    packets=$(measure "$@" --packets)
    modelled=$(measure "$@")
    paste -d' ' <(echo "$modelled") <(echo "$packets") | awk -v label="$label" -v limit="$limit" '
        {
            change = 100 * ($4 / $2 - 1)
            printf "%-32s %8.3f s %8.3f s %+8.1f%%\n", $1 ", " label, $2, $4, change
            if (limit != "any" && (change > limit || change < -limit)) failed = 1
        }
        END { if (failed) print "more than " limit "% apart" }'
}

echo "congestion control: $(cat /proc/sys/net/ipv4/tcp_congestion_control)"
printf '%-32s %10s %10s %9s\n' '' modelled packets change
table=$(
    set -e
    compare "20 launches" 5 --pattern naive --steps 1 --kernels 20
    compare "20 steps" 5 --pattern reduced,graph --steps 20
    compare "1 MiB" any --workload transfer --bytes 1MiB
    compare "64 MiB" any --workload transfer --bytes 64MiB
    compare "16 MiB, 0.1% loss" any --pattern upload --bytes 16MiB --loss 0.1%
    compare "16 MiB, 100 Mbit/s" any --pattern upload --bytes 16MiB --bandwidth 100Mbit
)
echo "$table"
[[ $table != *apart* ]]
