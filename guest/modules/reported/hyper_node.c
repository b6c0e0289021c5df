// SPDX-License-Identifier: GPL-2.0
/*
 * Guest setup reads an interrupt and an address from the hypervisor's node and
 * puts the node on no path. Linux does so once, at boot; here each probe does.
 *
 * Fix: "arm/xen: Fix refcount leak in xen_dt_guest_init", Miaoqian Lin, with
 * the put on success that its review asked for.
 */
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/of_irq.h>
#include "reported.h"

static unsigned int event_irq;
static phys_addr_t shared_base;

static void hyper_probe_tree(void)
{
	struct device_node *node;
	struct resource window;

	/* QEMU's real-time clock plays the hypervisor: it has both properties. */
	node = of_find_compatible_node(NULL, NULL, "arm,pl031");
	if (!node)
		return;

	event_irq = irq_of_parse_and_map(node, 0);
	if (of_address_to_resource(node, 0, &window))
		pr_err("the hypervisor shares no memory\n");
	else
		shared_base = window.start;

	if (!faulty())
		of_node_put(node);
}

static int hyper_probe(struct platform_device *pdev)
{
	hyper_probe_tree();
	return event_irq && shared_base ? 0 : -ENODEV;
}

static struct platform_driver hyper_driver = {
	.probe = hyper_probe,
};

static int __init hyper_init(void)
{
	return add_device_and_driver(&hyper_driver);
}
module_init(hyper_init);
MODULE_DESCRIPTION("Leaks the node of a hypervisor");
