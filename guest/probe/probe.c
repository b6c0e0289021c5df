// SPDX-License-Identifier: GPL-2.0
/*
 * One function per operation, to disassemble, and a few bugs to commit on load.
 */
#include <linux/module.h>
#include <linux/refcount.h>
#include <linux/slab.h>

#define PROBE(name, operation)					\
static noinline __used bool probe_##name(refcount_t *r, int i)	\
{								\
	int old;						\
								\
	return operation;					\
}

PROBE(inc, (__refcount_inc(r, &old), true))
PROBE(add, (__refcount_add(i, r, &old), true))
PROBE(dec, (__refcount_dec(r, &old), true))
PROBE(dec_and_test, __refcount_dec_and_test(r, &old))
PROBE(sub_and_test, __refcount_sub_and_test(i, r, &old))
PROBE(inc_not_zero, __refcount_inc_not_zero(r, &old))
PROBE(add_not_zero, __refcount_add_not_zero(i, r, &old))
#ifdef HAVE_ACQUIRE
PROBE(acquire, __refcount_add_not_zero_acquire(i, r, &old))
PROBE(limited, __refcount_add_not_zero_limited_acquire(i, r, &old, 1000))
#endif

static refcount_t counter;

static noinline void caller_of_frameless(void)
{
	probe_inc(&counter, 0);
	pr_info("probe: after inc from 0: %d\n", refcount_read(&counter));
}

static void get_after_free(void)
{
	refcount_t *object = kcalloc(64, sizeof(*object), GFP_KERNEL), *stale;

	if (!object)
		return;
	stale = &object[20];
	refcount_set(stale, 5);
	OPTIMIZER_HIDE_VAR(stale);
	kfree(object);
	probe_inc(stale, 0);
}

static void show(const char *name, bool (*operation)(refcount_t *r, int i), int start)
{
	bool ret;

	refcount_set(&counter, start);
	ret = operation(&counter, 1);
	pr_info("probe: %s from %d: returns %d, leaves %d\n", name, start, ret,
		refcount_read(&counter));
}

static bool dec_not_one(refcount_t *r, int i)
{
	return refcount_dec_not_one(r);
}

static void show_generic_faults(void)
{
#ifdef HAVE_ACQUIRE
	show("acquire", probe_acquire, INT_MAX);
	show("acquire", probe_acquire, REFCOUNT_SATURATED);
#endif
	show("dec_not_one", dec_not_one, 0);
	show("dec_not_one", dec_not_one, INT_MIN);
	show("dec_not_one", dec_not_one, -1);
}

static char *bug = "";
module_param(bug, charp, 0);

static int __init probe_init(void)
{
	if (!strcmp(bug, "frameless")) {
		caller_of_frameless();
	} else if (!strcmp(bug, "init")) {
		__refcount_dec(&counter, NULL);
		pr_info("probe: after dec from 0: %d\n", refcount_read(&counter));
	} else if (!strcmp(bug, "freed")) {
		get_after_free();
	} else if (!strcmp(bug, "generic")) {
		show_generic_faults();
	} else if (!strcmp(bug, "nonsense")) {
		asm volatile("brk #0x3c20");
	} else {
		return -EINVAL;
	}
	return 0;
}
module_init(probe_init);

static void __exit probe_exit(void)
{
}
module_exit(probe_exit);

MODULE_DESCRIPTION("refcount_t from a module that may not use GPL-only symbols");
/* Only to be denied those symbols. The SPDX line gives this file's license. */
MODULE_LICENSE("Proprietary");
