// SPDX-License-Identifier: GPL-2.0
/*
 * Probe leaves a timekeeper's clock prepared but off, and each access turns it
 * on for a moment. Remove turns it off once more.
 *
 * Fix: "rtc: mxc_v2: fix unbalanced clock disable on remove", Prasanth R.
 */
#include <linux/clk.h>
#include <linux/clk-provider.h>
#include <linux/clkdev.h>
#include "reported.h"

static ssize_t seconds_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct clk *clk = dev_get_drvdata(dev);
	int err = clk_enable(clk);
	time64_t now;

	if (err)
		return err;
	now = ktime_get_seconds();
	clk_disable(clk);
	return sysfs_emit(buf, "%lld\n", now);
}
static DEVICE_ATTR_RO(seconds);

static struct attribute *keeper_attrs[] = { &dev_attr_seconds.attr, NULL };
ATTRIBUTE_GROUPS(keeper);

static int keeper_probe(struct platform_device *pdev)
{
	struct clk *clk = devm_clk_get(&pdev->dev, NULL);
	int err;

	if (IS_ERR(clk))
		return PTR_ERR(clk);
	err = clk_prepare_enable(clk);
	if (err)
		return err;
	/* The hardware would be started here. */
	clk_disable(clk);
	platform_set_drvdata(pdev, clk);
	return 0;
}

static void keeper_remove(struct platform_device *pdev)
{
	struct clk *clk = platform_get_drvdata(pdev);

	if (faulty())
		clk_disable_unprepare(clk);
	else
		clk_unprepare(clk);
}

static struct platform_driver keeper_driver = {
	.driver.dev_groups = keeper_groups,
	.probe = keeper_probe,
	.remove = keeper_remove,
};

static int __init keeper_init(void)
{
	struct clk_hw *hw = clk_hw_register_fixed_rate(NULL, "keeper_32k", NULL, 0, 32768);
	struct clk_lookup *lookup;
	int err;

	if (IS_ERR(hw))
		return PTR_ERR(hw);
	lookup = clkdev_hw_create(hw, NULL, KBUILD_MODNAME);
	err = lookup ? add_device_and_driver(&keeper_driver) : -ENOMEM;
	if (err) {
		if (lookup)
			clkdev_drop(lookup);
		clk_hw_unregister_fixed_rate(hw);
	}
	return err;
}
module_init(keeper_init);
MODULE_DESCRIPTION("Disables a clock once too often");
