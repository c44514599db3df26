# shellcheck shell=bash
# Sourced by benchmarks that need two machines: two network namespaces joined by a veth pair, each
# with a daemon.

# shellcheck source=scripts/prepare.bash
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/prepare.bash"

((EUID == 0)) || die "making network namespaces needs root"
install_missing "${build_needs[@]}" iproute2:ip nftables:nft
[[ -d $root/build/release ]] || configure release -DBUILD_TESTING=OFF
build release huddled tenant

work=$(mktemp -d)
machines=("huddle-bench-$$-0" "huddle-bench-$$-1")
daemons=() ranks=()

stop_all() {
  local pid
  for pid in "${ranks[@]}" "${daemons[@]}"; do
    { kill -KILL "$pid"; wait "$pid"; } 2>/dev/null || true
  done
  daemons=() ranks=()
}

clean_up() {
  stop_all
  ip netns delete "${machines[0]}"
  ip netns delete "${machines[1]}"
  rm -rf "$work"
}
trap clean_up EXIT

ip netns add "${machines[0]}"
ip netns add "${machines[1]}"
ip -n "${machines[0]}" link add eth0 type veth peer name eth0 netns "${machines[1]}"
for node in 0 1; do
  ip -n "${machines[node]}" address add "10.77.0.$((node + 1))/24" dev eth0
  ip -n "${machines[node]}" link set eth0 up
done

# await_line FILE WORD: waits up to 30 s for WORD to appear in FILE.
await_line() {
  local tries
  for ((tries = 0; tries < 600; ++tries)); do
    if grep -qs "$2" "$1"; then return; fi
    sleep 0.05
  done
  die "$1 never said $2: $(cat "$1")"
}

# start_daemons [FLAG...]: starts a daemon on each machine, and waits until both are ready.
start_daemons() {
  local node
  for node in 0 1; do
    rm -f "$work/$node.log"
    ip netns exec "${machines[node]}" "$root/build/release/bin/huddled" --socket "$work/$node.sock" \
      --listen :29600 --metrics off "$@" 2>"$work/$node.log" &
    daemons+=($!)
    await_line "$work/$node.log" ready
  done
}

# start_job NAME BYTES SECONDS: starts one rank of bench/tenant on each machine. The output of rank R
# goes to $work/NAME.R.
start_job() {
  local rank store
  store=$(mktemp -d -p "$work")
  for rank in 0 1; do
    rm -f "$work/$1.$rank.log"
    RANK=$rank WORLD_SIZE=2 HUDDLE_STORE=file://$store HUDDLE_SOCKET=$work/$rank.sock \
      "$root/build/release/bench/tenant" "$2" "$3" >"$work/$1.$rank" 2>"$work/$1.$rank.log" &
    ranks+=($!)
  done
  await_line "$work/$1.0.log" running
}
