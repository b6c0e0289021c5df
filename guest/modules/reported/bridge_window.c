// SPDX-License-Identifier: GPL-2.0
/*
 * A bridge driver looks up a second function of its chip, and returns without
 * putting it when the window lies above 4 GiB.
 *
 * Fix: "AGP: amd64, fix pci reference leaks", Jiri Slaby.
 */
#include <linux/sizes.h>
#include "reported.h"

static unsigned long window = SZ_2G;
module_param(window, ulong, 0644);
MODULE_PARM_DESC(window, "Where the firmware put the window");

/* A platform device plays the PCI function. */
static struct platform_device *second_function;

static noinline struct device *slot_lookup(void)
{
	return get_device(&second_function->dev);
}

static noinline void slot_put(struct device *dev)
{
	put_device(dev);
}

static int bridge_probe_mirror(struct device *bridge)
{
	struct device *mirror = slot_lookup();

	if (!mirror)
		return -ENODEV;

	if (window >= SZ_4G) {
		dev_dbg(bridge, "the window is out of reach\n");
		if (!faulty())
			slot_put(mirror);
		return -ENODEV;
	}

	dev_set_drvdata(mirror, (void *)window);
	slot_put(mirror);
	return 0;
}

static int bridge_probe(struct platform_device *pdev)
{
	return bridge_probe_mirror(&pdev->dev);
}

static struct platform_driver bridge_driver = {
	.probe = bridge_probe,
};

static int __init bridge_init(void)
{
	int err;

	second_function = platform_device_register_simple("bridge_function", 1, NULL, 0);
	if (IS_ERR(second_function))
		return PTR_ERR(second_function);
	err = add_device_and_driver(&bridge_driver);
	if (err)
		platform_device_unregister(second_function);
	return err;
}
module_init(bridge_init);
MODULE_DESCRIPTION("Leaks a device on an error path of probe");
