#!/bin/busybox sh
# Process 1 of a guest. The kernel's command line sets ADDRESS, GATEWAY, GATEWAY_MAC, MTU and RANKS.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
ip link set eth0 mtu "$MTU" up
ip address add "$ADDRESS/32" dev eth0
ip route add "$GATEWAY" dev eth0
ip route add default via "$GATEWAY"
arp -i eth0 -s "$GATEWAY" "$GATEWAY_MAC"
rdma link add rxe0 type rxe netdev eth0

# The GID and the port to the test both appear in the background.
until grep -qs ffff /sys/class/infiniband/rxe0/ports/1/gids/* && [ -e /dev/vport*p1 ]; do sleep 0.1; done
exec rank "$ADDRESS" "$RANKS" /dev/vport*p1
