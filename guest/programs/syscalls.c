// SPDX-License-Identifier: GPL-2.0
/*
 * Time whole system calls, and print
 *
 *	bench: kernel <workload> syscall <rounds> <ns>
 *
 * for the median of many short batches, which leaves the timer tick out.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BATCHES	101

static int ends[2];
static const char *self;

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void invalid(void)
{
	if (syscall(100000) != -1)
		errx(1, "system call 100000 exists");
}

static void open_read_close(void)
{
	int fd = must(open(self, O_RDONLY), "open");
	char buf[64];

	must(read(fd, buf, sizeof(buf)), "read");
	must(close(fd), "close");
}

static void round_trip(void)
{
	char byte = 0;

	for (int n = 0; n < 2; n++)
		if (write(ends[n], &byte, 1) != 1 || read(ends[!n], &byte, 1) != 1)
			err(1, "round trip");
}

static void fork_exit(void)
{
	if (!must(fork(), "fork"))
		_exit(0);
	must(wait(NULL), "wait");
}

static int loopback(int type, struct sockaddr *name)
{
	struct sockaddr_in any = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int fd = must(socket(AF_INET, type, 0), "socket"), one = 1;
	socklen_t size = sizeof(*name);

	must(bind(fd, (struct sockaddr *)&any, sizeof(any)), "bind");
	must(getsockname(fd, name, &size), "getsockname");
	if (type == SOCK_STREAM)
		must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof(one)), "setsockopt");
	return fd;
}

static void connect_ends(int type)
{
	struct sockaddr names[2];

	for (int n = 0; n < 2; n++)
		ends[n] = loopback(type, &names[n]);
	if (type == SOCK_STREAM)
		must(listen(ends[1], 1), "listen");
	must(connect(ends[0], &names[1], sizeof(*names)), "connect");
	if (type == SOCK_STREAM)
		ends[1] = must(accept(ends[1], NULL, NULL), "accept");
	else
		must(connect(ends[1], &names[0], sizeof(*names)), "connect");
}

static long now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC_RAW, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

static int compare(const void *a, const void *b)
{
	return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

static void measure(const char *name, void (*workload)(void), int rounds)
{
	long ns[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		long start = now();

		for (int n = 0; n < rounds; n++)
			workload();
		ns[batch] = now() - start;
	}
	qsort(ns, BATCHES, sizeof(*ns), compare);
	printf("bench: kernel %s syscall %d %ld\n", name, rounds, ns[BATCHES / 2]);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	self = argv[0];
	measure("invalid", invalid, 2048);
	measure("open_read_close", open_read_close, 128);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
	measure("unix", round_trip, 64);
	connect_ends(SOCK_DGRAM);
	measure("udp", round_trip, 64);
	connect_ends(SOCK_STREAM);
	measure("tcp", round_trip, 32);
	measure("fork_exit", fork_exit, 4);
	return 0;
}
