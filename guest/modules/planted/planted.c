// SPDX-License-Identifier: GPL-2.0
/*
 * Bugs for the ledger to find. Loading the module has one on an error path.
 * Writing a name to the parameter "bug" commits another, in planted_<name>().
 */
#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/kfence.h>
#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/namei.h>
#include <linux/platform_device.h>
#include <linux/pm_runtime.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

static struct platform_device *pdev;
static struct kobject *folder;
static void *buffer;

static void release_nothing(struct kobject *kobj)
{
}

static const struct kobj_type static_type = { .release = release_nothing };

/* The barriers keep these functions on the stack, where a tail call would not. */
static noinline void planted_old_kobject(void)
{
	kobject_get(kernel_kobj);
	barrier();
}

static noinline void planted_new_kobject(void)
{
	static int number;
	struct kobject *kobj;
	char name[20];

	sprintf(name, "child%d", number++);
	kobj = kobject_create_and_add(name, kernel_kobj);
	kobject_get(kobj);
	kobject_put(kobj);
}

static noinline void planted_extra_put(void)
{
	static bool stocked;

	for (int n = 0; n < 100 && !stocked; n++)
		kobject_get(folder);
	stocked = true;
	kobject_put(folder);
	barrier();
}

static noinline void planted_discard(void)
{
	struct kobject *kobj = kzalloc(sizeof(*kobj), GFP_KERNEL | __GFP_NOFAIL);

	kobject_init(kobj, &static_type);
	if (!kobject_set_name(kobj, "discarded"))
		kfree(kobj);
	barrier();
}

/* Give a counter more stacks that do not cancel than a console dump has room for. */
static noinline void get_from_depth(struct kobject *kobj, int depth, bool get)
{
	if (depth)
		get_from_depth(kobj, depth - 1, get);
	else if (get)
		kobject_get(kobj);
	else
		kobject_put(kobj);
	barrier();
}

static noinline void put_twice(int stacks)
{
	struct kobject *kobj = kzalloc(sizeof(*kobj), GFP_KERNEL | __GFP_NOFAIL);

	kobject_init(kobj, &static_type);
	for (int n = 0; n < stacks; n++)
		get_from_depth(kobj, n, true);
	for (int n = 0; n < stacks + 2; n++)
		get_from_depth(kobj, 0, false);
}

static noinline void planted_underflow(void)
{
	put_twice(0);
	barrier();
}

static noinline void planted_many_stacks(void)
{
	put_twice(40);
	barrier();
}

static noinline refcount_t *planted_maker(void)
{
	refcount_t *r = kmalloc(40, GFP_KERNEL | __GFP_NOFAIL);

	refcount_set(r, 1);
	return r;
}

/* For KASAN, or for KFENCE with a short sample interval. It reads beside the counter. */
static noinline void planted_after_free(void)
{
	refcount_t *r = planted_maker();

	for (int tries = 0; tries < 1000 && !is_kfence_address(r); tries++) {
		kfree(r);
		fsleep(1000);
		r = planted_maker();
	}
	if (refcount_dec_and_test(r))
		kfree(r);
	OPTIMIZER_HIDE_VAR(r);
	READ_ONCE(r[8].refs.counter);
}

static noinline void planted_net_device(void)
{
	dev_get_by_name(&init_net, "lo");
	barrier();
}

static noinline void planted_holder(struct net_device *dev)
{
	static netdevice_tracker tracker;

	netdev_hold(dev, &tracker, GFP_KERNEL);
	barrier();
}

/* This never returns. */
static noinline void planted_unregister(void)
{
	static const struct net_device_ops ops;
	struct net_device *dev = alloc_netdev(0, "stuck0", NET_NAME_USER, ether_setup);

	dev->netdev_ops = &ops;
	if (register_netdev(dev))
		return;
	planted_holder(dev);
	unregister_netdev(dev);
}

static noinline void planted_module(void)
{
	__module_get(THIS_MODULE);
	barrier();
}

