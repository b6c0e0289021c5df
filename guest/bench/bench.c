// SPDX-License-Identifier: GPL-2.0
/*
 * Time each refcount and lockref operation when loaded, and print
 *
 *	bench: <implementation> <operation> <shape> <rounds> <ns> <cycles>
 *
 * Under QEMU's -icount shift=0, a nanosecond is an instruction. Each shape has
 * an "empty" line, which is what to subtract.
 */
#include <linux/cpu.h>
#include <linux/lockref.h>
#include <linux/module.h>
#include <linux/timex.h>

#include "rivals.h"

#define LIVE	1000000
#define STEP	3

static int rounds = 4096;
module_param(rounds, int, 0);
static bool contended;
module_param(contended, bool, 0);
MODULE_PARM_DESC(contended, "Run the get and put loop on all CPUs at once, and nothing else");

/* The counter lies at offset 8, unless lock debugging makes the lockref larger. */
static struct object {
	struct lockref lockref;
	refcount_t ref;
} object;

static noinline void release(struct object *o)
{
	asm volatile("" : : "r" (o) : "memory");
}

/* Each operation as a function, and inlined in a loop that resets the count. */
#define SHAPES(name, type, body, use)						\
static noinline type name##_function(struct object *o, int i)			\
{										\
	return ({ body; });							\
}										\
static noinline void name##_loop(struct object *o, int i, int start, int n)	\
{										\
	do {									\
		refcount_set(&o->ref, start);					\
		use(({ body; }));						\
	} while (--n);								\
}

#define IGNORE(x)	(x)
#define BRANCH(x)	do { if (unlikely(!(x))) release(o); } while (0)
#define PUT(impl, i)	do { if (impl##_sub_and_test(i, &o->ref)) release(o); } while (0)

#define PAIR(name, body)							\
static noinline void name##_pair(struct object *o, int i, int start, int n)	\
{										\
	do {									\
		body;								\
	} while (--n);								\
}

