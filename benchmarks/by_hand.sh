#!/bin/sh
# A server and its load tool on a bridge, with no runner. Run it in namespaces of its own.
# usage: by_hand.sh ADDRESS SERVER FIRST [WARM-UP...] LOAD, where all but the address are shell commands.
# FIRST is tried until it succeeds. Only what LOAD prints is kept.
set -eu
address=$1 server=$2 first=$3
shift 3

mount -t tmpfs tmpfs /run
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
ip link add br0 up type bridge
plug() {
    ip netns add "$1"
    ip link add name "$1" up master br0 type veth peer name eth0 netns "$1"
    nsenter --net="/run/netns/$1" sh -ec "ip address add $2/24 dev eth0; ip link set eth0 up"
}
plug server "$address"
plug client "${address%.*}.2"

nsenter --net=/run/netns/server sh -c "$server" >/dev/null 2>&1 &
until nsenter --net=/run/netns/client sh -c "$first" >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.1
done
while [ $# -gt 1 ]; do
    nsenter --net=/run/netns/client sh -c "$1" >/dev/null
    shift
done
nsenter --net=/run/netns/client sh -c "$1"
