# SPDX-License-Identifier: GPL-2.0
"""Fetch, patch, build and boot a kernel for the series in patches/."""
