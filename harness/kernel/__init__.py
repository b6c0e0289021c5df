# SPDX-License-Identifier: GPL-2.0
"""From a kernel's source to a judged boot."""
