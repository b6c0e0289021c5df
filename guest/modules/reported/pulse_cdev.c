// SPDX-License-Identifier: GPL-2.0
/*
 * A source embeds a cdev that holds no reference to it. The last close after its
 * removal frees the source, and then the VFS puts the cdev.
 *
 * Fix: "pps: Remove embedded cdev to fix a use-after-free", Calvin Owens.
 */
#include <linux/cdev.h>
#include "reported.h"

struct pulse_source {
	struct cdev embedded, *cdev;
	struct device *dev;
	u64 stamps[32];
};

static const struct class pulse_class = { .name = KBUILD_MODNAME };
static struct pulse_source *source;
static const dev_t number = MKDEV(60, 0);	/* A major for local use. */

static int pulse_open(struct inode *inode, struct file *file)
{
	file->private_data = source->dev;
	kobject_get(&source->dev->kobj);
	return 0;
}

static int pulse_close(struct inode *inode, struct file *file)
{
	kobject_put(&((struct device *)file->private_data)->kobj);
	return 0;
}

static const struct file_operations pulse_fops = { .open = pulse_open, .release = pulse_close };

static void pulse_source_free(struct device *dev)
{
	cdev_del(faulty() ? &source->embedded : source->cdev);
	kfree(dev);
	kfree_sensitive(source);	/* In the report, the cdev read as zeroes. */
}

static int pulse_source_add(struct platform_device *pdev)
{
	int err;

	source = kzalloc_obj(*source, GFP_KERNEL | __GFP_NOFAIL);
	cdev_init(&source->embedded, &pulse_fops);
	source->cdev = bug ? &source->embedded : cdev_alloc();
	if (!source->cdev) {
		kfree(source);
		return -ENOMEM;
	}
	source->cdev->ops = &pulse_fops;
	err = cdev_add(source->cdev, number, 1);
	if (!err) {
		source->dev = device_create(&pulse_class, &pdev->dev, number, NULL, "pulse0");
		err = PTR_ERR_OR_ZERO(source->dev);
	}
	if (err) {
		cdev_del(source->cdev);
		kfree(source);
		return err;
	}
	source->dev->release = pulse_source_free;
	return 0;
}

static void pulse_unplug(struct platform_device *pdev)
{
	device_destroy(&pulse_class, number);
}

static struct platform_driver pulse_driver = { .probe = pulse_source_add, .remove = pulse_unplug };

static int __init pulse_init(void)
{
	int err = class_register(&pulse_class);

	if (err)
		return err;
	err = add_device_and_driver(&pulse_driver);
	if (err)
		class_unregister(&pulse_class);
	return err;
}
module_init(pulse_init);
MODULE_DESCRIPTION("Frees a cdev that an open file still holds");
