/* SPDX-License-Identifier: GPL-2.0 */
/*
 * refcount-bench times the kernel's own machine code in user space, which it
 * can because an operation that succeeds never traps.
 */
#include <stdbool.h>

#include "ops.h"

#define ARRAY_SIZE(a)	((int)(sizeof(a) / sizeof((a)[0])))
#define MAX_REPEATS	41
#define SITES_PER_TOUR	32

/* kernel.c: what Kbuild compiled, and what that needs of a kernel. */

struct tour {
	void (*unchecked)(struct object *o), (*kernel)(struct object *o);
};

struct build {
	const struct ops *ops;
	const struct tour *tours, *tours_end;
	int *const *bound;
};

extern const struct build mainline, plain_c, series, lse_only, counting;
extern __thread long retries;

void patch_in_lse(void);

/* machine.c */

struct core_kind {
	char name[64];
	int cpu, count;		/* the first of them, and how many there are */
};

struct machine {
	int *cpus, nr_cpus;	/* those that we may use */
	struct core_kind kinds[8];
	int nr_kinds;
	bool lse, emulated;
};

void examine(struct machine *machine);
void pin(int cpu);
double nanoseconds(void);
double cycles(void);

/* measure.c */

enum shape { FUNCTION, LOOP, WORKING_SET, SHARED };

struct candidate {
	const char *name, *implementation;
	const struct build *build;
	int bound;		/* of lockref, if not the default */
	const struct op *op;
	double ns[MAX_REPEATS], cycles[MAX_REPEATS], retries;
};

/* One workload. The first candidate is mainline, and the second is that again. */
struct row {
	const char *name, *core;
	enum shape shape;
	const int *cpus;
	int nr_cpus, nr_candidates, repeats;
	struct candidate candidates[12];
};

void run_once(const struct row *row, const struct candidate *c, int rounds);
void measure(struct row *row, double seconds);

/* report.c */

extern const char * const shapes[];

void print_table(const struct machine *machine, const struct row *rows, int nr);
void print_json(const struct machine *machine, const struct row *rows, int nr);
