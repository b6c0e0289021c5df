// SPDX-License-Identifier: GPL-2.0
/*
 * Fail a check in circumstances in which a report could do harm, and print
 *
 *	report_safety: <case> <number>
 *
 * A kprobe stands for another CPU that acts at just the wrong moment.
 */
#undef CONFIG_DEBUG_REFCOUNT_EVENTS
#undef CONFIG_DEBUG_REFCOUNT_LEDGER
#include <linux/context_tracking.h>
#include <linux/delay.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>

static refcount_t counter, other;
static long result;

static noinline void get(refcount_t *r)
{
	refcount_inc(r);
}

static void get_under_kprobe(refcount_t *r, const char *function, kprobe_pre_handler_t handler)
{
	struct kprobe kprobe = { .symbol_name = function, .pre_handler = handler };

	if (register_kprobe(&kprobe)) {
		result = -ENOENT;
		return;
	}
	get(r);
	unregister_kprobe(&kprobe);
}

static int count_call(struct kprobe *kprobe, struct pt_regs *regs)
{
	result++;
	return 0;
}

/* How often does a report look into the slab of a freed object? */
static void lookups(void)
{
	refcount_t *stale = kzalloc(200, GFP_KERNEL | __GFP_NOFAIL);

	kfree(stale);
	refcount_set(stale, 0);
	get_under_kprobe(stale, "__kmem_obj_info", count_call);
}

/* A counter in the bytes at the end of a slab that no object has. Count the warnings. */
static void padding(void)
{
	struct kmem_cache *cache = kmem_cache_create("padded", 1000, 8, SLAB_NO_MERGE, NULL);
	struct page *slab = virt_to_head_page(kmem_cache_alloc(cache, GFP_KERNEL | __GFP_NOFAIL));
	refcount_t *last = page_address(slab) + page_size(slab) - sizeof(*last);

	refcount_set(last, 0);
	get_under_kprobe(last, "__warn", count_call);
}

static int new_owner(struct kprobe *kprobe, struct pt_regs *regs)
{
	result = atomic_xchg(&counter.refs, 77) == REFCOUNT_SATURATED;
	return 0;
}

/* The memory has a new owner as soon as the site has saturated it. What is left in it? */
static void second_store(void)
{
	bool traps = IS_ENABLED(CONFIG_ARM64_FAST_REFCOUNT);

	get_under_kprobe(&counter, traps ? "refcount_brk_handler" : "refcount_saturate_from",
			 new_owner);
	result = result == 1 ? refcount_read(&counter) : -EINVAL;
}

static void fail_too(void *unused)
{
	refcount_dec(&other);
	WRITE_ONCE(result, 1);
}

static int stall(struct kprobe *kprobe, struct pt_regs *regs)
{
	static call_single_data_t csd = CSD_INIT(fail_too, NULL);
	static atomic_t calls;

	if (atomic_inc_return(&calls) > 1)
		return 0;

	smp_call_function_single_async(cpumask_any_but(cpu_online_mask, smp_processor_id()), &csd);
	for (int ms = 0; ms < 1500 && !READ_ONCE(result); ms++)
		mdelay(1);
	pr_info("report_safety: overtaken %ld\n", READ_ONCE(result));
	return 0;
}

/* Can another CPU finish its report while this one's is held up? */
static void waiting(void)
{
	get_under_kprobe(&counter, "show_regs", stall);
	while (!READ_ONCE(result))
		msleep(20);
}

static void find_tracepoint(struct tracepoint *tracepoint, void *found)
{
	if (!strcmp(tracepoint->name, "refcount_saturate"))
		*(struct tracepoint **)found = tracepoint;
}

static void with_probe(void *probe, void (*action)(void))
{
	struct tracepoint *tracepoint;

	for_each_kernel_tracepoint(find_tracepoint, &tracepoint);
	tracepoint_probe_register(tracepoint, probe, NULL);
	action();
	tracepoint_probe_unregister(tracepoint, probe, NULL);
	tracepoint_synchronize_unregister();
}

static void greedy_probe(void *data, const void *r, enum refcount_saturation_type kind,
			 unsigned long ip, const int *old)
{
	if (++result < 4)
		get(&counter);
}

static void fail(void)
{
	get(&counter);
}

/* How often is a probe called that gets the bad counter itself? */
static void recursion(void)
{
	with_probe(greedy_probe, fail);
}

static void watchful_probe(void *data, const void *r, enum refcount_saturation_type kind,
			   unsigned long ip, const int *old)
{
	result += rcu_is_watching();
}

static void fail_in_idle(void)
{
	guard(irq)();
	ct_idle_enter();
	get(&counter);
	result -= !refcount_dec_not_one(&other);
	ct_idle_exit();
}

/* How many of two probes run with RCU watching, from where it is not? */
static void idle(void)
{
	with_probe(watchful_probe, fail_in_idle);
}

#define NAMED(function)	{ #function, function }

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	NAMED(lookups), NAMED(padding), NAMED(second_store), NAMED(waiting), NAMED(recursion),
	NAMED(idle),
};

static char *which = "";
module_param(which, charp, 0);

static int __init report_safety_init(void)
{
	for (int n = 0; n < ARRAY_SIZE(cases); n++) {
		if (!strcmp(which, cases[n].name)) {
			cases[n].run();
			pr_info("report_safety: %s %ld\n", which, result);
			return 0;
		}
	}
	return -EINVAL;
}
module_init(report_safety_init);

static void __exit report_safety_exit(void)
{
}
module_exit(report_safety_exit);

MODULE_DESCRIPTION("Failed refcount_t checks at the wrong moments");
MODULE_LICENSE("GPL");