static noinline void planted_runtime_pm(void)
{
	/* This takes a reference even when it fails. */
	if (pm_runtime_get_sync(&pdev->dev) >= 0)
		pm_runtime_put(&pdev->dev);
}

static noinline void planted_inode(void)
{
	struct path path;

	if (kern_path("/tmp/mount/file", 0, &path))
		return;
	ihold(d_inode(path.dentry));
	path_put(&path);
}

static noinline void planted_dentry(void)
{
	struct path path;

	if (kern_path("/tmp/mount/file", 0, &path))
		return;
	dget(path.dentry);
	path_put(&path);
}

static noinline void planted_seldom(void)
{
	static int calls;

	if (++calls % 4 == 0)
		kobject_get(folder);
	barrier();
}

static noinline void planted_pm_underflow(void)
{
	pm_runtime_put_noidle(&pdev->dev);
	barrier();
}

/* The next two are no bugs, but move a count. */

static void end_loan(struct work_struct *work)
{
	kobject_put(folder);
	kfree(to_delayed_work(work));
}

static noinline void planted_loan(void)
{
	struct delayed_work *work = kmalloc(sizeof(*work), GFP_KERNEL | __GFP_NOFAIL);

	kobject_get(folder);
	INIT_DELAYED_WORK(work, end_loan);
	schedule_delayed_work(work, 4 * HZ);
}

static noinline void planted_raw_put(void)
{
	kobject_get(folder);
	atomic_dec(&folder->kref.refcount.refs);
}

/* This one leaks, by a get that has no hook. */
static noinline void planted_raw_get(void)
{
	atomic_inc(&folder->kref.refcount.refs);
	kobject_put(kobject_get(folder));
}

#define PLANTED(name)	{ #name, planted_##name }

static const struct {
	const char *name;
	void (*commit)(void);
} bugs[] = {
	PLANTED(old_kobject), PLANTED(new_kobject), PLANTED(extra_put), PLANTED(discard),
	PLANTED(underflow), PLANTED(many_stacks), PLANTED(net_device), PLANTED(unregister),
	PLANTED(module), PLANTED(runtime_pm), PLANTED(inode), PLANTED(dentry),
	PLANTED(after_free), PLANTED(seldom), PLANTED(pm_underflow),
	PLANTED(loan), PLANTED(raw_put), PLANTED(raw_get),
};

static int commit_bug(const char *name, const struct kernel_param *param)
{
	for (int n = 0; n < ARRAY_SIZE(bugs); n++) {
		if (sysfs_streq(name, bugs[n].name)) {
			bugs[n].commit();
			return 0;
		}
	}
	return -EINVAL;
}
module_param_call(bug, commit_bug, NULL, NULL, 0200);

static noinline void *planted_buffer(void)
{
	void *memory = kzalloc(64, GFP_KERNEL);

	barrier();
	return memory;
}

static noinline int planted_probe(void)
{
	folder = kobject_create_and_add("planted", NULL);
	if (!folder)
		return -ENOMEM;

	kobject_get(firmware_kobj);
	buffer = planted_buffer();
	if (!buffer) {
		/* The put of firmware_kobj is missing. */
		kobject_put(folder);
		return -ENOMEM;
	}
	kobject_put(firmware_kobj);
	return 0;
}

static void planted_remove(void)
{
	kfree(buffer);
	kobject_put(folder);
}

static int __init planted_init(void)
{
	int err = planted_probe();

	if (err)
		return err;

	pdev = platform_device_register_simple("planted", 0, NULL, 0);
	if (IS_ERR(pdev))
		planted_remove();
	return PTR_ERR_OR_ZERO(pdev);
}
module_init(planted_init);

static void __exit planted_exit(void)
{
	platform_device_unregister(pdev);
	planted_remove();
}
module_exit(planted_exit);

MODULE_DESCRIPTION("Reference bugs for the ledger to find");
MODULE_LICENSE("GPL");
