// SPDX-License-Identifier: GPL-2.0
/*
 * Turning a switch off skips one kind of port and then sweeps the tree of rule
 * tables, which drops that port's reference. The port later drops it again.
 *
 * Fix: "net/mlx5: Fix ECVF vports unload on shutdown flow", Amir Tzin.
 */
#include "reported.h"

enum { HOST_PORT, ONCHIP_PORT, PORTS };

static struct rule_node {
	refcount_t refs;
	struct rule_node *parent;
	struct list_head sibling, children;
} *root, *tables[PORTS];

static noinline struct rule_node *rules_add(struct rule_node *parent)
{
	struct rule_node *node = kzalloc_obj(*node, GFP_KERNEL | __GFP_NOFAIL);

	refcount_set(&node->refs, 1);
	INIT_LIST_HEAD(&node->sibling);
	INIT_LIST_HEAD(&node->children);
	if (parent) {
		node->parent = parent;
		refcount_inc(&parent->refs);
		list_add_tail(&node->sibling, &parent->children);
	}
	return node;
}

static noinline void rules_put(struct rule_node *node)
{
	struct rule_node *parent = node->parent;

	if (!refcount_dec_and_test(&node->refs))
		return;
	list_del(&node->sibling);
	kfree(node);
	if (parent)
		rules_put(parent);
}

static noinline void switch_off_sweep(struct rule_node *node)
{
	struct rule_node *child, *next;

	refcount_inc(&node->refs);
	list_for_each_entry_safe(child, next, &node->children, sibling)
		switch_off_sweep(child);
	rules_put(node);
	rules_put(node);	/* The reference of whoever added it. */
}

static noinline void switch_off(void)
{
	if (!faulty())
		rules_put(xchg(&tables[ONCHIP_PORT], NULL));
	rules_put(xchg(&tables[HOST_PORT], NULL));
	switch_off_sweep(root);
}

static int card_probe(struct platform_device *pdev)
{
	root = rules_add(NULL);
	tables[HOST_PORT] = rules_add(root);
	tables[ONCHIP_PORT] = rules_add(root);
	return 0;
}

static void card_remove(struct platform_device *pdev)
{
	switch_off();
	if (tables[ONCHIP_PORT])	/* Virtual functions are detached last. */
		rules_put(xchg(&tables[ONCHIP_PORT], NULL));
}

static struct platform_driver card_driver = { .probe = card_probe, .remove = card_remove };

static int __init card_init(void)
{
	return add_device_and_driver(&card_driver);
}
module_init(card_init);
MODULE_DESCRIPTION("Puts a table that a sweep has freed");
