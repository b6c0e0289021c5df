// SPDX-License-Identifier: GPL-2.0
/*
 * A module for the soak to load and unload. It holds a kobject meanwhile.
 */
#include <linux/kobject.h>
#include <linux/module.h>

static struct kobject *visitor;

static int __init visitor_init(void)
{
	visitor = kobject_create_and_add("visitor", NULL);
	return visitor ? 0 : -ENOMEM;
}
module_init(visitor_init);

static void __exit visitor_exit(void)
{
	kobject_put(visitor);
}
module_exit(visitor_exit);

MODULE_DESCRIPTION("Something to load and unload");
MODULE_LICENSE("GPL");
