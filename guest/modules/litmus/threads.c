// SPDX-License-Identifier: GPL-2.0
/*
 * The threads of the litmus tests. They are compiled and never run:
 * tests/helpers/litmus.py gives their instructions to herd7.
 */
#include <linux/mutex.h>
#include <linux/refcount.h>
#include <linux/spinlock.h>

/* The locking puts have to keep their promises without a lock's help. */
#undef mutex_lock
#undef spin_lock_irqsave
#define mutex_lock(...)			barrier()
#define mutex_unlock(...)		barrier()
#define spin_lock(...)			barrier()
#define spin_unlock(...)		barrier()
#define spin_lock_irqsave(...)		barrier()
#define spin_unlock_irqrestore(...)	barrier()

/* Of this copy of lib/refcount.c, everything else is inlined. */
noinline void refcount_warn_saturate(refcount_t *r, enum refcount_saturation_type t);
#include "library.c"

#define NOT_LOADED	2

#define THREAD(name)	__flatten int name(refcount_t *r, int *x, int i)

#define THREADS(name, operation)					\
THREAD(name##_alone)							\
{									\
	return operation;						\
}									\
THREAD(store_then_##name)						\
{									\
	WRITE_ONCE(*x, 1);						\
	return operation;						\
}									\
THREAD(load_then_##name)						\
{									\
	int seen = READ_ONCE(*x);					\
	bool unused __maybe_unused = operation;				\
									\
	return seen;							\
}									\
THREAD(name##_then_load)						\
{									\
	return operation ? READ_ONCE(*x) : NOT_LOADED;			\
}									\
THREAD(name##_then_store)						\
{									\
	if (operation)							\
		WRITE_ONCE(*x, 1);					\
	return 0;							\
}

THREADS(inc, (refcount_inc(r), true))
THREADS(add, (refcount_add(i, r), true))
THREADS(inc_not_zero, refcount_inc_not_zero(r))
THREADS(add_not_zero, refcount_add_not_zero(i, r))
THREADS(inc_acquire, refcount_inc_not_zero_acquire(r))
THREADS(add_acquire, refcount_add_not_zero_acquire(i, r))
#ifdef HAVE_LIMITED
THREADS(limited, __refcount_add_not_zero_limited_acquire(i, r, NULL, 1000))
#endif
THREADS(set_release, (refcount_set_release(r, i), true))
THREADS(dec, (refcount_dec(r), true))
THREADS(dec_and_test, refcount_dec_and_test(r))
THREADS(sub_and_test, refcount_sub_and_test(i, r))
THREADS(dec_if_one, refcount_dec_if_one(r))
THREADS(dec_not_one, refcount_dec_not_one(r))
THREADS(dec_and_lock, refcount_dec_and_lock(r, NULL))
THREADS(dec_and_irqsave, refcount_dec_and_lock_irqsave(r, NULL, NULL))
THREADS(dec_and_mutex, refcount_dec_and_mutex_lock(r, NULL))

/* The other side of a test, which owes nothing to refcount_t. */
THREADS(nothing, true)
THREADS(publish, (atomic_set_release(&r->refs, i), true))
THREADS(observe, (atomic_read_acquire(&r->refs) == i))
