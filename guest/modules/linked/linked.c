// SPDX-License-Identifier: GPL-2.0
/*
 * Leaks of objects that hold others, on which the ledger could blame the wrong
 * code. Writing a name to the parameter "bug" commits one, in linked_<name>().
 */
#include <linux/clk.h>
#include <linux/clk-provider.h>
#include <linux/etherdevice.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/namei.h>
#include <linux/regulator/consumer.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <net/route.h>

static struct regulator *supply;
static struct clk *clock;

/* The barriers keep these functions on the stack, where a tail call would not. */
static noinline void linked_file(void)
{
	/* The writer's standard output is the parameter. */
	WARN_ON(!fget(1));
}

static noinline void linked_cred(void)
{
	WARN_ON(!prepare_creds());
}

static noinline void linked_route(void)
{
	WARN_ON(IS_ERR(ip_route_output(&init_net, htonl(INADDR_LOOPBACK), 0, 0, 0,
				       RT_SCOPE_UNIVERSE)));
}

static noinline void linked_clock(void)
{
	if (!clk_prepare_enable(clock))
		clk_disable(clock);
	barrier();
}

static noinline void linked_regulator(void)
{
	WARN_ON(regulator_enable(supply));
}

static noinline void linked_supply(void)
{
	struct regulator *own = regulator_get(NULL, "own");

	if (!IS_ERR(own) && !regulator_enable(own))
		regulator_put(own);
	barrier();
}

static noinline void linked_mount(void)
{
	struct path path;

	if (kern_path("/tmp/mount", 0, &path))
		return;
	mntget(path.mnt);
	path_put(&path);
}

static noinline void linked_second_iput(void)
{
	struct path path;

	if (kern_path("/tmp/mount/file", 0, &path))
		return;
	iput(igrab(d_inode(path.dentry)));
	iput(d_inode(path.dentry));
	path_put(&path);
}

/* The ledger does not follow the next two counts. */
static noinline void linked_mm(void)
{
	mmget(current->mm);
}

static noinline void linked_super(void)
{
	struct path path;

	if (kern_path("/tmp/mount", 0, &path))
		return;
	atomic_inc(&path.dentry->d_sb->s_active);
	path_put(&path);
}

struct session {
	refcount_t users;
	struct net_device *dev;
	char secret[150];
};

static noinline struct session *session_open(struct net_device *dev)
{
	struct session *session = kzalloc(sizeof(*session), GFP_KERNEL | __GFP_NOFAIL);

	dev_hold(dev);
	session->dev = dev;
	refcount_set(&session->users, 1);
	return session;
}

static noinline void session_put(struct session *session)
{
	if (refcount_dec_and_test(&session->users)) {
		dev_put(session->dev);
		kfree(session);
	}
}

static noinline void linked_session(void)
{
	session_open(NULL);
	barrier();
}

static noinline void linked_crowd(void)
{
	for (int n = 0; n < 10000; n++)
		refcount_inc(&session_open(NULL)->users);
}

/* The next three are the steps of one bug, as each is in a real driver. */
static struct session *tunnel;

static noinline void linked_connect(void)
{
	static const struct net_device_ops ops;
	struct net_device *dev = alloc_netdev(0, "chain0", NET_NAME_USER, ether_setup);

	dev->netdev_ops = &ops;
	if (!register_netdev(dev))
		tunnel = session_open(dev);
}

static noinline void linked_send(void)
{
	refcount_inc(&tunnel->users);
	barrier();
}

/* This never returns. */
static noinline void linked_hang_up(void)
{
	struct net_device *dev = tunnel->dev;

	session_put(tunnel);
	unregister_netdev(dev);
}

#define LINKED(name)	{ #name, linked_##name }

static const struct {
	const char *name;
	void (*commit)(void);
} bugs[] = {
	LINKED(file), LINKED(cred), LINKED(route), LINKED(clock), LINKED(regulator),
	LINKED(supply), LINKED(mount), LINKED(second_iput), LINKED(mm), LINKED(super),
	LINKED(session), LINKED(crowd), LINKED(connect), LINKED(send), LINKED(hang_up),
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

static int __init linked_init(void)
{
	clock = clk_register_fixed_rate(NULL, "linked", NULL, 0, 1000);
	supply = regulator_get(NULL, "linked");
	return PTR_ERR_OR_ZERO(clock) ?: PTR_ERR_OR_ZERO(supply);
}
module_init(linked_init);

MODULE_DESCRIPTION("Leaks of objects that hold others");
MODULE_LICENSE("GPL");
