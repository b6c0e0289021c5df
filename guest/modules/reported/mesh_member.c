// SPDX-License-Identifier: GPL-2.0
/*
 * A member holds its mesh interface. Deleting the mesh stops only the members
 * that are active, so one that is still starting is not detached and holds on.
 *
 * Fix: "batman-adv: Deactivate TO_BE_ACTIVATED hardif on shutdown", Sven Eckelmann.
 */
#include <linux/rtnetlink.h>
#include "reported.h"

static enum { UNUSED, STOPPED, STARTING, ACTIVE } state;
static struct net_device *mesh, *member;

static noinline int member_link_add(void)
{
	int err;

	dev_hold(mesh);
	err = netdev_master_upper_dev_link(member, mesh, NULL, NULL, NULL);
	if (err) {
		dev_put(mesh);
		return err;
	}
	/* It would be active from its first announcement, which is never sent. */
	state = netif_running(member) ? STARTING : STOPPED;
	return 0;
}

static noinline void member_link_drop(void)
{
	if (state == ACTIVE || (state == STARTING && !faulty()))
		state = STOPPED;
	if (state != STOPPED)
		return;

	state = UNUSED;
	netdev_upper_dev_unlink(member, mesh);
	dev_put(mesh);
}

/* "a" attaches the member, "d" detaches it, and "x" deletes the mesh. */
static ssize_t mesh_command(struct file *file, const char __user *buf, size_t len, loff_t *pos)
{
	int err = 0;
	char what;

	if (!len || get_user(what, buf))
		return -EINVAL;

	rtnl_lock();
	if (mesh && what == 'a' && state == UNUSED) {
		err = member_link_add();
	} else if (mesh && what == 'd') {
		member_link_drop();
	} else if (mesh && what == 'x') {
		member_link_drop();
		unregister_netdevice(mesh);
		mesh = NULL;
	} else {
		err = -EINVAL;
	}
	rtnl_unlock();
	return err ?: len;
}

static const struct file_operations mesh_fops = { .owner = THIS_MODULE, .write = mesh_command };

static int __init mesh_init(void)
{
	mesh = add_interface("mesh0");
	member = add_interface("member0");
	if (mesh && member && !add_misc_device(&mesh_fops))
		return 0;
	if (member)
		unregister_netdev(member);
	if (mesh)
		unregister_netdev(mesh);
	return -ENODEV;
}
module_init(mesh_init);
MODULE_DESCRIPTION("Leaks an interface through a member in an unexpected state");