#define IMPLEMENT(impl)								\
SHAPES(impl##_inc, void, impl##_add(1, &o->ref), IGNORE)			\
SHAPES(impl##_add, void, impl##_add(i, &o->ref), IGNORE)			\
SHAPES(impl##_dec, void, impl##_dec(&o->ref), IGNORE)				\
SHAPES(impl##_dec_and_test, void, PUT(impl, 1), IGNORE)				\
SHAPES(impl##_sub_and_test, void, PUT(impl, i), IGNORE)				\
SHAPES(impl##_inc_not_zero, bool, impl##_inc_not_zero(&o->ref), BRANCH)		\
PAIR(impl, impl##_add(1, &o->ref); PUT(impl, 1))

SHAPES(empty, void, barrier(), IGNORE)
PAIR(empty, barrier())
IMPLEMENT(unchecked)
IMPLEMENT(kernel)
IMPLEMENT(c)
IMPLEMENT(cmpxchg)
#ifdef HAVE_ACQUIRE
SHAPES(kernel_inc_not_zero_acquire, bool, refcount_inc_not_zero_acquire(&o->ref), BRANCH)
#endif

static noinline void last_put_or_lock(struct lockref *lockref)
{
	if (!lockref_put_or_lock(lockref))
		spin_unlock(&lockref->lock);
}

struct test {
	const char *name;
	int start;
	void *function;
	void (*loop)(struct object *o, int i, int start, int n);
};

#define TEST(impl, op, suffix, start) \
	{ #impl " " #op suffix, start, impl##_##op##_function, impl##_##op##_loop }
#define TESTS(impl)							\
	TEST(impl, inc, "", LIVE), TEST(impl, add, "", LIVE),		\
	TEST(impl, dec, "", LIVE), TEST(impl, inc_not_zero, "", LIVE),	\
	TEST(impl, dec_and_test, "", LIVE), TEST(impl, dec_and_test, "_last", 1), \
	TEST(impl, sub_and_test, "", LIVE), TEST(impl, sub_and_test, "_last", STEP)

static const struct test tests[] = {
	{ "empty empty", LIVE, empty_function, empty_loop },
	TESTS(unchecked), TESTS(kernel), TESTS(c), TESTS(cmpxchg),
#ifdef HAVE_ACQUIRE
	TEST(kernel, inc_not_zero_acquire, "", LIVE),
#endif
	{ "kernel lockref_get", LIVE, lockref_get },
	{ "kernel lockref_get_not_zero", LIVE, lockref_get_not_zero },
	{ "kernel lockref_get_not_dead", LIVE, lockref_get_not_dead },
	{ "kernel lockref_put_return", LIVE, lockref_put_return },
	{ "kernel lockref_put_or_lock", LIVE, lockref_put_or_lock },
	{ "kernel lockref_put_or_lock_last", 1, last_put_or_lock },
};

static const struct test pairs[] = {
	{ "empty empty", LIVE, NULL, empty_pair },
	{ "unchecked get_put", LIVE, NULL, unchecked_pair },
	{ "kernel get_put", LIVE, NULL, kernel_pair },
	{ "c get_put", LIVE, NULL, c_pair },
	{ "cmpxchg get_put", LIVE, NULL, cmpxchg_pair },
};

/* This one warns, once, and so is not for a machine in use. */
static const struct test failure = { "kernel failed_inc", -5, kernel_inc_function };
static bool fail;
module_param(fail, bool, 0);

static u64 nanoseconds(void)
{
	/* QEMU's TSC is the instruction count; x86's clock only approximates it. */
	return IS_ENABLED(CONFIG_X86) ? get_cycles() : ktime_get_raw_ns();
}

/* 0 unless there is a cycle counter that no perf driver owns. */
static u64 cycles(void)
{
#if defined(CONFIG_ARM64) && !defined(CONFIG_HW_PERF_EVENTS)
	int version = SYS_FIELD_GET(ID_AA64DFR0_EL1, PMUVer, read_sysreg(id_aa64dfr0_el1));

	if (version == ID_AA64DFR0_EL1_PMUVer_NI || version == ID_AA64DFR0_EL1_PMUVer_IMP_DEF)
		return 0;
	write_sysreg(0, pmccfiltr_el0);
	write_sysreg(BIT(31), pmcntenset_el0);
	write_sysreg(BIT(0) | BIT(6), pmcr_el0);
	isb();
	return read_sysreg(pmccntr_el0);
#else
	return 0;
#endif
}

static noinline __nocfi void call(const struct test *test, int n)
{
	void (*function)(struct object *o, int i) = test->function;

	do {
		object.lockref.count = test->start;
		refcount_set(&object.ref, test->start);
		function(&object, STEP);
	} while (--n);
}

static void loop(void *arg)
{
	const struct test *test = arg;

	test->loop(&object, STEP, test->start, rounds);
}

static void measure(const struct test *test, const char *shape, bool inlined)
{
	u64 ns, ticks;

	spin_lock_init(&object.lockref.lock);
	refcount_set(&object.ref, test->start);
	preempt_disable();
	if (!contended)
		local_irq_disable();
	ticks = cycles();
	ns = nanoseconds();
	if (contended)
		on_each_cpu(loop, (void *)test, 1);
	else if (inlined)
		loop((void *)test);
	else
		call(test, rounds);
	ns = nanoseconds() - ns;
	ticks = cycles() - ticks;
	if (!contended)
		local_irq_enable();
	preempt_enable();

	pr_info("bench: %s %s %d %llu %llu\n", test->name, shape, rounds, ns, ticks);
	cond_resched();
}

static int __init bench_init(void)
{
	if (rounds < 1)
		return -EINVAL;

	for (int n = 0; n < ARRAY_SIZE(pairs); n++)
		measure(&pairs[n], contended ? "contended" : "pair", true);
	for (int n = 0; n < ARRAY_SIZE(tests) && !contended; n++) {
		measure(&tests[n], "function", false);
		if (tests[n].loop)
			measure(&tests[n], "loop", true);
	}
	if (fail) {
		call(&failure, 1);
		measure(&failure, "function", false);
	}
	return 0;
}
module_init(bench_init);

static void __exit bench_exit(void)
{
}
module_exit(bench_exit);

MODULE_DESCRIPTION("Cost of the refcount and lockref operations");
MODULE_LICENSE("GPL");
