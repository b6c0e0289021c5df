// SPDX-License-Identifier: GPL-2.0
/*
 * The CPUs that we may use, and their clocks.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "hwbench.h"

/* By implementer and part number. Any other CPU goes by its MIDR alone. */
static const struct {
	unsigned int id;
	const char *name;
} models[] = {
	{ 0x41d03, "Cortex-A53" }, { 0x41d05, "Cortex-A55" }, { 0x41d07, "Cortex-A57" },
	{ 0x41d08, "Cortex-A72" }, { 0x41d09, "Cortex-A73" }, { 0x41d0b, "Cortex-A76" },
	{ 0x41d0c, "Neoverse-N1" }, { 0x41d40, "Neoverse-V1" }, { 0x41d41, "Cortex-A78" },
	{ 0x41d49, "Neoverse-N2" }, { 0x41d4f, "Neoverse-V2" }, { 0xc0ac3, "AmpereOne" },
};

void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "cannot run on CPU %d", cpu);
}

double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static int cycle_counter = -1;

/* Those of the main thread. They stand still where perf is absent or forbidden. */
double cycles(void)
{
	uint64_t count;

	return read(cycle_counter, &count, sizeof(count)) == sizeof(count) ? count : 0;
}

/* Big and little cores differ in their model or in the scheduler's rating. */
static void describe(int cpu, char *text, size_t size)
{
	const char *model = "CPU";
	unsigned long midr = 0;
	int capacity, length;
	char path[64];
	FILE *file;

	pin(cpu);
	if (getauxval(AT_HWCAP) & HWCAP_CPUID)
		asm volatile("mrs %0, midr_el1" : "=r" (midr));
	for (int n = 0; n < ARRAY_SIZE(models); n++)
		if (models[n].id == (midr >> 24 << 12 | (midr >> 4 & 0xfff)))
			model = models[n].name;
	length = snprintf(text, size, "%s, MIDR %#lx", model, midr);

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/cpu_capacity", cpu);
	file = fopen(path, "r");
	if (!file)
		return;
	if (fscanf(file, "%d", &capacity) == 1)
		snprintf(text + length, size - length, ", capacity %d", capacity);
	fclose(file);
}

#define BEST_TIME(insn) ({						\
	double best = 1e18;						\
									\
	for (long n = 0, x = 1; n < 20; n++) {				\
		double time = nanoseconds();				\
									\
		for (int k = 0; k < 500; k++)				\
			asm volatile(".rept 64\n" insn "\n.endr" : "+r" (x)); \
		time = nanoseconds() - time;				\
		best = time < best ? time : best;			\
	}								\
	best;								\
})

/* An arm64 core reverses bits about as fast as it adds. An emulator on x86 cannot. */
static bool is_emulated(void)
{
	return BEST_TIME("rbit %0, %0") > 4 * BEST_TIME("add %0, %0, #1");
}

void examine(struct machine *m)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE, .size = sizeof(attr),
		.config = PERF_COUNT_HW_CPU_CYCLES, .exclude_kernel = 1, .exclude_hv = 1,
	};
	static int cpus[CPU_SETSIZE];
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(1, "cannot tell which CPUs to use");

	m->cpus = cpus;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		struct core_kind kind = { .cpu = cpu };
		int n = 0;

		if (!CPU_ISSET(cpu, &allowed))
			continue;
		cpus[m->nr_cpus++] = cpu;

		describe(cpu, kind.name, sizeof(kind.name));
		while (n < m->nr_kinds && strcmp(m->kinds[n].name, kind.name))
			n++;
		if (n == ARRAY_SIZE(m->kinds))
			continue;
		if (n == m->nr_kinds)
			m->kinds[m->nr_kinds++] = kind;
		m->kinds[n].count++;
	}

	m->lse = getauxval(AT_HWCAP) & HWCAP_ATOMICS;
	m->emulated = is_emulated();
	cycle_counter = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
}
