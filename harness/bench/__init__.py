# SPDX-License-Identifier: GPL-2.0
"""Measuring the series against mainline."""
