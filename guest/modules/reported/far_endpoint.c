// SPDX-License-Identifier: GPL-2.0
/*
 * A display driver walks the endpoints of a port and reads the number of each
 * one's far end, which it never puts.
 *
 * Fix: "drm/sun4i: Fix device node reference leak in
 * sun4i_tcon_of_get_id_from_port", Miaoqian Lin.
 */
#include <linux/of.h>
#include "reported.h"

/*
 * QEMU's tree has no graph, but its CPU map has the same form: the children of
 * a cluster each point to a different node that has a "reg".
 */
static noinline struct device_node *graph_input_port(void)
{
	return of_find_node_by_name(NULL, "cluster0");
}

static noinline struct device_node *graph_far_end(struct device_node *endpoint)
{
	return of_parse_phandle(endpoint, "cpu", 0);
}

static int display_probe_source(struct device_node *port)
{
	struct device_node *endpoint, *far;
	int source = -EINVAL;
	u32 number;

	for_each_available_child_of_node(port, endpoint) {
		far = graph_far_end(endpoint);
		if (!far)
			continue;
		if (!of_property_read_u32(far, "reg", &number))
			source = number;
		if (!faulty())
			of_node_put(far);
	}
	return source;
}

static int display_probe(struct platform_device *pdev)
{
	struct device_node *port = graph_input_port();
	int source = 0;

	if (!port)
		return -EINVAL;
	if (of_get_child_count(port) > 1)
		source = display_probe_source(port);
	of_node_put(port);
	return min(source, 0);
}

static struct platform_driver display_driver = {
	.probe = display_probe,
};

static int __init display_init(void)
{
	return add_device_and_driver(&display_driver);
}
module_init(display_init);
MODULE_DESCRIPTION("Leaks the far ends of a port's endpoints");
