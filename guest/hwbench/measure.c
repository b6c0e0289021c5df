// SPDX-License-Identifier: GPL-2.0
/*
 * Run the candidates of a row in turn, and check what each leaves in the counter.
 */
#include <err.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "hwbench.h"

static char storage[256] __attribute__((aligned(256)));
static struct object * const object = (struct object *)storage;

struct sample {
	double ns, cycles, retries;	/* of one round on one CPU */
};

struct worker {
	pthread_t thread;
	const struct row *row;
	const struct candidate *c;
	int cpu, rounds, *waiting;
	double start, end, cycles;
	long retries;
};

static void run_rounds(const struct row *row, const struct candidate *c, int rounds)
{
	bool checked = !strcmp(c->implementation, "kernel");

	if (row->shape == FUNCTION) {
		c->build->ops->call(object, c->op, rounds);
	} else if (row->shape != WORKING_SET) {
		c->op->loop(object, STEP, c->op->start, rounds);
	} else {
		while (rounds--)
			for (const struct tour *t = c->build->tours; t < c->build->tours_end; t++)
				(checked ? t->kernel : t->unchecked)(object);
	}
}

static void *work(void *arg)
{
	struct worker *w = arg;

	pin(w->cpu);
	__atomic_sub_fetch(w->waiting, 1, __ATOMIC_RELAXED);
	while (__atomic_load_n(w->waiting, __ATOMIC_RELAXED))
		sched_yield();

	retries = 0;
	w->cycles = cycles();
	w->start = nanoseconds();
	run_rounds(w->row, w->c, w->rounds);
	w->end = nanoseconds();
	w->cycles = cycles() - w->cycles;
	w->retries = retries;
	return NULL;
}

/* The working set is timed by the site. */
static double sites(const struct row *row, const struct candidate *c)
{
	if (row->shape != WORKING_SET)
		return 1;
	return (c->build->tours_end - c->build->tours) * SITES_PER_TOUR;
}

static struct sample take_sample(const struct row *row, const struct candidate *c, int rounds)
{
	int nr = row->nr_cpus, waiting = nr, *bound = *c->build->bound, usual = bound ? *bound : 0;
	double start = 1e300, end = 0, retried = 0, units = rounds * sites(row, c);
	struct worker workers[nr];
	int count;

	if (c->bound)
		*bound = c->bound;
	c->build->ops->reset(object, c->op->start);
	for (int n = 0; n < nr; n++) {
		workers[n] = (struct worker){ 0, row, c, row->cpus[n], rounds, &waiting };
		errno = n ? pthread_create(&workers[n].thread, NULL, work, &workers[n]) : 0;
		if (errno)
			err(1, "cannot start a thread");
	}
	work(&workers[0]);
	for (int n = 0; n < nr; n++) {
		if (n)
			pthread_join(workers[n].thread, NULL);
		start = fmin(start, workers[n].start);
		end = fmax(end, workers[n].end);
		retried += workers[n].retries;
	}
	if (c->bound)
		*bound = usual;

	count = c->build->ops->count(object, c->op);
	if (count != c->op->end)
		errx(1, "%s left %d after %s, not %d", c->name, count, row->name, c->op->end);

	return (struct sample){
		(end - start) / units, workers[0].cycles / units, retried / units / nr
	};
}

void run_once(const struct row *row, const struct candidate *c, int rounds)
{
	take_sample(row, c, rounds);
}

/* Find how many rounds take mainline @ns. */
static int calibrate(const struct row *row, double ns)
{
	const struct candidate *c = &row->candidates[0];
	int rounds = 1;

	for (;;) {
		double time = fmin(take_sample(row, c, rounds).ns, take_sample(row, c, rounds).ns);

		time *= rounds * sites(row, c);
		/* The first few thousand rounds on several CPUs mostly time their start. */
		if (rounds >= 1 << 26 || (time > ns / 4 && (row->nr_cpus == 1 || rounds >= 4096)))
			return time < ns ? rounds * (ns / time) : rounds;
		rounds *= 2;
	}
}

/* Take the retries from the build that counts them, which is laid out like the series. */
static double count_retries(const struct row *row, struct candidate c, int rounds)
{
	c.op = counting.ops->pairs + (c.op - series.ops->pairs);
	c.build = &counting;
	/* A round is two operations. */
	return take_sample(row, &c, rounds).retries / 2;
}

void measure(struct row *row, double seconds)
{
	int nr = row->nr_candidates, rounds = calibrate(row, seconds * 1e9 / row->repeats / nr);
	bool contended_lockref = row->nr_cpus > 1 && strstr(row->name, "lockref");

	/* Repeat -1 warms up. The order is shuffled, so that none always follows its twin. */
	for (int repeat = -1; repeat < row->repeats; repeat++) {
		int order[ARRAY_SIZE(row->candidates)] = {};

		for (int n = 0; n < nr; n++) {
			int k = rand() % (n + 1);

			order[n] = order[k];
			order[k] = n;
		}
		for (int n = 0; n < nr; n++) {
			struct candidate *c = &row->candidates[order[n]];
			struct sample sample;

			/* One round loads the caches with this candidate's code. */
			take_sample(row, c, 1);
			sample = take_sample(row, c, rounds);
			if (repeat >= 0) {
				c->ns[repeat] = sample.ns;
				c->cycles[repeat] = sample.cycles;
			}
		}
	}

	for (struct candidate *c = row->candidates; c < row->candidates + nr; c++)
		c->retries = contended_lockref && c->build == &series ?
			     count_retries(row, *c, 4 * rounds) : -1;
}
