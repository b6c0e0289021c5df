// SPDX-License-Identifier: GPL-2.0
/*
 * Error paths for the hunt to find. Writing a name to the parameter "run" calls
 * mishap_<name>(), which is harmless while its allocations succeed. A comment
 * marks the line that each finding has to name.
 */
#include <linux/delay.h>
#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

static bool leak, jammed;
module_param(leak, bool, 0);

/* Not a constant, so that the compiler keeps the loop and the call of memset(). */
static int count = 3;
module_param(count, int, 0);

static noinline int mishap_crash(void)
{
	char *name = kmalloc(32, GFP_KERNEL);

	memset(name, 'x', count); /* crash */
	kfree(name);
	return 0;
}

static noinline int mishap_warning(void)
{
	void *table = vmalloc(PAGE_SIZE);

	WARN_ON(!table); /* warning */
	vfree(table);
	return 0;
}

static noinline int mishap_page(void)
{
	struct page *page = alloc_page(GFP_KERNEL);

	kobject_get(firmware_kobj); /* page */
	if (!page)
		return -ENOMEM;
	kobject_put(firmware_kobj);
	__free_page(page);
	return 0;
}

static noinline int mishap_broken(void)
{
	void *state;

	if (jammed)
		return -EBUSY;
	state = kzalloc(32, GFP_KERNEL); /* broken */
	jammed = !state;
	kfree(state);
	return 0;
}

static noinline int mishap_wait(void)
{
	void *reply = kmalloc(32, GFP_KERNEL);

	while (!reply)
		msleep(1000); /* wait */
	kfree(reply);
	return 0;
}

static noinline int mishap_loop(void)
{
	for (int n = 0; n < count; n++) {
		void *slot = kmalloc(32, GFP_KERNEL);

		if (!slot) {
			if (!n)
				return -ENOMEM;
			kobject_get(fs_kobj); /* loop */
			return -EIO;
		}
		kfree(slot);
	}
	return 0;
}

static int run(const char *name, const struct kernel_param *kp)
{
	static const struct {
		const char *name;
		int (*call)(void);
	} mishaps[] = {
		{ "crash", mishap_crash }, { "warning", mishap_warning }, { "page", mishap_page },
		{ "broken", mishap_broken }, { "wait", mishap_wait }, { "loop", mishap_loop },
	};

	for (int n = 0; n < ARRAY_SIZE(mishaps); n++)
		if (sysfs_streq(name, mishaps[n].name))
			return mishaps[n].call();
	return -EINVAL;
}
module_param_call(run, run, NULL, NULL, 0200);

static int mishaps_probe(struct platform_device *pdev)
{
	return 0;
}

/* It gets a device only through driver_override. */
static struct platform_driver mishaps_driver = {
	.probe = mishaps_probe,
	.driver.name = "mishaps",
};

static int __init mishaps_init(void)
{
	if (leak)
		kobject_get(kernel_kobj); /* init */
	return platform_driver_register(&mishaps_driver);
}
module_init(mishaps_init);

static void __exit mishaps_exit(void)
{
	platform_driver_unregister(&mishaps_driver);
}
module_exit(mishaps_exit);

MODULE_DESCRIPTION("Faulty error paths for the hunt to find");
MODULE_LICENSE("GPL");
