// SPDX-License-Identifier: GPL-2.0
/*
 * Run each operation from each edge of the count's range, twice, and say whether
 * its task lived. tests/core/test_hardening.py builds this for each implementation.
 */
#include <linux/completion.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/refcount.h>
#include <linux/sched/task.h>

static refcount_t counter;
static int result;

#define EDGE(name, operation)			\
static noinline void edge_##name(int i)		\
{						\
	WRITE_ONCE(result, operation);		\
}

static DEFINE_MUTEX(lock);

static __always_inline bool locking_put(void)
{
	if (!refcount_dec_and_mutex_lock(&counter, &lock))
		return false;
	mutex_unlock(&lock);
	return true;
}

EDGE(inc, (__refcount_add(1, &counter, NULL), 0))
EDGE(add, (__refcount_add(i, &counter, NULL), 0))
EDGE(inc_not_zero, __refcount_add_not_zero(1, &counter, NULL))
EDGE(acquire, refcount_inc_not_zero_acquire(&counter))
EDGE(dec, (__refcount_dec(&counter, NULL), 0))
EDGE(dec_and_test, __refcount_sub_and_test(1, &counter, NULL))
EDGE(sub_and_test, __refcount_sub_and_test(i, &counter, NULL))
EDGE(not_one, refcount_dec_not_one(&counter))
EDGE(locking_put, locking_put())

#define NAMED(name)	{ #name, edge_##name }

static const struct operation {
	const char *name;
	void (*run)(int i);
} operations[] = {
	NAMED(inc), NAMED(add), NAMED(inc_not_zero), NAMED(acquire), NAMED(dec),
	NAMED(dec_and_test), NAMED(sub_and_test), NAMED(not_one), NAMED(locking_put),
};

static const int starts[] = { 0, 1, 2, INT_MAX, INT_MIN, REFCOUNT_SATURATED, -1 };

static DECLARE_COMPLETION(started);

static int victim(void *operation)
{
	complete(&started);
	((struct operation *)operation)->run(2);
	return 0;
}

static int __init edges_init(void)
{
	for (int n = 0; n < ARRAY_SIZE(operations) * ARRAY_SIZE(starts) * 2; n++) {
		const struct operation *op = &operations[n / 2 / ARRAY_SIZE(starts)];
		int start = starts[n / 2 % ARRAY_SIZE(starts)];
		struct task_struct *task = kthread_create(victim, (void *)op, "edge");

		if (IS_ERR(task))
			return PTR_ERR(task);

		pr_info("edges: %s from %d, try %d\n", op->name, start, n % 2);
		refcount_set(&counter, start);
		result = -1;
		wake_up_process(get_task_struct(task));
		wait_for_completion(&started);
		kthread_stop_put(task);
		pr_info("edges: returns %d, leaves %d\n", result, refcount_read(&counter));
	}
	return 0;
}
module_init(edges_init);

MODULE_DESCRIPTION("The outcome of each refcount_t operation at each edge");
MODULE_LICENSE("GPL");
