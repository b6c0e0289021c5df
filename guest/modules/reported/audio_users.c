// SPDX-License-Identifier: GPL-2.0
/*
 * A clock domain counts its streams in a plain int under a mutex. A stream that
 * fails to start stays counted, so the domain never forgets its rate.
 *
 * Fix: "ASoC: ti: j721e-evm: Fix unbalanced domain activity tracking during
 * startup", Peter Ujfalusi.
 */
#include <linux/mutex.h>
#include "reported.h"

static DEFINE_MUTEX(card_lock);

static struct {
	int streams;
	unsigned int rate;
} domain;

module_param_named(streams, domain.streams, int, 0444);
MODULE_PARM_DESC(streams, "The count that leaks");

/* This codec can record but not play. */
static noinline int codec_set_slots(struct file *file)
{
	return file->f_mode & FMODE_WRITE ? -EINVAL : 0;
}

static int audio_stream_start(struct inode *inode, struct file *file)
{
	int err;

	mutex_lock(&card_lock);
	domain.streams++;
	if (!domain.rate)
		domain.rate = 48000;
	mutex_unlock(&card_lock);

	err = codec_set_slots(file);
	if (err && !faulty()) {
		mutex_lock(&card_lock);
		domain.streams--;
		mutex_unlock(&card_lock);
	}
	return err;
}

static int audio_stream_stop(struct inode *inode, struct file *file)
{
	mutex_lock(&card_lock);
	if (!--domain.streams)
		domain.rate = 0;
	mutex_unlock(&card_lock);
	return 0;
}

static const struct file_operations audio_fops = {
	.owner = THIS_MODULE,
	.open = audio_stream_start,
	.release = audio_stream_stop,
};

static int __init audio_init(void)
{
	return add_misc_device(&audio_fops);
}
module_init(audio_init);
MODULE_DESCRIPTION("Leaks a count of users that is a plain int");
