"""Strategies that solve for their model instead of taking gradient steps."""
