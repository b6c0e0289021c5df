# SPDX-License-Identifier: GPL-2.0
"""The patches: applying, editing and releasing them."""
