// SPDX-License-Identifier: GPL-2.0
/*
 * A transport copies the hardware address of its next hop and never releases
 * the neighbour, which keeps the interface from going away.
 *
 * Fix: "net/smc: fix netdev refcnt leak in smc_ib_find_route()", Wen Gu.
 */
#include <net/neighbour.h>
#include <net/route.h>
#include "reported.h"

#define PEER	0xc0000202	/* 192.0.2.2, behind hop0 */

static struct net_device *hop;

static noinline int transport_resolve(__be32 peer, u8 *address)
{
	struct flowi4 flow = { .daddr = peer };
	struct neighbour *next;
	struct rtable *route;
	int err = -ENOENT;

	route = ip_route_output_flow(&init_net, &flow, NULL);
	if (IS_ERR(route))
		return PTR_ERR(route);

	next = dst_neigh_lookup(&route->dst, &flow.daddr);
	if (next) {
		ether_addr_copy(address, next->ha);
		if (!faulty())
			neigh_release(next);
		err = 0;
	}
	ip_rt_put(route);
	return err;
}

/* Reading connects to the peer. */
static ssize_t transport_connect(struct file *file, char __user *buf, size_t len, loff_t *pos)
{
	u8 address[ETH_ALEN] __aligned(2);
	int err = transport_resolve(htonl(PEER), address);

	return err ?: simple_read_from_buffer(buf, len, pos, address, sizeof(address));
}

/* Writing unplugs the interface. */
static ssize_t hop_unplug(struct file *file, const char __user *buf, size_t len, loff_t *pos)
{
	struct net_device *dev = xchg(&hop, NULL);

	if (!dev)
		return -ENODEV;
	unregister_netdev(dev);
	return len;
}

static const struct file_operations hop_fops = {
	.owner = THIS_MODULE,
	.read = transport_connect,
	.write = hop_unplug,
};

static int __init hop_init(void)
{
	int err;

	hop = add_interface("hop0");
	if (!hop)
		return -ENODEV;
	err = add_misc_device(&hop_fops);
	if (err)
		unregister_netdev(hop);
	return err;
}
module_init(hop_init);
MODULE_DESCRIPTION("Leaks a neighbour, and with it an interface");
