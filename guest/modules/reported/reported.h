/* SPDX-License-Identifier: GPL-2.0 */
/* What the modules in this folder share. They are for a throw-away guest. */
#ifndef REPORTED_H
#define REPORTED_H

#include <linux/etherdevice.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/slab.h>

static bool bug = true;
module_param(bug, bool, 0444);
MODULE_PARM_DESC(bug, "Keep the fault in (default: yes)");

static unsigned int hits;
module_param(hits, uint, 0444);
MODULE_PARM_DESC(hits, "How often the faulty path ran, also with bug=0");

/* Called where the fix makes a difference. No case runs it on two CPUs at once. */
static inline bool faulty(void)
{
	hits++;
	return bug;
}

/*
 * Add a platform device and its driver, both named after the module. There is
 * no way back: a module that has done its damage is not unloaded.
 */
static inline int add_device_and_driver(struct platform_driver *driver)
{
	struct platform_device *pdev;
	int err;

	pdev = platform_device_register_simple(KBUILD_MODNAME, PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(pdev))
		return PTR_ERR(pdev);
	driver->driver.name = KBUILD_MODNAME;
	err = platform_driver_register(driver);
	if (err)
		platform_device_unregister(pdev);
	return err;
}

/* Add a character device in /dev, named after the module. */
static inline int add_misc_device(const struct file_operations *fops)
{
	static struct miscdevice misc = { .minor = MISC_DYNAMIC_MINOR, .name = KBUILD_MODNAME };

	misc.fops = fops;
	return misc_register(&misc);
}

static inline netdev_tx_t drop_packet(struct sk_buff *skb, struct net_device *dev)
{
	dev_kfree_skb_any(skb);
	return NETDEV_TX_OK;
}

/* Add an Ethernet interface that leads nowhere, or return NULL. */
static inline struct net_device *add_interface(const char *name)
{
	static const struct net_device_ops ops = { .ndo_start_xmit = drop_packet };
	struct net_device *dev = alloc_netdev(0, name, NET_NAME_PREDICTABLE, ether_setup);

	if (!dev)
		return NULL;
	dev->netdev_ops = &ops;
	dev->needs_free_netdev = true;
	eth_hw_addr_random(dev);
	if (register_netdev(dev)) {
		free_netdev(dev);
		return NULL;
	}
	return dev;
}

MODULE_LICENSE("GPL");

#endif
