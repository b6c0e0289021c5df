// SPDX-License-Identifier: GPL-2.0
/*
 * A flash driver finds the node of its system controller, keeps the registers
 * and never puts the node. Linux looks once for each load of the driver; here
 * unbinding stands for unloading.
 *
 * Fix: "mtd: maps: Fix refcount leak in of_flash_probe_versatile", Miaoqian Lin.
 */
#include <linux/of.h>
#include <linux/of_address.h>
#include "reported.h"

/* QEMU's GPIO block plays the system controller. */
static const struct of_device_id controllers[] = {
	{ .compatible = "arm,pl061" },
	{ }
};

static struct resource controller_regs;

static noinline int controller_locate(struct device_node *node)
{
	return of_address_to_resource(node, 0, &controller_regs);
}

static noinline int flash_find_write_guard(struct device *dev)
{
	const struct of_device_id *kind;
	struct device_node *node;
	int err;

	if (controller_regs.start)
		return 0;

	node = of_find_matching_node_and_match(NULL, controllers, &kind);
	if (!node)
		return -ENODEV;
	err = controller_locate(node);
	if (!faulty())
		of_node_put(node);
	if (err)
		return err;

	dev_dbg(dev, "writes are guarded by %s\n", kind->compatible);
	return 0;
}

static int flash_probe(struct platform_device *pdev)
{
	int err = flash_find_write_guard(&pdev->dev);

	return err ? dev_err_probe(&pdev->dev, err, "no system controller\n") : 0;
}

static void flash_remove(struct platform_device *pdev)
{
	controller_regs.start = 0;
}

static struct platform_driver flash_driver = {
	.probe = flash_probe,
	.remove = flash_remove,
};

static int __init flash_init(void)
{
	return add_device_and_driver(&flash_driver);
}
module_init(flash_init);
MODULE_DESCRIPTION("Leaks the node of a system controller");
