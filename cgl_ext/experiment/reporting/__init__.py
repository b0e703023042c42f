"""Stored results, and the tables and figures made of them. Nothing here runs a learner."""
