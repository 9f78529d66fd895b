"""Backends run any plan and know no operator."""
